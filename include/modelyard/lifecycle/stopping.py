"""Deactivate, fail and tear down: the only ways in which a submission stops.

The status changes first, so that the reaper or the next lifecycle pass finishes what a crash leaves.
"""

import time
from datetime import datetime

import sqlalchemy as sa

from modelyard.artifacts.files import delete_files
from modelyard.db.database import Database, transaction
from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle import blends
from modelyard.services import uses
from modelyard.submissions import stages, submissions
from modelyard.submissions.ownership import is_job_called_off, owner_of
from modelyard.submissions.records import names_of
from modelyard.submissions.status import LIVE, Status, change_status, lock_status
from modelyard.submissions.submissions import Run, StoredModel

STOPS_FROM = {
    Status.FAILED: {Status.PENDING},
    Status.INACTIVE: {Status.DEPLOYED},
    Status.TORNDOWN: {Status.DEPLOYED, Status.INACTIVE, Status.FAILED},
}
WRITER_SECONDS = 45
"""How long a teardown waits for a quantize job to stop. Kubernetes gives a pod 30 s."""


def deactivate(
    installation: Installation, submission_id: str, reason: str, *, even_if_protected: bool = False
) -> Status:
    """A protection that is overridden keeps the files, and applies again after a redeploy."""
    status = mark(
        installation.database, submission_id, Status.INACTIVE, reason, even_if_protected=even_if_protected
    )
    clean_up(installation, submission_id)
    return status


def deactivate_unsafe(installation: Installation, submission_id: str, reason: str) -> Status:
    """Whatever protects it, unless a name points at it or at a blend of it: that would stop an application.

    The run that found it unsafe goes on, and completes its record.
    """
    with installation.database.write(lock=submission_id) as connection:
        status = lock_status(connection, submission_id)
        callable_as = [submission_id, *blends.holding(connection, submission_id)]
        if not any(names_of(connection, each) for each in callable_as):
            status = mark(
                connection, submission_id, Status.INACTIVE, reason, even_if_protected=True, calls_off=False
            )
    clean_up(installation, submission_id)
    return status


def fail(installation: Installation, submission_id: str, reason: str, *, owner: Run | None = None) -> Status:
    status = mark(installation.database, submission_id, Status.FAILED, reason, owner=owner)
    clean_up(installation, submission_id)
    return status


def mark(
    within: Database | sa.Connection,
    submission_id: str,
    new: Status,
    reason: str,
    *,
    even_if_protected: bool = False,
    owner: Run | None = None,
    as_of: datetime | None = None,
    calls_off: bool = True,
) -> Status:
    """The first half of stopping: the record. Return the status afterwards.

    Nothing changes if another run than `owner` has the submission, or if its status is newer than `as_of`.
    """
    with transaction(within, lock=submission_id) as connection:
        if owner and owner_of(connection, submission_id) != owner:
            return lock_status(connection, submission_id)
        only_from = STOPS_FROM[new] | ({Status.PROTECTED} if even_if_protected else set())
        status = change_status(
            connection, submission_id, new, reason, only_from=only_from, as_of=as_of, calls_off=calls_off
        )
        if status not in LIVE:
            blends.release_members(connection, submission_id)
        return status


def clean_up(installation: Installation, submission_id: str) -> None:
    """The second half: remove what the status no longer allows. It needs rights in the cluster and the bucket."""
    database, services = installation.database, installation.services
    _delete_called_off_jobs(installation, submission_id)
    used = uses.ever_used_by(database, submission_id)
    for name in sorted(used.intersection(services.unused())):
        services.reconcile(name)
    # One that others still use drops its name, and any replicas that only it asked for.
    for name in sorted(used):
        services.adjust(name)
    stored = submissions.load(database, submission_id)
    if stored.status == Status.TORNDOWN and isinstance(stored, StoredModel):
        _wait_for_writers(installation, submission_id)
        mirror_url = installation.settings.mirror_url
        delete_files(database, installation.connections, submission_id, stored.pins.revision, mirror_url)


def _delete_called_off_jobs(installation: Installation, submission_id: str) -> list[str]:
    """Return their names. A job is listed until it has stopped."""
    database, jobs = installation.database, installation.platform.jobs
    owned = {name: owner for name, owner in jobs.list().items() if owner.submission_id == submission_id}
    runs = {name: stages.run_of(owner) for name, owner in owned.items()}
    if names := [name for name, run in runs.items() if is_job_called_off(database, submission_id, run)]:
        installation.meter.jobs_ran(jobs.usage())
    for name in names:
        jobs.delete(name)
    return names


def _wait_for_writers(installation: Installation, submission_id: str) -> None:
    """Files that a job wrote after the deletion would be nobody's. A task may not have started its job yet."""
    database, deadline = installation.database, time.monotonic() + WRITER_SECONDS
    while True:
        tasks = [task for task in stages.building(database) if task.submission_id == submission_id]
        jobs = _delete_called_off_jobs(installation, submission_id)
        if not (tasks or jobs) or time.monotonic() > deadline:
            break
        time.sleep(installation.platform.services.poll_seconds)
    if jobs:
        raise ModelyardError(
            f"The job {jobs[0]} has not stopped after {WRITER_SECONDS} s, so the files of {submission_id} are kept. "
            "Look at its node. The next lifecycle pass tries again."
        )
    for task in tasks:  # It was killed, or else its run's `finish` deletes what it still writes.
        stages.close_run(database, submission_id, task.run)
