"""A submission that is on record as deployed, at an endpoint of the test's choosing."""

from pathlib import Path

from modelyard.artifacts import references
from modelyard.submissions import submissions
from modelyard.submissions.status import Status, change_status
from tests.support.installations import submitted
from tests.support.models import write_tokenizer


def deployed(installation, endpoint, name="tiny", **fields):
    """Nothing is quantized or started: the artifact has only a tokenizer. Returns the id."""
    submission_id = submitted(installation, name, **fields)
    target = submissions.load(installation.database, submission_id).targets[0]
    folder = Path(references.placement(installation.database, submission_id, target).uri)
    folder.mkdir(parents=True, exist_ok=True)
    write_tokenizer(folder)
    submissions.update(installation.database, submission_id, endpoint=endpoint.url)
    change_status(installation.database, submission_id, Status.DEPLOYED, "Deployed by a test.")
    return submission_id
