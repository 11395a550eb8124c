"""`modelyard validate`."""

from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli.output import Json, console, print_json
from modelyard.settings.schema import load_settings
from modelyard.submissions import ids
from modelyard.submissions.files import read_submission
from modelyard.submissions.intake.admission import admit

SubmissionFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A submission's JSON. `modelyard examples` writes some.")
]


def validate(
    file: SubmissionFile,
    version: Annotated[int, typer.Option(min=1, max=999_999_999, help="The version to show the id for.")] = 1,
    as_json: Json = False,
) -> None:
    """Check a submission without the network, and show it with its defaults filled in."""
    submission = admit(read_submission(file), load_settings())
    submission_id = ids.submission_id(submission.model_repo, version)
    filled = submission.model_dump(mode="json")
    if as_json:
        names = {"submission_id": submission_id, "service_name": ids.service_name(submission_id)}
        print_json(names | {"submission": filled})
    else:
        console.print(f"Valid. As version {version} its id would be {submission_id}.", style="green")
        console.print_json(data=filled)
