"""The tasks and the form of `modelyard_operate`."""

from typing import Any

from airflow.sdk import BaseOperator, Context, Param, SkipMixin, TaskGroup

from modelyard.errors import BadInput
from modelyard.lifecycle.requests import Action
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.operators import fail_without_retry, run_of
from modelyard.orchestration.tasks import Road
from modelyard.settings.schema import Settings
from modelyard.submissions.shapes import Shape, TargetShape
from modelyard.submissions.stages import TaskRun

_DEPLOYING = ("render", "wait_for_gpus", "deploy", "wait_ready", "stress_check", "deployed")


def form(settings: Settings) -> dict[str, Param]:
    return {
        "submission_id": Param(
            None, "As `modelyard list` shows it.", title="Submission", type="string", pattern="^[a-z0-9_-]+$"
        ),
        "action": Param(None, "What to do.", title="Action", type="string", enum=[*map(str, Action)]),
        "target": Param(
            None, "For add-target.", title="Target", type=["string", "null"], examples=list(settings.pools)
        ),
    }


def any_road(settings: Settings) -> Road:
    """The road of whichever submission a run names. Each pool has its own tasks, for its own Airflow pool."""
    targets = tuple(
        TargetShape(name=name, airflow_pool=settings.airflow_pool(name)) for name in settings.pools
    )
    in_pod = settings.platform == "kubernetes" and settings.kubernetes.profile_in_pod
    shape = Shape(platform=settings.platform, quantization="", targets=targets, profile_in_pod=in_pod)
    return Road("{{ dag_run.conf['submission_id'] }}", shape)


def profile(road: Road, target: TargetShape) -> BaseOperator:
    """The road's own sweep, under the same id. If it is killed, the reaper deletes its profiler."""
    with TaskGroup(f"profile_{target.name}"):
        return road.sweep(target)


class Begin(BaseOperator, SkipMixin):
    """Skips the tasks that this run has no use for. A branch cannot: it keeps all that follows its choice."""

    inherits_from_skipmixin = True

    def execute(self, context: Context) -> Any:
        from modelyard.pipeline.operate import begin

        dag_run = context["dag_run"]
        conf = dag_run.conf or {}
        target = str(conf.get("target") or "").strip().lower()
        job = TaskRun(str(conf.get("submission_id")), run_of(context), self.task_id, target=target)
        # Clearing the whole run asks for the same again.
        recorded = bool(conf.get("recorded")) and not getattr(dag_run, "clear_number", 0)
        with fail_without_retry():
            if conf.get("action") not in tuple(Action):
                raise BadInput(f"action: choose from {', '.join(Action)}.")
            work = begin(load_installation(), job, Action(conf["action"]), recorded=recorded)
        wanted = {
            f"quantize_{work.quantize}": work.quantize,
            **dict.fromkeys(_DEPLOYING, work.deploy),
            f"profile_{work.profile}.profile": work.profile,
            "family_friendly": work.score,
            "clean_up": work.clean_up,
            "finish": True,
        }
        self.skip(context["ti"], [task for task in self.downstream_list if not wanted.get(task.task_id)])
