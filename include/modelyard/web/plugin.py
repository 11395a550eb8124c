"""The Airflow plugin."""

from functools import cached_property
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from modelyard.orchestration.internals import startup


class ModelyardPlugin(AirflowPlugin):
    name = "modelyard"
    listeners = [startup]
    # The addresses are relative, so that they hold when Airflow is served under a path, as on Astro.
    external_views = [
        {
            "name": "Modelyard",
            "destination": "nav",
            "url_route": "modelyard",
            "href": "modelyard/",
            "icon": "modelyard/assets/icon.svg",
            "nav_top_level": True,
        },
        {
            "name": "Modelyard",
            "destination": "dag",
            "url_route": "submission",
            "href": "modelyard/dags/{DAG_ID}",
        },
    ]

    # Every task loads the plugins. Only the API server reads this, so only it pays for the imports.
    @cached_property
    def fastapi_apps(self) -> list[Any]:  # type: ignore[override]
        from modelyard.orchestration.hooks import load_installation
        from modelyard.orchestration.internals.login import authorize, rights
        from modelyard.orchestration.internals.runs import AirflowRuns
        from modelyard.web.app import PREFIX, create_app

        app = create_app(authorize, load_installation, AirflowRuns(), rights)
        return [{"name": "Modelyard", "app": app, "url_prefix": PREFIX}]
