"""The faults. Each is a context: it strikes on entry, the held stages go on inside, and it ends on exit."""

import contextlib
import signal
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import psutil
import psycopg

from tests.on_cluster.faults.fleet import TASKS
from tests.on_cluster.faults.testbed import command_of
from tests.support.servers import wait_for

OUTAGE_SECONDS = (12, 20)


@dataclass(frozen=True)
class Fault:
    strike: Callable
    recovers: bool = True
    """Whether every run still has to end green, with nobody's help."""
    stages: tuple = tuple(TASKS)


@contextlib.contextmanager
def signal_tasks(number, fleet, members):
    for member in members:
        if member.stage == "quantize":  # The task is deferred, and its pod does the work.
            psutil.Process(quantizer_of(member)).send_signal(number)
        elif member.stage == "deploy":
            with stopped_as_it_resumes(member):
                psutil.Process(member.task.pid).send_signal(number)
        else:
            psutil.Process(member.task.pid).send_signal(number)
    yield


def quantizer_of(member):
    (pid,) = (each.pid for each in psutil.process_iter() if f"-m quantizer {member.repo}" in command_of(each))
    return pid


@contextlib.contextmanager
def stopped_as_it_resumes(member):
    """A deferred sensor has a process only while it resumes. Its submission's lock keeps it there."""
    waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND objid = %s"
    lock = zlib.crc32(member.id.encode())
    with psycopg.connect(member.testbed.database) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [lock])
        member.is_held = False
        wait_for(lambda: member.testbed.ours(waiting, lock), "the sensor to resume", 180, 0.5)
        yield


@contextlib.contextmanager
def restart(name, fleet, members):
    """With all its children, as when its container is replaced."""
    process = fleet.testbed.component(name)
    for each in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    yield


@contextlib.contextmanager
def until_airflow_has_stopped(members):
    """Or a task that is about to be stopped could finish first."""
    pids = [task.pid for member in members if (task := member.task).state == "running"]
    yield
    wait_for(lambda: not any(map(psutil.pid_exists, pids)), "Airflow to stop the tasks", 90, 0.5)


@contextlib.contextmanager
def mark_runs_failed(fleet, members):
    with until_airflow_has_stopped(members):
        for member in members:
            path = "/api/v2/dags/{}/dagRuns/{}".format(*member.run)
            fleet.testbed.airflow.request("PATCH", path, json={"state": "failed"})
    yield


@contextlib.contextmanager
def vanish(fleet, members):
    """Neither the task nor a retry gets to clean up."""
    with signal_tasks(signal.SIGKILL, fleet, members), mark_runs_failed(fleet, members):
        yield


@contextlib.contextmanager
def clear_tasks(fleet, members):
    with until_airflow_has_stopped(members):
        for member in members:
            fleet.testbed.airflow.clear(*member.run, member.task_id, downstream=False)
    yield


@contextlib.contextmanager
def pause_dags(fleet, members):
    def pause(value):
        for member in members:
            fleet.testbed.airflow.request("PATCH", f"/api/v2/dags/{member.run[0]}", json={"is_paused": value})

    pause(True)
    try:
        yield
    finally:
        pause(False)


@contextlib.contextmanager
def cut(name, fleet, members):
    with fleet.testbed.links[name].cut():
        yield
        time.sleep(fleet.random.uniform(*OUTAGE_SECONDS))


@contextlib.contextmanager
def cut_for_long(name, fleet, members):
    with fleet.testbed.links[name].cut():
        yield
        fleet.wait(fleet.testbed.is_at_rest, "every retry to be spent")


@contextlib.contextmanager
def lose_airflows_database(fleet, members):
    """PostgreSQL itself drops and refuses its connections, for longer than components take to crash and restart."""
    testbed = fleet.testbed
    name = testbed.installation.airflows_database.rpartition("/")[2]
    with psycopg.connect(testbed.database, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            yield
            time.sleep(60)
        finally:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@contextlib.contextmanager
def kill_model_servers(fleet, members):
    servers = "serving.kserve.io/inferenceservice"
    fleet.testbed.cluster.kubectl("delete", "pods", "--selector", servers, "--grace-period=1", "--wait=false")
    with fleet.testbed.ingress.refusing(""):
        yield
        time.sleep(fleet.random.uniform(*OUTAGE_SECONDS))


@contextlib.contextmanager
def delete_services(fleet, members):
    fleet.testbed.cluster.kubectl("delete", "isvc", "--all", "--cascade=foreground")
    yield


@contextlib.contextmanager
def lose_the_scorer(fleet, members):
    with fleet.testbed.ingress.refusing("scorer-"):
        yield
        fleet.wait(fleet.testbed.is_at_rest, "every retry to be spent")


FAULTS = {
    "sigterm": Fault(partial(signal_tasks, signal.SIGTERM)),
    "sigkill": Fault(partial(signal_tasks, signal.SIGKILL)),
    "scheduler": Fault(partial(restart, "scheduler")),
    "triggerer": Fault(partial(restart, "triggerer")),
    "marked_failed": Fault(mark_runs_failed, recovers=False),
    "vanished": Fault(vanish, recovers=False, stages=("quantize", "profile", "family_friendly")),
    "cleared": Fault(clear_tasks),
    "paused": Fault(pause_dags, recovers=False),
    "hub": Fault(partial(cut, "hub")),
    "s3": Fault(partial(cut, "s3")),
    "database": Fault(partial(cut, "database")),
    "airflow_database": Fault(lose_airflows_database, stages=("deploy", "stress_check")),
    "kubernetes_api": Fault(partial(cut, "kubernetes")),
    "airflow_api": Fault(partial(restart, "api-server")),
    "model_server": Fault(kill_model_servers),
    "services_deleted": Fault(delete_services),
    "database_for_long": Fault(partial(cut_for_long, "database"), recovers=False),
    "scorer_for_long": Fault(lose_the_scorer, recovers=False, stages=("family_friendly",)),
}
