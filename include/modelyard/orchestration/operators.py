"""Operators that run a stage, and record its time and the cause of its failure."""

import contextlib
import pkgutil
import signal
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException, TaskDeferred

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.installation import Installation
from modelyard.orchestration.hooks import load_installation
from modelyard.submissions import stages
from modelyard.submissions.ids import FIRST_RUN_ID
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.submissions import Run

TOLD_TO_STOP = "The task was told to stop (SIGTERM)."


def run_of(context: Context) -> Run:
    return Run(context["dag_run"].dag_id, context["dag_run"].run_id)


@contextlib.contextmanager
def fail_without_retry() -> Iterator[None]:
    try:
        yield
    except NonRetryableError as error:
        raise AirflowFailException(str(error)) from error


class Recorded(BaseOperator):
    """Put it first among an operator's bases, and override `perform` instead of `execute`.

    Only the id is templated. All else that a user wrote is read from the database, so Jinja never sees it.
    """

    template_fields: Sequence[str] = ("submission_id",)

    def __init__(self, *, submission_id: str, target: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.submission_id = submission_id
        self.target = target

    @cached_property
    def installation(self) -> Installation:
        return load_installation()

    def job(self, context: Context) -> TaskRun:
        dag_run = context["dag_run"]
        restarted = dag_run.run_id != FIRST_RUN_ID or getattr(dag_run, "clear_number", False)
        return TaskRun(
            self.submission_id,
            run_of(context),
            self.task_id,
            context["ti"].try_number,
            self.target,
            restarted_at=dag_run.start_date if restarted else None,
        )

    def perform(self, context: Context) -> Any:
        return super().execute(context)

    def execute(self, context: Context) -> Any:
        with self._recording(context):
            return self.perform(context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        with self._recording(context):
            return super().resume_execution(next_method, next_kwargs, context)

    @contextlib.contextmanager
    def _recording(self, context: Context) -> Iterator[None]:
        job = self.job(context)
        with fail_without_retry():
            database = self.installation.database
            stages.start(database, job)
            try:
                yield
            except TaskDeferred:
                raise
            except BaseException as error:
                explained = isinstance(error, ModelyardError | SystemExit)
                stages.end(database, job, str(error) if explained else f"{type(error).__name__}: {error}")
                raise
            stages.end(database, job)


class StageOperator(Recorded):
    """Calls a function of `modelyard.pipeline`, named as `module:function` so that parsing imports none of it."""

    ui_color = "#e3f2ec"

    def __init__(self, *, work: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.work = work

    def call_work(self, context: Context) -> Any:
        return pkgutil.resolve_name(f"modelyard.pipeline.{self.work}")(self.installation, self.job(context))

    def perform(self, context: Context) -> Any:
        # Airflow's own handler calls on_kill and lets the task run on. Raising runs the stage's `finally`.
        previous = signal.signal(signal.SIGTERM, _stop)
        try:
            return self.call_work(context)
        finally:
            signal.signal(signal.SIGTERM, previous)


def _stop(number: int, frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second signal must not cut the clean-up short.
    raise SystemExit(TOLD_TO_STOP)
