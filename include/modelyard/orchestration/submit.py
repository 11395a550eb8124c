"""The tasks and the form of `modelyard_submit`."""

import hashlib
import json
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Context, Param, PokeReturnValue, get_current_context, task
from airflow.sdk.exceptions import AirflowRuntimeError

from modelyard.actor import acting_as
from modelyard.errors import BadInput
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.stage import fail_without_retry, who_triggered
from modelyard.settings.schema import Settings
from modelyard.submissions import ids, submissions
from modelyard.submissions.blend import Blend
from modelyard.submissions.schema import SERVINGS, TYPES, GenerationParams, Submission, parse_submission
from modelyard.submissions.submissions import Run
from quantizer.schemes import QUANTIZATIONS


def form(settings: Settings) -> dict[str, Param]:
    """Types are loose on purpose: intake's messages are clearer than those of a JSON schema."""
    text: dict[str, Any] = {"type": ["string", "null"]}
    more, blend = {"section": "Prompting and sampling"}, {"section": "A blend, in place of a model"}
    widgets: dict[str, dict[str, Any]] = {
        "submission_type": {"default": None, "type": ["string", "null"], "examples": list(TYPES), **blend},
        "submissions": {"default": None, "type": ["array", "string", "null"], **blend},
        "weights": {"default": None, "type": ["array", "string", "null"], **blend},
        "tags": {"default": None, "type": ["array", "string", "object", "null"]},
        "revision": {"default": "main", **text},
        "quantization": {"default": "s0", "type": "string", "enum": list(QUANTIZATIONS)},
        "targets": {
            "default": settings.default_targets,
            "type": ["array", "null"],
            "examples": list(settings.pools),
        },
        "serving": {"default": None, **text, "examples": list(SERVINGS)},
        "replicas": {"default": None, "type": ["integer", "string", "null"]},
        "reward_model": {"default": "default", **text, **more},
        "generation_params": {
            "default": GenerationParams().model_dump(),
            "type": ["object", "string", "null"],
            **more,
        },
        "formatter": {"default": None, "type": ["string", "object", "null"], **more},
    }
    fields = {**Submission.model_fields, **Blend.model_fields, **Submission.model_fields}
    return {
        name: Param(
            title=field.title, description=field.description, **widgets.get(name, {"default": None, **text})
        )
        for name, field in fields.items()
    }


def without_untouched(given: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The form sends the defaults of a single model also with a blend, which would refuse them."""
    if not given.get("submissions"):
        return given
    defaults = {name: param.value for name, param in form(settings).items()}
    return {name: value for name, value in given.items() if name not in defaults or value != defaults[name]}


@task
def intake() -> str:
    """Validates, pins the commit, assigns the id and records the submission. The id is its XCom."""
    from modelyard.submissions.intake import idempotency
    from modelyard.submissions.intake.registration import take_in

    context = get_current_context()
    # The run's own config rather than its params, in which a misspelt key would pass unseen.
    given = dict(context["dag_run"].conf or {})
    key = hashlib.sha256(json.dumps([context["run_id"], given], sort_keys=True).encode()).hexdigest()
    if context["run_id"].startswith(ids.RESUBMIT_PREFIX):
        key = context["run_id"]
    with fail_without_retry(), acting_as(who_triggered(context)):
        try:
            installation = load_installation()
            submission = parse_submission(without_untouched(given, installation.settings))
            if idempotency_key := ids.idempotency_key_of(context["run_id"]):
                key = idempotency.for_json(installation.database, idempotency_key, submission)
            submission_id = take_in(installation, submission, key, by_weights=bool(idempotency_key))
        except BadInput as error:
            context["ti"].xcom_push("rejection", str(error))  # For `modelyard submit` to show.
            raise
    submissions.update(installation.database, submission_id, intake_run_id=context["run_id"])
    return submission_id


def _first_run(submission_id: str) -> Run:
    return Run(ids.dag_id(submission_id), ids.FIRST_RUN_ID)


def _fail_submission(context: Context) -> None:
    from modelyard.lifecycle.stopping import fail

    submission_id = context["ti"].xcom_pull(task_ids="intake")
    reason = f"Its DAG could not be triggered: {context.get('exception')}"
    fail(load_installation(), submission_id, reason, owner=_first_run(submission_id))


def _is_pending(context: Context) -> bool:
    """A repeated key may name a submission whose run is over. Its DAG may be gone, and must not run again."""
    submission_id = context["ti"].xcom_pull(task_ids="intake")
    stored = submissions.load(load_installation().database, submission_id)
    return stored.status == "pending" and stored.run == _first_run(submission_id)


@task.run_if(_is_pending, "The submission has had its run.")
# A sensor holds a worker, and many at once must leave some to the submissions that are under way.
@task.sensor(poke_interval=0.25, timeout=600, max_active_tis_per_dag=4, on_failure_callback=_fail_submission)
def wait_for_dag(submission_id: Any) -> PokeReturnValue:
    """Waits for the DAG processor to parse the generator again. If it times out, look at the import errors."""
    dag_id = ids.dag_id(submission_id)
    try:
        get_current_context()["ti"].get_dag(dag_id)
    except AirflowRuntimeError:
        return PokeReturnValue(is_done=False)
    return PokeReturnValue(is_done=True, xcom_value=dag_id)


def trigger() -> TriggerDagRunOperator:
    return TriggerDagRunOperator(
        task_id="trigger",
        trigger_dag_id="{{ ti.xcom_pull(task_ids='wait_for_dag') }}",
        trigger_run_id=ids.FIRST_RUN_ID,  # Fixed, so that a retry starts no second run.
        logical_date=None,
        skip_when_already_exists=True,
        fail_when_dag_is_paused=True,
        on_failure_callback=_fail_submission,
    )
