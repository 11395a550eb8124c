"""Importing Airflow takes over the process's logging, so the plugin is inspected in a child."""

import importlib.metadata
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from fastapi.testclient import TestClient

ROOT = Path(__file__).parents[2]


def inspect_plugin():
    from airflow.api_fastapi.app import init_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from airflow.api_fastapi.core_api.security import get_user

    from modelyard.web.plugin import ModelyardPlugin

    def shim_exposes():
        return ModelyardPlugin in runpy.run_path(ROOT / "plugins/modelyard_plugin.py").values()

    plugin = ModelyardPlugin()
    seen = {"app_is_imported": "modelyard.web.app" in sys.modules, "shim_when_installed": shim_exposes()}
    entries = importlib.metadata.entry_points(group="airflow.plugins")
    seen["entry_points"] = sum(entry.load() is ModelyardPlugin for entry in entries)
    with mock.patch("importlib.metadata.entry_points", return_value=()):
        seen["shim_when_not_installed"] = shim_exposes()
    app = plugin.fastapi_apps[0]["app"]
    seen["statuses"] = walk(app)
    rights = init_auth_manager()
    mock.patch(
        "airflow.models.DagModel.get_team_name", return_value=None
    ).start()  # Airflow has no database here.
    user = SimpleAuthManagerUser(username="somebody", role=None)
    app.dependency_overrides[get_user] = lambda: user
    for role in (None, "viewer", "user"):
        user.role = role
        seen[f"refused to {role}"] = {route: status == 403 for route, status in walk(app).items()}
        seen[f"button for {role}"] = "Add a key" in TestClient(app).get("/keys").text
    with mock.patch.object(rights, "is_authorized_dag", as_the_role_for_ci):
        seen["allowed to CI"] = [route for route, status in walk(app).items() if status != 403]
        seen["refusal"] = TestClient(app).delete("/api/names/prod").json()["detail"]
    return seen


def as_the_role_for_ci(*, method, details, **_):
    """As the FAB auth manager reads the role: a change needs `can_edit` on that DAG or on all."""
    role = json.loads((ROOT / "examples/ci/role.json").read_text())
    needed = "can_read" if method == "GET" else "can_edit"
    return any(
        each["action"] == needed and each["resource"] in ("DAGs", f"DAG:{details.id}") for each in role
    )


def walk(app):
    http = TestClient(app, raise_server_exceptions=False)
    return {
        f"{method} {route.path}": http.request(method, re.sub(r"{.*?}", "1", route.path)).status_code
        for route in app.routes
        for method in getattr(route, "methods", ["GET"])
    }


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MODELYARD_")}
    environment |= {"AIRFLOW_HOME": str(home), "MODELYARD_HOME": str(home)}
    subprocess.run(
        [sys.executable, "-m", __name__, home / "seen.json"], cwd=ROOT, env=environment, check=True
    )
    return json.loads((home / "seen.json").read_text())


def test_every_route_needs_airflows_login(seen):
    assert {"GET /openapi.json", "POST /api/submissions/{submission_id}/chat"} <= set(seen["statuses"])
    public = [route for route, status in seen["statuses"].items() if status != 401]
    assert not public, "Serve these from one of web.app.ROUTERS: a mount or a bare route skips the login."


def test_reading_needs_a_role_and_everything_else_the_right_to_trigger(seen):
    assert all(seen["refused to None"].values())
    assert seen["refused to viewer"] == {
        route: not route.startswith(("GET", "HEAD")) for route in seen["statuses"]
    }
    assert not any(seen["refused to user"].values())


def test_a_page_has_a_button_only_for_a_role_that_may_press_it(seen):
    assert (seen["button for viewer"], seen["button for user"]) == (False, True)


def test_the_role_for_ci_reads_submits_and_votes_but_stops_no_model_and_moves_no_name(seen):
    reading = {route for route in seen["statuses"] if route.startswith(("GET", "HEAD"))}
    assert set(seen["allowed to CI"]) == reading | {
        "POST /submit",
        "POST /api/submissions/{submission_id}/resubmit",
        "POST /api/submissions/{submission_id}/chat",
        "POST /api/submissions/{submission_id}/evaluations",
        "POST /api/feedback",
        "POST /api/battles",
        "POST /api/battles/{battle_id}/vote",
        "POST /api/battles/import",
    }
    assert "somebody needs the right to trigger modelyard_operate" in seen["refusal"]


def test_the_plugin_is_exposed_once_whether_installed_or_not(seen):
    assert (seen["entry_points"], seen["shim_when_installed"]) == (1, False)
    assert seen["shim_when_not_installed"]


def test_a_task_that_loads_the_plugin_does_not_import_the_web_application(seen):
    assert not seen["app_is_imported"]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(inspect_plugin()))
