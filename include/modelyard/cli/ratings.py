"""`modelyard rate`, `leaderboard` and `export`."""

import itertools
import math
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.table import Table
from typer import Argument, Option

from modelyard.cli.api import Api
from modelyard.cli.connection import AirflowUrl, api_with_records
from modelyard.cli.listing import column_notes
from modelyard.cli.output import Json, console, print_bytes, print_json, printable, progress, warn, whole_file
from modelyard.cli.records import TagOption
from modelyard.cli.thresholds import threshold
from modelyard.errors import BadInput, ModelyardError
from modelyard.measure.benchmarks.scores import BenchmarkScore, side_by_side
from modelyard.submissions.exports import Format, Progress, encode
from modelyard.submissions.figures import number, throughput, unrated
from modelyard.typed import suggest

BattlesFile = Annotated[Path, Argument(help="CSV, JSON or Parquet with model_a, model_b and winner.")]
PrintAs = Annotated[
    Format | None, Option("--format", help="Print this in place of the table.", case_sensitive=False)
]

_MAX_ANCHOR = 1e6


def rate(
    file: BattlesFile,
    anchor: Annotated[
        list[str] | None,
        Option(help="Hold a model at a rating, not the mean at 1000. Repeatable.", metavar="MODEL=RATING"),
    ] = None,
    kind: PrintAs = None,
    as_json: Json = False,
) -> None:
    """Rate the models in a file of battles. Needs no database, and stores nothing."""
    from modelyard.ranking.files.reader import read_battles
    from modelyard.ranking.ratings import scale

    kind = _format_for_stdout(kind, as_json)
    tally = read_battles(file).tally()
    ratings = scale.rate(tally, dict(_anchor(text, tally.models) for text in anchor or ()))
    rows = [asdict(row) for row in ratings.rows]
    if kind:
        sys.stdout.buffer.writelines(encode([rows], scale.Rating, kind))
    else:
        _print_tables(rows, len(ratings.groups))
    warn_of_groups(len(ratings.groups))


def leaderboard(
    status: Annotated[str | None, Option(help="Only submissions with this status.")] = None,
    ranking_group: Annotated[str | None, Option(help="Only `single` models, or only `blended` ones.")] = None,
    tag: TagOption = None,
    search: Annotated[str, Option(help="Text in the id, name, repo, members or developer.")] = "",
    min_throughput: Annotated[
        float | None, Option(help="Only those that answer so many requests a second at latency_target.")
    ] = None,
    min_family_friendly: Annotated[
        str | None,
        Option(help="Only those with at least this safety score, such as 0.9 or 90%.", metavar="SHARE"),
    ] = None,
    rating_group: Annotated[int | None, Option(help="Only this group of models that have met.")] = None,
    limit: Annotated[int, Option(help="The most rows to show.")] = 100,
    kind: PrintAs = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Show the submissions, best first."""
    kind = _format_for_stdout(kind, as_json)
    with api_with_records(url) as api:
        board = api.read_all(
            "leaderboard",
            "submissions",
            limit,
            status=status,
            ranking_group=ranking_group,
            tag=tag,
            search=search,
            min_throughput=min_throughput,
            min_family_friendly=threshold("--min-family-friendly", min_family_friendly, 1),
            rating_group=rating_group,
        )
    rows = board["submissions"]
    if kind in (Format.CSV, Format.PARQUET):
        from modelyard.ranking.leaderboard import Entry

        sys.stdout.buffer.writelines(encode([rows], Entry, kind))
    elif kind:
        print_json(rows)
    elif rows:
        _print_tables(rows, board["rating_groups"])
        progress.print(column_notes(board["latency_target"]), style="dim")
    else:
        progress.print("There are no submissions to show.")
    warn_of_groups(board["rating_groups"])
    if board["unrated_battles"]:
        warn(unrated(board["unrated_battles"]))
    if board["total"] > len(rows):
        progress.print(f"These are {len(rows):,} of {board['total']:,}. Raise --limit for more.")


def export(
    file: Annotated[Path | None, Argument(help="Where to write. Without it, standard output.")] = None,
    kind: Annotated[
        Format | None, Option("--format", help="By default the file's suffix, or CSV.", case_sensitive=False)
    ] = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Write every submission's record, with its rank and Pareto mark."""
    kind = (kind or _format_of(file)) if file else (_format_for_stdout(kind, as_json) or Format.CSV)
    with api_with_records(url) as api:
        if file is None:
            _download(api, kind, print_bytes)
            return
        with whole_file(file) as opened:
            count = _download(api, kind, opened.write)
    if as_json:
        print_json({"file": str(file), "records": count})
    else:
        progress.print(f"Records written to {file}: {count:,}.", soft_wrap=True)


def _download(api: Api, kind: Format, write: Callable[[bytes], object]) -> int:
    """Return the number of records."""
    received = Progress(kind)

    def take(chunk: bytes) -> None:
        received.add(chunk)
        write(chunk)

    count = int(api.download("/api/export", take, format=kind)["X-Total-Count"])
    if not received.is_whole(count):
        raise ModelyardError("The export broke off. The log of Airflow's API server may say why. Try again.")
    return count


def _format_for_stdout(asked: Format | None, as_json: bool) -> Format | None:
    if as_json and asked not in (None, Format.JSON):
        raise BadInput(f"--json and --format {asked} disagree. Leave one out.")
    if asked is Format.PARQUET and sys.stdout.isatty():
        raise BadInput("Parquet is not text. Send it to a file.")
    return Format.JSON if as_json else asked


def _format_of(file: Path) -> Format:
    try:
        return Format(file.suffix[1:].lower())
    except ValueError:
        raise BadInput(f"{file} should end in .csv, .json or .parquet. Or give --format.") from None


def _anchor(text: str, models: Collection[str]) -> tuple[str, float]:
    model, _, given = (part.strip() for part in text.rpartition("="))
    try:
        rating = float(given)
    except ValueError:
        rating = math.nan
    if not (model and abs(rating) <= _MAX_ANCHOR):
        raise BadInput(f"--anchor should be like baseline=1200, not {text[:80]!r}.")
    if model not in models:
        raise BadInput(f"--anchor: {model[:80]!r} is in none of the battles. {suggest(model, models):.300}")
    return model, rating


def warn_of_groups(groups: int) -> None:
    if groups > 1:
        warn(
            f"Warning: the models fall into {groups} groups that never met. Compare ratings only within a "
            "group, or add battles between them."
        )


def _print_tables(rows: Sequence[dict[str, Any]], groups: int) -> None:
    """One for each group, so that no column mixes two scales."""
    if groups <= 1:
        console.print(_table(rows))
        return
    for group, its_rows in itertools.groupby(rows, lambda row: row["rating_group"]):
        console.print(f"Rating group {group}" if group else "Not rated", style="bold")
        console.print(_table(list(its_rows)), "")


def _table(rows: Sequence[dict[str, Any]]) -> Table:
    labelled = any(row.get("num_model_labelled") for row in rows)
    lines = [_cells(row, labelled=labelled) for row in rows]
    if any(row.get("num_feedback") for row in rows):
        for line, row in zip(lines, rows, strict=True):
            line["thumbs up"] = number(row["thumbs_up_ratio"], ".1%")
    scores = [[BenchmarkScore(**each) for each in row.get("benchmark_scores") or ()] for row in rows]
    for name, column in side_by_side(scores).items():
        for line, score in zip(lines, column, strict=True):
            line[printable(name)] = score.describe() if score else "-"
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    if any(row.get("pareto") for row in rows):
        table.caption = "* No other model is both better and faster."
    for title in lines[0]:
        table.add_column(title, justify="left" if title in ("model", "status") else "right", overflow="fold")
    for line in lines:
        table.add_row(*line.values())
    return table


def _cells(row: dict[str, Any], *, labelled: bool) -> dict[str, str]:
    rating = row["celo_rating"]
    cells = {
        "model": printable(row["submission_id"]) + (" *" if row.get("pareto") else ""),
        "rating": number(rating, ".0f"),
        "95%": "-" if rating is None else f"±{row['celo_high'] - rating:.0f}",
        "battles": number(row["num_battles"], ","),
        "won": number(row["win_ratio"], ".1%"),
    }
    if labelled:
        cells["model-labelled"] = number(row["num_model_labelled"], ",")
    if "status" in row:
        cells |= {
            "req/s": throughput(row["throughput_at_target"], row["throughput_at_least"]),
            "safe": number(row["family_friendly_score"], ".2f"),
            "status": "unhealthy" if row["unhealthy_since"] else row["status"],
        }
    return cells
