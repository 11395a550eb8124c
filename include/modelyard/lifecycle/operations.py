"""Lifecycle by hand. A request changes the record at once, and names the run that has to follow it.

Services and files are left to that run, since Airflow's API server has no rights in the cluster.
"""

import secrets
from dataclasses import dataclass, replace
from typing import Any

from modelyard.artifacts import references
from modelyard.db.database import Database
from modelyard.installation import Installation
from modelyard.lifecycle import blends, gpu_queue, protections, restore, stopping
from modelyard.lifecycle.requests import OPERATE_DAG, Action, Scaling
from modelyard.measure.profiling import profiles
from modelyard.settings.schema import Settings
from modelyard.submissions import ids, submissions
from modelyard.submissions.intake import sizing
from modelyard.submissions.intake.registration import take_in
from modelyard.submissions.ownership import make_pending, owner_of
from modelyard.submissions.records import get_record
from modelyard.submissions.schema import parse_submission
from modelyard.submissions.status import LIVE, SERVING, Status, WrongStatus, lock_status
from modelyard.submissions.submissions import Run
from modelyard.typed import parse

REDEPLOYS_FROM = {Status.INACTIVE, Status.FAILED}
SCALES_FROM = set(Status) - {Status.TORNDOWN}
ADDS_TARGET_FROM = {*SERVING, Status.INACTIVE}
STOPS = {
    Action.CANCEL: (Status.FAILED, "Cancelled."),
    Action.DEACTIVATE: (Status.INACTIVE, "Deactivated by hand."),
    Action.TEARDOWN: (Status.TORNDOWN, "Torn down by hand."),
}
_REMEDY = {
    Status.PENDING: "Wait until it is deployed, or cancel it.",
    Status.DEPLOYED: "Deactivate it instead.",
    Status.PROTECTED: "Unprotect and deactivate it instead.",
    Status.INACTIVE: "It has stopped already.",
    Status.FAILED: "It has no service. Redeploy it or tear it down.",
    Status.TORNDOWN: "Only its record is left. `modelyard resubmit` submits it again.",
}


@dataclass(frozen=True)
class RunRequest:
    run: Run
    conf: dict[str, Any]

    @property
    def work(self) -> str:
        """The start of the run's id, which all runs for the same work share."""
        return self.run.run_id.rpartition(".")[0] + "."


@dataclass(frozen=True)
class Outcome:
    submission_id: str
    changed: bool
    next_run: RunRequest | None = None
    earlier: Run | None = None
    """For a repeat: the run of the first request, while the submission is still pending."""
    members: tuple["Outcome", ...] = ()
    """Of a blend's redeploy: those of its members, whose runs have to be started too."""


def request(
    installation: Installation,
    action: Action,
    submission_id: str,
    target: str | None = None,
    *,
    run: Run | None = None,
    replicas: int | None = None,
) -> Outcome:
    """`run` is the run that makes the request and will carry it out, if one does."""
    database = installation.database
    if action == Action.ADD_TARGET:
        return _add_target(database, installation.settings, submission_id, (target or "").strip().lower())
    if action == Action.SCALE:
        return _scale(installation, submission_id, parse(Scaling, replicas=replicas).replicas)
    if action == Action.REDEPLOY:
        members = _redeploy_members(installation, submission_id, run)
        own = _redeploy(installation, submission_id, run)
        return replace(own, changed=own.changed or bool(members), members=members)
    changed = _stop(database, action, submission_id)
    unfinished = action == Action.TEARDOWN and references.unreleased(database, submission_id)
    return Outcome(submission_id, changed, new_run(action, submission_id) if changed or unfinished else None)


def new_run(
    action: Action, submission_id: str, target: str | None = None, replicas: int | None = None
) -> RunRequest:
    run_id = ".".join(map(str, filter(None, [action, submission_id, target, replicas, secrets.token_hex(4)])))
    conf = {"action": action.value, "submission_id": submission_id, "target": target, "recorded": run_id}
    return RunRequest(Run(OPERATE_DAG, run_id), conf | ({"replicas": replicas} if replicas else {}))


def _stop(database: Database, action: Action, submission_id: str) -> bool:
    new, reason = STOPS[action]
    with database.write(lock=submission_id) as connection:
        old = lock_status(connection, submission_id)
        status = stopping.mark(connection, submission_id, new, reason)
    if status == new:
        return old != new
    if action != Action.CANCEL and (old == Status.PROTECTED or old in stopping.STOPS_FROM[new]):
        raise WrongStatus(protections.explain_protections(database, submission_id))
    raise _refusal(action, submission_id, old)


def _refusal(action: Action, submission_id: str, status: Status) -> WrongStatus:
    return WrongStatus(f"{action} is not for {submission_id}, which is {status}. {_REMEDY[status]}")


def _redeploy_members(installation: Installation, submission_id: str, run: Run | None) -> tuple[Outcome, ...]:
    """Those of a blend that have stopped. A `run` that makes the request itself can start no other."""
    database, minimum = installation.database, installation.settings.family_friendly.minimum
    members = blends.members_of(database, submission_id)
    stopped = [each for each in members if submissions.load(database, each).status not in LIVE]
    if not stopped or submissions.load(database, submission_id).status == Status.TORNDOWN:
        return ()
    with database.read() as connection:
        why = blends.why_not_redeployable(connection, submission_id, minimum)
        if run and not why:
            why = blends.why_refused(connection, stopped, minimum)
    if why:
        raise WrongStatus(f"{submission_id} cannot be redeployed. {why}")
    return tuple(_redeploy(installation, member, None) for member in stopped)


def _redeploy(installation: Installation, submission_id: str, run: Run | None) -> Outcome:
    work = new_run(Action.REDEPLOY, submission_id)
    if submissions.load(installation.database, submission_id).status in SERVING:
        # Its service may be lost, as after a laptop's restart. In a cluster, only a run can look.
        is_up = installation.platform.is_local and not restore.is_down(installation.services, submission_id)
        return Outcome(submission_id, changed=False, next_run=None if is_up else work)
    with installation.database.write(lock=submission_id) as connection:
        if (status := lock_status(connection, submission_id)) in LIVE:
            owner = owner_of(connection, submission_id)
            return Outcome(
                submission_id, changed=False, earlier=owner if owner.dag_id == OPERATE_DAG else None
            )
        if status not in REDEPLOYS_FROM:
            raise _refusal(Action.REDEPLOY, submission_id, status)
        make_pending(
            connection, submission_id, "Redeployed by hand.", run or work.run, installation.settings.steps
        )
    return Outcome(submission_id, changed=True, next_run=work)


def _scale(installation: Installation, submission_id: str, replicas: int) -> Outcome:
    """A model that does not serve gets them when it is deployed. Asking again tries again."""
    database = installation.database
    stored = submissions.load_model(database, submission_id)
    if stored.status not in SCALES_FROM:
        raise _refusal(Action.SCALE, submission_id, stored.status)
    installation.platform.check_model(stored.pins, stored.generation_params, replicas)
    changed = gpu_queue.set_replicas(database, submission_id, replicas, installation.settings)
    serves = submissions.load(database, submission_id).status in SERVING
    return Outcome(
        submission_id, changed, new_run(Action.SCALE, submission_id, None, replicas) if serves else None
    )


def _add_target(database: Database, settings: Settings, submission_id: str, target: str) -> Outcome:
    """Asking again for a target whose build or profile failed tries again."""
    stored = submissions.load_model(database, submission_id)
    new = target not in stored.targets
    measured = (submission_id, target) in profiles.last_profiled(database)
    if stored.status != Status.TORNDOWN and (measured or target == stored.targets[0]):
        return Outcome(submission_id, changed=False)
    if stored.status not in ADDS_TARGET_FROM:
        raise _refusal(Action.ADD_TARGET, submission_id, stored.status)
    if new:
        params = stored.generation_params
        placement = sizing.place(settings, stored.pins, stored.quantization, params, target)
        submissions.add_target(database, submission_id, placement)
    return Outcome(submission_id, new, new_run(Action.ADD_TARGET, submission_id, target))


def resubmit(installation: Installation, submission_id: str, submit_dag: str) -> Outcome:
    """The same submission under the next version: once, so that a repeat finds the same one."""
    record, key = get_record(installation.database, submission_id), ids.RESUBMIT_PREFIX + submission_id
    if known := submissions.find_by_intake_key(installation.database, key):
        stored = submissions.load(installation.database, known)
        is_pending = stored.status == Status.PENDING and stored.run.run_id == ids.FIRST_RUN_ID
        return Outcome(known, changed=False, earlier=Run(submit_dag, key) if is_pending else None)
    given = record.as_submitted()
    new = take_in(installation, parse_submission(given), key)
    submissions.update(installation.database, new, intake_run_id=key)
    return Outcome(new, changed=True, next_run=RunRequest(Run(submit_dag, key), given))
