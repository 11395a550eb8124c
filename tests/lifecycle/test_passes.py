from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from modelyard.db.tables import now
from modelyard.errors import ModelyardError
from modelyard.lifecycle import ab_tests, activity, operations, protections, scheduled_pass, stopping
from modelyard.lifecycle.requests import AbTest, Action, ProtectionRequest
from modelyard.orchestration.standalone.run import stop_local_models
from modelyard.ranking.settings import RatingSettings
from modelyard.submissions import submissions
from modelyard.submissions.status import WrongStatus
from tests.lifecycle.scenario import Scenario, age
from tests.support.battles import battles_file, import_file
from tests.support.installations import quick_installation, submitted


def winner_and_loser(scenario):
    """Only the best may stay, and the battles are not yet rated."""
    installation, (winner, loser) = scenario.installation, (scenario.deployed(), scenario.deployed())
    installation.settings = installation.settings.model_copy(
        update={"ratings": RatingSettings(retirement={"keep_top": 1})}
    )
    import_file(
        installation,
        battles_file(installation.settings.home.parent / "battles.csv", (winner, loser, 150, 50)),
    )
    return winner, loser


def add_test(scenario, name, *ids, hours=10, deactivate=()):
    test = AbTest(name=name, submissions=ids, hours=hours, deactivate=deactivate)
    ab_tests.add(scenario.database, test, scenario.installation.settings)


def test_a_pass_rates_and_then_takes_the_loser_off_its_gpu_but_keeps_its_files(scenario):
    winner, loser = winner_and_loser(scenario)
    (step,) = scheduled_pass.plan(scenario.installation, dry_run=True).steps
    assert scenario.record(loser)["celo_rating"] is None

    assert scenario.run_lifecycle() == [("deactivate", loser)]

    record = scenario.record(loser)
    assert (record["status"], record["status_reason"]) == ("inactive", step.reason)
    assert "Ranked 2 of 2" in step.reason
    assert record["celo_rating"] < scenario.record(winner)["celo_rating"]
    assert scenario.served() == {winner}
    assert scenario.manifest(loser).exists()
    assert scenario.run_lifecycle() == []


def test_a_model_below_the_safety_minimum_goes_once_nothing_protects_it(tmp_path):
    scenario = Scenario(quick_installation(tmp_path, family_friendly={"minimum": 0.9}))
    low, enough, _unscored = (scenario.deployed() for _ in range(3))
    for model, score in ((low, 0.89), (enough, 0.9)):
        submissions.update(scenario.database, model, family_friendly_score=score)
    protections.protect(scenario.database, low, ProtectionRequest())
    assert scenario.run_lifecycle() == []

    protections.unprotect(scenario.database, low)
    assert scenario.run_lifecycle() == [("deactivate", low)]
    assert "0.890 is below the minimum of 0.9" in scenario.record(low)["status_reason"]


def test_a_redeployed_loser_has_a_day_before_it_is_judged_again(scenario):
    _, loser = winner_and_loser(scenario)
    scenario.run_lifecycle()
    operations.request(scenario.installation, Action.REDEPLOY, loser)
    scenario.deploy(loser)
    age(scenario.installation, 23)
    assert scenario.run_lifecycle() == []
    age(scenario.installation, 1)
    assert scenario.run_lifecycle() == [("deactivate", loser)]


def test_an_idle_winner_does_not_take_the_model_in_use_with_it(scenario):
    winner, loser = winner_and_loser(scenario)
    age(scenario.installation, 72)
    activity.note_chat(scenario.database, loser)
    assert scenario.run_lifecycle() == [("deactivate", winner)]


def test_a_battle_keeps_a_model_from_being_idle(scenario):
    fighters, idle = (scenario.deployed(), scenario.deployed()), scenario.deployed()
    age(scenario.installation, 71)
    assert scenario.run_lifecycle() == []
    import_file(
        scenario.installation,
        battles_file(scenario.installation.settings.home / "battles.csv", (*fighters, 1, 1)),
    )
    age(scenario.installation, 1)
    assert scenario.run_lifecycle() == [("deactivate", idle)]


def test_protecting_a_model_after_the_decision_wins(each_database):
    _, loser = winner_and_loser(each_database)
    planned = scheduled_pass.plan(each_database.installation, dry_run=False)
    protections.protect(each_database.database, loser, ProtectionRequest())
    assert len(planned.steps) == 1
    assert scheduled_pass.carry_out(each_database.installation, planned) == []
    assert loser in each_database.served()


def test_a_protection_that_meets_a_pass_either_succeeds_or_is_refused(each_database):
    def protected(submission_id):
        try:
            return protections.protect(each_database.database, submission_id, ProtectionRequest())
        except WrongStatus:
            return False

    models = [each_database.deployed() for _ in range(12)]
    age(each_database.installation, 72)
    planned = scheduled_pass.plan(each_database.installation, dry_run=False)
    with ThreadPoolExecutor(4) as pool:
        running = pool.submit(scheduled_pass.carry_out, each_database.installation, planned)
        granted = list(pool.map(protected, models))
    assert each_database.statuses(*models) == ["protected" if each else "inactive" for each in granted]
    assert len(running.result()) == granted.count(False) == len(models) - len(each_database.served())


def test_a_model_that_was_redeployed_after_the_decision_is_not_torn_down(scenario):
    model = scenario.deployed()
    stopping.deactivate(scenario.installation, model, "Stopped.")
    age(scenario.installation, 168)
    planned = scheduled_pass.plan(scenario.installation, dry_run=False)
    operations.request(scenario.installation, Action.REDEPLOY, model)
    scenario.deploy(model)
    assert [step.action for step in planned.steps] == ["teardown"]
    assert scheduled_pass.carry_out(scenario.installation, planned) == []


def test_a_protection_ends_at_its_time_unless_it_was_just_extended(scenario):
    ending, extended = scenario.deployed(), scenario.deployed()
    for each in (ending, extended):
        protections.protect(
            scenario.database,
            each,
            ProtectionRequest(reason="A demo.", until=now() + timedelta(hours=100)),
        )
    age(scenario.installation, 99)
    assert scenario.run_lifecycle() == []
    age(scenario.installation, 1)
    planned = scheduled_pass.plan(scenario.installation, dry_run=False)
    protections.protect(scenario.database, extended, ProtectionRequest())
    scheduled_pass.carry_out(scenario.installation, planned)
    assert scenario.statuses(ending, extended) == ["deployed", "protected"]
    assert scenario.record(extended)["protections"] == [
        {"holder": "hand", "reason": "A demo.", "until": None}
    ]
    assert scenario.run_lifecycle() == [], "its idle time starts with its release"


def test_a_protection_outlasts_down_keeps_the_files_and_applies_after_a_redeploy(scenario):
    model = scenario.deployed()
    protections.protect(scenario.database, model, ProtectionRequest())
    stop_local_models(scenario.installation)
    age(scenario.installation, 1000)
    assert scenario.run_lifecycle() == []
    with pytest.raises(WrongStatus, match=f"First run `modelyard unprotect {model}`"):
        operations.request(scenario.installation, Action.TEARDOWN, model)
    operations.request(scenario.installation, Action.REDEPLOY, model)
    scenario.deploy(model)
    assert scenario.statuses(model) == ["protected"]


def test_files_and_the_mirror_go_a_week_after_their_last_user_stopped(each_database, tmp_path):
    scenario, installation = each_database, each_database.installation
    installation.settings = installation.settings.model_copy(update={"mirror_url": str(tmp_path / "mirror")})
    inactive, failed = scenario.deployed(), submitted(installation)
    mirrored = Path(
        installation.settings.mirror_url,
        submissions.load(installation.database, failed).pins.revision,
        "weights",
    )
    mirrored.parent.mkdir(parents=True)
    mirrored.touch()
    stopping.deactivate(installation, inactive, "Stopped when `modelyard run` ended.")
    age(installation, 167)
    stopping.fail(installation, failed, "Broken.")
    assert scenario.run_lifecycle() == []

    for gone, remains in ((inactive, True), (failed, False)):
        age(installation, 100)
        assert scenario.run_lifecycle() == [("teardown", gone)]
        assert (scenario.manifest(gone).exists(), mirrored.exists()) == (remains, remains)
        assert scenario.record(gone)["status"] == "torndown"
    assert scenario.run_lifecycle() == []


@pytest.mark.parametrize("failure", [ModelyardError, PermissionError])
def test_a_teardown_that_fails_stops_no_other_and_is_finished_by_the_next_pass(
    scenario, monkeypatch, failure
):
    stuck, other = scenario.deployed(), scenario.deployed("other", model={"seed": 1})
    for each in (stuck, other):
        operations.request(scenario.installation, Action.TEARDOWN, each)

    def delete(name):
        if "tiny" in name:
            raise failure("Refused.")

    monkeypatch.setattr(scenario.installation.platform.services, "delete", delete)
    with pytest.raises(ModelyardError, match=f"teardown {stuck}: Refused.* taken: teardown {other}"):
        scenario.run_lifecycle()
    assert [scenario.manifest(each).exists() for each in (stuck, other)] == [True, False]
    monkeypatch.undo()
    assert scenario.run_lifecycle() == [("teardown", stuck)]
    assert not scenario.manifest(stuck).exists()


@pytest.mark.servers
def test_a_bucket_that_was_deleted_leaves_a_teardown_nothing_to_do(tmp_path, minio):
    bucket = minio.new_bucket()
    scenario = Scenario(quick_installation(tmp_path, artifacts_url=f"s3://{bucket}/artifacts"))
    scenario.installation.connections.s3 = minio.client()
    model = submitted(scenario.installation)
    stopping.fail(scenario.installation, model, "Broken.")
    scenario.installation.connections.s3.delete_bucket(Bucket=bucket)
    age(scenario.installation, 168)
    assert [scenario.run_lifecycle() for _ in range(2)] == [[("teardown", model)], []]


def test_off_turns_the_schedule_off(scenario):
    scenario.configure(schedule="off")
    assert scenario.installation.settings.lifecycle.schedule is None


def test_never_turns_idleness_and_teardown_off(scenario):
    _, inactive = scenario.deployed(), scenario.deployed()
    stopping.deactivate(scenario.installation, inactive, "Stopped.")
    scenario.configure(idle_hours="never", teardown_after_hours="never")
    age(scenario.installation, 100_000)
    assert scenario.run_lifecycle() == []


def test_a_model_in_two_tests_is_protected_until_both_have_ended(each_database):
    scenario, (shared, one, other) = each_database, (each_database.deployed() for _ in range(3))
    add_test(scenario, "short", shared, one, deactivate=[shared, one])
    add_test(scenario, "long", shared, other, hours=20)
    with pytest.raises(WrongStatus, match="ab-test end long` and `modelyard ab-test end short"):
        operations.request(scenario.installation, Action.DEACTIVATE, shared)
    assert not protections.unprotect(scenario.database, shared)

    age(scenario.installation, 10)
    assert scenario.run_lifecycle() == [("end_test", "short")]
    assert ab_tests.load(scenario.database, "short").note == (
        f"It has run for its 10 h, and names {shared}, {one} to be deactivated. "
        f"It deactivated {one}. Another protection keeps {shared} serving."
    )
    assert scenario.statuses(shared, one, other) == ["protected", "inactive", "protected"]
    assert scenario.served() == {shared, other}
    age(scenario.installation, 10)
    scenario.run_lifecycle()
    assert scenario.statuses(shared, other) == ["deployed", "deployed"]


def test_the_queue_takes_turns_and_passes_over_items_that_cannot_start(scenario):
    def states():
        return [item.state for item in ab_tests.queue(scenario.database)]

    a, b, c, pending = (
        scenario.deployed(),
        scenario.deployed(),
        scenario.deployed(),
        submitted(scenario.installation),
    )
    scenario.configure(ab_tests_at_once=1)
    add_test(scenario, "unready", a, pending)
    add_test(scenario, "first", a, b)
    add_test(scenario, "second", a, c)
    assert states() == ["queued", "running", "queued"]
    assert scenario.statuses(c) == ["deployed"]
    with pytest.raises(WrongStatus, match="Another A/B test is named first"):
        add_test(scenario, "first", a, c)

    for action in (Action.CANCEL, Action.TEARDOWN):
        operations.request(scenario.installation, action, pending)
    stopping.clean_up(scenario.installation, pending)
    age(scenario.installation, 80)
    assert scenario.run_lifecycle() == [
        ("end_test", "first"),
        ("end_test", "unready"),
        ("start_test", "second"),
    ]
    assert scenario.statuses(a, b, c) == ["protected", "deployed", "protected"]


def test_the_models_of_a_test_that_waits_for_a_place_are_not_idle(scenario):
    a, b, c, d = (scenario.deployed() for _ in range(4))
    scenario.configure(ab_tests_at_once=1)
    add_test(scenario, "long", a, b, hours=100)
    add_test(scenario, "waiting", c, d)
    age(scenario.installation, 80)
    assert scenario.run_lifecycle() == []
    age(scenario.installation, 20)
    assert scenario.run_lifecycle() == [("end_test", "long"), ("start_test", "waiting")]
