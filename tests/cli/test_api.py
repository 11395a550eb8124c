"""Commands against the routes of a server on loopback, from a machine whose own database is empty."""

import json
import os
import subprocess
import sys
from unittest import mock

import pytest
from fastapi import FastAPI
from typer.testing import CliRunner

from modelyard.cli import api
from modelyard.cli.main import app
from modelyard.errors import BadInput, ModelyardError
from modelyard.lifecycle.dispatch import Runs
from modelyard.orchestration.rest_client import Airflow
from modelyard.submissions.status import Status, change_status
from modelyard.web import battles
from modelyard.web.app import PREFIX, create_app
from tests.support.asgi import serving
from tests.support.battles import battles_file, import_and_rate
from tests.support.deployed import deployed
from tests.support.installations import environment_for, quick_installation, submitted
from tests.support.records import measured
from tests.support.scripted import refusal, saying, scripted


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    return quick_installation(tmp_path_factory.mktemp("server"))


@pytest.fixture(scope="module")
def models(installation):
    found = [measured(installation, name) for name in ("a", "b", "c")]
    import_and_rate(installation, (*found[:2], 6, 4))
    return found


@pytest.fixture(scope="module")
def url(installation):
    root = FastAPI()
    root.mount(PREFIX, create_app(lambda: None, lambda: installation, mock.Mock(Runs)))
    with serving(root) as url:
        yield url


def run(*arguments, **variables):
    environment = {f"MODELYARD_{name.upper()}": value for name, value in variables.items()}
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False).stdout


@pytest.fixture
def remote(url, tmp_path):
    return lambda *arguments: run(*arguments, home=str(tmp_path), airflow_url=url, airflow_token="any")


@pytest.mark.parametrize(
    "command",
    ["show ID", "show ID --json", "list --json", "list --limit 3", "leaderboard --format csv", "export"],
)
def test_a_command_prints_the_same_over_http_as_in_process(
    installation, models, remote, monkeypatch, command
):
    monkeypatch.setattr(api, "_PAGE", 2)
    arguments = command.replace("ID", models[0]).split()
    settings = environment_for(installation.settings.home.parent)["MODELYARD_SETTINGS"]
    here = run(*arguments, settings=settings)
    assert remote(*arguments) == here
    assert all(model in here for model in (models[:1] if "ID" in command else models))


def test_over_http_the_commands_load_nothing_from_an_extra(url, models, tmp_path):
    file = battles_file(tmp_path / "battles.csv", (*models[1:], 1, 0))
    commands = [["show", models[0]], ["list"], ["leaderboard"], ["export"], ["names"]]
    commands.append(["battles", "import", str(file), "--dry-run", "--as-new"])
    script = f"""
import sys
from modelyard.cli.main import app
for words in {commands}:
    app(words, standalone_mode=False)
assert not set(sys.modules) & {{"sqlalchemy", "fastapi", "pandas", "numpy", "aiohttp"}}
"""
    login = {"MODELYARD_HOME": str(tmp_path), "MODELYARD_AIRFLOW_URL": url, "MODELYARD_AIRFLOW_TOKEN": "any"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | login, check=True)


def test_a_shared_database_is_read_without_the_airflow_that_is_named_too(tmp_path, url, models, monkeypatch):
    """SQLite stands in for PostgreSQL once the choice has been made."""
    own = quick_installation(tmp_path)
    model = submitted(own, "own")
    monkeypatch.setattr("modelyard.installation.Installation.load", lambda: own)
    variables = {
        "database_url": "postgresql://127.0.0.1:1/records",
        "airflow_url": url,
        "airflow_token": "any",
    }
    assert model in run("list", home=str(tmp_path), **variables)
    assert models[0] in run("list", "--url", url, home=str(tmp_path), **variables)


@pytest.mark.parametrize("given", ["nobody", "owner/model", "..", ""])
def test_an_id_that_is_none_leads_to_no_other_route(remote, given):
    with pytest.raises(BadInput, match="There is no submission"):
        remote("show", given)


def test_a_file_larger_than_other_bodies_is_imported_once(remote, models, tmp_path):
    row = {"model_a": models[1], "model_b": models[2], "winner": "tie", "conversation": "x" * 2**20}
    file = tmp_path / "battles.jsonl"
    file.write_text("".join(json.dumps(row | {"battle_id": f"b{index}"}) + "\n" for index in range(5)))
    found = [
        json.loads(remote("battles", "import", file, "--json", *more)) for more in (["--dry-run"], [], [])
    ]
    assert [(each["added"], each["already_stored"]) for each in found] == [(5, 0), (5, 0), (0, 5)]
    assert json.loads(remote("show", models[2], "--json"))["celo_rating"]


def test_a_refused_upload_is_named_as_the_user_named_it(remote, models, tmp_path, monkeypatch):
    file = battles_file(tmp_path / "mine.csv", (models[0], "nobody", 1, 0))
    with pytest.raises(BadInput, match=f"^{file}.*line 2.*nobody"):
        remote("battles", "import", file)
    monkeypatch.setattr(battles, "MAX_UPLOAD_BYTES", 10)
    with pytest.raises(BadInput, match=r"mine\.csv is larger than the limit"):
        remote("battles", "import", file)


def test_a_chat_is_answered_and_a_models_failure_is_not_taken_for_a_restart(installation, remote):
    with scripted(saying("Hello")) as server:
        model = deployed(installation, server.endpoint)
        assert remote("chat", model, "-m", "Hi") == "Hello\n"
        server.answer = lambda _: refusal(400, "Out of memory.")
        with pytest.raises(ModelyardError, match="Out of memory"):
            remote("chat", model, "-m", "Hi")
        assert len(server.bodies) == 2


def test_a_redeploy_fails_if_its_green_run_deactivated_the_model(installation, remote, monkeypatch):
    def green_run(*_):
        change_status(installation.database, model, Status.DEPLOYED, "It passed the stress check.")
        change_status(installation.database, model, Status.INACTIVE, "Its score is below the minimum.")
        return True

    model = submitted(installation, "unsafe")
    change_status(installation.database, model, Status.FAILED, "Cancelled.")
    monkeypatch.setattr(Airflow, "wait", green_run)
    with pytest.raises(ModelyardError, match=r"does not serve: it is inactive\. Its score is below"):
        remote("redeploy", model)


def test_a_repeated_resubmission_fails_once_the_new_version_has_stopped(installation, remote):
    model = submitted(installation, "again")
    new = json.loads(remote("resubmit", model, "--no-wait", "--json"))["submission_id"]
    remote("cancel", new, "--no-wait")
    with pytest.raises(ModelyardError, match=f"{new} does not serve: it is failed"):
        remote("resubmit", model)
