"""### Judge

A judge model decides battles between the deployed models. It is scheduled once `judge.url` and `judge.model`
are set. Its votes are stored as model-labelled, and `ratings.include_judge = false` leaves them out.

A red run means that five battles failed in a row: the log says whether the judge or a model is at fault.
Clearing the task holds only the battles that are still undecided.
"""

from airflow.sdk import DAG

from modelyard.orchestration.defaults import default_args
from modelyard.orchestration.judge import judge
from modelyard.settings.schema import load_settings

settings = load_settings()

with DAG(
    "modelyard_judge",
    description="Let a model vote on battles",
    doc_md=__doc__,
    tags={"modelyard"},
    schedule=(settings.judge.url and settings.judge.schedule) or None,
    default_args=default_args(settings),
    is_paused_upon_creation=False,
    max_active_runs=1,
):
    # On `local` it waits for the cores, so that it spoils no profile.
    judge.override(pool=settings.load_pool)()
