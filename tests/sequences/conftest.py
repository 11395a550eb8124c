import os
import tempfile

import pytest

from tests.support.installations import SHORT, environment_for, quick_settings, tiny_classifier
from tests.support.models import tiny_adapter, tiny_model

# Importing Airflow writes to its home, and reads settings from there.
os.environ.setdefault("AIRFLOW_HOME", tempfile.mkdtemp(prefix="modelyard-tests-"))


def tiny_models(folder):
    """Two of them have one artifact, and three share a service."""
    base, other = tiny_model(folder / "base"), tiny_model(folder / "other", seed=1)
    given = {
        "base": {"model_repo": str(base)},
        "other": {"model_repo": str(other)},
        "ranked": {
            "model_repo": str(other),
            "reward_model": str(tiny_classifier(folder / "ranker", ["reward"])),
        },
        "shared-base": {"model_repo": str(base), "serving": "shared"},
    }
    for alpha in (8, 32):
        adapter = tiny_adapter(folder / f"lora{alpha}", base, lora_alpha=alpha)
        given[f"adapter{alpha}"] = {"model_repo": str(adapter), "serving": "shared"}
    return {name: fields | {"generation_params": SHORT} for name, fields in given.items()}


@pytest.fixture(scope="session")
def shared(tmp_path_factory, minio, postgres):
    from modelyard.lifecycle.requests import OPERATE_DAG
    from modelyard.orchestration import graph
    from modelyard.packaged import DAGS
    from tests.on_cluster.faults.testbed import BUCKET
    from tests.orchestration.parsing import dags_in
    from tests.sequences.cluster import running_model_servers
    from tests.sequences.sequence import CAP, FIRST_TARGET, SECOND_TARGET, Shared

    root = tmp_path_factory.mktemp("sequences")
    brief = {
        "stress": {"warm_up_requests": 0, "requests_per_round": 1, "max_mean_seconds": 20},
        "sweep": {"batches": [1], "samples": 1},
    }
    changes = {
        "platform": "kubernetes",
        "artifacts_url": f"s3://{BUCKET}/artifacts",
        "pools": dict.fromkeys((FIRST_TARGET, SECOND_TARGET), brief),
        "lifecycle": {"caps": {FIRST_TARGET: {"gpus": CAP}}},
        "family_friendly": quick_settings(root)["family_friendly"] | {"samples": 2},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODELYARD_SETTINGS", environment_for(root, **changes)["MODELYARD_SETTINGS"])
        patch.setattr(graph, "job_operators", lambda shape: graph.JobOperators())
        dag = dags_in(DAGS / "operate.py", patch)[OPERATE_DAG]
    minio.client().create_bucket(Bucket=BUCKET)
    with running_model_servers() as servers:
        yield Shared(
            quick_settings(root, **changes), tiny_models(root / "models"), dag, servers, minio, postgres
        )
