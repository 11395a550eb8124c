"""`modelyard run`, as a process, through the real generated DAG."""

import json
import signal
import subprocess
import sys

import pytest

from tests.shipping.installed import ROOT
from tests.support.installations import environment_for, modelyard, processes_of, submission_file
from tests.support.notifier import file_notifier
from tests.support.servers import wait_for


def test_a_run_measures_a_gpu_target_on_the_cpu_stops_the_model_and_exits_3_for_its_evaluation(tmp_path):
    (cases := tmp_path / "cases.csv").write_text(
        "message,contains,not_contains\nHello,,Goodbye\nHello,Goodbye,\n"
    )
    evaluation = {"cases": str(cases), "minimum": 0.9}
    environment = environment_for(tmp_path, quality={"check": True}, evaluation=evaluation)
    # Somebody's real Airflow, which must not be touched.
    environment["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = f"sqlite:///{tmp_path}/theirs.db"

    done = modelyard("run", submission_file(tmp_path, targets=["L40S"]), "--json", env=environment, check=3)

    record = json.loads(done.stdout)
    assert [each["status"] for each in record["status_history"]] == ["pending", "deployed", "inactive"]
    assert (record["artifacts"][0]["scheme"], record["gpu_counts"], record["endpoint"]) == (
        "fp8",
        {"CPU": 1},
        None,
    )
    assert 0 < record["artifacts"][0]["quality"]["kl"] < 0.1
    assert [stage for stage in record["stages"] if stage["error"]] == []
    assert record["stress_rounds"][-1]["passed"]
    assert (record["reply_check"]["passed"], record["evaluation_pass_rate"]) == (True, 0.5)
    assert "below the minimum" in done.stderr
    assert all(row["latency_mean"] > 0 for row in record["latencies"])
    assert 0 <= record["family_friendly_score"] <= 1
    assert "stress_check" in done.stderr
    assert "dag_processing" not in done.stderr
    page = tmp_path / f"home/pages/{record['submission_id']}.html"
    assert str(page) in done.stderr
    assert "does not contain" in page.with_suffix(".replies.html").read_text()
    assert record["submission_id"] in page.read_text()
    assert processes_of(tmp_path) == []
    assert not (tmp_path / "theirs.db").exists()

    assert json.loads(modelyard("show", record["submission_id"], "--json", env=environment).stdout) == record
    assert "passed in round 1" in modelyard("show", record["submission_id"], env=environment).stdout
    assert record["submission_id"] in modelyard("list", "--status", "Inactive", env=environment).stdout


@pytest.mark.servers
def test_a_failed_stress_check_fails_the_submission_and_leaves_no_process(tmp_path):
    impossible = {"cpu": {"stress": {"max_mean_seconds": 1e-6, "max_rounds": 2, "pause_seconds": 0}}}
    environment = environment_for(tmp_path, pools=impossible, notifiers=[file_notifier(tmp_path / "events")])
    environment["PYTHONPATH"] = str(ROOT)

    done = modelyard("run", submission_file(tmp_path), "--json", "--keep", env=environment, check=1)

    record = json.loads(done.stdout)
    assert (record["status"], record["latencies"], record["family_friendly_score"]) == ("failed", None, None)
    assert record["status_reason"].startswith("stress_check: ")
    assert [each["passed"] for each in record["stress_rounds"]] == [False, False]
    assert (
        tmp_path / "events"
    ).read_text() == f"{record['submission_id']} failed. {record['status_reason']}\n"
    assert "Traceback" not in done.stderr
    assert processes_of(tmp_path) == []


@pytest.mark.servers
def test_ctrl_c_leaves_no_process(tmp_path):
    environment = environment_for(tmp_path)
    command = [sys.executable, "-m", "modelyard", "run", submission_file(tmp_path), "--keep"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as run:
        wait_for(
            lambda: any("modelyard.engine" in line for line in processes_of(tmp_path)), "the engine", 180
        )
        run.send_signal(signal.SIGINT)
        assert "Cancelled" in run.communicate()[1]

    assert processes_of(tmp_path) == []
    (record,) = json.loads(modelyard("list", "--json", env=environment).stdout)
    assert (record["status"], record["status_reason"]) == ("failed", "Cancelled.")
