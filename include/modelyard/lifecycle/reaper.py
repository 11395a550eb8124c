"""One pass of the reaper: make what runs and what the records say agree."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterator

from modelyard.artifacts import references
from modelyard.errors import ModelyardError, from_quantizer
from modelyard.installation import Installation
from modelyard.lifecycle import restore, stopping
from modelyard.lifecycle.runs import Runs, RunState
from modelyard.pipeline.scorers import delete_unused_scorers
from modelyard.platforms.interface import Owner, Role, Service, State
from modelyard.services import scorers
from modelyard.submissions import stages, submissions
from modelyard.submissions.status import LIVE, SERVING, Status
from modelyard.submissions.submissions import Run, StoredSubmission

log = logging.getLogger(__name__)

RESTORE_SECONDS = 90
"""How long a pass waits for the services that it has restarted. The next pass sees to slower ones."""
_PAUSED = "Its DAG was left paused (paused_grace_minutes). Unpause it, and redeploy the model."
_UNKNOWN = "Its run never started, or is unknown to Airflow and silent (abandon_after_hours). Redeploy it."


def reap(installation: Installation, run_state: Callable[[Run], RunState]) -> dict[str, list[str]]:
    """Return what was done. One failure does not stop the rest, and is raised at the end."""
    reaper = _Reaper(installation, Runs(installation, run_state))
    for step in (
        reaper.close_stages,
        reaper.fail_abandoned,
        reaper.delete_services,
        reaper.delete_pods,
        reaper.restore_services,
        reaper.abort_uploads,
    ):
        with reaper.surviving():
            step()
    if reaper.problems:
        raise ModelyardError(" ".join(dict.fromkeys(reaper.problems)))
    return reaper.done


def is_orphan(service: Service, live: Collection[str], run_goes_on: Callable[[Owner], bool]) -> bool:
    if service.role == Role.LIVE:
        return service.owner.submission_id not in live
    return service.role == Role.PROFILER and not run_goes_on(service.owner)


class _Reaper:
    """Each step lists things before it reads the records: what exists by then was accounted for earlier."""

    def __init__(self, installation: Installation, runs: Runs) -> None:
        self.installation, self.database, self.runs = installation, installation.database, runs
        self.done: dict[str, list[str]] = {
            kind: [] for kind in ("failed", "services", "pods", "restored", "uploads")
        }
        self.problems: list[str] = []

    @contextlib.contextmanager
    def surviving(self, subject: str = "") -> Iterator[None]:
        try:
            with from_quantizer():
                yield
        except ModelyardError as error:
            self.problems.append(f"{subject}: {error}" if subject else str(error))

    def note(self, kind: str, name: str) -> None:
        log.info("Reaped (%s): %s", kind, name)
        self.done[kind].append(name)

    def run_goes_on(self, owner: Owner) -> bool:
        return self.runs.goes_on(owner.submission_id or "", Run(owner.dag_id or "", owner.run_id or ""))

    def close_stages(self) -> None:
        for job in stages.under_way(self.database):
            if not self.runs.goes_on(job.submission_id, job.run):
                why = _PAUSED if self.runs.state(job.run) == "paused" else stages.KILLED
                stages.close_run(self.database, job.submission_id, job.run, why)

    def fail_abandoned(self) -> None:
        for stored in submissions.load_all(self.database, [Status.PENDING]):
            if not self.runs.goes_on(stored.submission_id, stored.run, since=stored.status_at):
                with self.surviving(stored.submission_id):
                    stopping.fail(self.installation, stored.submission_id, self._why_abandoned(stored))
                    self.note("failed", stored.submission_id)

    def _why_abandoned(self, stored: StoredSubmission) -> str:
        if (state := self.runs.state(stored.run)) != "ended":
            return _PAUSED if state == "paused" else _UNKNOWN
        errors = stages.errors(self.database, stored.submission_id, stored.run)
        causes = [f"{stage}: {error}" for stage, error in errors.items()]
        return " ".join(["Its run ended before the model was deployed.", *causes])

    def delete_services(self) -> None:
        services = self.installation.serving.list()
        live = {stored.submission_id for stored in submissions.load_all(self.database, LIVE)}
        for service in services:
            if is_orphan(service, live, self.run_goes_on):
                with self.surviving(service.name):
                    self.installation.serving.delete(service.name)
                    self.note("services", service.name)
        for use in scorers.all_uses(self.database):
            over = use.purpose == "safety" and not self.runs.goes_on(use.submission_id, use.run)
            if over or submissions.load(self.database, use.submission_id).status not in LIVE:
                scorers.drop(self.database, use.submission_id, use.purpose)
        for name in delete_unused_scorers(self.installation):
            self.note("services", name)

    def delete_pods(self) -> None:
        if not (pods := self.installation.pods):
            return
        for pod in pods.list():
            if not self.run_goes_on(pod.owner):
                with self.surviving(pod.name):
                    pods.delete(pod.name)
                    self.note("pods", pod.name)

    def restore_services(self) -> None:
        for stored in submissions.load_all(self.database, SERVING):
            with self.surviving(stored.submission_id):
                if restore.restart_lost(self.installation, stored):
                    self.note("restored", stored.submission_id)
        deadline = time.monotonic() + RESTORE_SECONDS
        for stored in submissions.load_all(self.database, SERVING):
            restarted = stored.submission_id in self.done["restored"]
            with self.surviving(stored.submission_id):
                found = restore.wait(
                    self.installation, stored, deadline - time.monotonic() if restarted else 0
                )
                if restarted and found.state == State.FAILED:
                    restore.give_up(self.installation, stored, found.detail)
                if found.state == State.FAILED or (found.state == State.STARTING and not restarted):
                    raise ModelyardError(found.detail)

    def abort_uploads(self) -> None:
        """A killed quantizer leaves parts in S3, which cost money and show in no listing."""
        settings = self.installation.settings
        for root in filter(None, [settings.artifacts_url, settings.mirror_url]):
            store = self.installation.connections.store(root)
            folders = {name.partition("/")[0] for name in store.half_written()}
            building = {
                job.submission_id
                for job in stages.under_way(self.database)
                if job.stage.startswith("quantize_")
            }
            for folder in sorted(folders):
                # A place that no submission of ours knows may be somebody else's.
                if (users := references.users(self.database, root, folder)) and not users & building:
                    store.below(folder).sweep()
                    self.note("uploads", f"{root}/{folder}")
