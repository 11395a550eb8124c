"""A submission that is on record as deployed, at an endpoint of the test's choosing."""

import secrets
from pathlib import Path

from modelyard.artifacts import references
from modelyard.lifecycle import blends
from modelyard.platforms.interface import Owner, Role
from modelyard.services import uses
from modelyard.services.specs import model_spec
from modelyard.submissions import submissions
from modelyard.submissions.intake.registration import take_in
from modelyard.submissions.schema import parse_submission
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import Status, change_status
from tests.support.installations import submitted
from tests.support.models import write_tokenizer


def record_service(installation, submission_id, url=None):
    """The rows that `deploy` writes, with nothing started. Returns the service's spec."""
    database = installation.database
    stored = submissions.load(database, submission_id)
    placement = references.placement(database, submission_id, stored.targets[0])
    owner = Owner(installation.id, submission_id)
    spec = model_spec(stored.service_name, Role.LIVE, owner, stored.pins, stored.generation_params, placement)
    uses.begin(database, TaskRun(submission_id, stored.run, "deploy"), uses.Purpose.MODEL, spec)
    if url:
        uses.set_url(database, spec.name, url)
    return spec


def deployed(installation, endpoint, name="tiny", **fields):
    """Nothing is quantized or started: the artifact has only a tokenizer. Returns the id."""
    submission_id = submitted(installation, name, **fields)
    target = submissions.load(installation.database, submission_id).targets[0]
    folder = Path(references.placement(installation.database, submission_id, target).uri)
    folder.mkdir(parents=True, exist_ok=True)
    write_tokenizer(folder)
    record_service(installation, submission_id, endpoint.url)
    change_status(installation.database, submission_id, Status.DEPLOYED, "Deployed by a test.")
    return submission_id


def submitted_blend(installation, *members, **fields):
    given = {"submission_type": "blend", "submissions": list(members)} | fields
    return take_in(installation, parse_submission(given), intake_key=secrets.token_hex(8))


def deployed_blend(installation, *members, **fields):
    """It holds its members, and has skipped its checks. Returns the id."""
    blend_id = submitted_blend(installation, *members, **fields)
    blends.hold_members(installation.database, blend_id, None)
    change_status(installation.database, blend_id, Status.DEPLOYED, "Deployed by a test.")
    return blend_id
