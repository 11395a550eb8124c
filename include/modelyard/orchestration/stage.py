"""What the operators of all stages have in common."""

import contextlib
import signal
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferred,
)

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.installation import Installation
from modelyard.orchestration.hooks import load_installation
from modelyard.submissions import stages
from modelyard.submissions.ids import FIRST_RUN_ID
from modelyard.submissions.ownership import CalledOff, require_not_called_off, why_called_off
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.submissions import Run, StoredSubmission

TERMINATED = "The task was told to stop (SIGTERM)."


def run_of(context: Context) -> Run:
    return Run(context["dag_run"].dag_id, context["dag_run"].run_id)


def who_triggered(context: Context) -> str:
    """The user, or else the run, as when another DAG has triggered it."""
    dag_run = context["dag_run"]
    return getattr(dag_run, "triggering_user_name", None) or f"run {dag_run.run_id}"


def task_run(context: Context, submission_id: str, target: str | None = None) -> TaskRun:
    dag_run, ti = context["dag_run"], context["ti"]
    restarted = dag_run.run_id != FIRST_RUN_ID or getattr(dag_run, "clear_number", False)
    restarted_at = dag_run.start_date if restarted else None
    return TaskRun(submission_id, run_of(context), ti.task_id, ti.try_number, target, restarted_at)


@contextlib.contextmanager
def fail_without_retry() -> Iterator[None]:
    try:
        yield
    except NonRetryableError as error:
        raise AirflowFailException(str(error)) from error


class StageOperator(BaseOperator):
    """Runs a stage, and records its time and the cause of its failure. A subclass overrides `call`.

    Only the id is templated. All else that a user wrote is read from the database, so Jinja never sees it.
    """

    template_fields: Sequence[str] = ("submission_id",)
    ui_color = "#e3f2ec"

    default_task_id: ClassVar[str]
    default_timeout: ClassVar[timedelta | None] = None
    runs_for_blends: ClassVar[bool] = True
    runs_after_a_stop: ClassVar[bool] = False

    def __init__(
        self,
        *,
        submission_id: str = "",
        target: str | None = None,
        skip_if_stopped: bool = False,
        **kwargs: Any,
    ) -> None:
        """`submission_id` comes from the DAG's `default_args`. `skip_if_stopped` is for a DAG of many models."""
        kwargs.setdefault("task_id", self.default_task_id.format(target=target))
        if self.default_timeout:
            kwargs.setdefault("execution_timeout", self.default_timeout)
        super().__init__(**kwargs)
        self.submission_id = submission_id
        self.target = target
        self.skip_if_stopped = skip_if_stopped

    def call(self, task: TaskRun) -> Any:
        """Call the stage's function in `modelyard.pipeline`. Import it here, so that parsing a DAG does not."""
        raise TypeError(f"{type(self).__name__} has to override `call` or `perform`.")

    def runs_on_redeploy(self, stored: StoredSubmission) -> bool:
        return True

    @cached_property
    def installation(self) -> Installation:
        return load_installation()

    def task_run(self, context: Context) -> TaskRun:
        return task_run(context, self.submission_id, self.target)

    def perform(self, context: Context) -> Any:
        """What `execute` is in other operators."""
        # Airflow's own handler calls on_kill and lets the task run on. Raising runs the stage's `finally`.
        previous = signal.signal(signal.SIGTERM, _exit)
        try:
            return self.call(self.task_run(context))
        finally:
            signal.signal(signal.SIGTERM, previous)

    def execute(self, context: Context) -> Any:
        with self._recording(context) as task:
            if not self.runs_after_a_stop:
                require_not_called_off(self.installation.database, task)
            return self.perform(context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        with self._recording(context):
            return super().resume_execution(next_method, next_kwargs, context)

    @contextlib.contextmanager
    def _recording(self, context: Context) -> Iterator[TaskRun]:
        task = self.task_run(context)
        with fail_without_retry():
            database = self.installation.database
            stages.start(database, task)
            try:
                yield task
            except TaskDeferred:
                raise
            except BaseException as error:
                # After a stop, the error itself would only say that a service or a pod has gone.
                why = None if self.runs_after_a_stop else why_called_off(database, task)
                stages.end(database, task, why or self._cause(error))
                if why:
                    raise (AirflowSkipException if self.skip_if_stopped else CalledOff)(why) from error
                raise
            stages.end(database, task)

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, AirflowTaskTimeout) and self.execution_timeout:
            return f"It did not finish within its timeout of {self.execution_timeout.total_seconds():g} s."
        if isinstance(error, ModelyardError | SystemExit):
            return str(error)
        return f"{type(error).__name__}: {error}"


def _exit(number: int, frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second signal must not cut the clean-up short.
    raise SystemExit(TERMINATED)
