import pytest
import sqlalchemy as sa

from modelyard.measure.profiling import profiles
from modelyard.measure.profiling.report import build_profile
from modelyard.measure.profiling.results import Level
from modelyard.measure.profiling.settings import Sweep
from modelyard.pipeline import profile
from tests.support.installations import job_for, quick_installation, submitted
from tests.support.records import record_json
from tests.support.simulated_server import L40S


def test_a_published_table_gives_its_throughput_everywhere_and_a_cost_for_all_of_its_gpus(tmp_path):
    installation = quick_installation(
        tmp_path, platform="kubernetes", pools={"l40s": {"price_per_gpu_hour": 1.5}}
    )
    job = job_for(submitted(installation, targets=["l40s"]), target="l40s")
    profiles.begin(installation.database, job, "vLLM", {"NVIDIA L40S": 2})
    levels = [Level(batch_size=size, latency_mean=mean) for size, mean in L40S.items()]

    profile.record(installation, job, build_profile(levels, Sweep()))

    record = record_json(installation.database, job.submission_id)
    with installation.database.read() as connection:
        in_the_view = connection.scalar(sa.text("SELECT throughput_3p7s FROM submission_results"))
    in_xcom = profiles.metrics(installation.database, job)["throughput_3p7s"]
    assert record["throughput_3p7s"] == in_the_view == in_xcom == 3.18
    cost = 2 * 1.5 / 3600 * 1000 / 3.18
    assert record["profiles"][0]["cost_per_1000_requests"] == pytest.approx(cost, rel=0.01)
