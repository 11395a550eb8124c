"""What a newer release left is refused in one line, and stays as it was."""

import subprocess
import sys

import sqlalchemy as sa

from tests.quantizer.jobs import edit_json
from tests.support.installations import environment_for, modelyard, quick_installation, submission_file
from tests.support.models import tiny_model


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


def test_a_run_refuses_its_database(tmp_path):
    installation = quick_installation(tmp_path)
    with installation.database.write(lock="schema") as connection:
        connection.execute(sa.text("UPDATE modelyard_version SET version_num = '9999'"))

    done = modelyard("run", submission_file(tmp_path), env=environment_for(tmp_path), check=1)

    [line] = done.stderr.splitlines()
    assert "written by a newer Modelyard" in line
    with installation.database.read() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM submission_results")) == 0
    installation.close()


def test_the_quantizer_neither_reuses_nor_replaces_its_artifact(tmp_path):
    artifact = tmp_path / "artifact"
    command = [sys.executable, "-m", "quantizer", tiny_model(tmp_path / "tiny"), artifact]
    subprocess.run(command, check=True, capture_output=True)
    edit_json(artifact / "manifest.json", format_version=999)
    before = contents(artifact)

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].endswith("Upgrade Modelyard.")
    assert "Traceback" not in done.stderr
    assert contents(artifact) == before
