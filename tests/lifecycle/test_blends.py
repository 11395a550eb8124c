from types import SimpleNamespace

import pytest

from modelyard.errors import BadInput, Conflict
from modelyard.lifecycle import blends, dispatch, names, operations, protections, stopping
from modelyard.lifecycle.gpu_queue import ask_for_gpus
from modelyard.lifecycle.minimum import Withheld, open_to_users
from modelyard.lifecycle.reaper import reap
from modelyard.lifecycle.requests import Action
from modelyard.measure.due import due, unscored
from modelyard.submissions import submissions
from modelyard.submissions.status import Status
from modelyard.submissions.submissions import Run
from modelyard.traffic.table import read_if_changed
from tests.lifecycle.scenario import age
from tests.support.deployed import deployed_blend, submitted_blend
from tests.support.installations import submitted


@pytest.fixture
def members(scenario):
    return scenario.deployed("a"), scenario.deployed("b")


@pytest.fixture
def blend(installation, members):
    return deployed_blend(installation, *members)


def test_every_member_that_cannot_be_one_is_named(installation, members, blend):
    pending = submitted(installation)
    with pytest.raises(BadInput) as refusal:
        submitted_blend(installation, members[0], "nobody_v1", pending, blend)
    for said in ("no submission 'nobody_v1'", f"{pending} is pending", f"{blend} is a blend itself"):
        assert said in str(refusal.value)


def test_a_member_below_the_safety_minimum_cannot_hide_in_a_blend(scenario, members):
    for member, score in zip(members, (0.99, 0.5), strict=True):
        submissions.update(scenario.database, member, family_friendly_score=score)
    with pytest.raises(BadInput, match=members[1]):
        blends.require_members(scenario.database, members, 0.9)


def test_a_member_that_falls_below_the_minimum_does_not_reply_for_its_blend(
    scenario, members, blend, monkeypatch
):
    database, chats, (safe, unsafe) = scenario.database, scenario.installation.chats, members
    monkeypatch.setattr(type(chats), "open_model", lambda *_: None)
    for each, score in ((blend, 0.99), (safe, 0.95), (unsafe, 0.5)):
        submissions.update(database, each, family_friendly_score=score)
    names.promote(database, "prod", blend, scenario.installation.settings.lifecycle, 0.9)

    assert list(read_if_changed(database, 0.9, None).members[blend]) == [safe]
    assert {chats.open_for_user(blend, 0.9).member_id for _ in range(12)} == {safe}
    assert list(chats.open_for_battle(blend, 0.9).weights) == [safe]

    table = read_if_changed(database, 0.98, None)
    assert "None of its members meets the minimum of 0.98" in table.withheld[blend]
    assert (list(table.routes), table.serving(table.routes["prod"])) == (["prod"], [blend])
    assert open_to_users(database, 0.98) == []
    with pytest.raises(Withheld, match="None of its members"):
        chats.open_for_user(blend, 0.98)


def test_members_serve_for_as_long_as_any_of_their_blends(each_database):
    scenario, installation = each_database, each_database.installation
    a, b, c = map(scenario.deployed, "abc")
    first, second = deployed_blend(installation, a, b), deployed_blend(installation, b, c)
    assert not protections.unprotect(scenario.database, a)
    with pytest.raises(Conflict, match=f"modelyard deactivate {first}"):
        operations.request(installation, Action.TEARDOWN, a)

    operations.request(installation, Action.DEACTIVATE, first)
    assert scenario.statuses(a, b, c) == ["deployed", "protected", "protected"]
    operations.request(installation, Action.TEARDOWN, second)
    stopping.clean_up(installation, second)
    assert scenario.statuses(a, b, c) == ["deployed"] * 3
    assert scenario.served() == {a, b, c}


def test_a_cancelled_blend_lets_its_members_go_and_cannot_take_them_again(scenario, installation, members):
    blend = submitted_blend(installation, *members)
    blends.hold_members(scenario.database, blend, None)
    operations.request(installation, Action.CANCEL, blend)
    with pytest.raises(Conflict, match="became failed"):
        blends.hold_members(scenario.database, blend, None)
    assert scenario.statuses(*members) == ["deployed"] * 2


def test_an_idle_blend_retires_before_its_members_whose_files_outlast_it(
    scenario, installation, members, blend
):
    scenario.configure(idle_hours=1, teardown_after_hours=1)
    passes = []
    for _ in range(3):
        age(installation, 2)
        passes.append(set(scenario.run_lifecycle()))
    assert passes == [
        {("deactivate", blend)},
        {("teardown", blend), *(("deactivate", each) for each in members)},
        {("teardown", each) for each in members},
    ]


def test_a_stopped_blend_keeps_its_members_files(scenario, installation, members, blend):
    for each in (blend, *members):
        stopping.deactivate(installation, each, "Stopped.")
    age(installation, 1000)
    assert scenario.run_lifecycle() == [("teardown", blend)]


def test_a_redeploy_brings_back_the_members_that_have_stopped_and_waits_for_them(
    scenario, installation, members, blend
):
    for each in (blend, members[1]):
        stopping.deactivate(installation, each, "Stopped.")
    started = []
    runs = SimpleNamespace(require=lambda _: None, start=started.append)

    dispatch.operate(installation, runs, Action.REDEPLOY, blend)

    assert [each.conf["submission_id"] for each in started] == [members[1], blend]
    assert members[1] in ask_for_gpus(scenario.database, blend, installation.settings)
    scenario.deploy(members[1])
    assert ask_for_gpus(scenario.database, blend, installation.settings) is None


def test_a_rollback_to_a_blend_that_stopped_long_ago_redeploys_its_members_too(
    scenario, installation, members, blend
):
    for each in (blend, scenario.deployed("newer")):
        names.promote(scenario.database, "prod", each, installation.settings.lifecycle, None)
    for _ in range(4):
        age(installation, 1000)
        scenario.run_lifecycle()
    assert scenario.statuses(blend, *members) == ["inactive"] * 3
    started = []

    assert dispatch.roll_back(
        installation, SimpleNamespace(require=lambda _: None, start=started.append), "prod"
    )

    assert [each.conf["submission_id"] for each in started] == [*members, blend]


def test_a_redeploy_that_cannot_have_a_member_names_it_and_changes_nothing(
    scenario, installation, members, blend
):
    for each in (blend, *members):
        stopping.deactivate(installation, each, "Stopped.")
    with pytest.raises(Conflict, match=f"modelyard redeploy {members[0]}"):
        operations.request(
            installation, Action.REDEPLOY, blend, run=Run("modelyard_operate", "from its form")
        )
    operations.request(installation, Action.TEARDOWN, members[1])
    with pytest.raises(Conflict, match=f"{members[1]} is torndown"):
        operations.request(installation, Action.REDEPLOY, blend)
    assert scenario.statuses(blend, members[0]) == ["inactive"] * 2


def test_a_blend_is_resubmitted_under_a_new_id_and_gets_no_target(scenario, installation, members):
    blend = deployed_blend(installation, *members, weights=[2, 1], tags=["x"])
    again = scenario.record(operations.resubmit(installation, blend, "submit").submission_id)
    assert (again["submissions"], again["weights"], again["tags"]) == ([*members], [2, 1], ["x"])
    assert again["model_name"] == again["submission_id"] != blend
    with pytest.raises(BadInput, match="is a blend"):
        operations.request(installation, Action.ADD_TARGET, blend, "cpu")


def test_it_is_scored_on_schedule_and_never_profiled(scenario, installation, members, blend):
    age(installation, 1000)
    assert blend in unscored(scenario.database, installation.settings, [])
    assert blend not in due(scenario.database, installation.settings, "cpu", [], [])


def test_the_reaper_reports_a_lost_member_and_stops_a_blend_that_has_none(
    scenario, installation, members, blend
):
    def lose(member):
        stopping.deactivate(installation, member, "Lost.", even_if_protected=True)
        reap(installation, lambda _: "ended")
        return scenario.record(blend)

    reap(installation, lambda _: "ended")
    assert scenario.record(blend)["unhealthy_since"] is None
    assert lose(members[0])["unhealthy_cause"] == f"Its member {members[0]} is inactive."
    assert lose(members[1])["status"] == "inactive"
    assert scenario.record(members[0])["protections"] == []


def test_a_low_score_does_not_stop_the_member_of_a_promoted_blend(installation, members, blend):
    names.promote(installation.database, "prod", blend, installation.settings.lifecycle, None)
    assert stopping.deactivate_unsafe(installation, members[0], "Unsafe.") == Status.PROTECTED
