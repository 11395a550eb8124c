"""### Reaper

Removes the pods, services and half-done uploads of this installation that no live submission or running DAG
accounts for. Marks `failed` the submissions whose run ended, or was left paused, without settling them.
Starts the service of a deployed model again if it has gone.

Teardown tasks do most of this first. If the reaper finds something on every run, look at why they do not.
If it is red, its log names what it could not fix, such as a deployed model that keeps crashing,
or a promoted name whose model has stopped.
"""

from airflow.sdk import DAG

from modelyard.orchestration.defaults import default_args
from modelyard.orchestration.reaper import reap
from modelyard.settings.schema import load_settings

settings = load_settings()

with DAG(
    "modelyard_reaper",
    description="Remove what nothing accounts for",
    doc_md=__doc__,
    tags={"modelyard"},
    schedule=settings.reaper_schedule,
    default_args=default_args(settings),
    is_paused_upon_creation=False,
    max_active_runs=1,
):
    reap()
