import re
from datetime import timedelta

from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.db import tables
from modelyard.submissions import stages
from tests.support.installations import environment_for, job_for, quick_installation, submitted


def test_a_pending_submission_names_its_stage_and_how_long_that_has_run(tmp_path):
    installation, environment = quick_installation(tmp_path), environment_for(tmp_path)
    model = submitted(installation)

    def shown():
        return CliRunner().invoke(app, ["show", model], env=environment, catch_exceptions=False).stdout

    assert re.search(r"Waiting +for Airflow to start the next stage, for [\d.]+ s", shown())
    stages.start(installation.database, job_for(model, "quantize_cpu", attempt=2))
    with installation.database.write(lock="test") as connection:
        connection.execute(
            tables.stages.update().values(started_at=tables.now() - timedelta(hours=3, minutes=7))
        )
    assert re.search(r"Running +quantize_cpu \(try 2\), for 3 h 07 min", text := shown())
    assert "Waiting" not in text
    assert "in all" not in text
