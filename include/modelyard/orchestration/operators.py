"""The operators of the graph that work inside their task. `pods` has those that run a pod."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from modelyard.lifecycle.requests import OPERATE_DAG
from modelyard.orchestration.defaults import LONG, RESULTS, unfinished_tasks
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.stage import StageOperator, fail_without_retry, run_of
from modelyard.steps.settings import Step
from modelyard.submissions import submissions
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import Status
from modelyard.submissions.submissions import StoredSubmission


class QuantizeOperator(StageOperator):
    default_task_id = "quantize_{target}"
    default_timeout = LONG

    def call(self, task: TaskRun) -> dict[str, Any]:
        from modelyard.pipeline.quantize import quantize

        return quantize(self.installation, task)


class RenderOperator(StageOperator):
    default_task_id = "render"
    runs_for_blends = False

    def call(self, task: TaskRun) -> dict[str, Any]:
        from modelyard.pipeline.render import render

        return render(self.installation, task)


class DeployOperator(StageOperator):
    default_task_id = "deploy"

    def call(self, task: TaskRun) -> list[str]:
        from modelyard.pipeline.deploy import deploy

        return deploy(self.installation, task)


class StressCheckOperator(StageOperator):
    default_task_id = "stress_check"
    default_timeout = LONG

    def call(self, task: TaskRun) -> dict[str, Any]:
        from modelyard.pipeline.stress_check import stress_check

        return stress_check(self.installation, task)


class ReplyCheckOperator(StageOperator):
    default_task_id = "reply_check"
    default_timeout = LONG

    def call(self, task: TaskRun) -> dict[str, Any] | None:
        from modelyard.pipeline.reply_check import reply_check

        return reply_check(self.installation, task)


class DeployedOperator(StageOperator):
    default_task_id = "deployed"

    def call(self, task: TaskRun) -> dict[str, Any]:
        from modelyard.pipeline.deployed import deployed

        return deployed(self.installation, task)


class FamilyFriendlyOperator(StageOperator):
    default_task_id = "family_friendly"
    default_timeout = LONG

    def call(self, task: TaskRun) -> dict[str, Any]:
        from modelyard.pipeline.family_friendly import family_friendly

        return family_friendly(self.installation, task)

    def runs_on_redeploy(self, stored: StoredSubmission) -> bool:
        """A model below the minimum is scored again, so that it cannot get back in without a check."""
        score = stored.family_friendly_score
        return score is None or score < (self.installation.settings.family_friendly.minimum or 0)


class EvaluationOperator(StageOperator):
    default_task_id = "evaluation"
    default_timeout = LONG

    def call(self, task: TaskRun) -> dict[str, Any] | None:
        from modelyard.pipeline.evaluation import evaluation

        return evaluation(self.installation, task)

    def runs_on_redeploy(self, stored: StoredSubmission) -> bool:
        """A model that is only getting its service back is not judged anew."""
        return stored.status == Status.PENDING


class BenchmarksOperator(StageOperator):
    default_task_id = "benchmarks"
    default_timeout = LONG
    runs_for_blends = False

    def call(self, task: TaskRun) -> dict[str, Any]:
        from modelyard.pipeline.benchmarks import benchmarks

        return benchmarks(self.installation, task)

    def runs_on_redeploy(self, stored: StoredSubmission) -> bool:
        from modelyard.submissions.records import get_record

        record = get_record(self.installation.database, stored.submission_id)
        return stored.status == Status.PENDING and record.benchmark_scores is None


class ProfileOperator(StageOperator):
    """Starts a profiler, waits for it, measures it and deletes it, all in one slot of its pool."""

    default_task_id = "profile"
    default_timeout = LONG

    def call(self, task: TaskRun) -> Any:
        from modelyard.pipeline.profile import profile

        return profile(self.installation, task)

    def runs_on_redeploy(self, stored: StoredSubmission) -> bool:
        from modelyard.measure.profiling.profiles import last_profiled

        return (stored.submission_id, self.target) not in last_profiled(self.installation.database)


class ReserveProfilerOperator(StageOperator):
    """A setup that cannot fail, so that its teardown always runs."""

    default_task_id = "reserve"
    runs_after_a_stop = True

    def call(self, task: TaskRun) -> str:
        from modelyard.pipeline.profile import profiler_name

        return profiler_name(task)


class DeleteProfilerOperator(StageOperator):
    default_task_id = "delete"
    runs_after_a_stop = True

    def call(self, task: TaskRun) -> None:
        from modelyard.pipeline.profile import delete_profiler

        delete_profiler(self.installation, task)


class StepOperator(StageOperator):
    """One of the team's own steps."""

    default_task_id = "step"

    def __init__(self, *, step: Step, **kwargs: Any) -> None:
        timeout = timedelta(seconds=step.timeout_seconds)
        super().__init__(task_id=step.stage, retries=step.retries, execution_timeout=timeout, **kwargs)

    def pre_execute(self, context: Any) -> None:
        """`modelyard_operate` gains a task as soon as the settings gain a step, also in runs that are under way."""
        if (run := run_of(context)).dag_id == OPERATE_DAG:
            stored = submissions.load(self.installation.database, self.submission_id)
            if stored.run != run or self.task_id not in [step.stage for step in stored.steps]:
                raise AirflowSkipException("This run did not begin with this step.")

    def call(self, task: TaskRun) -> Any:
        from modelyard.pipeline.step import run_step

        return run_step(self.installation, task)


class FinishOperator(BaseOperator):
    """Sets `failed` if the model never got deployed, and turns the run red if any work was left undone."""

    template_fields: Sequence[str] = ("submission_id",)

    def __init__(
        self, *, submission_id: str = "", acceptable: Collection[str] = ("success",), **kwargs: Any
    ) -> None:
        super().__init__(task_id="finish", outlets=[RESULTS], **kwargs)
        self.submission_id = submission_id
        self.acceptable = acceptable
        # Marking a run failed skips every waiting task but the teardowns, and a skipped leaf makes a run green.
        self.as_teardown(on_failure_fail_dagrun=True)

    def execute(self, context: Context) -> str:
        from modelyard.pipeline.finish import finish

        with fail_without_retry():
            return finish(
                load_installation(), self.submission_id, run_of(context), unfinished_tasks(self.acceptable)
            )
