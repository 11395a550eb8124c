"""`modelyard list`, which prints each page of records as it arrives."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer
from rich.segment import Segment, Segments

from modelyard.cli.connection import AirflowUrl, api_with_records
from modelyard.cli.output import Json, console, print_bytes, progress, warn
from modelyard.cli.records import TagOption
from modelyard.cli.summary import STATUS_STYLES
from modelyard.submissions.exports import json_list
from modelyard.submissions.figures import number, why_unhealthy
from modelyard.submissions.record import Summary

Row = dict[str, Any]

_TITLES = ("Submission", "Status", "Size", "Quant", "Req/s", "Safe", "GPU-h", "Day")


def list_submissions(
    status: Annotated[str | None, typer.Option(help="Only those with this status.")] = None,
    tag: TagOption = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, help="Only the newest so many.")] = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """List the submissions, newest first."""
    with api_with_records(url) as api:
        pages = api.pages_of_records(limit, status=status, tag=tag)
        if as_json:
            for chunk in json_list(pages):
                print_bytes(chunk)
        elif first := next(pages):
            _print_table(itertools.chain([first], pages))
        elif tag:
            progress.print("No submission matches.")
        else:
            progress.print(
                f"No submission is {status}." if status else "No submissions yet. Try `modelyard run FILE`."
            )


def _print_table(pages: Iterable[list[Row]]) -> None:
    """Rich's own table needs every row before it prints one. Here a column widens when a page needs it."""
    widths, unhealthy, latency = [0] * len(_TITLES), list[Summary](), None
    for index, page in enumerate(pages):
        lines = [*([] if index else [_TITLES]), *map(_cells, page)]
        widths = [max([width, *(len(line[at]) for line in lines)]) for at, width in enumerate(widths)]
        console.print(Segments(part for line in lines for part in _segments(line, widths)), crop=False)
        unhealthy += [Summary(**row) for row in page if row["unhealthy_since"]]
        latency = latency or next(filter(None, (row["latency_target"] for row in page)), None)
    if latency:
        progress.print(column_notes(latency), style="dim")
    for record in unhealthy:
        warn(f"{record.submission_id} is {record.status} and unhealthy. {why_unhealthy(record)}")


def column_notes(latency: float) -> str:
    return f"Req/s is at a mean latency of {latency:g} s. Safe is the family-friendly score."


def _cells(row: Row) -> tuple[str, ...]:
    return (
        row["submission_id"],
        "unhealthy" if row["unhealthy_since"] else row["status"],
        row["model_size"] or "blend",
        row["quantization"] or "-",
        number(row["throughput_at_target"], ".2f"),
        number(row["family_friendly_score"], ".2f"),
        number(row["gpu_hours"], ".1f"),
        row["timestamp"].partition("T")[0],
    )


def _segments(cells: tuple[str, ...], widths: list[int]) -> Iterator[Segment]:
    name, status, *rest = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
    of_line = console.get_style("bold") if cells is _TITLES else None
    of_status = "red" if cells[1] == "unhealthy" else STATUS_STYLES.get(cells[1], "dim")
    yield Segment(f"{name} ", of_line)
    yield Segment(f"{status} ", of_line or console.get_style(of_status))
    yield Segment(" ".join(rest).rstrip(), of_line)
    yield Segment.line()
