"""### Lifecycle

Rates the models, moves the A/B test queue on, ends protections that have run out, deactivates the models
that have lost, are idle or scored below the minimum, and tears down those that have long been inactive or failed.

Trigger it with `dry_run` to see what it would do. It never stops a protected model.
A `warn` step in its XCom names a model that needs your attention.
If it is red, the log names the steps that failed. The others were taken, and the next run tries again.
"""

from airflow.sdk import DAG, Param

from modelyard.orchestration.defaults import default_args
from modelyard.orchestration.lifecycle import lifecycle
from modelyard.settings.schema import load_settings

settings = load_settings()

with DAG(
    "modelyard_lifecycle",
    description="Rate, deactivate and tear down",
    doc_md=__doc__,
    tags={"modelyard"},
    schedule=settings.lifecycle.schedule or None,
    params={"dry_run": Param(False, "List the steps, and take none.", title="Dry run", type="boolean")},
    default_args=default_args(settings),
    is_paused_upon_creation=False,
    max_active_runs=1,
):
    lifecycle()
