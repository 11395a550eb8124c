import pytest

from modelyard.platforms.kubernetes.nodes import judge_pool
from modelyard.settings.schema import Settings

A100 = "NVIDIA-A100-SXM4-80GB"
RESERVED = {"key": "team", "value": "chat", "effect": "NoSchedule"}


def node(product=A100, gpus=8, taints=(), cpu="96"):
    return {
        "metadata": {"name": "one", "labels": {"nvidia.com/gpu.product": product}},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}, *taints]},
        "status": {"allocatable": {"nvidia.com/gpu": str(gpus), "cpu": cpu}},
    }


def judge(nodes, target="a100", **pool):
    return judge_pool(Settings(platform="kubernetes", pools={target: pool}), target, nodes)


def test_only_the_nodes_that_take_its_pods_are_counted():
    found = judge([node(), node(gpus=4), node(taints=[RESERVED]), node("NVIDIA-L40S")])
    assert (found.status, found.detail) == ("ok", "2 of 4 nodes can take its pods, with 12 GPUs.")


def test_a_small_node_takes_pods_whose_template_asks_for_fewer_cores():
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "50m"}}}]}}
    assert judge([node(cpu="2")], pod_template=template).status == "ok"


def test_a_pool_without_nodes_shows_the_labels_that_there_are():
    found = judge([node("NVIDIA-A100-80GB-PCIe")])
    assert found.status == "warning"
    assert "Nodes have nvidia.com/gpu.product=NVIDIA-A100-80GB-PCIe" in found.detail


def test_a_built_in_pool_that_the_site_lacks_is_no_cause_for_alarm():
    assert judge([node()], "mi300x").status == "skipped"


@pytest.mark.parametrize(
    ("broken", "remedy"),
    [
        (node(gpus=0), "device plugin"),
        (node(cpu="3920m"), "pools.a100.cpus"),
        (node(taints=[RESERVED]), "pools.a100.tolerations"),
        (node(taints=[{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]), "uncordon"),
    ],
)
def test_a_default_target_whose_nodes_refuse_it_fails(broken, remedy):
    found = judge([broken])
    assert found.status == "failed"
    assert remedy in found.remedy


@pytest.mark.parametrize(
    ("toleration", "status"),
    [
        ({"key": "team", "value": "chat"}, "ok"),
        ({"operator": "Exists"}, "ok"),
        ({"key": "team", "value": "search"}, "failed"),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, "failed"),
    ],
)
def test_tolerations_count_as_they_do_for_the_scheduler(toleration, status):
    template = {"spec": {"tolerations": [toleration]}}
    assert judge([node(taints=[RESERVED])], pod_template=template).status == status
