"""Take a submission off its GPU. The status changes first, so the reaper finishes what a crash leaves."""

from modelyard.artifacts import references
from modelyard.errors import NonRetryableError, from_quantizer
from modelyard.installation import Installation
from modelyard.lifecycle import activity
from modelyard.pipeline.scorers import release_scorers
from modelyard.platforms.interface import Role
from modelyard.submissions import stages, submissions
from modelyard.submissions.status import LIVE, Status, change_status
from modelyard.submissions.submissions import Run


def fail(installation: Installation, submission_id: str, reason: str) -> Status:
    """Only a submission that is still on its way can fail."""
    status = change_status(
        installation.database, submission_id, Status.FAILED, reason, only_from=[Status.PENDING]
    )
    stop_services(installation, submission_id)
    return status


def deactivate(installation: Installation, submission_id: str, reason: str) -> Status:
    """Leaves a protected submission serving."""
    status = change_status(
        installation.database, submission_id, Status.INACTIVE, reason, only_from=[Status.DEPLOYED]
    )
    stop_services(installation, submission_id)
    return status


def tear_down(installation: Installation, submission_id: str, reason: str) -> None:
    change_status(installation.database, submission_id, Status.TORNDOWN, reason)
    clean_up(installation, submission_id)


def clean_up(installation: Installation, submission_id: str) -> None:
    """Remove whatever the submission's status no longer accounts for: services first, then files."""
    stop_services(installation, submission_id)
    stored = submissions.load(installation.database, submission_id)
    if stored.status in (Status.FAILED, Status.TORNDOWN):
        stop_jobs(installation, submission_id)
    if stored.status != Status.TORNDOWN:
        return
    with from_quantizer():
        # The references go last: while they stand, the lifecycle knows that there is work left.
        if installation.settings.mirror_url:
            mirror = installation.connections.store(
                f"{installation.settings.mirror_url}/{stored.pins.revision}"
            )
            activity.release_source(installation.database, stored.pins.revision, mirror.delete_all)
        references.release(
            installation.database, submission_id, lambda uri: installation.connections.store(uri).delete_all()
        )


def stop_jobs(installation: Installation, submission_id: str) -> None:
    """Remove a submission's profilers and pods."""
    for service in installation.serving.list():
        if service.role == Role.PROFILER and service.owner.submission_id == submission_id:
            installation.serving.delete(service.name)
    if pods := installation.pods:
        for pod in pods.list():
            if pod.owner.submission_id == submission_id:
                pods.delete(pod.name)


def stop_services(installation: Installation, submission_id: str) -> None:
    """Remove what served a submission, unless its status still accounts for that."""
    stored = submissions.load(installation.database, submission_id)
    if stored.status not in LIVE:
        installation.serving.delete(stored.service_name)
        release_scorers(installation, submission_id, "reward", "safety")


def conclude(installation: Installation, submission_id: str, run: Run, unfinished: list[str]) -> str:
    """Derive the status from the tasks' outcomes, and raise unless the run did all of its work."""
    stages.close_run(installation.database, submission_id, run)
    errors = stages.errors(installation.database, submission_id, run)
    causes = [f"{stage}: {error}" for stage, error in errors.items() if stage in unfinished]
    if unfinished and not causes:
        causes = [f"These tasks did not succeed: {', '.join(unfinished)}."]
    stored = submissions.load(installation.database, submission_id)
    if stored.status == Status.PENDING and stored.run == run:
        causes = causes or ["The run ended before the model was deployed."]
        fail(installation, submission_id, " ".join(causes))
        stop_jobs(installation, submission_id)  # A deferred task that is marked failed leaves its pod.
    else:
        stop_services(installation, submission_id)
    if causes:
        raise NonRetryableError(" ".join(causes))
    return stored.status.value
