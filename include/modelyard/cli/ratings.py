"""`modelyard rate`, `leaderboard` and `export`."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from rich import box
from rich.table import Table
from typer import Argument, Option

from modelyard.cli.connection import installation_with_records
from modelyard.cli.formats import Format, encode, format_for_stdout, format_of
from modelyard.cli.output import Json, console, print_json, printable, progress, warn, write_file
from modelyard.errors import BadInput
from modelyard.submissions.figures import number
from modelyard.typed import explain, suggest

BattlesFile = Annotated[Path, Argument(help="CSV or JSON Lines with model_a, model_b and winner.")]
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

    kind = format_for_stdout(kind, as_json)
    tally = read_battles(file).tally()
    ratings = scale.rate(tally, dict(_anchor(text, tally.models) for text in anchor or ()))
    _show([asdict(row) for row in ratings.rows], scale.Rating, len(ratings.groups), kind)


def leaderboard(
    status: Annotated[str | None, Option(help="Only submissions with this status.")] = None,
    search: Annotated[str, Option(help="Text in the id, name, repo or developer.")] = "",
    limit: Annotated[int, Option(help="The most rows to show.")] = 100,
    kind: PrintAs = None,
    as_json: Json = False,
) -> None:
    """Show the submissions, best first, as they were last rated."""
    from modelyard.ranking import leaderboard as records

    kind, status = format_for_stdout(kind, as_json), status.lower() if status else None
    try:
        query = records.Query.model_validate({"status": status, "search": search, "limit": limit})
    except ValidationError as error:
        raise BadInput(f"--{explain(error)}") from None
    page = records.leaderboard(installation_with_records().database, query)
    rows = [row.model_dump(mode="json") for row in page.submissions]
    _show(rows, records.Entry, page.rating_groups, kind)
    if page.total > len(page.submissions):
        progress.print(f"These are {len(page.submissions):,} of {page.total:,}. Raise --limit for more.")


def export(
    file: Annotated[Path | None, Argument(help="Where to write. Without it, standard output.")] = None,
    kind: Annotated[
        Format | None, Option("--format", help="By default the file's suffix, or CSV.", case_sensitive=False)
    ] = None,
    as_json: Json = False,
) -> None:
    """Write every submission's record, with its rank and Pareto mark."""
    from modelyard.ranking.leaderboard import RankedSummary, ranked_records

    kind = (kind or format_of(file)) if file else (format_for_stdout(kind, as_json) or Format.CSV)
    records = ranked_records(installation_with_records().database)
    data = encode([record.model_dump(mode="json") for record in records], RankedSummary, kind)
    if file is None:
        sys.stdout.buffer.write(data)
        return
    write_file(file, data)
    if as_json:
        print_json({"file": str(file), "records": len(records)})
    else:
        progress.print(f"Records written to {file}: {len(records):,}.", soft_wrap=True)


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


def _show(rows: Sequence[dict[str, Any]], row_type: type, groups: int, kind: Format | None) -> None:
    if kind:
        sys.stdout.buffer.write(encode(rows, row_type, kind))
    elif rows:
        console.print(_table(rows, groups))
    else:
        progress.print("There are no submissions to show.")
    warn_of_groups(groups)


def _table(rows: Sequence[dict[str, Any]], groups: int) -> Table:
    labelled = any(row.get("num_model_labelled") for row in rows)
    lines = [_cells(row, grouped=groups > 1, labelled=labelled) for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    if any(row.get("pareto") for row in rows):
        table.caption = "* No other model is both better and faster."
    for title in lines[0]:
        table.add_column(title, justify="left" if title in ("model", "status") else "right", overflow="fold")
    for line in lines:
        table.add_row(*line.values())
    return table


def _cells(row: dict[str, Any], *, grouped: bool, labelled: bool) -> dict[str, str]:
    rating = row["celo_rating"]
    cells = {"group": number(row["rating_group"], "d")} if grouped else {}
    cells |= {
        "model": printable(row["submission_id"]) + (" *" if row.get("pareto") else ""),
        "rating": number(rating, ".0f"),
        "95%": "-" if rating is None else f"±{row['celo_high'] - rating:.0f}",
        "battles": number(row["num_battles"], ","),
        "won": number(row["win_ratio"], ".1%"),
    }
    if labelled:
        cells["model-labelled"] = number(row["num_model_labelled"], ",")
    if "status" in row:
        cells |= {"req/s": number(row["throughput_at_target"], ".2f"), "status": row["status"]}
    return cells
