"""One pass of the reaper: make what runs and what the records say agree."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from modelyard.artifacts import files, references
from modelyard.errors import ModelyardError, NonRetryableError, from_quantizer
from modelyard.installation import Installation
from modelyard.lifecycle import names, restore, stopping
from modelyard.lifecycle.health import check_blend, check_health
from modelyard.lifecycle.runs import PAUSED, RunState, RunStates
from modelyard.platforms.interface import State
from modelyard.services import uses
from modelyard.services.uses import Purpose
from modelyard.submissions import stages, submissions
from modelyard.submissions.ownership import is_job_called_off
from modelyard.submissions.status import LIVE, SERVING, Status
from modelyard.submissions.submissions import Run

log = logging.getLogger(__name__)

_CHECKS_AT_ONCE = 8
RESTORE_SECONDS = 90
"""How long a pass waits for the services that it has restarted. The next pass checks slower ones."""


def reap(installation: Installation, run_state: Callable[[Run], RunState]) -> dict[str, list[str]]:
    """Return what was done. One failure does not stop the rest, and is raised at the end."""
    reaper = _Reaper(installation, RunStates(installation.database, installation.settings, run_state))
    for step in (
        reaper.record_jobs,
        reaper.close_stages,
        reaper.fail_abandoned,
        reaper.delete_services,
        reaper.delete_pods,
        reaper.restore_services,
        reaper.adjust_services,
        reaper.check_health,
        reaper.check_blends,
        reaper.check_names,
        reaper.update_marks,
        reaper.abort_uploads,
    ):
        with reaper.collecting_errors():
            step()
    if reaper.problems:
        raise ModelyardError(" ".join(dict.fromkeys(reaper.problems)))
    return reaper.done


class _Reaper:
    """Each step lists things before it reads the records: what exists by then was accounted for earlier."""

    def __init__(self, installation: Installation, runs: RunStates) -> None:
        self.installation, self.database, self.runs = installation, installation.database, runs
        self.done: dict[str, list[str]] = {
            kind: [] for kind in ("failed", "services", "pods", "restored", "uploads")
        }
        self.problems: list[str] = []

    @contextlib.contextmanager
    def collecting_errors(self, subject: str = "") -> Iterator[None]:
        try:
            with from_quantizer():
                yield
        except (ModelyardError, OSError) as error:
            self.problems.append(f"{subject}: {error}" if subject else str(error))

    def note(self, kind: str, name: str) -> None:
        log.info("Reaped (%s): %s", kind, name)
        self.done[kind].append(name)

    def record_jobs(self) -> None:
        self.installation.meter.jobs_ran(self.installation.platform.jobs.usage())

    def close_stages(self) -> None:
        for job in stages.under_way(self.database):
            if not self.runs.is_going(job.submission_id, job.run):
                why = PAUSED if self.runs.state(job.run) == "paused" else stages.KILLED
                stages.close_run(self.database, job.submission_id, job.run, why)

    def fail_abandoned(self) -> None:
        for stored in submissions.load_all(self.database, [Status.PENDING]):
            submission_id = stored.submission_id
            if not (why := self.runs.why_abandoned(stored)):
                continue
            with self.collecting_errors(submission_id):
                status = stopping.mark(
                    self.database, submission_id, Status.FAILED, why, owner=stored.run, as_of=stored.status_at
                )
                if status == Status.FAILED:
                    self.note("failed", submission_id)
                    stopping.clean_up(self.installation, submission_id)

    def delete_services(self) -> None:
        for use in uses.active(self.database, purposes=(Purpose.PROFILE, Purpose.SAFETY)):
            if not self.runs.is_going(use.submission_id, use.run):
                uses.end(self.database, use.submission_id, use.service_name, use.purpose, use.run)
        services = self.installation.services
        for name in services.unused():
            with self.collecting_errors(name):
                if services.reconcile(name):
                    self.note("services", name)

    def delete_pods(self) -> None:
        jobs = self.installation.platform.jobs
        for name, owner in jobs.list().items():
            submission_id, run = owner.submission_id or "", stages.run_of(owner)
            if not self.runs.is_going(submission_id, run) or is_job_called_off(
                self.database, submission_id, run
            ):
                with self.collecting_errors(name):
                    jobs.delete(name)
                    self.note("pods", name)

    def restore_services(self) -> None:
        services = self.installation.services
        # All are looked at first: a shared service that one has restarted was down for the others too.
        down = []
        for submission_id in self._serving():
            # Asked apart, since a cluster that refuses to answer is no reason to deactivate every model.
            with self.collecting_errors(submission_id):
                down += [submission_id] if restore.is_down(services, submission_id) else []
        started: set[str] = set()
        for submission_id in down:
            with self.collecting_errors(submission_id):
                self._restart_lost(submission_id, started)
        deadline = time.monotonic() + RESTORE_SECONDS
        for submission_id in self._serving():
            restarted = submission_id in self.done["restored"]
            with self.collecting_errors(submission_id):
                found = services.wait(
                    services.for_chat(submission_id), deadline - time.monotonic() if restarted else 0
                )
                if restarted and found.state == State.FAILED:
                    self._deactivate(submission_id, found.detail)
                if found.state == State.FAILED or (found.state == State.STARTING and not restarted):
                    raise ModelyardError(found.detail)
                if problems := [each.replica_problem for each in found.statuses if each.replica_problem]:
                    raise ModelyardError(f"One of its replicas does not start. {problems[0]}")

    def _restart_lost(self, submission_id: str, started: set[str]) -> None:
        """`started` collects the services that this pass has started."""
        services = self.installation.services
        try:
            started.update(restore.restart_lost(services, submission_id))
            if started.intersection(services.for_chat(submission_id)):
                self.note("restored", submission_id)
        except NonRetryableError as error:
            self._deactivate(submission_id, str(error))
            raise

    def adjust_services(self) -> None:
        services = self.installation.services
        of_models = {use.service_name for use in uses.active(self.database, purposes=[Purpose.MODEL])}
        for name in sorted(of_models):
            with self.collecting_errors(name):
                services.adjust(name)
        services.record_gpus(but_for=of_models)
        services.delete_unused_catalogs()

    def _serving(self) -> list[str]:
        """Those that have services of their own."""
        return [
            each.submission_id for each in submissions.load_all(self.database, SERVING) if not each.is_blend
        ]

    def _deactivate(self, submission_id: str, cause: str) -> None:
        reason = f"Its service was lost, and cannot be started again. {cause}"
        stopping.deactivate(self.installation, submission_id, reason, even_if_protected=True)

    def check_health(self) -> None:
        services = self.installation.services

        def check(submission_id: str) -> None:
            with self.collecting_errors(submission_id):
                check_health(services, submission_id)

        with ThreadPoolExecutor(_CHECKS_AT_ONCE) as pool:
            list(pool.map(check, self._serving()))

    def check_blends(self) -> None:
        for stored in submissions.load_all(self.database, SERVING):
            if stored.is_blend:
                with self.collecting_errors(stored.submission_id):
                    check_blend(self.database, stored)

    def check_names(self) -> None:
        for name in names.all_names(self.database):
            if (status := submissions.load(self.database, name.submission_id).status) not in LIVE:
                self.problems.append(
                    f"{name.name} points at {name.submission_id}, which is {status}. Redeploy it, or promote another."
                )

    def _roots(self) -> list[str]:
        settings = self.installation.settings
        return [root for root in (settings.artifacts_url, settings.mirror_url) if root]

    def update_marks(self) -> None:
        connections, mirror_url = self.installation.connections, self.installation.settings.mirror_url
        files.add_missing_marks(self.database, connections, mirror_url)
        for root in self._roots():
            files.remove_stale_marks(self.database, connections, root, mirror_url)

    def abort_uploads(self) -> None:
        """A killed quantizer leaves parts in S3, which cost money and show in no listing."""
        for root in self._roots():
            marks = files.marks_in(self.database, self.installation.connections, root)
            folders = {name.partition("/")[0] for name in marks.root.half_written()}
            building = {task.submission_id for task in stages.building(self.database)}
            # Another installation's job may be writing to a folder that it has marked, or that we do not know.
            for folder in sorted(folders - marks.of_others()):
                if (users := references.users(self.database, root, folder)) and not users & building:
                    marks.root.below(folder).sweep()
                    self.note("uploads", f"{root}/{folder}")
