from modelyard.doctor.airflow import check_airflow
from modelyard.orchestration.rest_client import Airflow
from modelyard.settings.schema import Settings


def examine(airflow, settings):
    return {finding.name: finding for finding in check_airflow(settings, lambda: Airflow(**airflow.login))}


def test_doctor_finds_the_dag_and_the_pool(airflow, installation):
    found = examine(airflow, installation.settings)
    assert found["airflow"].status == "ok"
    assert found["airflow pools"].detail == "Slots: modelyard_local 1."


def test_doctor_says_how_to_make_a_missing_pool(airflow):
    found = examine(airflow, Settings(platform="kubernetes"))["airflow pools"]
    assert found.status == "failed"
    assert "airflow pools set modelyard_a100 4" in found.remedy
