"""A stand-in for Airflow's scheduler and triggerer. The DAGs, their operators and their triggers are the real ones."""

import contextvars
import copy
import time
import traceback
from dataclasses import dataclass, field
from datetime import datetime
from types import SimpleNamespace

from airflow.sdk import TriggerRule
from airflow.sdk.exceptions import AirflowFailException, DownstreamTasksSkipped, TaskDeferred
from greenlet import getcurrent

from modelyard.db.tables import now
from modelyard.errors import ModelyardError
from modelyard.lifecycle.requests import OPERATE_DAG, SUBMIT_DAG
from modelyard.orchestration import submit
from modelyard.orchestration.generator import submission_dag
from modelyard.orchestration.graph import pipeline
from modelyard.orchestration.operators import FinishOperator
from modelyard.orchestration.stage import TERMINATED
from modelyard.orchestration.triggers import GpuCapacityTrigger
from modelyard.submissions import ids
from modelyard.submissions.shapes import Shape, read_shapes
from modelyard.submissions.submissions import Run

CONTEXT = contextvars.ContextVar("context")
FAILED = ("failed", "upstream_failed")
DONE = ("success", "skipped", *FAILED)


@dataclass
class DagRun:
    dag_id: str
    run_id: str
    conf: dict
    submission_id: str | None = None
    queued_at: datetime = field(default_factory=now)
    start_date: datetime | None = None
    state: str = "queued"
    is_marked_failed: bool = False
    tasks: dict = field(default_factory=dict)
    """The states by task id."""
    stoppable: dict = field(default_factory=dict)
    errors: list = field(default_factory=list)


class Airflow:
    """It is also the `Runs` to which operations hand their work."""

    def __init__(self, turns, installation, operate_dag):
        self.turns, self.installation, self.operate_dag = turns, installation, operate_dag
        self.runs, self.crashes = {}, []
        for task in operate_dag.tasks:  # Airflow parses the DAG anew for each task.
            vars(task).pop("installation", None)

    def require(self, dag_id):
        self.turns.step()

    def knows(self, run):
        return run in self.runs

    def under_way(self, request):
        return next((run for run in self.going() if run.run_id.startswith(request.work)), None)

    def start(self, request):
        self.turns.step()
        run = self._queue(OPERATE_DAG, request.run.run_id, request.conf, request.conf["submission_id"])
        self.turns.start(lambda: self._begin(run, self.operate_dag))

    def going(self):
        return [key for key, run in self.runs.items() if run.state in ("queued", "running")]

    def state_for_the_reaper(self, key):
        self.turns.step()
        return None if key not in self.runs else "running" if key in self.going() else "ended"

    def submit(self, given):
        """Trigger `modelyard_submit`, whose tasks are plain functions."""
        run = self._queue(SUBMIT_DAG, f"submit-{len(self.runs)}", given)
        context = {"dag_run": run, "run_id": run.run_id, "ti": self._ti(run, "intake", 1)}

        def hand_over():
            CONTEXT.set(context)
            run.submission_id = submit.intake.function()
            if submit._is_pending(context):
                time.sleep(2)
                self._start_first_run(run.submission_id)

        def work():
            run.state = self._outcome(run, "intake", hand_over) or "failed"

        run.stoppable["intake"] = self.turns.start(work)
        return run

    def mark_failed(self, key):
        """Its tasks get SIGTERM, and only its teardowns still run."""
        (run := self.runs[key]).is_marked_failed = True
        for activity in run.stoppable.values():
            activity.send(SystemExit(TERMINATED))

    def _queue(self, dag_id, run_id, conf, submission_id=None):
        return self.runs.setdefault(Run(dag_id, run_id), DagRun(dag_id, run_id, conf, submission_id))

    def _start_first_run(self, submission_id):
        shape = Shape.model_validate_json(
            *read_shapes(self.installation.database, None, submission_id).values()
        )
        with submission_dag(submission_id, shape, self.installation.settings, __file__) as dag:
            pipeline(shape, FinishOperator())
        run = self._queue(dag.dag_id, ids.FIRST_RUN_ID, {}, submission_id)
        self.turns.start(lambda: self._begin(run, dag))

    def _begin(self, run, dag):
        time.sleep(2)
        run.state, run.start_date, run.tasks = "running", now(), dict.fromkeys(dag.task_ids)
        self._schedule(run, dag)

    def _schedule(self, run, dag):
        while task := next((each for each in dag.tasks if _is_due(each, run.tasks)), None):
            run.tasks[task.task_id] = _state_for(task, run)
            if run.tasks[task.task_id] == "running":
                activity = self.turns.start(lambda task=task: self._run_task(run, dag, task))
                run.stoppable |= {} if task.is_teardown else {task.task_id: activity}
        if run.tasks["finish"] in DONE:
            run.state = (
                "success" if run.tasks["finish"] == "success" and not run.is_marked_failed else "failed"
            )

    def _run_task(self, run, dag, task):
        for attempt in range(1, task.retries + 2):

            def work(attempt=attempt):
                time.sleep(5 * (attempt - 1))
                self._execute(run, task, attempt)

            if state := self._outcome(run, task.task_id, work):
                break
        run.tasks[task.task_id] = state or "failed"
        self._schedule(run, dag)

    def _outcome(self, run, task_id, work):
        """The task's state, or None if it is to be tried again."""
        try:
            work()
        except DownstreamTasksSkipped as skipped:
            run.tasks |= dict.fromkeys(skipped.tasks, "skipped")
        except (AirflowFailException, SystemExit, ModelyardError) as error:
            run.errors.append(f"{task_id}: {error}")
            is_stopped = run.is_marked_failed and task_id in run.stoppable
            return None if isinstance(error, ModelyardError) and not is_stopped else "failed"
        except Exception:
            self.crashes.append(f"{task_id} of {run.run_id} crashed: {traceback.format_exc(-4, chain=False)}")
            return "failed"
        return "success"

    def _execute(self, run, task, attempt):
        operator = copy.copy(task)
        operator.submission_id = run.submission_id
        CONTEXT.set(context := {"dag_run": run, "ti": self._ti(run, task.task_id, attempt)})
        try:
            operator.execute(context)
        except TaskDeferred as deferral:
            operator.resume_execution(deferral.method_name, {"event": _event_of(deferral.trigger)}, context)

    def _ti(self, run, task_id, attempt):
        return SimpleNamespace(
            dag_id=run.dag_id,
            run_id=run.run_id,
            task_id=task_id,
            try_number=attempt,
            map_index=-1,
            xcom_push=lambda *_, **__: None,
            xcom_pull=lambda task_ids: run.submission_id,
            get_task_states=lambda *_, **__: {run.run_id: run.tasks},
        )


def _is_due(task, states):
    return states[task.task_id] is None and all(states[each] in DONE for each in task.upstream_task_ids)


def _state_for(task, run):
    """By the three trigger rules that our DAGs use."""
    if task.is_teardown:
        setups = [run.tasks[each.task_id] for each in task.upstream_list if each.is_setup]
        return "running" if not setups or "success" in setups else "upstream_failed"
    upstream = {run.tasks[each] for each in task.upstream_task_ids}
    if upstream.intersection(FAILED):
        return "upstream_failed"
    skips = run.is_marked_failed or ("skipped" in upstream and task.trigger_rule == TriggerRule.ALL_SUCCESS)
    return "skipped" if skips else "running"


class WithoutALoop:
    """In place of `asyncio` in the triggers' module, so that they take turns as tasks do."""

    @staticmethod
    async def to_thread(function, *arguments):
        return function(*arguments)

    @staticmethod
    async def sleep(seconds):
        time.sleep(seconds)  # noqa: ASYNC251 (It passes the turn on.)


def _event_of(trigger):
    _, arguments = trigger.serialize()
    getcurrent().waits_for_gpus = isinstance(trigger, GpuCapacityTrigger)
    try:
        anext(type(trigger)(**arguments).run()).send(None)
    except StopIteration as fired:
        return fired.value.payload
    finally:
        getcurrent().waits_for_gpus = False
    raise AssertionError("The trigger waited for an event loop.")
