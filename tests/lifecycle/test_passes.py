from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from modelyard.db.tables import now
from modelyard.errors import ModelyardError
from modelyard.lifecycle import ab_tests, activity, operations, scheduled_pass, stopping
from modelyard.lifecycle.requests import AbTest, Action, ProtectionRequest
from modelyard.orchestration.standalone.run import stop_local_models
from modelyard.ranking.settings import RatingSettings
from modelyard.submissions import submissions
from modelyard.submissions.status import WrongStatus
from tests.lifecycle.yard import Yard, age
from tests.support.battles import battles_file, import_file
from tests.support.installations import quick_installation, submitted


def winner_and_loser(yard):
    """Only the best may stay, and the battles are not yet rated."""
    installation, (winner, loser) = yard.installation, (yard.deployed(), yard.deployed())
    installation.settings = installation.settings.model_copy(
        update={"ratings": RatingSettings(retirement={"keep_top": 1})}
    )
    import_file(
        installation,
        battles_file(installation.settings.home.parent / "battles.csv", (winner, loser, 150, 50)),
    )
    return winner, loser


def add_test(yard, name, *ids, hours=10, deactivate=()):
    scheduled_pass.add_test(
        yard.installation, AbTest(name=name, submissions=ids, hours=hours, deactivate=deactivate)
    )


def test_a_pass_rates_and_then_takes_the_loser_off_its_gpu_but_keeps_its_files(yard):
    winner, loser = winner_and_loser(yard)
    (step,) = scheduled_pass.plan(yard.installation, dry_run=True).steps
    assert yard.record(loser)["celo_rating"] is None

    assert yard.run_lifecycle() == [("deactivate", loser)]

    record = yard.record(loser)
    assert (record["status"], record["status_reason"]) == ("inactive", step.reason)
    assert "Ranked 2 of 2" in step.reason
    assert record["celo_rating"] < yard.record(winner)["celo_rating"]
    assert yard.served() == {winner}
    assert yard.manifest(loser).exists()
    assert yard.run_lifecycle() == []


def test_a_model_below_the_safety_minimum_goes_once_nothing_protects_it(tmp_path):
    yard = Yard(quick_installation(tmp_path, family_friendly={"minimum": 0.9}))
    low, enough, _unscored = (yard.deployed() for _ in range(3))
    for model, score in ((low, 0.89), (enough, 0.9)):
        submissions.update(yard.database, model, family_friendly_score=score)
    operations.protect(yard.installation, low, ProtectionRequest())
    assert yard.run_lifecycle() == []

    operations.unprotect(yard.installation, low)
    assert yard.run_lifecycle() == [("deactivate", low)]
    assert "0.890 is below the minimum of 0.9" in yard.record(low)["status_reason"]


def test_a_redeployed_loser_has_a_day_before_it_is_judged_again(yard):
    _, loser = winner_and_loser(yard)
    yard.run_lifecycle()
    operations.request(yard.installation, Action.REDEPLOY, loser)
    yard.deploy(loser)
    age(yard.installation, 23)
    assert yard.run_lifecycle() == []
    age(yard.installation, 1)
    assert yard.run_lifecycle() == [("deactivate", loser)]


def test_an_idle_winner_does_not_take_the_model_in_use_with_it(yard):
    winner, loser = winner_and_loser(yard)
    age(yard.installation, 72)
    activity.note_chat(yard.database, loser)
    assert yard.run_lifecycle() == [("deactivate", winner)]


def test_a_battle_keeps_a_model_from_being_idle(yard):
    fighters, idle = (yard.deployed(), yard.deployed()), yard.deployed()
    age(yard.installation, 71)
    assert yard.run_lifecycle() == []
    import_file(
        yard.installation, battles_file(yard.installation.settings.home / "battles.csv", (*fighters, 1, 1))
    )
    age(yard.installation, 1)
    assert yard.run_lifecycle() == [("deactivate", idle)]


def test_protecting_a_model_after_the_decision_wins(any_yard):
    _, loser = winner_and_loser(any_yard)
    planned = scheduled_pass.plan(any_yard.installation, dry_run=False)
    operations.protect(any_yard.installation, loser, ProtectionRequest())
    assert len(planned.steps) == 1
    assert scheduled_pass.carry_out(any_yard.installation, planned) == []
    assert loser in any_yard.served()


def test_a_protection_that_meets_a_pass_either_holds_or_is_refused(any_yard):
    def protected(submission_id):
        try:
            return operations.protect(any_yard.installation, submission_id, ProtectionRequest()).changed
        except WrongStatus:
            return False

    models = [any_yard.deployed() for _ in range(12)]
    age(any_yard.installation, 72)
    planned = scheduled_pass.plan(any_yard.installation, dry_run=False)
    with ThreadPoolExecutor(4) as pool:
        running = pool.submit(scheduled_pass.carry_out, any_yard.installation, planned)
        granted = list(pool.map(protected, models))
    assert any_yard.statuses(*models) == ["protected" if each else "inactive" for each in granted]
    assert len(running.result()) == granted.count(False) == len(models) - len(any_yard.served())


def test_a_model_that_was_redeployed_after_the_decision_is_not_torn_down(yard):
    model = yard.deployed()
    stopping.deactivate(yard.installation, model, "Stopped.")
    age(yard.installation, 168)
    planned = scheduled_pass.plan(yard.installation, dry_run=False)
    operations.request(yard.installation, Action.REDEPLOY, model)
    yard.deploy(model)
    assert [step.action for step in planned.steps] == ["teardown"]
    assert scheduled_pass.carry_out(yard.installation, planned) == []


def test_a_protection_ends_at_its_time_unless_it_was_just_extended(yard):
    ending, extended = yard.deployed(), yard.deployed()
    for each in (ending, extended):
        operations.protect(
            yard.installation, each, ProtectionRequest(reason="A demo.", until=now() + timedelta(hours=100))
        )
    age(yard.installation, 99)
    assert yard.run_lifecycle() == []
    age(yard.installation, 1)
    planned = scheduled_pass.plan(yard.installation, dry_run=False)
    operations.protect(yard.installation, extended, ProtectionRequest())
    scheduled_pass.carry_out(yard.installation, planned)
    assert yard.statuses(ending, extended) == ["deployed", "protected"]
    assert yard.record(extended)["protections"] == [{"holder": "hand", "reason": "A demo.", "until": None}]
    assert yard.run_lifecycle() == [], "its idle time starts with its release"


def test_a_protection_outlasts_down_keeps_the_files_and_holds_after_a_redeploy(yard):
    model = yard.deployed()
    operations.protect(yard.installation, model, ProtectionRequest())
    stop_local_models(yard.installation)
    age(yard.installation, 1000)
    assert yard.run_lifecycle() == []
    with pytest.raises(WrongStatus, match=f"First run `modelyard unprotect {model}`"):
        operations.request(yard.installation, Action.TEARDOWN, model)
    operations.request(yard.installation, Action.REDEPLOY, model)
    yard.deploy(model)
    assert yard.statuses(model) == ["protected"]


def test_files_and_the_mirror_go_a_week_after_their_last_user_stopped(any_yard, tmp_path):
    yard, installation = any_yard, any_yard.installation
    installation.settings = installation.settings.model_copy(update={"mirror_url": str(tmp_path / "mirror")})
    inactive, failed = yard.deployed(), submitted(installation)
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
    assert yard.run_lifecycle() == []

    for gone, remains in ((inactive, True), (failed, False)):
        age(installation, 100)
        assert yard.run_lifecycle() == [("teardown", gone)]
        assert (yard.manifest(gone).exists(), mirrored.exists()) == (remains, remains)
        assert yard.record(gone)["status"] == "torndown"
    assert yard.run_lifecycle() == []


@pytest.mark.parametrize("failure", [ModelyardError, PermissionError])
def test_a_teardown_that_fails_stops_no_other_and_is_finished_by_the_next_pass(yard, monkeypatch, failure):
    stuck, other = yard.deployed(), yard.deployed("other", model={"seed": 1})
    for each in (stuck, other):
        operations.request(yard.installation, Action.TEARDOWN, each)

    def delete(name):
        if "tiny" in name:
            raise failure("Refused.")

    monkeypatch.setattr(yard.installation.platform.services, "delete", delete)
    with pytest.raises(ModelyardError, match=f"teardown {stuck}: Refused.* taken: teardown {other}"):
        yard.run_lifecycle()
    assert [yard.manifest(each).exists() for each in (stuck, other)] == [True, False]
    monkeypatch.undo()
    assert yard.run_lifecycle() == [("teardown", stuck)]
    assert not yard.manifest(stuck).exists()


@pytest.mark.servers
def test_a_bucket_that_was_deleted_leaves_a_teardown_nothing_to_do(tmp_path, minio):
    bucket = minio.new_bucket()
    yard = Yard(quick_installation(tmp_path, artifacts_url=f"s3://{bucket}/artifacts"))
    yard.installation.connections.s3 = minio.client()
    model = submitted(yard.installation)
    stopping.fail(yard.installation, model, "Broken.")
    yard.installation.connections.s3.delete_bucket(Bucket=bucket)
    age(yard.installation, 168)
    assert [yard.run_lifecycle() for _ in range(2)] == [[("teardown", model)], []]


def test_off_turns_the_schedule_off(yard):
    yard.configure(schedule="off")
    assert yard.installation.settings.lifecycle.schedule is None


def test_never_turns_idleness_and_teardown_off(yard):
    _, inactive = yard.deployed(), yard.deployed()
    stopping.deactivate(yard.installation, inactive, "Stopped.")
    yard.configure(idle_hours="never", teardown_after_hours="never")
    age(yard.installation, 100_000)
    assert yard.run_lifecycle() == []


def test_a_model_in_two_tests_is_protected_until_both_have_ended(any_yard):
    yard, (shared, one, other) = any_yard, (any_yard.deployed() for _ in range(3))
    add_test(yard, "short", shared, one, deactivate=[shared, one])
    add_test(yard, "long", shared, other, hours=20)
    with pytest.raises(WrongStatus, match="ab-test end long` and `modelyard ab-test end short"):
        operations.request(yard.installation, Action.DEACTIVATE, shared)
    assert not operations.unprotect(yard.installation, shared).changed

    age(yard.installation, 10)
    assert yard.run_lifecycle() == [("end_test", "short")]
    assert ab_tests.load(yard.database, "short").note == (
        f"It has run for its 10 h, and names {shared}, {one} to be deactivated. "
        f"It deactivated {one}. Another protection keeps {shared} serving."
    )
    assert yard.statuses(shared, one, other) == ["protected", "inactive", "protected"]
    assert yard.served() == {shared, other}
    age(yard.installation, 10)
    yard.run_lifecycle()
    assert yard.statuses(shared, other) == ["deployed", "deployed"]


def test_the_queue_takes_turns_and_passes_over_items_that_cannot_start(yard):
    def states():
        return [item.state for item in ab_tests.queue(yard.database)]

    a, b, c, pending = yard.deployed(), yard.deployed(), yard.deployed(), submitted(yard.installation)
    yard.configure(ab_tests_at_once=1)
    add_test(yard, "unready", a, pending)
    add_test(yard, "first", a, b)
    add_test(yard, "second", a, c)
    assert states() == ["queued", "running", "queued"]
    assert yard.statuses(c) == ["deployed"]
    with pytest.raises(WrongStatus, match="Another A/B test is named first"):
        add_test(yard, "first", a, c)

    for action in (Action.CANCEL, Action.TEARDOWN):
        operations.request(yard.installation, action, pending)
    stopping.clean_up(yard.installation, pending)
    age(yard.installation, 80)
    assert yard.run_lifecycle() == [("end_test", "first"), ("end_test", "unready"), ("start_test", "second")]
    assert yard.statuses(a, b, c) == ["protected", "deployed", "protected"]
