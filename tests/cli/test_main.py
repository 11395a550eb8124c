import json
import os
import subprocess
import sys

import pytest

from modelyard.packaged import EXAMPLES
from tests.support.installations import environment_for, modelyard
from tests.support.servers import free_port


@pytest.fixture
def environment(tmp_path):
    return environment_for(tmp_path)


def test_validate_fills_in_the_defaults(environment):
    done = modelyard("validate", EXAMPLES / "smollm2.json", "--version", 12, "--json", env=environment)
    found = json.loads(done.stdout)
    assert found["submission_id"] == "huggingfacetb-smollm2-_47351_v12"
    assert found["service_name"] == "huggingfacetb-smollm2-47351-v12"
    assert (found["submission"]["targets"], found["submission"]["generation_params"]["top_k"]) == (
        ["cpu"],
        40,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.json"], "Cannot read absent.json"),
        (["show", "[bold]nobody"], "There is no submission '[bold]nobody'"),
        (["list", "--status", "deploy"], "Did you mean 'deployed'?"),
        (["submit", EXAMPLES / "nemo.json"], "Run `modelyard up`"),
        (["examples", EXAMPLES / "nemo.json"], "Name another folder"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_nothing_on_stdout(environment, arguments, message):
    done = modelyard(*arguments, "--json", env=environment, check=2)
    assert done.stdout == ""
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_an_airflow_that_is_not_there_exits_1(environment):
    url = f"http://127.0.0.1:{free_port()}"
    environment["MODELYARD_AIRFLOW_TOKEN"] = "any"
    assert (
        "Cannot reach"
        in modelyard("submit", EXAMPLES / "nemo.json", "--url", url, env=environment, check=1).stderr
    )


def test_the_command_line_starts_on_the_base_dependencies_alone():
    script = "import sys, modelyard.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {
        "airflow",
        "torch",
        "pandas",
        "numpy",
        "sqlalchemy",
        "aiohttp",
        "fastapi",
        "psutil",
        "yaml",
    }


def test_an_empty_database_here_is_not_taken_for_that_of_a_remote_airflow(environment):
    environment["MODELYARD_AIRFLOW_URL"] = f"http://127.0.0.1:{free_port()}"
    assert "Set MODELYARD_DATABASE_URL" in modelyard("list", env=environment, check=2).stderr


def test_examples_are_written_once_and_a_changed_one_is_kept(environment, tmp_path):
    folder = tmp_path / "my examples"
    assert f"modelyard run '{folder}/smollm2.json'" in modelyard("examples", folder, env=environment).stderr
    (folder / "nemo.json").write_text("mine")
    (folder / "ci/submit.sh").unlink()

    done = json.loads(modelyard("examples", folder, "--json", env=environment).stdout)

    assert done["written"] == [str(folder / "ci/submit.sh")]
    assert str(folder / "nemo.json") in done["kept"]
    assert (folder / "nemo.json").read_text() == "mine"
    assert os.access(folder / "ci/submit.sh", os.X_OK)
