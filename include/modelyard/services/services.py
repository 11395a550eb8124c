"""Make the services that run match their rows, and wait for them."""

import logging
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from modelyard.artifacts.files import require_manifest
from modelyard.connections import Connections
from modelyard.costs.meter import Meter
from modelyard.db.database import Database
from modelyard.db.deletions import delete_unless_used, wait_for_deletions
from modelyard.db.tables import now
from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.platforms.interface import Role, ServiceSpec, ServiceStatus, Serving, State
from modelyard.services import uses
from modelyard.services.served_models import ServedModels
from modelyard.services.specs import catalogs_url
from modelyard.services.start_times import start_seconds
from modelyard.services.uses import Purpose
from modelyard.settings.schema import Settings
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.submissions import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Readiness:
    """The state of whichever of some services is furthest from ready."""

    state: State
    detail: str
    statuses: Sequence[ServiceStatus] = ()
    """Of each service, in the order in which they were named."""

    @property
    def settled(self) -> bool:
        return self.state != State.STARTING

    def require_ready(self, waited_seconds: float) -> None:
        if self.state == State.STARTING:
            raise NonRetryableError(
                f"Not ready after {waited_seconds:g} s (ready_timeout_seconds). {self.detail}"
            )
        if self.state == State.FAILED:
            raise NonRetryableError(self.detail)
        if self.state == State.ABSENT:
            raise ModelyardError(f"{self.detail} Something deleted it while it started.")


@dataclass(frozen=True)
class Services:
    database: Database
    running: Serving
    connections: Connections
    meter: Meter
    settings: Settings

    @property
    def models(self) -> ServedModels:
        return ServedModels(self.database, self.running, self.connections)

    def wanted(self, name: str) -> ServiceSpec | None:
        """What is to run under that name, if it has a user."""
        if not (spec := uses.wanted_spec(self.database, name)):
            return None
        catalog = f"{self._catalogs(spec.model.rpartition('/')[0])}/{name}" if spec.room else ""
        return replace(spec, catalog=catalog)

    def reconcile(self, name: str, *, update: bool = False) -> bool:
        """Start the service if it has a user and is lost, or delete it if it has none. True if it did either.

        Only with `update` is a running service changed to match its row, since that restarts it.
        """
        started = False
        if spec := self.wanted(name):
            wait_for_deletions(self.database, name)
            if started := self._is_lost(name) or update:
                if spec.role != Role.SCORER:
                    require_manifest(self.connections, spec.model)
                self.running.create(spec)
            self.adjust(name)
        # After a start too, since its last user may have left meanwhile.
        delete = partial(self._delete, name)
        return delete_unless_used(self.database, name, uses.is_used(name), delete) or started

    def adjust(self, name: str) -> None:
        """Give a running service the replicas that its users ask for, and remove the names of those that left."""
        applied = None
        # Until the row stands still, or of two that scale at once the slower would undo the other.
        while (spec := self.wanted(name)) and spec != applied and not self._is_lost(name):
            if spec.role == Role.LIVE:
                self.running.scale(name, spec.replicas or 1)
            self.meter.service_runs(applied := spec)
        if applied and applied.room and applied.role == Role.LIVE:
            self.models.remove_unused(name)

    def delete_unused_catalogs(self) -> None:
        """Those of shared services that somebody else deleted, and whose last user then left."""
        if not uses.has_shared_services(self.database):
            return
        catalogs = self.connections.store(self._catalogs(self.settings.artifacts_url))
        for name in sorted({path.partition("/")[0] for path in catalogs.list()}):
            delete_unless_used(self.database, name, uses.is_used(name), catalogs.below(name).delete_all)

    def _catalogs(self, artifacts_url: str) -> str:
        """A staging installation that is restored from production's backup has catalogs of its own."""
        return catalogs_url(artifacts_url, f"{self.database.installation}_{self.database.place}")

    def _delete(self, name: str) -> None:
        self._is_lost(name)
        self.running.delete(name)
        self.meter.service_deleted(name)

    def _is_lost(self, name: str) -> bool:
        """If so, its GPU time ends when it was last seen."""
        at = now()
        if lost := self.running.is_lost(name):
            self.meter.service_lost(name, as_of=at)
        return lost

    def record_gpus(self, but_for: Collection[str] = ()) -> None:
        """Bring the record of held GPUs up to date with what runs, whatever a crash or an upgrade left out."""
        wanted = {use.service_name for use in uses.active(self.database)}
        for name in sorted(wanted.union(self.meter.open_services()).difference(but_for)):
            if not self._is_lost(name) and (spec := self.wanted(name)):
                self.meter.service_runs(spec)

    def use(self, task: TaskRun, purpose: Purpose, spec: ServiceSpec) -> None:
        """Have the service run for the task's submission. Does not wait."""
        uses.begin(self.database, task, purpose, spec)
        has_neighbours = spec.room and len(uses.users(self.database, spec.name)) > 1
        self.reconcile(spec.name, update=not has_neighbours)

    def release(self, submission_id: str, purpose: Purpose, name: str, run: Run | None = None) -> None:
        uses.end(self.database, submission_id, name, purpose, run)
        if uses.wanted_spec(self.database, name) is None:
            self.reconcile(name)

    def unused(self) -> list[str]:
        """Those that run for nobody. They are listed first, so each one's row has been written by now."""
        running = [service.name for service in self.running.list()]
        return sorted(set(running).difference(use.service_name for use in uses.active(self.database)))

    def for_chat(self, submission_id: str) -> list[str]:
        """The model's service, and then its reward model's."""
        return [use.service_name for use in uses.active(self.database, submission_id, uses.FOR_CHAT)]

    def readiness(self, names: Iterable[str]) -> Readiness:
        """Once all are ready, their rows say where they answer."""
        worst_first = (State.FAILED, State.ABSENT, State.STARTING, State.READY)
        statuses = {name: self._status(name) for name in names}
        if not statuses:
            return Readiness(State.ABSENT, "It has no service.")
        name, worst = min(statuses.items(), key=lambda item: worst_first.index(item[1].state))
        if worst.state == State.READY:
            for each, status in statuses.items():
                uses.set_url(self.database, each, status.require_endpoint().url)
        detail = f"Service {name} is {worst.state}. {worst.detail}".strip()
        return Readiness(worst.state, detail, list(statuses.values()))

    def _status(self, name: str) -> ServiceStatus:
        """Kubernetes calls a service unavailable while it grows. One that has been ready goes on answering."""
        status = self.running.status(name)
        grows = status.state == State.STARTING and status.replicas and status.endpoint
        return (
            replace(status, state=State.READY, detail="")
            if grows and uses.has_url(self.database, name)
            else status
        )

    def wait(self, names: Sequence[str], seconds: float) -> Readiness:
        deadline, logged = time.monotonic() + seconds, ""
        while not (found := self.readiness(names)).settled and time.monotonic() < deadline:
            if found.detail != logged:
                log.info("%s", logged := found.detail)
            time.sleep(self.running.poll_seconds)
        return found

    def ready_timeout(self, names: Sequence[str]) -> float:
        """The setting, or else what the largest of them may need."""
        sizes = [spec.weight_bytes for name in names if (spec := uses.wanted_spec(self.database, name))]
        return self.settings.ready_timeout_seconds or start_seconds(max(sizes, default=0))

    def require_ready(self, names: Sequence[str], seconds: float | None = None) -> Sequence[ServiceStatus]:
        seconds = self.ready_timeout(names) if seconds is None else seconds
        found = self.wait(names, seconds)
        found.require_ready(seconds)
        return found.statuses

    def require_replicas(self, name: str, seconds: float) -> int | None:
        """Wait until as many answer as are wanted, and return that number. None if it loses its last user."""
        deadline = time.monotonic() + seconds
        while spec := self.wanted(name):
            (status,) = self.require_ready([name], max(0, deadline - time.monotonic()))
            if status.replicas == spec.replicas:
                return status.replicas
            if time.monotonic() > deadline:
                raise NonRetryableError(
                    f"{status.replicas} of its {spec.replicas} replicas answer after {seconds:g} s "
                    f"(ready_timeout_seconds). {status.replica_problem or 'The others are still starting.'} "
                    "They keep trying unless you scale it back."
                )
            time.sleep(self.running.poll_seconds)
        return None
