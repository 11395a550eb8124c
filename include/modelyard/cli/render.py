"""`modelyard render`."""

import json
import os
from typing import Annotated

import typer

from modelyard.cli.output import Json, print_json, progress
from modelyard.cli.validate import SubmissionFile
from modelyard.errors import BadInput
from modelyard.settings.schema import load_settings
from modelyard.submissions.blend import Blend
from modelyard.submissions.files import read_submission


def render(
    file: SubmissionFile,
    version: Annotated[int, typer.Option(min=1, max=999_999_999, help="The version to name them for.")] = 1,
    as_json: Json = False,
) -> None:
    """Show the pods and InferenceServices that Kubernetes would get. Needs no cluster."""
    import yaml

    from modelyard.platforms.kubernetes.preview import preview

    os.environ["MODELYARD_PLATFORM"] = "kubernetes"  # Other defaults, such as the target, follow from it.
    if isinstance(submission := read_submission(file), Blend):
        raise BadInput("A blend has no pods and no InferenceService to show. Render one of its members.")
    objects, notes = preview(load_settings(), submission, version)
    for note in notes:
        progress.print(f"note: {note}", style="yellow", soft_wrap=True)
    if as_json:
        print_json(objects)
    else:
        # By way of JSON, or YAML would write a value that stands twice as an anchor and an alias.
        print(yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False), end="")
