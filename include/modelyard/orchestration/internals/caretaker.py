"""A process beside the scheduler, for the two chores that need Airflow's own database, which no task may open.

It has a new submission's DAG file parsed at once, and deletes the DAGs that have expired.
"""

import contextlib
import logging
import os
import time
from datetime import timedelta
from pathlib import PurePosixPath

from airflow.api.common.delete_dag import delete_dag
from airflow.models.dag import DagModel
from airflow.models.dagbag import DagPriorityParsingRequest
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import exists, func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from modelyard.db.database import Database
from modelyard.orchestration.generator import shard_of
from modelyard.settings.schema import load_settings
from modelyard.submissions import ids, shapes

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_TICKS_PER_CLEAN_UP = 10
_DAGS_PER_CLEAN_UP = 20  # A backlog must not keep a new submission waiting.
_PAUSE_AFTER_FAILURE_SECONDS = 5
_HURRY_FOR = timedelta(minutes=1)  # A DAG that takes longer has a fault that more parsing will not mend.

_OURS = DagModel.dag_id.startswith(ids.DAG_PREFIX, autoescape=True)


def take_care(scheduler_pid: int) -> None:
    while os.getppid() == scheduler_pid:
        try:
            _do_chores()
        except Exception as error:  # Either database may be away for a while.
            log.warning("Modelyard's caretaker will try again: %s", error)
            time.sleep(_PAUSE_AFTER_FAILURE_SECONDS)


def _do_chores() -> None:
    settings = load_settings()  # Each round, so that we agree with the generator after a change.
    with contextlib.closing(Database(settings.database_url)) as database:
        for _ in range(_TICKS_PER_CLEAN_UP):
            _hurry_new_dags(database)
            time.sleep(_TICK_SECONDS)
        _delete_expired_dags(database, timedelta(days=settings.dag_retention_days))


def _hurry_new_dags(database: Database) -> None:
    """Asks until the DAG is there, since Airflow drops a request for a file that it is parsing."""
    new = {ids.dag_id(each): each for each in shapes.newly_pending(database, _HURRY_FOR)}
    if not new:
        return
    with contextlib.suppress(IntegrityError), create_session() as session:  # Another scheduler asked first.
        parsed = set(session.scalars(select(DagModel.dag_id).where(DagModel.dag_id.in_(new))))
        wanted = files_of([each for dag_id, each in new.items() if dag_id not in parsed], session)
        asked = select(DagPriorityParsingRequest.bundle_name, DagPriorityParsingRequest.relative_fileloc)
        for bundle, file in wanted.difference(session.execute(asked).tuples()):
            session.add(DagPriorityParsingRequest(bundle, file))


def files_of(submission_ids: list[str], session: Session) -> set[tuple[str, str]]:
    """By bundle and path. Any one DAG of a file tells which shard that file is."""
    if not submission_ids:
        return set()
    place = (DagModel.bundle_name, DagModel.relative_fileloc)
    samples = select(*place, func.min(DagModel.dag_id)).where(_OURS, ~DagModel.is_stale).group_by(*place)
    if files := session.execute(samples).all():
        wanted = {shard_of(each, len(files)) for each in submission_ids}
        return {
            (bundle, file)
            for bundle, file, dag_id in files
            if file and shard_of(dag_id.removeprefix(ids.DAG_PREFIX), len(files)) in wanted
        }
    submit = session.execute(select(*place).where(DagModel.dag_id == "modelyard_submit"))
    return {(bundle, str(PurePosixPath(file).with_name("submissions.py"))) for bundle, file in submit if file}


def _delete_expired_dags(database: Database, retention: timedelta) -> None:
    """Only our database can say that a DAG has expired: an import error makes it stale too.

    It has to be stale all the same, or the DAG processor might be writing the rows that we delete.
    """
    busy = exists().where(DagRun.dag_id == DagModel.dag_id, DagRun.state.in_(["queued", "running"]))
    idle = select(DagModel.dag_id).where(_OURS, DagModel.is_stale, ~busy)
    with create_session() as session:
        stale = [dag_id.removeprefix(ids.DAG_PREFIX) for dag_id in session.scalars(idle)]
    for dag_id in map(ids.dag_id, shapes.expired(database, retention, stale)[:_DAGS_PER_CLEAN_UP]):
        with create_session() as session:
            # The lock keeps out a new run, and another scheduler's caretaker.
            if session.scalar(idle.where(DagModel.dag_id == dag_id).with_for_update(skip_locked=True)):
                delete_dag(dag_id, session=session)
