from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from modelyard.errors import BadInput, NonRetryableError
from modelyard.lifecycle import gpu_queue, operations
from modelyard.lifecycle.capacity import Need, lacking
from modelyard.lifecycle.requests import Action
from modelyard.lifecycle.settings import GpuCap
from modelyard.pipeline import deploy
from modelyard.pipeline.wait_for_gpus import wait_for_gpus
from modelyard.services import uses
from modelyard.submissions import submissions
from tests.lifecycle.scenario import age
from tests.support.deployed import record_service
from tests.support.installations import job_for, quick_installation, submitted

CAPS = {"a100": GpuCap(gpus=6, reserve=2)}


def needs(pool="a100", **services):
    return frozenset(Need(name, pool, count) for name, count in services.items())


@pytest.mark.parametrize(
    ("wanted", "ahead", "cause"),
    [
        (needs(new=1), [], None),
        (needs(new=1, reward=1), [], None),
        (needs(new=1, another_reward=1), [], "Waiting for 2 of a100's GPUs: 3 of 4 are serving."),
        (
            needs(new=1),
            [needs(large=4)],
            "Waiting for 1 of a100's GPUs: 3 of 4 are serving, with 1 ahead in the queue.",
        ),
        (needs(new=1), [needs("l40s", other=1) | needs(reward=1)], None),
        (needs("l40s", new=8), [needs(large=4)], None),
    ],
)
def test_the_reserve_stays_free_a_shared_service_counts_once_and_nobody_is_overtaken(wanted, ahead, cause):
    assert lacking(wanted, needs(old=2, reward=1), ahead, CAPS) == cause


def test_a_model_that_could_never_fit_does_not_wait():
    with pytest.raises(NonRetryableError, match=r"needs 5 .* leaves 4 .* lifecycle\.caps\.a100\.gpus"):
        lacking(needs(huge=5), needs(), [], CAPS)


@pytest.mark.parametrize(
    ("caps", "cause"),
    [({"a100": {"gpus": 2, "reserve": 2}}, "leaves none"), ({"a10": {"gpus": 2}}, "Did you mean 'a100'")],
)
def test_a_cap_that_cannot_work_is_refused(tmp_path, caps, cause):
    with pytest.raises(ValidationError, match=cause):
        quick_installation(tmp_path, lifecycle={"caps": caps})


def test_submissions_get_their_turns_in_the_order_in_which_they_asked(each_database):
    scenario, installation = each_database, each_database.installation
    scenario.configure(caps={"cpu": {"gpus": 2, "reserve": 1}})
    serving, second, first = scenario.deployed(), submitted(installation), submitted(installation)
    elsewhere = submitted(installation, targets=["l40s", "cpu"])
    assert [
        bool(gpu_queue.ask_for_gpus(installation.database, each, installation.settings))
        for each in (first, second, elsewhere)
    ] == [
        True,
        True,
        False,
    ]
    assert "1 of 1 are serving, with 1 ahead" in scenario.record(second)["status_reason"]

    age(installation, 72)
    assert scenario.run_lifecycle() == [("deactivate", serving)]
    assert [
        bool(gpu_queue.ask_for_gpus(installation.database, each, installation.settings))
        for each in (second, first, second)
    ] == [
        True,
        False,
        True,
    ]
    assert scenario.record(first)["status_reason"] == "It has its GPUs."

    for action in (Action.CANCEL, Action.REDEPLOY):
        operations.request(installation, action, first)
    assert [
        bool(gpu_queue.ask_for_gpus(installation.database, each, installation.settings))
        for each in (first, second)
    ] == [True, False]


def test_submissions_that_ask_at_once_stay_within_the_cap(each_database):
    each_database.configure(caps={"a100": {"gpus": 3}})
    waiting = [submitted(each_database.installation, targets=["a100"]) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert (
            list(
                pool.map(
                    lambda each: gpu_queue.ask_for_gpus(
                        each_database.database, each, each_database.installation.settings
                    ),
                    waiting,
                )
            ).count(None)
            == 3
        )


def test_replicas_and_the_reward_model_count(tmp_path):
    installation = quick_installation(tmp_path, lifecycle={"caps": {"cpu": {"gpus": 6}}})
    reward = str(tmp_path / "models/classifier")
    three = [submitted(installation, replicas=2, reward_model=reward) for _ in range(3)]
    causes = [gpu_queue.ask_for_gpus(installation.database, each, installation.settings) for each in three]
    assert causes == [None, None, "Waiting for 2 of cpu's GPUs: 5 of 6 are serving."]


def test_intake_refuses_more_replicas_than_the_cap_could_ever_hold(scenario):
    scenario.configure(caps={"cpu": {"gpus": 3, "reserve": 1}})
    with pytest.raises(BadInput, match=r"needs 3 of cpu's GPUs, and the cap leaves 2 .* fewer replicas"):
        submitted(scenario.installation, replicas=3)
    assert submitted(scenario.installation, replicas=2).endswith("_v1")


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_model_keeps_its_pools_number_of_replicas_for_the_service_and_the_cap(tmp_path, is_upgraded):
    def with_replicas(number):
        pools, rules = {"a100": {"replicas": number}}, {"caps": {"a100": {"gpus": 4}}}
        return quick_installation(tmp_path, platform="kubernetes", pools=pools, lifecycle=rules)

    before, after = with_replicas(2), with_replicas(3)
    database, running, waiting = before.database, submitted(before), submitted(before)
    assert gpu_queue.ask_for_gpus(database, running, before.settings) is None
    name = record_service(before, running).name
    if is_upgraded:
        submissions.update(database, running, default_replicas=None)
        gpu_queue.fix_default_replicas(database, before.settings)

    cause = gpu_queue.ask_for_gpus(database, waiting, after.settings)

    assert cause == "Waiting for 3 of a100's GPUs: 2 of 4 are serving."
    assert uses.wanted_spec(database, name).replicas == 2


def test_the_wait_has_a_deadline_and_a_cleared_task_cannot_skip_it(scenario):
    scenario.configure(caps={"cpu": {"gpus": 1}})
    _, job = scenario.deployed(), job_for(submitted(scenario.installation))
    with pytest.raises(NonRetryableError, match="Clear wait_for_gpus"):
        deploy.deploy(scenario.installation, job)
    age(scenario.installation, 95)
    assert wait_for_gpus(scenario.installation, job)
    age(scenario.installation, 1)
    with pytest.raises(NonRetryableError, match=r"Gave up after 96 h .* Waiting for 1 of cpu's GPUs"):
        wait_for_gpus(scenario.installation, job)
