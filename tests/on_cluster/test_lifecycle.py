"""One model from its submission to its teardown, as its owner and the scheduled lifecycle take it there."""

import json

from tests.support.installations import SHORT, modelyard
from tests.support.models import tiny_model
from tests.support.servers import wait_for

SETTINGS = {"quality": {"check": False}, "mirror_url": "s3://modelyard/mirror"}


def test_the_whole_life_of_a_model(installation, cluster, hub, minio):
    airflow = installation.airflow

    def command(*arguments):
        return json.loads(modelyard(*arguments, "--json", env=airflow.environment).stdout)

    def api(method, path, **options):
        return airflow.request(method, f"/modelyard/api/{path}", **options)

    def lifecycle(**rules):
        with installation.configured(SETTINGS | {"lifecycle": rules}):
            return [step["action"] for step in command("lifecycle") if step["subject"] == model.id]

    def wait_until_gone():
        wait_for(lambda: not cluster.list("isvc,pods", model.selector), "its pods and services to go", 120, 1)

    def files():
        record = model.record()
        prefixes = [
            record["artifacts"][0]["uri"].removeprefix("s3://modelyard/"),
            f"mirror/{record['revision']}",
        ]
        return [
            minio.client().list_objects_v2(Bucket="modelyard", Prefix=each)["KeyCount"] for each in prefixes
        ]

    hub.repos["tests/mortal"] = tiny_model(installation.root / "models/mortal", seed=11)
    others = [each["submission_id"] for each in api("GET", "submissions?status=deployed")["submissions"]]
    for other in others:
        api("POST", f"submissions/{other}/protect")

    with installation.configured(SETTINGS):
        model = installation.submit({"model_repo": "tests/mortal", "generation_params": SHORT})
        hub.bytes_per_second = 5_000
        try:
            model.wait_for(lambda: cluster.list("pods", model.selector), "the quantize pod")
            assert command("cancel", model.id)["status"] == "failed"
            wait_until_gone()
        finally:
            hub.bytes_per_second = None
        assert model.outcome() == "failed"

        record = command("redeploy", model.id)
        assert record["latencies"]
        assert record["family_friendly_score"] is not None

    api("PUT", "names/prod", json={"submission_id": model.id})
    assert api("POST", "submissions/prod/chat", json={})["candidates"]
    assert lifecycle(idle_hours=0) == []

    api("DELETE", "names/prod")
    api("POST", f"submissions/{model.id}/unprotect")
    assert lifecycle(idle_hours=0) == ["deactivate"]
    wait_until_gone()
    assert all(files())

    assert lifecycle(teardown_after_hours=0) == ["teardown"]
    assert files() == [0, 0]
    statuses = " ".join(each["status"] for each in model.record()["status_history"])
    assert statuses == "pending failed pending deployed protected deployed inactive torndown"
    for other in others:
        api("POST", f"submissions/{other}/unprotect")
