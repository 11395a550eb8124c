"""`modelyard show`."""

from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli.connection import AirflowUrl, api_with_records
from modelyard.cli.output import Json, console, print_json, progress, write_file
from modelyard.cli.summary import summary
from modelyard.errors import BadInput
from modelyard.settings.schema import load_settings
from modelyard.submissions import ids
from modelyard.submissions.record import Record

SubmissionId = Annotated[
    str, typer.Argument(metavar="ID", callback=ids.as_typed, help="A submission's id, as `list` shows it.")
]


def _no_blank_tags(tags: list[str] | None) -> list[str] | None:
    if not all(tag.strip() for tag in tags or ()):
        raise BadInput("--tag is blank. Give a tag, or leave it out.")
    return tags


TagOption = Annotated[
    list[str] | None,
    typer.Option(
        help="Only those with this tag, such as commit=4f2a91c or just commit. May be repeated.",
        callback=_no_blank_tags,
    ),
]


def show(
    submission_id: SubmissionId,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write its page there, as one self-contained file.")
    ] = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Show one submission's record."""
    with api_with_records(url) as api:
        record = api.record(submission_id)
    if html:
        write_page(record, html, url or load_settings().airflow_url)
    if as_json:
        print_json(record)
    elif not html:
        console.print(summary(record))


def write_page(record: Record, path: Path, airflow_url: str = "") -> None:
    from modelyard.web.pages.submission import as_one_file

    write_file(path, as_one_file(record, airflow_url))
    progress.print(f"The page: {path.absolute()}", soft_wrap=True)
