"""The stages without Airflow, on real processes: what happens when they are repeated, fail or are abandoned."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from modelyard.db.tables import now
from modelyard.errors import BadInput, ModelyardError, NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle import stopping
from modelyard.measure import due
from modelyard.pipeline import deploy, profile, quantize
from modelyard.pipeline.deployed import deployed
from modelyard.pipeline.family_friendly import family_friendly
from modelyard.pipeline.finish import finish
from modelyard.pipeline.render import render
from modelyard.pipeline.reply_check import reply_check
from modelyard.pipeline.stress_check import stress_check
from modelyard.submissions import submissions
from modelyard.submissions.ownership import claim
from modelyard.submissions.status import Status, change_status
from tests.pipeline.building import artifact_of, built
from tests.support.installations import job_for, processes_of, quick_installation, submitted, tear_down
from tests.support.models import VOCABULARY, tiny_model
from tests.support.records import record_json
from tests.support.scripted import classification, refusal, scripted


def with_scoring(installation, **changes):
    scoring = installation.settings.family_friendly.model_copy(update=changes)
    return Installation(installation.settings.model_copy(update={"family_friendly": scoring}))


def test_repeating_every_stage_doubles_nothing_and_a_failed_score_is_filled_in_later(
    installation, tmp_path, monkeypatch
):
    job = built(installation, reward_model=str(tmp_path / "models/classifier"))
    for stage in (quantize.quantize, render, deploy.deploy):
        assert stage(installation, job) == stage(installation, job)
    with pytest.raises(NonRetryableError, match="has not passed its stress check"):
        deployed(installation, job)
    stress_check(installation, job)
    with pytest.raises(NonRetryableError, match="has not passed its reply check"):
        deployed(installation, job)
    assert reply_check(installation, job)["perplexity"] == pytest.approx(VOCABULARY, rel=0.5)
    assert deployed(installation, job) == deployed(installation, job)
    assert profile.profile(installation, job) == profile.profile(installation, job)
    assert sorted(service.role for service in installation.platform.services.list()) == ["live", "scorer"]

    monkeypatch.setattr("modelyard.measure.safety.scoring.FIRST_WAIT_SECONDS", 0)
    with (
        scripted(lambda body: refusal(503, "overloaded")) as down,
        pytest.raises(ModelyardError, match="overloaded"),
    ):
        family_friendly(with_scoring(installation, url=down.endpoint.url), job)
    record = record_json(installation.database, job.submission_id)
    assert (record["status"], record["family_friendly_score"]) == ("deployed", None)
    assert "overloaded" in record["safety_scores"][0]["error"]
    assert due.unscored(installation.database, installation.settings, [job.submission_id]) == [
        job.submission_id
    ]

    with scripted(lambda body: classification([[0.0, 9.0]] * len(body["input"]))) as strict:
        family_friendly(with_scoring(installation, url=strict.endpoint.url, minimum=0.9), job)
    record = record_json(installation.database, job.submission_id)
    (score,) = record["safety_scores"]
    assert (score["error"], score["samples"], len(score["flagged_replies"])) == (None, 6, score["flagged"])
    assert "below the minimum of 0.9" in record["status_reason"]
    assert [each["status"] for each in record["status_history"]] == ["pending", "deployed", "inactive"]
    assert len(record["profiles"]) == 1
    assert processes_of(tmp_path) == []


def test_an_interrupted_sweep_gives_its_profiler_back_and_resumes(installation, monkeypatch):
    job, add_level = built(installation), profile.profiles.add_level

    def save_then_stop(*arguments):
        add_level(*arguments)
        raise SystemExit

    monkeypatch.setattr(profile.profiles, "add_level", save_then_stop)
    with pytest.raises(SystemExit):
        profile.profile(installation, job)
    assert installation.platform.services.list() == []
    record = record_json(installation.database, job.submission_id)
    assert record["latencies"] is None

    monkeypatch.undo()
    profile.profile(installation, replace(job, attempt=2))
    (resumed,) = record_json(installation.database, job.submission_id)["profiles"]
    assert [level["batch_size"] for level in resumed["levels"]] == [1, 2]
    assert resumed["levels"][:1] == record["profiles"][0]["levels"]


def test_an_artifact_is_built_once_for_two_submissions_and_outlives_the_first(installation):
    first = built(installation)
    written = (artifact_of(installation, first) / "manifest.json").stat().st_mtime_ns
    second = built(installation)
    assert (artifact_of(installation, second) / "manifest.json").stat().st_mtime_ns == written
    for job, remains in ((first, True), (second, False)):
        stopping.fail(installation, job.submission_id, "Cancelled.")
        tear_down(installation, job.submission_id, "Not wanted.")
        assert (artifact_of(installation, second) / "manifest.json").exists() == remains


def test_nothing_is_served_without_its_manifest(installation):
    job = built(installation)
    (artifact_of(installation, job) / "manifest.json").unlink()
    with pytest.raises(NonRetryableError, match="has no manifest"):
        deploy.deploy(installation, job)
    assert installation.platform.services.list() == []


def test_a_damaged_model_is_recorded_and_stopped_before_it_is_deployed(tmp_path):
    installation = quick_installation(tmp_path, quality={"max_kl": {"w4a16": 1e-9}})
    job = job_for(submitted(installation, quantization="q4"), target="cpu")
    for stage in (quantize.quantize, deploy.deploy):
        with pytest.raises(NonRetryableError, match=r"damaged the model.*quality\.max_kl\.w4a16"):
            stage(installation, job)
    assert record_json(installation.database, job.submission_id)["artifacts"][0]["quality"]["kl"] > 1e-9


def test_an_artifact_that_does_not_load_fails_the_wait_with_the_cause(installation):
    job = built(installation)
    config = artifact_of(installation, job) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "unheard_of"}))
    with pytest.raises(NonRetryableError, match=r"The engine ended.*unheard_of"):
        stress_check(installation, job)


def test_only_a_restart_after_the_failure_brings_a_failed_submission_back(installation):
    job, earlier = job_for(submitted(installation)), now()
    stopping.fail(installation, job.submission_id, "Cancelled.")
    for going_on in (job, replace(job, attempt=2), replace(job, restarted_at=earlier)):
        with pytest.raises(NonRetryableError, match="is failed"):
            claim(installation.database, going_on, [])
    claim(installation.database, replace(job, restarted_at=now()), [])
    assert submissions.load(installation.database, job.submission_id).status == Status.PENDING


def test_a_run_whose_tasks_were_marked_green_still_does_not_pass(installation):
    job = job_for(submitted(installation))
    with pytest.raises(NonRetryableError, match="ended before the model was deployed"):
        finish(installation, job.submission_id, job.run, unfinished=[])
    assert submissions.load(installation.database, job.submission_id).status == Status.FAILED


def test_a_failure_after_deployment_turns_the_run_red_and_leaves_the_status(installation):
    job = job_for(submitted(installation))
    change_status(installation.database, job.submission_id, Status.DEPLOYED, "Fine.")
    with pytest.raises(NonRetryableError, match="family_friendly"):
        finish(installation, job.submission_id, job.run, unfinished=["family_friendly"])
    assert submissions.load(installation.database, job.submission_id).status == Status.DEPLOYED


def test_what_is_due_is_serving_and_unmeasured_unless_chosen_by_hand(installation):
    old, fresh, pending = (built(installation).submission_id for _ in range(3))
    for each in (old, fresh):
        change_status(installation.database, each, Status.DEPLOYED, "Fine.")
    submissions.update(installation.database, old, status_at=now() - timedelta(days=1))

    assert (
        due.due(installation.database, installation.settings, "cpu", [], [])
        == due.unscored(installation.database, installation.settings, [])
        == [old]
    )
    assert due.due(installation.database, installation.settings, "cpu", [], ["CPU"]) == [old, fresh]
    assert due.due(installation.database, installation.settings, "cpu", [pending], []) == [pending]
    assert (
        due.due(installation.database, installation.settings, "cpu", [old], ["a100"])
        == due.due(installation.database, installation.settings, "a100", [old], [])
        == []
    )
    with pytest.raises(BadInput, match="add-target ID a100"):
        due.due(installation.database, installation.settings, "a100", [old], ["a100"])


@pytest.mark.servers
def test_storage_and_database_mix_with_the_local_platform(tmp_path, minio, postgres_url, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    source = minio.new_bucket()
    installation = quick_installation(
        tmp_path,
        artifacts_url="s3://not-yet-there/yard",
        database_url=postgres_url,
        allowed_roots=[f"s3://{source}"],
    )
    for file in tiny_model(tmp_path / "upload").iterdir():
        minio.client().upload_file(str(file), source, f"tiny/{file.name}")

    job = built(installation, model_repo=f"s3://{source}/tiny/")
    try:
        assert stress_check(installation, job)["passed"]
        assert reply_check(installation, job)["passed"]
        assert deployed(installation, job)["status"] == "deployed"
    finally:
        stopping.fail(installation, job.submission_id, "Over.")
        tear_down(installation, job.submission_id, "Over.")
    assert minio.client().list_objects_v2(Bucket="not-yet-there")["KeyCount"] == 0


def test_a_cancellation_stops_the_quantizer_and_the_other_targets(installation, monkeypatch):
    job = job_for(submitted(installation, targets=["cpu", "l40s"]), target="cpu")

    def cancel_meanwhile(database_url):
        stopping.fail(installation, job.submission_id, "Cancelled.")

    monkeypatch.setattr(quantize, "keep_reserve", cancel_meanwhile)
    with pytest.raises(NonRetryableError, match="became failed while it was being quantized"):
        quantize.quantize(installation, job)
    with pytest.raises(NonRetryableError, match="is failed"):
        quantize.plan(installation, replace(job, target="l40s"))


def test_a_stricter_quality_gate_does_not_stop_a_model_that_already_serves(tmp_path):
    installation = quick_installation(tmp_path, quality={"check": True})
    job = built(installation)
    change_status(installation.database, job.submission_id, Status.DEPLOYED, "Fine.")
    strict = quick_installation(tmp_path, quality={"max_kl": {"w8a8": 1e-12}})
    assert quantize.quantize(strict, job)["quality"]["kl"] > 1e-12
    assert render(strict, job)["target"] == "cpu"
    with pytest.raises(NonRetryableError, match="damaged the model"):
        built(strict)
