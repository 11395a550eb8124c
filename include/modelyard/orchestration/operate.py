"""What `modelyard_operate` has besides the pipeline: its form, its first task, scaling and its clean-up."""

import contextlib
import logging
from typing import Any

from airflow.sdk import BaseOperator, Context, Param, SkipMixin

from modelyard.actor import acting_as
from modelyard.db.database import Database
from modelyard.errors import BadInput
from modelyard.lifecycle.requests import OPERATE_DAG, Action
from modelyard.orchestration.defaults import LONG
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.stage import StageOperator, fail_without_retry, task_run, who_triggered
from modelyard.settings.schema import Settings
from modelyard.submissions import submissions
from modelyard.submissions.shapes import Shape, steps_in_use
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.submissions import StoredSubmission

log = logging.getLogger(__name__)


def form(settings: Settings) -> dict[str, Param]:
    return {
        "submission_id": Param(
            None, "As `modelyard list` shows it.", title="Submission", type="string", pattern="^[a-z0-9_-]+$"
        ),
        "action": Param(None, "What to do.", title="Action", type="string", enum=[*map(str, Action)]),
        "target": Param(
            None, "For add-target.", title="Target", type=["string", "null"], examples=list(settings.pools)
        ),
        "replicas": Param(None, "For scale.", title="Replicas", type=["integer", "null"]),
    }


def shape_of_any_submission(settings: Settings) -> Shape:
    """It has every pool, and also the steps that have left the settings since a redeploy began with them."""
    steps = {step.name: step for step in settings.steps}
    try:
        with contextlib.closing(Database(settings.database_url)) as database:
            for step in steps_in_use(database, OPERATE_DAG):
                steps.setdefault(step.name, step)
    except Exception as error:  # An import error would stop every run of this DAG.
        log.warning("Cannot read the steps of the redeploys that are under way: %s", error)
    return Shape.of(settings, "", settings.pools).model_copy(update={"steps": tuple(steps.values())})


class CleanUpOperator(StageOperator):
    default_task_id = "clean_up"
    runs_after_a_stop = True

    def call(self, task: TaskRun) -> None:
        from modelyard.lifecycle.stopping import clean_up

        clean_up(self.installation, task.submission_id)


class ScaleOperator(StageOperator):
    default_task_id = "scale"
    runs_after_a_stop = True
    default_timeout = LONG

    def call(self, task: TaskRun) -> dict[str, Any] | None:
        from modelyard.pipeline.scale import scale

        return scale(self.installation, task.submission_id)


class BeginOperator(BaseOperator, SkipMixin):
    """Skips the tasks that this run does not need. A branch cannot: it keeps all that follows its choice."""

    inherits_from_skipmixin = True

    def execute(self, context: Context) -> None:
        from modelyard.pipeline.begin import begin

        dag_run, installation = context["dag_run"], load_installation()
        conf = dag_run.conf or {}
        task = task_run(
            context, str(conf.get("submission_id")), str(conf.get("target") or "").strip().lower()
        )
        # Clearing the whole run asks for the same again.
        recorded = None if getattr(dag_run, "clear_number", 0) else conf.get("recorded")
        with fail_without_retry():
            if conf.get("action") not in tuple(Action):
                raise BadInput(f"action: choose from {', '.join(Action)}.")
            action = Action(conf["action"])
            with acting_as(who_triggered(context)):
                has_work = begin(
                    installation, task, action, recorded_for=recorded, replicas=conf.get("replicas")
                )
            stored = submissions.load(installation.database, task.submission_id)
        stages = [each for each in self.downstream_list if isinstance(each, StageOperator)]
        needed = [each for each in stages if has_work and is_needed(each, action, stored, task.target)]
        self.skip(context["ti"], [each for each in stages if each not in needed])


def is_needed(stage: StageOperator, action: Action, stored: StoredSubmission, target: str | None) -> bool:
    if isinstance(stage, ScaleOperator) or action == Action.SCALE:
        return isinstance(stage, ScaleOperator) and action == Action.SCALE
    if isinstance(stage, CleanUpOperator):
        return action not in (Action.REDEPLOY, Action.ADD_TARGET)
    if action == Action.ADD_TARGET:
        return stage.target == target
    return (
        action == Action.REDEPLOY
        and stage.target in (None, *stored.targets[:1])
        and (stage.runs_for_blends or not stored.is_blend)
        and stage.runs_on_redeploy(stored)
    )
