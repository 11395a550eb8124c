"""A team's steps as pods."""

from tests.support.installations import SHORT
from tests.support.models import tiny_model
from tests.support.steps import REGISTRY

QUICK = {"quality": {"check": False}}


def submit(installation, hub, **fields):
    hub.repos["tests/stepped"] = tiny_model(installation.root / "models/stepped", seed=5)
    return installation.submit({"model_repo": "tests/stepped", "generation_params": SHORT} | fields)


def test_a_pod_gets_the_record_as_a_file_and_a_failing_one_fails_the_submission(installation, hub, cluster):
    name = "{{ x }} $(HF_TOKEN) \u2603"
    refusing = {"name": "licence", "image": "unused", "command": ["sh", "-c", "echo No licence.; exit 3"]}
    steps = [REGISTRY | {"when": "before_deployed", "retries": 0}, refusing]
    with installation.configured(QUICK | {"steps": steps, "kubernetes": {"sidecar_image": cluster.image}}):
        submission = submit(installation, hub, model_name=name)
        assert submission.outcome() == "failed"

    record = submission.record()
    assert record["status_reason"] == "step_licence: The container main exited with code 3: No licence."
    assert record["steps"] == {"registry": submission.xcom("step_registry")}
    assert (record["steps"]["registry"]["model"], record["status"]) == (name, "failed")
    assert record["steps"]["registry"]["endpoint"].startswith("http://")
    assert f"Registering {submission.id}" in submission.log("step_registry")
    assert cluster.list("pods", f"{submission.selector},modelyard/role=step") == []
