"""The outcome of `modelyard run`, with a stand-in for Airflow. tests/orchestration/standalone has the real one."""

import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.orchestration.standalone import run
from modelyard.submissions.status import Status, change_status
from tests.support.installations import environment_for, submission_file


@pytest.mark.parametrize("flags", [[], ["--keep"]])
def test_a_green_run_passes_only_if_its_model_served_at_the_end(tmp_path, monkeypatch, flags):
    def run_dag(settings, submission_id, *_):
        for status in statuses:
            change_status(
                Installation(settings).database, submission_id, status, "Its score is below the minimum."
            )
        return True

    monkeypatch.setattr(run, "run_dag", run_dag)
    monkeypatch.setattr(run, "why_it_ended", lambda *_: "It ended.")
    monkeypatch.setenv("MODELYARD_SETTINGS", environment_for(tmp_path)["MODELYARD_SETTINGS"])
    command = ["run", str(submission_file(tmp_path)), *flags]
    statuses = [Status.DEPLOYED]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    statuses.append(Status.INACTIVE)
    with pytest.raises(ModelyardError, match=r"does not serve: it is inactive\. Its score is below"):
        CliRunner().invoke(app, command, catch_exceptions=False)
