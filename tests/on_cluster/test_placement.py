import pytest

from modelyard.platforms.kubernetes.diagnosis import Severity, condition, diagnose
from tests.platforms.kubernetes.builders import OWNER, quantizer, service_spec
from tests.support.servers import wait_for

ANOTHER = {"a100": "l40s", "l40s": "mi300x", "mi300x": "a100"}


@pytest.fixture
def node(cluster):
    yield cluster
    cluster.kubectl(
        "delete",
        "pods",
        "--selector",
        f"modelyard/role=quantize,modelyard/installation={OWNER.installation}",
        "--now",
    )
    cluster.advertise(None)


@pytest.mark.parametrize("target", ANOTHER)
def test_a_pools_pods_wait_with_a_reason_until_a_node_of_that_pool_has_gpus(node, settings, serving, target):
    pool, spec = settings.pools[target], service_spec(target, name=f"on-{target}", gpu_count=2)
    manifest = quantizer(target, settings, arguments=["--help", "s3://a/b"])

    def pod():
        return node.get("pod", manifest["metadata"]["name"])

    node.advertise(settings.pools[ANOTHER[target]])
    node.apply(manifest)
    serving.create(spec)

    wait_for(lambda: condition(pod(), "PodScheduled"), "the scheduler's verdict")
    problem = diagnose(pod())
    assert problem.severity == Severity.WAITING
    assert f"unschedulable: no node of the pool {target}" in problem.message
    assert all(f"{key}={value}" in problem.message for key, value in pool.node_selector.items())
    wait_for(
        lambda: f"no node of the pool {target}" in serving.status(spec.name).detail, "the service's reason"
    )

    node.advertise(pool, gpus=1)

    wait_for(lambda: pod()["spec"].get("nodeName") == node.node, "the quantize pod to be placed")
    too_few = f"Insufficient {pool.gpu_resource}"
    wait_for(lambda: too_few in serving.status(spec.name).detail, "the service to want more GPUs")

    node.advertise(pool)

    selector = f"serving.kserve.io/inferenceservice={spec.name}"
    wait_for(
        lambda: any("nodeName" in p["spec"] for p in node.list("pods", selector)), "the service to be placed"
    )
    assert serving.status(spec.name).gpu_counts == {pool.gpu_name: 2}
