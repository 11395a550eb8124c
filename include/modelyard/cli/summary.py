"""A record, for a person to read."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from modelyard.cli.output import console, print_json, printable
from modelyard.cli.profile import latency_table
from modelyard.errors import ModelyardError
from modelyard.submissions.figures import (
    Record,
    devices,
    duration,
    failures,
    newest_profiles,
    number,
    protection,
    size,
)
from modelyard.submissions.ids import service_name

STATUS_STYLES = {"deployed": "green", "protected": "green", "pending": "yellow", "failed": "red"}


def finish_with(record: Record, *, green: bool, as_json: bool, log: str) -> None:
    """Print the record, and fail with the cause if the run was red."""
    if as_json:
        print_json(record)
    else:
        console.print(Text(), summary(record))
    if not green:
        cause = record["status_reason"] if record["status"] == "failed" else " ".join(_failures(record))
        raise ModelyardError(f"{printable(cause) or 'The run failed.'} The log: {log}")


def summary(record: Record) -> RenderableType:
    status = record["status"]
    title = Text.assemble((record["submission_id"], "bold"), "  ", (status, STATUS_STYLES.get(status, "dim")))
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", no_wrap=True)
    facts.add_column(overflow="fold")
    for label, value in _facts(record):
        facts.add_row(label, Text(printable(value)))
    parts: list[RenderableType] = [title, facts, Text(), _targets(record)]
    if record["latencies"]:
        parts += [Text(), latency_table(record["latencies"])]
    for target, profile in newest_profiles(record).items():
        parts += [Text(printable(f"On {target}: {text}"), style="yellow") for text in profile["warnings"]]
    return Group(*parts)


def _facts(record: Record) -> list[tuple[str, str]]:
    score, error = record["family_friendly_score"], record["family_friendly_standard_error"]
    scored = [each for each in record["safety_scores"] if each.get("samples")]
    facts = [
        ("Status", record["status_reason"]),
        *(("Protection", protection(hold)) for hold in record["protections"]),
        ("Model", f"{record['model_repo']} at {record['revision'][:12]}"),
        ("Architecture", f"{record['model_architecture']}, {record['model_num_parameters']:,} parameters"),
        (
            "Requests",
            f"best of {record['best_of']}, {record['max_input_tokens']} tokens in, {record['max_output_tokens']} out",
        ),
        (
            "Endpoint",
            record["endpoint"] and f"{record['endpoint']}, as {service_name(record['submission_id'])}",
        ),
        ("Stress check", record["stress_rounds"] and _stress(record["stress_rounds"][-1])),
        (
            "Family friendly",
            scored
            and f"{score:.3f} ± {error:.3f} over {scored[-1]['samples']:,} replies, by {scored[-1]['classifier']}",
        ),
        ("Rating", record["celo_rating"] is not None and _rating(record)),
        ("Stages", duration(sum(stage["seconds"] or 0 for stage in record["stages"])) + " in all"),
        *(("Failed", cause) for cause in _failures(record) if record["status"] != "failed"),
    ]
    return [(label, value) for label, value in facts if value]


def _stress(last: Record) -> str:
    verdict = "passed" if last["passed"] else "failed"
    return f"{verdict} in round {last['number']}: mean {last['mean']:.2f} s, {last['failures']} failures"


def _rating(record: Record) -> str:
    low, high = (number(record[name], ".0f") for name in ("celo_low", "celo_high"))
    return f"{record['celo_rating']:.0f} ({low} to {high}) after {record['num_battles']:,} battles"


def _failures(record: Record) -> list[str]:
    return [f"{stage['stage']}: {stage['error']}" for stage in failures(record)]


def _targets(record: Record) -> Table:
    """The targets side by side."""
    profiles = newest_profiles(record)
    columns = [_target(artifact, profiles.get(artifact["target"], {})) for artifact in record["artifacts"]]
    table = Table("Target", *record["targets"], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.columns[0].style = "dim"
    for label in dict.fromkeys(label for column in columns for label in column):
        table.add_row(label, *(Text(column.get(label, "-")) for column in columns))
    return table


def _target(artifact: Record, profile: Record) -> dict[str, str]:
    quality = artifact["quality"] or {}
    built = size(artifact["size_bytes"]) if artifact["ready_at"] else "not built"
    cells = {
        "Artifact": f"{artifact['scheme']}, {'released' if artifact['released_at'] else built}",
        "KL from the original": number(quality.get("kl"), ".4f"),
        "Top-1 agreement": number(quality.get("top1_agreement"), ".1%"),
        "Profiled on": devices(profile.get("gpu_counts")),
        "Requests a second at 3.7 s": _throughput(profile, "throughput_3p7s"),
    }
    if (target := profile.get("latency_target", 3.7)) != 3.7:
        cells[f"Requests a second at {target:g} s"] = _throughput(profile, "throughput_at_target")
    if cost := profile.get("cost_per_1000_requests"):
        cells["Cost of 1,000 requests"] = f"{cost:.3f}"
    if (profile.get("comparison") or {}).get("regressed"):
        cells["Regression"] = number(profile["comparison"]["change"], "+.0%")
    return cells


def _throughput(profile: Record, name: str) -> str:
    if profile and profile[name] is None:
        return "outside the measured range"
    interval = profile.get(f"{name}_interval")
    return number(profile.get(name), ".2f") + (
        f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else ""
    )
