"""A process beside the scheduler that deletes expired DAGs, and follows changes of the settings.

Why internal: only Airflow's REST API deletes a DAG, and it needs a login, which tasks do not have.
"""

import contextlib
import logging
import os
import time
from datetime import timedelta

from airflow.api.common.delete_dag import delete_dag
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import exists, select

from modelyard.db.database import Database
from modelyard.db.migrations import OlderSchema
from modelyard.notifications.outbox import set_notifiers
from modelyard.orchestration.hooks import load_installation
from modelyard.submissions import ids, shapes
from modelyard.upgrade import upgrade

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 5
_DAGS_PER_ROUND = 20


def take_care(scheduler_pid: int) -> None:
    while os.getppid() == scheduler_pid:
        try:
            _one_round()
        except Exception as error:  # Either database may be unreachable for a while.
            log.warning("Modelyard's caretaker will try again: %s", error)
        time.sleep(_INTERVAL_SECONDS)


def _one_round() -> None:
    with contextlib.closing(load_installation()) as installation:  # Each round, as the settings may change.
        settings = installation.settings
        try:
            set_notifiers(installation.database, [each.key for each in settings.all_notifiers()])
        except OlderSchema:  # The database was unreachable when the scheduler started.
            upgrade(settings, installation.connections)
        _delete_expired_dags(installation.database, timedelta(days=settings.dag_retention_days))


def _delete_expired_dags(database: Database, retention: timedelta) -> None:
    """Only our database can say that a DAG has expired: an import error makes it stale too.

    It has to be stale all the same, or the DAG processor might be writing the rows that we delete.
    """
    busy = exists().where(DagRun.dag_id == DagModel.dag_id, DagRun.state.in_(["queued", "running"]))
    ours = DagModel.dag_id.startswith(ids.DAG_PREFIX, autoescape=True)
    idle = select(DagModel.dag_id).where(ours, DagModel.is_stale, ~busy)
    with create_session() as session:
        stale = [dag_id.removeprefix(ids.DAG_PREFIX) for dag_id in session.scalars(idle)]
    for dag_id in map(ids.dag_id, shapes.expired(database, retention, stale)[:_DAGS_PER_ROUND]):
        with create_session() as session:
            # The lock keeps out a new run, and another scheduler's caretaker.
            if session.scalar(idle.where(DagModel.dag_id == dag_id).with_for_update(skip_locked=True)):
                delete_dag(dag_id, session=session)
