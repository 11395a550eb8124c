"""Who reaches what: the components, and FAB's roles."""

import re

import pytest

from modelyard.doctor.airflow import check_airflow
from modelyard.orchestration.rest_client import Airflow
from tests.on_cluster.celery.conftest import PASSWORD, WORKERS
from tests.support.installations import modelyard


@pytest.mark.usefixtures("ci_job")
def test_no_component_can_read_anothers_files_or_write_where_another_reads(company, tmp_path):
    components = company.components
    assert components.run(WORKERS[0], "touch", "mine").returncode == 0
    found = {name: components.run(name, "find", ".", "-name", "mine").stdout for name in components.started}
    assert {name for name, paths in found.items() if paths} == {WORKERS[0]}
    assert "Read-only" in components.run(WORKERS[0], "touch", tmp_path / "shared").stderr


def test_doctor_finds_airflow_and_its_pools(company, settings):
    findings = list(check_airflow(settings, lambda: company.client("viewer")))
    assert [each.status for each in findings] == ["ok", "ok"], findings


def test_the_role_for_ci_cannot_operate(company, submitted):
    refused = modelyard("cancel", submitted, env=company.laptop("ci"), check=2)
    assert "needs the right to trigger modelyard_operate" in " ".join(refused.stderr.split())


def test_a_viewer_reads_and_every_route_that_changes_something_refuses_them(company, airflow, submitted):
    login = airflow.request("POST", "/auth/token", json={"username": "viewer", "password": PASSWORD})
    # With a password, it would log in again after each refusal.
    with Airflow(company.url, token=login["access_token"]) as viewer:
        assert viewer.record(submitted)["status"] in ("pending", "deployed")
        statuses = {
            f"{method} {path}": viewer.send(
                method, "/modelyard" + re.sub(r"{\w+}", submitted, path), json={}, allow=range(400, 500)
            ).status_code
            for path, methods in viewer.request("GET", "/modelyard/openapi.json")["paths"].items()
            for method in methods.keys() - {"get"}
        }
        assert len(statuses) > 10
        assert {route: status for route, status in statuses.items() if status != 403} == {}
        assert viewer.record(submitted)["status"] in ("pending", "deployed")
    (file := company.components.root / "viewers.json").write_text('{"model_repo": "tests/tiny"}')
    assert "403" in modelyard("submit", file, env=company.laptop("viewer"), check=2).stderr
