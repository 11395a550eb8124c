"""### Notify

Sends the events that no task has sent yet: those from the command line and the gateway, and those that a
notifier failed to take. It is scheduled once the settings name a notifier.

If it is red, a notifier is failing, and the log has its error. Its events are kept until it takes them.
"""

from airflow.sdk import DAG

from modelyard.orchestration.defaults import default_args
from modelyard.orchestration.notify import notify
from modelyard.settings.schema import load_settings

settings = load_settings()

with DAG(
    "modelyard_notify",
    description="Send events to the notifiers",
    doc_md=__doc__,
    tags={"modelyard"},
    schedule=settings.notify_schedule if settings.all_notifiers() else None,
    default_args=default_args(settings),
    is_paused_upon_creation=False,
    max_active_runs=1,
):
    notify()
