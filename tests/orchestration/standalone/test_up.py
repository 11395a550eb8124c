import json

import pytest

from tests.support.airflow import running_airflow
from tests.support.installations import environment_for, modelyard, processes_of, submission_file


@pytest.mark.servers
def test_up_brings_back_the_model_that_a_name_points_at(tmp_path, postgres_url):
    environment = environment_for(tmp_path) | {"HF_HUB_OFFLINE": "1"}

    def command(*arguments, check=0):
        return json.loads(modelyard(*arguments, "--json", env=environment, check=check).stdout)

    def name_check(check):
        return next(each for each in command("doctor", check=check)["checks"] if each["name"] == "names")

    submission_id = command("run", submission_file(tmp_path), "--keep")["submission_id"]
    command("promote", submission_id, "--as", "prod")
    assert command("down")["stopped"] == [submission_id]
    assert name_check(1)["detail"] == f"prod points at {submission_id}, which is inactive."

    # On the way: a password with special characters reaches Airflow, and none of its logs.
    with running_airflow(environment, postgres_url.replace("postgres@", "postgres:a$HOME/#%40canary@")):
        assert command("chat", "prod", "--message", "Hello.")["candidates"]
        assert command("show", submission_id)["status"] == "protected"
        assert name_check(0)["status"] == "ok"
    assert processes_of(tmp_path) == []
    assert not [log for log in (tmp_path / "home/airflow").rglob("*.log") if "canary" in log.read_text()]
