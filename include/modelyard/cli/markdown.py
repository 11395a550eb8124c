"""A submission's outcome as a comment for a pull request."""

import re
from collections.abc import Iterable, Sequence

from modelyard.measure.evaluation.results import Evaluation, EvaluationSummary
from modelyard.submissions.figures import devices, duration, number, size
from modelyard.submissions.gates import Verdict
from modelyard.submissions.record import Artifact, CompleteProfile, Record

_MAX_CASES = 10
_STATES = {"success": "✅", "running": "⏳"}


def summarize(record: Record, *, failure: str | None, verdicts: Sequence[Verdict], page: str) -> str:
    passed = all(verdict.passed for verdict in verdicts) and not record.evaluation_failure
    outcome = "failed" if failure else "failed a gate" if not passed else "passed"
    parts = [
        f"### {_mark(passed and not failure)} {_code(record.submission_id)} {outcome}",
        f"{_subject(record)} is **{record.status}**. [Open its page](<{page}>).",
        *([f"> {_code(failure)}"] if failure else []),
    ]
    if verdicts:
        rows = ([_mark(each.passed), _code(f"--{each.gate}"), _text(each.summary)] for each in verdicts)
        parts.append(_table(["", "Gate", "Result"], rows))
    if profiles := record.newest_profiles:
        heads = ["Target", "Artifact", "KL", "Profiled on", "Requests a second"]
        parts.append(_table(heads, (_target(each, profiles.get(each.target)) for each in record.artifacts)))
    if evaluation := record.newest_evaluation:
        parts.append(_evaluation(evaluation))
    if scores := record.benchmark_scores:
        parts.append(_table(["Benchmark", "Score"], ([_text(each.name), each.describe()] for each in scores)))
    if check := record.reply_check:
        parts.append(_text(" ".join([f"Reply check {check.describe()}.", *check.warnings])))
    if score := record.newest_score:
        parts.append(f"Family friendly: {score.describe()}")
    if stages := record.stages:
        rows = (
            [_STATES.get(each.state, _mark(False)), _code(each.stage), duration(each.seconds)]
            for each in stages
        )
        parts += ["<details><summary>Stages</summary>", _table(["", "Stage", "Time"], rows), "</details>"]
    return "\n\n".join(parts) + "\n"


def _subject(record: Record) -> str:
    if record.model_repo is None:
        members = (f"{_code(member)} ({share:.0%})" for member, share in record.shares.items())
        return f"The blend of {', '.join(members)}"
    revision = _code(f"{record.revision:.12}")
    return f"{_code(record.model_repo)} at {revision} ({record.model_size}, {record.quantization})"


def summarize_evaluation(evaluation: Evaluation) -> str:
    parts = [f"### {_code(evaluation.submission_id)}", _evaluation(evaluation)]
    for case in [each for each in evaluation.worst_first if each.verdict == "fail"][:_MAX_CASES]:
        what = "got worse" if case.change else "failed"
        reply = _code(case.reply[:200]) if case.reply else "no text"
        parts.append(f"- {_text(case.label)} {what}: {_code(case.message[:200])} got {reply}")
    return "\n\n".join(parts) + "\n"


def _evaluation(evaluation: EvaluationSummary) -> str:
    return f"{_mark(not evaluation.failure)} Evaluation: {_text(evaluation.describe())}"


def _target(artifact: Artifact, profile: CompleteProfile | None) -> list[str]:
    speed = "-"
    if profile:
        at, value = f"{profile.latency_target:g} s", profile.throughput_at_target
        speed = f"{at} is outside the measured range" if value is None else f"**{value:.2f}** at {at}"
    return [
        _text(artifact.target),
        f"{artifact.scheme}, {size(artifact.size_bytes)}",
        number(artifact.kl, ".4f"),
        _text(devices(profile.gpu_counts if profile else None)),
        speed,
    ]


def _mark(good: bool) -> str:
    return "✅" if good else "❌"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def _text(text: str) -> str:
    return re.sub(r"[\\`*_<>\[\]|]", r"\\\g<0>", " ".join(text.split()))


def _code(text: str) -> str:
    """In a code span, what a user or a model wrote can make no link, image or mention."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"
