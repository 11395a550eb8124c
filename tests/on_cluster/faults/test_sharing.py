"""The faults that only a shared service can have. Each trial ends with the reaper and the audit."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.on_cluster.faults.audit import reap_and_audit
from tests.on_cluster.faults.fleet import Fleet
from tests.on_cluster.harness.traffic import ask, pods_of
from tests.support.installations import SHORT
from tests.support.models import tiny_adapter, tiny_model
from tests.support.servers import wait_for

PATIENCE = 400


class Adapters:
    """Of a base that has not been built yet."""

    def __init__(self, testbed):
        self.testbed, self.owner = testbed, f"t{secrets.token_hex(2)}"
        self.base = tiny_model(testbed.installation.root / "models" / self.owner, seed=len(testbed.hub.repos))
        testbed.hub.repos[f"{self.owner}/base"] = self.base

    def submit(self, alpha):
        repo, folder = f"{self.owner}/adapter-{alpha}", self.base.with_name(f"{self.owner}-{alpha}")
        self.testbed.hub.repos[repo] = tiny_adapter(
            folder, self.base, base_name=f"{self.owner}/base", lora_alpha=alpha
        )
        return self.testbed.installation.submit(
            {"model_repo": repo, "serving": "shared", "generation_params": SHORT}
        )

    def submit_at_once(self, *alphas):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self.submit, alphas))

    def reply(self, model):
        record = model.record()
        return ask(record["endpoint"], record["served_model"], self.testbed.ingress.token)

    def audit(self):
        return reap_and_audit(Fleet(self.testbed, [], None))


@pytest.fixture
def adapters(testbed):
    with testbed.installation.configured({"lifecycle": {"caps": {"cpu": {"gpus": 2}}}}):
        yield Adapters(testbed)


def succeeded(*models):
    for model in models:
        assert model.outcome() == "success", model.errors()
    return [model.record() for model in models]


def test_two_arrive_at_once(testbed, adapters):
    both = adapters.submit_at_once(8, 32)

    first, second = succeeded(*both)

    assert first["service"]["name"] == second["service"]["name"]
    assert first["artifacts"][0]["base_uri"] == second["artifacts"][0]["base_uri"]
    assert testbed.is_whole(first["artifacts"][0]["base_uri"].split("/", 3)[3] + "/")
    assert [restarts for _, restarts in pods_of(testbed.cluster, first["service"]["name"])] == [0]
    assert adapters.reply(both[0]) != adapters.reply(both[1])
    assert not any(adapters.audit().values())


def test_the_last_one_leaves_as_a_new_one_comes(testbed, adapters):
    """Its intake meets the deletion of the base's files, and its `deploy` that of the service, which is held."""
    (record,) = succeeded(leaving := adapters.submit(8))
    name, cluster = record["service"]["name"], testbed.cluster
    cluster.kubectl(
        "patch", "isvc", name, "--type=merge", "-p", '{"metadata": {"finalizers": ["tests/held"]}}'
    )
    try:
        with ThreadPoolExecutor() as pool:
            submitting = pool.submit(adapters.submit, 32)
            teardown, arriving = testbed.operate(leaving.id, "teardown"), submitting.result()
        uses = "SELECT 1 FROM service_uses WHERE submission_id = %s"
        arriving.wait_for(lambda: testbed.ours(uses, arriving.id), "the newcomer's use of the service")
        assert "deletionTimestamp" in cluster.get("isvc", name)["metadata"]
    finally:
        cluster.kubectl("patch", "isvc", name, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')

    (newcomer,) = succeeded(arriving)

    assert testbed.airflow.outcome(*teardown) == "success"
    assert newcomer["service"]["name"] == name
    assert ask(newcomer["endpoint"], record["served_model"], testbed.ingress.token) == 404
    assert not any(adapters.audit().values())


def test_the_service_is_killed(testbed, adapters):
    both, cluster = adapters.submit_at_once(8, 32), testbed.cluster
    name = succeeded(*both)[0]["service"]["name"]
    replies = [adapters.reply(each) for each in both]

    def answers_as_before():
        return [adapters.reply(each) for each in both for _ in range(2)] == [
            each for each in replies for _ in range(2)
        ]

    assert testbed.airflow.outcome(*testbed.operate(both[0].id, "scale", replicas=2)) == "success"
    killed = pods_of(cluster, name)
    assert len(killed) == 2
    cluster.kubectl("delete", "pods", *(pod for pod, _ in killed), "--grace-period=1")
    wait_for(answers_as_before, "new pods to answer for both, with no reaper pass", PATIENCE, 1)

    cluster.kubectl("delete", "isvc", name, "--cascade=foreground")
    assert sorted(adapters.audit()["restored"]) == sorted(each.id for each in both)
    assert len(pods_of(cluster, name)) == 2
    assert answers_as_before()
