"""One Airflow, under its real scheduler, for every test in this folder."""

from pathlib import Path

import pytest

from modelyard.packaged import EXAMPLES
from tests.support.airflow import running_airflow
from tests.support.installations import environment_for, processes_of, quick_installation, tiny_submission
from tests.support.notifier import file_notifier
from tests.support.servers import free_port


@pytest.fixture(scope="package")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("airflow")


@pytest.fixture(scope="package")
def airflow(root):
    # The first notifier fails until a test makes its folder.
    notifiers = [
        file_notifier(root / "absent/events.txt"),
        file_notifier(root / "events.txt", message="{{ event }} {{ submission_id }} from {{ dag.dag_id }}"),
    ]
    reprofile = {"schedule": "", "notifiers": [file_notifier(root / "notified.txt")]}
    environment = environment_for(
        root, notifiers=notifiers, notify_schedule="", preload=True, reprofile=reprofile
    )
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    # A DAG that has left its file is stale in seconds rather than in two minutes.
    environment["AIRFLOW__DAG_PROCESSOR__STALE_DAG_THRESHOLD"] = "1"
    environment["AIRFLOW__SCHEDULER__PARSING_CLEANUP_INTERVAL"] = "1"
    environment["AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL"] = "4"
    # As on a company's laptop: nothing on loopback may go by way of the proxy.
    environment = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
    environment["http_proxy"] = f"http://127.0.0.1:{free_port()}"
    with running_airflow(environment, dags=EXAMPLES / "dags") as running:
        yield running
    assert processes_of(root) == []


@pytest.fixture(scope="package")
def installation(root, airflow):
    """The same installation, seen from the test's own process."""
    return quick_installation(root)


@pytest.fixture(scope="package")
def deployed(root, airflow):
    """The id of a tiny model whose run has ended green. Leave it deployed."""
    formatter = {"prompt_template": "{{ x }} {% $(HF_TOKEN) {prompt}"}
    submission_id = airflow.submit(tiny_submission(root, formatter=formatter))
    assert airflow.first_outcome(submission_id) == "success", airflow.record(submission_id)["stages"]
    return submission_id
