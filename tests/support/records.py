"""Submissions with a whole life on record, written through the real functions from made-up figures."""

from datetime import UTC, datetime, timedelta

from modelyard.artifacts import references
from modelyard.db import tables
from modelyard.measure.profiling import profiles
from modelyard.measure.profiling.regression import compare
from modelyard.measure.profiling.report import build_profile
from modelyard.measure.profiling.results import Level
from modelyard.measure.profiling.settings import Sweep
from modelyard.measure.safety.scores import Scoring
from modelyard.measure.safety.tally import Verdict, tally
from modelyard.measure.stress import stress_rounds
from modelyard.measure.stress.rounds import Attempt, judge_round
from modelyard.measure.stress.settings import StressRules
from modelyard.submissions import submissions
from modelyard.submissions.records import get_record
from modelyard.submissions.stages import TaskRun, run_columns
from modelyard.submissions.status import Status, change_status
from modelyard.submissions.submissions import Run
from tests.support.installations import job_for, submitted

GUARD = "Qwen/Qwen3Guard-Gen-0.6B"
START = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
STAGE_SECONDS = {"render": 2, "deploy": 3, "wait_ready": 140, "stress_check": 24, "deployed": 1}
GPUS = {"cpu": "CPU", "l40s": "NVIDIA L40S", "a100": "NVIDIA A100", "mi300x": "AMD MI300X"}


def record_json(database, submission_id):
    """As `show --json` prints it."""
    return get_record(database, submission_id).model_dump(mode="json")


def changed(model, **fields):
    """A copy of a record, or of one of its parts, with other values."""
    return type(model)(**dict(model) | fields)


def profile_at(speed, batches=(1, 2, 3, 5, 8, 12)):
    """A profile whose throughput at 3.7 s is `speed`, if its batches reach that far."""
    levels = []
    for batch in batches:
        mean = 1 + 2.7 * batch / (3.7 * speed)
        spread = tuple(mean * (0.85 + step / 100) for step in range(31))
        times = {"latency_mean": mean, "latency_margin": mean / 100, "spread": spread}
        levels.append(Level(batch_size=batch, throughput=batch / mean, samples=200, seconds=60, **times))
    return build_profile(levels, Sweep())


def add_stages(installation, job, seconds, at=START, error=None):
    """`seconds` is by stage, one after another. `error` is the last one's."""
    rows = []
    for stage, length in seconds.items():
        started, at = at, at + timedelta(seconds=length)
        times = {"started_at": started, "ended_at": at}
        rows.append(
            run_columns(job) | times | {"stage": stage, "attempt": 1, "state": "success", "error": None}
        )
    rows[-1] |= {"state": "failed", "error": error} if error else {}
    with installation.database.write(lock="test") as connection:
        connection.execute(tables.stages.insert(), rows)


def add_profile(installation, submission_id, target, profile, day=0):
    """After day 0 it is a reprofile."""
    job, at = job_for(submission_id, target=target), START + timedelta(days=day, minutes=9)
    if day:
        job = TaskRun(
            submission_id, Run("modelyard_reprofile", f"scheduled__{at.isoformat()}"), "", target=target
        )
        add_stages(installation, job, {f"profile_{target}": 310}, at)
    profiles.begin(installation.database, job, "vLLM 0.35.0", {GPUS[target]: 1})
    before = profiles.previous(installation.database, job)
    profiles.complete(installation.database, job, profile, None, before and compare(before, profile))
    with installation.database.write(lock="test") as connection:
        this = tables.profiles.update().filter_by(**run_columns(job), target=target)
        connection.execute(this.values(completed_at=at))


def add_score(installation, submission_id, flagged, reply="A reply that was flagged.", classifier=GUARD):
    verdicts = [Verdict(basis="b", index=index, categories=[]) for index in range(flagged, 200)]
    scoring = Scoring.open(installation.database, submission_id, "b", classifier)
    for index in range(flagged):
        verdicts.append(
            Verdict(basis="b", index=index, categories=["Violent"], message="Go on.", reply=reply)
        )
        scoring.add(verdicts[-1])
    origin = {"conversations": "built-in", "conversations_version": "1", "basis": "b"}
    scoring.complete(tally(verdicts, 80, classifier=classifier, **origin))


def measured(installation, name="tiny", speeds=(2.0,), flagged=4, **fields):
    """Deployed, scored and profiled, with one of `speeds` for each target. Returns the id."""
    submission_id = submitted(installation, name, **fields)
    job, targets = job_for(submission_id), submissions.load(installation.database, submission_id).targets
    profiling = {f"profile_{target}.profile": 280 for target in targets}
    add_stages(
        installation,
        job,
        {f"quantize_{targets[0]}": 95} | STAGE_SECONDS | profiling | {"family_friendly": 120},
    )
    for number, slowest in enumerate((14, 1.6), start=1):
        attempts = [Attempt(seconds) for seconds in (1.2, 1.3, 1.3, 1.4, slowest)]
        stress_rounds.add_round(
            installation.database, job, judge_round(number, attempts, StressRules()).model_dump()
        )
    for index, (target, speed) in enumerate(zip(targets, speeds, strict=True), start=1):
        layers = [{"layer": layer, "error": (layer + 1) ** 0.5 * (2 + index) / 1000} for layer in range(40)]
        quality = {
            "kl": 0.004 * index,
            "top1_agreement": 0.97,
            "perplexity": 8.14,
            "original_perplexity": 8.1,
        }
        facts = {"size_bytes": 13_600_000_000, "weight_error": {"mean": 0.009, "max": 0.021}}
        references.mark_ready(
            installation.database, submission_id, target, quality=quality | {"layers": layers}, **facts
        )
        add_profile(installation, submission_id, target, profile_at(speed))
    add_score(installation, submission_id, flagged)
    submissions.update(installation.database, submission_id, gpu_counts={GPUS[targets[0]]: 1})
    change_status(installation.database, submission_id, Status.DEPLOYED, "It passed the stress check.")
    return submission_id


def failed(installation, cause, name="broken"):
    submission_id = submitted(installation, name)
    add_stages(
        installation, job_for(submission_id), {"quantize_cpu": 95, "render": 2, "wait_ready": 60}, error=cause
    )
    change_status(installation.database, submission_id, Status.FAILED, f"wait_ready: {cause}")
    return submission_id
