import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gpu_queue import Month
from modelyard.doctor.gpu_queue import check_gpu_queue
from modelyard.errors import NonRetryableError
from modelyard.lifecycle import gpu_queue, protections
from modelyard.lifecycle.capacity import Need, Queue
from modelyard.lifecycle.giving_way import admitted, give_way
from modelyard.lifecycle.requests import ProtectionRequest
from modelyard.lifecycle.settings import GpuCap
from tests.lifecycle.scenario import age
from tests.support.battles import import_and_rate
from tests.support.installations import submitted

CAPS = {"a100": GpuCap(gpus=4)}


def on(service, gpus=1, pool="a100"):
    return frozenset({Need(service, pool, gpus)})


def own(**gpus):
    return {name: on(name, count) for name, count in gpus.items()}


FULL = own(a=1, b=1, c=1, best=1)
SHARED = {"a": on("base"), "b": on("base"), "c": on("c"), "best": on("best", 2)}


@pytest.mark.parametrize(
    ("serving", "waiting", "going"),
    [
        pytest.param(FULL, {}, "", id="nobody waits"),
        pytest.param(FULL, own(x=1), "a", id="the lowest"),
        pytest.param(FULL, own(x=1, y=1), "ab", id="one for each"),
        pytest.param(own(a=1, b=1, best=1), own(x=1), "", id="there is room"),
        pytest.param(FULL, own(x=4), "", id="all of them would not be enough"),
        pytest.param(FULL, own(x=4, y=1), "", id="nor may the next overtake"),
        pytest.param(FULL, own(x=5, y=1), "a", id="one that can never fit blocks nobody"),
        pytest.param(own(a=1, b=2, best=1), own(x=2), "b", id="a larger one makes the lowest needless"),
        pytest.param({"a": on("a", 1, "l40s")} | own(b=1, best=3), own(x=1), "b", id="another pool"),
        pytest.param(SHARED, own(x=1), "ab", id="every user of a service"),
        pytest.param(SHARED | {"kept": on("base")}, own(x=1), "c", id="not some of them"),
        pytest.param(
            SHARED | {"b": on("b"), "c": on("base"), "best": on("best", 2)}, own(x=1), "b", id="lower"
        ),
        pytest.param({"a": on("base", 4), "best": on("base")}, own(x=1), "a", id="the most demanding user"),
        pytest.param(SHARED, {"x": on("base")}, "", id="it joins a service"),
    ],
)
def test_the_lowest_give_way_and_no_more_than_make_room(serving, waiting, going):
    assert list(give_way(Queue(serving, {}, waiting), "abc", (), CAPS)) == list(going)


def test_nobody_gives_way_if_one_that_goes_anyway_makes_room():
    assert give_way(Queue(FULL, {}, own(x=1)), "abc", ["c"], CAPS) == {}


needs = st.builds(on, st.sampled_from("pqrst"), st.integers(1, 2))


@given(st.dictionaries(st.sampled_from("abcdef"), needs), st.lists(st.integers(1, 3), max_size=3))
def test_each_that_goes_is_needed_and_together_they_let_in_all_that_can_get_in(serving, sizes):
    queue = Queue(serving, {}, {f"new{n}": on(f"new{n}", size) for n, size in enumerate(sizes)})
    going = set(give_way(queue, "abcd", (), CAPS))
    let_in = admitted(queue, going, CAPS)
    assert going <= set("abcd")
    assert let_in == admitted(queue, "abcd", CAPS)
    assert all(len(admitted(queue, going - {each}, CAPS)) < len(let_in) for each in going)


def ask(scenario, submission_id):
    return gpu_queue.ask_for_gpus(scenario.database, submission_id, scenario.installation.settings)


@pytest.fixture
def three(scenario):
    """They fill the cap."""
    scenario.configure(caps={"cpu": {"gpus": 3}})
    return [scenario.deployed() for _ in range(3)]


def test_a_pass_lets_a_newcomer_in_for_the_lowest_that_is_not_protected(scenario, three):
    best, middle, worst = three
    import_and_rate(scenario.installation, (best, middle, 150, 50), (middle, worst, 150, 50))
    protections.protect(scenario.database, worst, ProtectionRequest())
    newcomer = submitted(scenario.installation)
    assert scenario.run_lifecycle() == []

    assert ask(scenario, newcomer)
    assert scenario.run_lifecycle() == [("deactivate", middle)]
    assert scenario.run_lifecycle() == []
    assert scenario.record(middle)["status_reason"] == (
        f"It gave up its GPUs for {newcomer}. Ranked 2 of 3 serving models after 400 battles, "
        "and known to be behind 1 of them."
    )
    assert ask(scenario, newcomer) is None
    assert scenario.record(newcomer)["gpus_held_by"] == []


def test_a_queue_that_cannot_move_says_what_holds_the_gpus(scenario, three):
    ahead, behind, kept = three
    import_and_rate(scenario.installation, (ahead, behind, 52, 48))
    protections.protect(scenario.database, kept, ProtectionRequest(reason="The demo."))
    settings, newcomer = scenario.installation.settings, submitted(scenario.installation)
    assert [each.status for each in check_gpu_queue(scenario.database, settings)] == ["ok"]

    ask(scenario, newcomer)
    assert scenario.run_lifecycle() == []
    assert scenario.record(newcomer)["gpus_held_by"] == [
        {"pool": "cpu", "gpus": 1, "submissions": {ahead: "rated 1007 after 100 battles"}},
        {"pool": "cpu", "gpus": 1, "submissions": {behind: "rated 993 after 100 battles"}},
        {"pool": "cpu", "gpus": 1, "submissions": {kept: "protected: The demo"}},
    ]
    (finding,) = check_gpu_queue(scenario.database, settings)
    assert finding.status == "warning"
    assert finding.detail.startswith(f"3 of cpu's 3 GPUs are serving. Waiting: {newcomer}. 1 on cpu held by")
    age(scenario.installation, 96)
    with pytest.raises(NonRetryableError, match=rf"Gave up .* held by {kept} \(protected: The demo\)"):
        ask(scenario, newcomer)


def test_holders_that_never_met_have_their_rating_groups_named(scenario, three):
    ahead, behind, apart = three
    newcomer = submitted(scenario.installation)
    import_and_rate(scenario.installation, (ahead, behind, 52, 48), (apart, newcomer, 5, 5))
    ask(scenario, newcomer)
    assert [each["submissions"] for each in scenario.record(newcomer)["gpus_held_by"]] == [
        {ahead: "rated 1007 in rating group 1 after 100 battles"},
        {behind: "rated 993 in rating group 1 after 100 battles"},
        {apart: "rated 1000 in rating group 2 after 10 battles"},
    ]


def test_in_a_simulation_giving_way_moves_a_queue_that_would_stand_still():
    def month(giving_way):
        return Month(0, 3, shared=False, giving_way=giving_way, battles_a_day=20_000, days=2).run()

    still, moving = month(False), month(True)
    assert len(still.waiting) == len(still.submissions) - 3
    assert len(moving.waiting) < len(still.waiting)
    assert moving.most_gpus == 3
