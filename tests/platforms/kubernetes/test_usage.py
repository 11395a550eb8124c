from datetime import UTC, datetime

import pytest

from modelyard.platforms.kubernetes.checks import check_step_pools
from modelyard.platforms.kubernetes.usage import pod_usage
from modelyard.platforms.pools import Pool, with_built_in
from modelyard.steps.settings import Step
from tests.platforms.kubernetes.builders import settings

POOLS = {name: Pool(**pool) for name, pool in with_built_in({}).items()}
STARTED = {"startTime": "2026-03-01T10:00:00Z"}
GPUS = {"nvidia.com/gpu": "2"}


def pod(role="quantize", target="a100", limits=GPUS, selector=(), **status):
    labels = {"modelyard/role": role, "modelyard/target": target, "modelyard/submission": "a_v1"}
    spec = {"containers": [{"resources": {"limits": limits}}], "nodeSelector": dict(selector)}
    return {"metadata": {"name": "pod", "labels": labels}, "spec": spec, "status": status}


def test_a_pod_holds_nothing_while_it_waits_for_a_node():
    assert pod_usage(pod(phase="Pending"), POOLS) == []


def test_a_running_pod_holds_its_gpus_until_now():
    before = datetime.now(UTC)
    (usage,) = pod_usage(pod(phase="Running", **STARTED), POOLS)
    assert usage.until >= before


def test_a_pod_that_ended_long_before_the_reaper_found_it_counts_until_its_end():
    ended = [{"state": {"terminated": {"finishedAt": "2026-03-01T10:30:00Z"}}}]
    (usage,) = pod_usage(pod(phase="Failed", containerStatuses=ended, **STARTED), POOLS)
    assert (usage.until - usage.since).total_seconds() == 1800


@pytest.mark.parametrize(
    ("given", "held"),
    [
        ({}, [("a100", 2)]),
        ({"target": "cpu", "limits": {}}, [("cpu", 1)]),
        ({"role": "profile", "limits": {}}, []),
        ({"role": "step", "target": None, "limits": {}}, []),
        ({"role": "step", "target": None, "selector": POOLS["l40s"].node_selector}, [("l40s", 2)]),
        ({"role": "step", "target": None}, [("nvidia.com/gpu", 2)]),
    ],
)
def test_the_pool_and_the_count_are_those_that_it_asked_for(given, held):
    assert [(each.pool, each.gpus) for each in pod_usage(pod(**given, **STARTED), POOLS)] == held


@pytest.mark.parametrize(
    ("priced", "selector", "pool"),
    [
        (["h100", "mi300x"], {}, "h100"),
        (["h100", "l4"], POOLS["l4"].node_selector, "l4"),
        (["h100", "l4"], {}, "nvidia.com/gpu"),
        (["h100"], {"gpu": "t4"}, "nvidia.com/gpu"),
    ],
)
def test_a_step_is_charged_to_the_only_pool_that_it_can_be_on_or_doctor_warns(priced, selector, pool):
    spec = {"nodeSelector": selector, "containers": [{"name": "main", "resources": {"limits": GPUS}}]}
    step = Step(name="judge", image="judge:1", command=["judge"], pod_template={"spec": spec})
    given = settings({name: {"price_per_gpu_hour": 2} for name in priced}).model_copy(
        update={"steps": [step]}
    )

    (usage,) = pod_usage(pod("step", None, selector=selector, **STARTED), given.pools)

    assert usage.pool == pool
    assert [each.status for each in check_step_pools(given)] == ([] if pool in priced else ["warning"])
