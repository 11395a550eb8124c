"""Hand a submission to a running Airflow, and follow it."""

import hashlib
import itertools
import secrets
import time
from collections.abc import Callable

from modelyard.errors import BadInput, ModelyardError
from modelyard.orchestration.rest_client import SUBMIT_DAG, Airflow
from modelyard.submissions import ids
from modelyard.submissions.record import Record
from modelyard.submissions.schema import Submission, parse_submission

_POLL_SECONDS = 1
_ENDED = ("success", "failed")


def submit(airflow: Airflow, submission: Submission, key: str | None = None) -> tuple[str, str]:
    """Return the submission's id, once intake has assigned it, and the id of the run that took it in.

    A repeat with the same `key` finds the same run, also while the first call still waits for it.
    """
    run_id = _run_for(airflow, key) if key else f"submit-{secrets.token_hex(8)}"
    # Only what the user set is sent, so the defaults are those of the Airflow that does the work.
    airflow.trigger(SUBMIT_DAG, run_id, submission.model_dump(mode="json", exclude_unset=True))
    if (
        key
        and parse_submission(airflow.run(SUBMIT_DAG, run_id)["conf"]).model_dump() != submission.model_dump()
    ):
        raise BadInput(
            f"The idempotency key {key[:80]!r} was used for a different submission. Choose another."
        )
    while True:
        ended = airflow.run_state(SUBMIT_DAG, run_id) in (*_ENDED, None)
        if submission_id := airflow.xcom(SUBMIT_DAG, run_id, "intake"):
            return submission_id, run_id
        if rejection := airflow.xcom(SUBMIT_DAG, run_id, "intake", "rejection"):
            raise BadInput(rejection)
        if ended:
            raise ModelyardError(f"Intake failed. Its log is at {airflow.run_page(SUBMIT_DAG, run_id)}")
        time.sleep(_POLL_SECONDS)


def _run_for(airflow: Airflow, key: str) -> str:
    """A run that failed with nothing recorded does not use the key up, or one Hub outage would for ever."""
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
    run_ids = (f"ci-{digest}-{attempt}" for attempt in itertools.count(1))
    return next(run_id for run_id in run_ids if not _came_to_nothing(airflow, run_id))


def _came_to_nothing(airflow: Airflow, run_id: str) -> bool:
    state = airflow.run_state(SUBMIT_DAG, run_id)
    if state is None or airflow.xcom(SUBMIT_DAG, run_id, "intake"):
        return False
    return state == "failed" or bool(airflow.xcom(SUBMIT_DAG, run_id, "intake", "rejection"))


def wait(
    airflow: Airflow, submission_id: str, intake_run_id: str, on_record: Callable[[Record], None]
) -> bool:
    """Wait until the submission's own run ends, and return whether it was green."""
    handed_over = False
    while True:
        # Read first: once intake's run has ended, a run that is not there will never be.
        handed_over = handed_over or airflow.run_state(SUBMIT_DAG, intake_run_id) in (*_ENDED, None)
        state = airflow.run_state(ids.dag_id(submission_id), ids.FIRST_RUN_ID)
        on_record(Record(**airflow.record(submission_id)))
        if state in _ENDED or (state is None and handed_over):
            return state == "success"
        time.sleep(_POLL_SECONDS)
