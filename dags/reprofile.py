"""### Profile again

Profiles every serving submission whose last profile is older than `reprofile.due_after_days`, and fills in
family-friendly scores that are still unknown. Trigger it by hand to choose submissions or targets.

Live services are not touched: each profile has a service of its own. One failure does not stop the rest.
`report` hands regressions to the notifiers in the settings.
"""

from airflow.sdk import DAG, Param

from modelyard.orchestration.defaults import default_args
from modelyard.orchestration.reprofile import profile_each, report, score_each
from modelyard.settings.schema import load_settings

settings = load_settings()
optional_list = ["array", "null"]

with DAG(
    "modelyard_reprofile",
    description="Profile what is live and due",
    doc_md=__doc__,
    tags={"modelyard"},
    schedule=settings.reprofile.schedule,
    params={
        "submissions": Param(
            None, "Ids, one a line. If empty, all that serve.", title="Submissions", type=optional_list
        ),
        "targets": Param(
            None,
            "If empty, all that each has.",
            title="Targets",
            type=optional_list,
            examples=list(settings.pools),
        ),
    },
    default_args=default_args(settings),
    is_paused_upon_creation=False,
    max_active_runs=1,
):
    [*(profile_each(settings, target) for target in settings.pools), score_each(settings)] >> report()
