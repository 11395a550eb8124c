"""The tasks of a submission's road, with the house defaults. Their ids are the same on both platforms."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow.sdk import Asset, BaseOperator, TaskGroup, get_current_context, task

from modelyard.errors import BadInput
from modelyard.orchestration.gpus import GpuSensor
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.notify import notify_after_task
from modelyard.orchestration.operators import StageOperator, fail_without_retry, run_of
from modelyard.orchestration.readiness import ReadySensor
from modelyard.settings.schema import Settings
from modelyard.submissions.shapes import Shape, TargetShape
from modelyard.typed import suggest

RESULTS = Asset("modelyard_results")
"""Updated whenever a run has added to the records, for a team's own DAGs to be scheduled on."""

# Task timeouts rather than one for the run, after which Airflow would run no teardown.
BRIEF = timedelta(minutes=15)
LONG = timedelta(hours=12)


def default_args(settings: Settings) -> dict[str, Any]:
    return {
        "owner": "modelyard",
        "retries": 3,
        "retry_delay": timedelta(seconds=settings.retry_delay_seconds),
        "retry_exponential_backoff": 3,
        "max_retry_delay": timedelta(minutes=10),
        "execution_timeout": BRIEF,
        "on_success_callback": notify_after_task,
        "on_failure_callback": notify_after_task,
    }


@dataclass(frozen=True)
class Road:
    """Makes one submission's tasks inside the DAG that is being defined."""

    submission_id: str
    shape: Shape

    def stage(self, task_id: str, work: str, **options: Any) -> StageOperator:
        return StageOperator(task_id=task_id, work=work, submission_id=self.submission_id, **options)

    def wait_for_gpus(self) -> GpuSensor:
        # Airflow counts the deferral against this timeout, so the wait's own deadline has to come first.
        return GpuSensor(
            task_id="wait_for_gpus",
            work="gpus:wait_for_gpus",
            submission_id=self.submission_id,
            execution_timeout=timedelta(days=366),
        )

    def wait_ready(self) -> ReadySensor:
        return ReadySensor(
            task_id="wait_ready",
            work="deploy:deploy",
            submission_id=self.submission_id,
            execution_timeout=LONG,
        )

    def measure(self, task_id: str, work: str, **options: Any) -> StageOperator:
        """A stage that puts the live service under load. On `local` it waits for the cores to be free."""
        pool = self.shape.targets[0].airflow_pool if self.shape.platform == "local" else None
        return self.stage(task_id, work, pool=pool, execution_timeout=LONG, **options)

    def quantize(self, target: TargetShape) -> BaseOperator:
        task_id, options = f"quantize_{target.name}", _on(target)
        if self.shape.platform == "local":
            return self.stage(task_id, "quantize:run_here", **options)
        from modelyard.orchestration.pods import QuantizePodOperator

        return QuantizePodOperator(task_id=task_id, submission_id=self.submission_id, **options)

    def profile(self, target: TargetShape) -> TaskGroup:
        with TaskGroup(f"profile_{target.name}", tooltip=f"A load test on {target.name}") as group:
            # The setup cannot fail, so the teardown always runs.
            reserve = self.stage("reserve", "profile:reserve", target=target.name)
            delete = self.stage("delete", "profile:delete_profiler", target=target.name)

            reserve >> self.sweep(target) >> delete.as_teardown(setups=reserve, on_failure_fail_dagrun=True)
        return group

    def sweep(self, target: TargetShape) -> BaseOperator:
        """Deploys a profiler, waits for it, measures it and deletes it, all in one slot of the pool."""
        if not self.shape.profile_in_pod:
            return self.stage("profile", "profile:profile", **_on(target))
        from modelyard.orchestration.pods import ProfilePodOperator

        return ProfilePodOperator(task_id="profile", submission_id=self.submission_id, **_on(target))


def _on(target: TargetShape) -> dict[str, Any]:
    return {"target": target.name, "pool": target.airflow_pool, "execution_timeout": LONG}


def param(name: str) -> Any:
    """Airflow takes any key in a trigger's config, so a misspelt `dry_run` would make a real run."""
    context = get_current_context()
    known = list(context["dag"].params)
    for key in context["dag_run"].conf or {}:
        if key not in known:
            raise BadInput(f"Unknown key {key[:80]!r} in the run's config. {suggest(key, known)}")
    return context["params"][name]


def unfinished_tasks(acceptable: tuple[str, ...] = ("success",)) -> list[str]:
    """The other tasks of the current run that did not do their work."""
    context = get_current_context()
    run, ti = run_of(context), context["ti"]
    states = ti.get_task_states(run.dag_id, run_ids=[run.run_id])[run.run_id]
    return sorted(name for name, state in states.items() if name != ti.task_id and state not in acceptable)


def finish(submission_id: str, acceptable: tuple[str, ...] = ("success",)) -> Any:
    # Marking a run failed skips every waiting task but the teardowns, and a skipped leaf makes a run green.
    return _finish(submission_id, acceptable).as_teardown(on_failure_fail_dagrun=True)


@task(task_id="finish", outlets=[RESULTS])
def _finish(submission_id: str, acceptable: tuple[str, ...]) -> str:
    """Sets `failed` if the model never got deployed, and turns the run red if any work was left undone."""
    from modelyard.lifecycle.stopping import conclude

    with fail_without_retry():
        return conclude(
            load_installation(), submission_id, run_of(get_current_context()), unfinished_tasks(acceptable)
        )
