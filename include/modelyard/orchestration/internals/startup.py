"""A listener that prepares a starting scheduler, triggerer or DAG processor for our DAGs.

Why internal: the listener is not told which component starts, and no task may create a pool.
"""

import contextlib
import logging
import multiprocessing
import os
import sys

from airflow.listeners import hookimpl

log = logging.getLogger(__name__)


@hookimpl
def on_starting(component: object) -> None:
    if type(component).__name__ != "Job":
        return
    from modelyard.orchestration.hooks import load_installation
    from modelyard.orchestration.internals.preload import preload
    from modelyard.upgrade import upgrade

    is_scheduler = "scheduler" in sys.argv  # The job does not know its type yet.
    try:
        if is_scheduler:
            # The scheduler sets this only later. Without it, no connection in Airflow's database is found.
            os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"
            _start_caretaker()
        with contextlib.closing(load_installation()) as installation:
            settings = installation.settings
            _create_missing_pools(settings.airflow_pools())
            preload(settings, for_tasks=is_scheduler and settings.preload)
            if is_scheduler:
                upgrade(settings, installation.connections)
    except Exception:  # Broken settings of ours must not keep a whole Airflow from starting.
        log.exception("Modelyard could not prepare this Airflow. `modelyard doctor` says why.")


def _start_caretaker() -> None:
    """Not a thread: the scheduler forks its workers, and a SQLite connection must not cross a fork."""
    from airflow.settings import get_engine

    from modelyard.orchestration.internals.caretaker import take_care

    get_engine().dispose()
    multiprocessing.Process(target=take_care, args=(os.getpid(),), daemon=True).start()


def _create_missing_pools(slots_by_name: dict[str, int]) -> None:
    """A task in a missing pool never runs, and no task may write to Airflow's database."""
    from airflow.models.pool import Pool
    from airflow.utils.session import create_session
    from sqlalchemy import select
    from sqlalchemy.exc import IntegrityError

    about = "Modelyard's quantize and profile tasks"
    for name, slots in slots_by_name.items():
        try:
            with create_session() as session:
                # An existing pool keeps the size that its administrator gave it.
                if not session.scalar(select(Pool.id).where(Pool.pool == name)):
                    session.add(Pool(pool=name, slots=slots, description=about, include_deferred=True))
        except IntegrityError:
            log.debug("Another component created the pool %s first.", name)
