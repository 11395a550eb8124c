"""Bring back the services of a submission that is meant to be serving."""

from modelyard.errors import NonRetryableError
from modelyard.installation import Installation
from modelyard.lifecycle import stopping
from modelyard.pipeline import deploy, services
from modelyard.pipeline.services import Readiness
from modelyard.platforms.interface import State
from modelyard.services import scorers
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import SERVING, Status, change_status
from modelyard.submissions.submissions import StoredSubmission


def down(installation: Installation, stored: StoredSubmission) -> dict[str, State]:
    """Those of its services, the reward model's too, that are gone or have failed."""
    states = {name: installation.serving.status(name).state for name in _names(installation, stored)}
    return {name: state for name, state in states.items() if state in (State.ABSENT, State.FAILED)}


def restart_lost(installation: Installation, stored: StoredSubmission) -> bool:
    """Start whichever of its services are gone, and leave the others as they are. True if any was."""
    # A cluster restarts a crashed server by itself. On a laptop nothing does.
    on_laptop = installation.settings.platform == "local"
    lost = [name for name, state in down(installation, stored).items() if on_laptop or state == State.ABSENT]
    if not lost:
        return False
    try:
        for spec in deploy.specs(installation, stored, TaskRun(stored.submission_id, stored.run, "restore")):
            if spec.name in lost:
                installation.serving.create(spec)
    except NonRetryableError as error:
        give_up(installation, stored, str(error))
        raise
    stopping.stop_services(installation, stored.submission_id)  # In case it has been deactivated meanwhile.
    return True


def wait(installation: Installation, stored: StoredSubmission, seconds: float) -> Readiness:
    """Once its services are ready, the record says where they answer."""
    found = services.wait(installation, _names(installation, stored), seconds)
    if found.state == State.READY:
        deploy.note_endpoints(installation, stored, found.statuses)
    return found


def give_up(installation: Installation, stored: StoredSubmission, cause: str) -> None:
    """Protected or not, it serves no more. A protection keeps its files, and holds again after a redeploy."""
    reason = f"Its service was lost, and cannot be started again. {cause}"
    change_status(installation.database, stored.submission_id, Status.INACTIVE, reason, only_from=SERVING)
    stopping.stop_services(installation, stored.submission_id)


def _names(installation: Installation, stored: StoredSubmission) -> list[str]:
    reward = scorers.find(installation.database, stored.submission_id, "reward")
    return [stored.service_name, reward[0]] if reward else [stored.service_name]
