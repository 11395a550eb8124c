import contextlib
import json
import os
import subprocess
import sys

import jwt
import psutil
import pytest

from modelyard.errors import BadInput
from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.orchestration.rest_client import Airflow
from modelyard.packaged import EXAMPLES
from tests.support.installations import modelyard, submission_file
from tests.support.servers import wait_for


def restart_api_server(root):
    """The supervisor of this test's own Airflow starts it again."""
    supervisor = psutil.Process(json.loads((root / "home/airflow/up.json").read_text())["pid"])
    (server,) = [each for each in supervisor.children() if "api_server" in " ".join(each.cmdline())]
    server.terminate()


@contextlib.contextmanager
def started(*command, env):
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            yield job
        finally:
            job.kill()


def expired_token(root, airflow):
    """One that this Airflow gave out, signed again as if that had been a year ago."""
    login = {name: airflow.login[name] for name in ("username", "password")}
    token = airflow.request("POST", "/auth/token", json=login)["access_token"]
    claims = jwt.decode(token, options={"verify_signature": False})
    claims |= {moment: claims[moment] - 365 * 86_400 for moment in ("iat", "nbf", "exp")}
    secret, header = (
        json.loads((root / "home/airflow/keys.json").read_text())["jwt"],
        jwt.get_unverified_header(token),
    )
    return jwt.encode(claims, secret, header["alg"], header)


def test_an_expired_token_is_renewed_by_a_login_and_named_without_one(root, airflow, deployed):
    token, login = expired_token(root, airflow), airflow.login
    with Airflow(token=token, **login) as renewing:
        assert renewing.record(deployed)["status"] == "deployed"
    with Airflow(login["url"], token=token) as alone, pytest.raises(BadInput, match="Token Expired"):
        alone.record(deployed)


def test_curl_and_the_command_share_a_key_and_outlast_a_restart(root, airflow, deployed, tmp_path):
    file, summary = submission_file(root, "from-ci"), tmp_path / "summary.md"
    ci = {f"MODELYARD_AIRFLOW_{name.upper()}": value for name, value in airflow.login.items()}
    ci |= {"PATH": os.environ["PATH"], "MODELYARD_HOME": str(tmp_path), "MIN_FAMILY_FRIENDLY": "0"}
    submit = ["submit", file, "--idempotency-key", "one job", "--json"]
    gates = ["--min-throughput", "0.001", "--max-regression", "100%", "--baseline", deployed]

    def intake_runs():
        return airflow.request("GET", f"/api/v2/dags/{SUBMIT_DAG}/dagRuns")["total_entries"]

    before = intake_runs()
    with started("bash", EXAMPLES / "ci/submit.sh", file, "one job", env=ci) as curl:
        wait_for(lambda: intake_runs() > before, "curl's trigger", every=0.5)
        with started(sys.executable, "-m", "modelyard", *submit, *gates, env=ci) as command:
            assert any("quantize_cpu" in line for line in command.stderr)
            restart_api_server(root)
            (printed, said), (curl_printed, curl_said) = (
                command.communicate(timeout=400),
                curl.communicate(timeout=60),
            )

    assert (command.returncode, curl.returncode) == (0, 0), said + curl_said
    assert "Airflow does not answer" in said
    record = json.loads(printed)
    assert (record["status"], [each["passed"] for each in record["gates"]]) == ("deployed", [True, True])
    assert json.loads(curl_printed)["submission_id"] == record["submission_id"]

    modelyard(*submit, "--min-throughput", "1e9", "--summary", summary, env=ci, check=3)
    assert f"`{record['submission_id']}` failed a gate" in summary.read_text()
    evaluation = {"cases": [{"message": "Hello", "equals": "No tiny model says this."}], "minimum": 1}
    airflow.request(
        "POST", f"/modelyard/api/submissions/{record['submission_id']}/evaluations", json=evaluation
    )
    assert "below the minimum" in modelyard(*submit, "--wait", env=ci, check=3).stderr
    with started("bash", EXAMPLES / "ci/submit.sh", file, "one job", env=ci) as curl:
        assert "below the minimum" in curl.communicate(timeout=120)[1]
    assert curl.returncode == 3
    submissions = airflow.request("GET", "/modelyard/api/submissions")["submissions"]
    assert [each["model_repo"] for each in submissions].count(record["model_repo"]) == 1
    modelyard("teardown", record["submission_id"], env=ci)
    assert "does not serve: it is torndown" in modelyard(*submit, "--wait", env=ci, check=1).stderr
    assert (
        json.loads(modelyard("show", record["submission_id"], "--json", env=ci).stdout)["status"]
        == "torndown"
    )
