from tests.support.contracts import internal_imports


def test_every_form_of_an_internal_import_is_found():
    source = """from airflow.sdk import DAG
from airflow import models, sdk
import airflow.utils.db
from airflow.sdk_private import x
import airflow_other
"""
    assert list(internal_imports(source, "airflow", ["airflow.sdk"])) == [2, 3, 4]
