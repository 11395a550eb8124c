"""A record, for a person to read."""

from datetime import UTC, datetime
from typing import Any

import typer
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from modelyard.actor import MODELYARD
from modelyard.cli.output import GATE_FAILED, console, print_json, printable, warn
from modelyard.cli.profile import latency_table
from modelyard.errors import ModelyardError
from modelyard.submissions.figures import (
    amount,
    conversions,
    devices,
    duration,
    holding,
    literal,
    moment,
    neighbours,
    number,
    protection,
    rating_group,
    serving,
    size,
    thumbs,
    unrated,
    why_unhealthy,
)
from modelyard.submissions.record import Artifact, CompleteProfile, Record, StoredStressRound

STATUS_STYLES = {"deployed": "green", "protected": "green", "pending": "yellow", "failed": "red"}
_MAX_RESULT_LENGTH = 500


def finish_with(record: Record, *, failure: str | None, as_json: bool, log: str | None) -> None:
    """Print the record, and then raise the failure, if any."""
    if as_json:
        print_json(record)
    else:
        console.print(Text(), summary(record))
    if failure:
        raise ModelyardError(printable(failure) + (f" The log: {log}" if log else ""))


def exit_if_evaluation_failed(record: Record) -> None:
    if record.evaluation_failure:
        warn(record.evaluation_failure)
        raise typer.Exit(GATE_FAILED)


def summary(record: Record) -> RenderableType:
    status = record.status
    title = Text.assemble((record.submission_id, "bold"), "  ", (status, STATUS_STYLES.get(status, "dim")))
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    for label, value in _facts(record):
        facts.add_row(label, Text(printable(value)))
    parts: list[RenderableType] = [title, facts]
    if record.targets:
        parts += [Text(), _targets(record)]
    if record.latencies:
        parts += [Text(), latency_table(row.model_dump() for row in record.latencies)]
    for target, profile in record.newest_profiles.items():
        parts += [Text(printable(f"On {target}: {text}"), style="yellow") for text in profile.warnings]
    return Group(*parts)


def _facts(record: Record) -> list[tuple[str, str]]:
    score, check = record.newest_score, record.reply_check
    facts: list[tuple[str, Any]] = [
        ("Status", _status(record)),
        *_under_way(record, datetime.now(UTC)),
        *(("GPUs", holding(holder)) for holder in record.gpus_held_by),
        ("Unhealthy", why_unhealthy(record)),
        ("Warning", record.below_minimum),
        *(("Protection", protection(hold)) for hold in record.protections),
        *(("Release", change.message) for change in record.name_history[-1:]),
        ("Model", record.model_repo and f"{record.model_repo} at {record.revision:.12}"),
        *(("Member", f"{member}, {share:.1%} of replies") for member, share in record.shares.items()),
        ("Tags", ", ".join(record.tags)),
        ("Base", record.base_repo and f"{record.base_repo} at {record.base_revision:.12}"),
        ("Source", conversions(record)),
        *(("Note", f"{name}: {note}") for name, note in record.notes.items()),
        (
            "Architecture",
            record.model_architecture
            and f"{record.model_architecture}, {record.model_num_parameters:,} parameters",
        ),
        (
            "Requests",
            record.best_of
            and f"best of {record.best_of}, {record.max_input_tokens} tokens in, {record.max_output_tokens} out",
        ),
        ("Serving", serving(record)),
        (
            "Endpoint",
            record.endpoint and f"{record.endpoint}, as {record.served_model}",
        ),
        ("Stress check", record.stress_rounds and _stress(record.stress_rounds[-1])),
        ("Reply check", check and check.describe()),
        *(("Warning", text) for text in (check.warnings if check else ())),
        ("Family friendly", score and f"{score.describe()}, by {score.classifier}"),
        ("Evaluation", record.newest_evaluation and record.newest_evaluation.describe()),
        *((each.name, each.describe()) for each in record.benchmark_scores or ()),
        ("Warning", record.benchmarks and record.benchmarks.warning),
        *(("Forced", f"Promoted as {each.name}. {each.reason}") for each in record.forced_promotions),
        ("Rating", record.celo_rating is not None and _rating(record)),
        ("Unrated", record.unrated_battles and unrated(record.unrated_battles)),
        ("Feedback", thumbs(record)),
        *((name, _result(value)) for name, value in record.results.items()),
        ("GPU-hours", _gpu_hours(record)),
        ("Stages", _time_in_stages(record)),
        *(("Failed", f"{each.stage}: {each.error}") for each in record.failures if record.status != "failed"),
    ]
    return [(label, value) for label, value in facts if value]


def _time_in_stages(record: Record) -> str | None:
    """None while one runs, since its time would be missing."""
    if any(stage.state == "running" for stage in record.stages):
        return None
    return duration(sum(stage.seconds or 0 for stage in record.stages)) + " in all"


def _under_way(record: Record, now: datetime) -> list[tuple[str, str]]:
    def since(at: datetime) -> str:
        return duration(max((now - at).total_seconds(), 0))  # The server's clock may be ahead.

    running = [
        (
            "Running",
            f"{each.stage}{f' (try {each.attempt})' * (each.attempt > 1)}, for {since(each.started_at)}",
        )
        for each in record.stages
        if each.state == "running"
    ]
    if running or record.status != "pending":
        return running
    last = max([record.status_history[-1].at, *(each.ended_at or each.started_at for each in record.stages)])
    return [("Waiting", f"for Airflow to start the next stage, for {since(last)}")]


def _gpu_hours(record: Record) -> str | None:
    if began := record.gpus_unknown_before:
        return (
            f"unknown before {moment(began)}, and {amount(sum(u.gpu_hours for u in record.gpu_usage))} since"
        )
    return f"{amount(record.gpu_hours)}, cost {amount(record.cost)}" if record.gpu_usage else None


def _status(record: Record) -> str:
    actor = record.status_history[-1].actor
    return record.status_reason + ("" if actor in (None, MODELYARD) else f" By {actor}.")


def _result(value: Any) -> str:
    text = literal(value)
    return (
        text if len(text) <= _MAX_RESULT_LENGTH else f"{text[:_MAX_RESULT_LENGTH]}... (--json has all of it)"
    )


def _stress(last: StoredStressRound) -> str:
    verdict = "passed" if last.passed else "failed"
    return f"{verdict} in round {last.number}: mean {last.mean:.2f} s, {last.failures} failures"


def _rating(record: Record) -> str:
    low, high = number(record.celo_low, ".0f"), number(record.celo_high, ".0f")
    battles = record.num_battles - record.unrated_battles
    return f"{record.celo_rating:.0f} ({low} to {high}) after {battles:,} battles{rating_group(record)}"


def _targets(record: Record) -> Table:
    """The targets side by side."""
    profiles = record.newest_profiles
    columns = [_target(artifact, profiles.get(artifact.target)) for artifact in record.artifacts]
    table = Table("Target", *record.targets, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.columns[0].style = "dim"
    for label in dict.fromkeys(label for column in columns for label in column):
        table.add_row(label, *(Text(column.get(label, "-")) for column in columns))
    return table


def _target(artifact: Artifact, profile: CompleteProfile | None) -> dict[str, str]:
    built = size(artifact.size_bytes) if artifact.ready_at else "not built"
    cells = {
        "Artifact": f"{artifact.scheme}, {'released' if artifact.released_at else built}",
        "KL from the original": number(artifact.kl, ".4f"),
        "Top-1 agreement": number((artifact.quality or {}).get("top1_agreement"), ".1%"),
    }
    if not profile:
        return cells
    cells["Profiled on"] = f"{devices(profile.gpu_counts)}, {neighbours(profile)}"
    cells["Requests a second at 3.7 s"] = _speed(profile.throughput_3p7s, profile.throughput_3p7s_interval)
    at_target = _speed(profile.throughput_at_target, profile.throughput_at_target_interval)
    cells[f"Requests a second at {profile.latency_target:g} s"] = at_target
    if profile.cost_per_1000_requests:
        cells["Cost of 1,000 requests"] = f"{profile.cost_per_1000_requests:.3f}"
    if profile.comparison and profile.comparison.regressed:
        cells["Regression"] = number(profile.comparison.change, "+.0%")
    return cells


def _speed(throughput: float | None, interval: tuple[float, float] | None) -> str:
    if throughput is None:
        return "outside the measured range"
    return f"{throughput:.2f}" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")
