import sqlite3
import sys

import pytest
import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.doctor.hub import judge_answer
from modelyard.errors import ModelyardError
from modelyard.findings import Finding, Status, redacted
from modelyard.lifecycle import names
from modelyard.lifecycle.reaper import reap
from modelyard.orchestration.standalone.run import stop_local_models
from modelyard.submissions import status
from modelyard.submissions.status import change_status
from tests.support.deployed import record_service
from tests.support.installations import quick_installation, submitted
from tests.support.servers import free_port

CANARY = "canary-0123456789abcdef"


def test_a_fresh_laptop_is_healthy_and_stays_unmigrated(doctor, tmp_path):
    found = doctor()
    assert list(found) == ["settings", "packages", "database", "storage", "hub", "cluster", "airflow"]
    assert [found[name]["status"] for name in ("database", "hub", "cluster")] == ["ok", "ok", "skipped"]
    assert "modelyard up" in found["airflow"]["remedy"]
    assert (
        sqlite3.connect(tmp_path / "home/modelyard.db").execute("SELECT * FROM sqlite_master").fetchall()
        == []
    )


def test_the_examples_placeholder_for_a_bucket_is_not_blamed_on_the_keys(doctor, hub):
    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": CANARY, "AWS_ENDPOINT_URL": hub.url}
    found = doctor(MODELYARD_ARTIFACTS_URL="s3://<your-bucket>/modelyard", **keys)
    assert found["storage"]["detail"] == "'<your-bucket>' is not a valid bucket name."


def test_broken_settings_are_the_only_finding(doctor, tmp_path):
    (tmp_path / "modelyard.toml").write_text('platfrom = "local"')
    [finding] = doctor().values()
    assert finding["status"] == "failed"
    assert "Did you mean 'platform'?" in finding["detail"]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("MODELYARD_DATABSE_URL", "Rename it to MODELYARD_DATABASE_URL."),
        ("MODELYARD_KUBERNETES_NAMESPACE", "Rename it to MODELYARD_KUBERNETES__NAMESPACE."),
        ("MODELYARD_KUBERNETS__NAMESPACE", "Rename it to MODELYARD_KUBERNETES__NAMESPACE."),
        ("MODELYARD_AIRFLOW_USERNAME", None),
        ("MODELYARD_GATEWAY_PORT", None),
    ],
)
def test_a_misspelt_variable_is_pointed_out(doctor, name, remedy):
    assert doctor(**{name: "value"})["settings"]["remedy"] == remedy


def test_a_judge_without_its_key_is_pointed_out(doctor, tmp_path):
    (tmp_path / "modelyard.toml").write_text(
        'judge = {url = "http://judge", model = "m", api_key_env = "KEY"}'
    )
    assert doctor(KEY="")["settings"]["status"] == "warning"
    assert doctor(KEY="given")["settings"]["status"] == "ok"


@pytest.mark.parametrize("table", ["family_friendly", "judge"])
def test_a_set_of_conversations_is_read(doctor, tmp_path, table):
    (tmp_path / "modelyard.toml").write_text(f'{table}.conversations = "ours.jsonl"')
    assert doctor()["settings"]["status"] == "failed"
    assert doctor(MODELYARD_PLATFORM="kubernetes")["settings"]["status"] == "warning"
    (tmp_path / "ours.jsonl").write_text('{"bot_nmae": "Pirate"}')
    assert "ours.jsonl, line 1" in doctor()["settings"]["detail"]
    (tmp_path / "ours.jsonl").write_text('{"chat_history": [{"sender": "User", "message": "Hello."}]}')
    assert doctor()["settings"]["status"] == "ok"


def test_a_database_of_a_newer_release_fails(doctor, tmp_path):
    database = Database(f"sqlite:///{tmp_path}/home/modelyard.db")
    assert "has schema" in doctor()["database"]["detail"]
    with database.write("test") as connection:
        connection.execute(sa.text("UPDATE modelyard_version SET version_num = '9999'"))
    assert "Upgrade Modelyard" in doctor()["database"]["detail"]


def test_a_file_in_the_way_of_the_artifacts_fails(doctor, tmp_path):
    (tmp_path / "file").touch()
    assert doctor(MODELYARD_ARTIFACTS_URL=str(tmp_path / "file/artifacts"))["storage"]["status"] == "failed"


def test_kubernetes_with_a_laptops_defaults_says_what_to_set(doctor):
    found = doctor(MODELYARD_PLATFORM="kubernetes")
    assert "PostgreSQL" in found["database"]["remedy"]
    assert "s3://" in found["storage"]["remedy"]
    assert "kubernetes.image_registry" in found["images"]["remedy"]
    assert "KUBECONFIG" in found["cluster"]["detail"]


def test_every_dead_server_is_reported_and_no_secret_is(doctor):
    dead = f"127.0.0.1:{free_port()}"
    variables = {
        "MODELYARD_DATABASE_URL": f"postgresql://user:{CANARY}@{dead}/name?sslpassword={CANARY}",
        "MODELYARD_ARTIFACTS_URL": "s3://bucket/prefix",
        "AWS_ENDPOINT_URL": f"http://{dead}",
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": CANARY,
        "HF_ENDPOINT": f"http://user:{CANARY}@{dead}",
        "HF_TOKEN": CANARY,
    }
    found = doctor(**variables)
    assert [name for name in found if found[name]["status"] == "failed"] == ["database", "storage", "hub"]
    assert "canary" not in str(found)
    text = doctor("--url", "", **variables)
    assert "failed" in text
    assert "canary" not in text


def test_a_secret_that_a_library_quotes_is_hidden():
    finding = Finding("hub", Status.FAILED, f"Illegal header b'Bearer {CANARY}' for https://me:p@ss@host/x")
    hidden = redacted(finding, {"HF_TOKEN": f"{CANARY}\n", "HOST": "https://me:p@ss@host/x"})
    assert hidden.detail == "Illegal header b'Bearer ***' for https://me:***@host/x"


def test_a_check_whose_library_is_absent_is_skipped(doctor, monkeypatch):
    monkeypatch.delitem(sys.modules, "modelyard.doctor.database", raising=False)
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    found = doctor()
    assert (found["database"]["status"], found["hub"]["status"]) == ("skipped", "ok")


@pytest.mark.parametrize(
    ("answer", "has_token", "status"),
    [(401, False, "ok"), (401, True, "failed"), (200, True, "ok"), (404, True, "ok"), (503, False, "failed")],
)
def test_the_hub_fails_when_it_is_down_or_refuses_the_token(answer, has_token, status):
    assert judge_answer("https://hub", answer, has_token=has_token).status == status


@pytest.mark.servers
def test_a_bucket_is_tried_and_left_empty(doctor, minio):
    bucket = minio.new_bucket()

    def storage(url, **changes):
        return doctor(MODELYARD_ARTIFACTS_URL=url, **minio.environment | changes)["storage"]

    assert storage(f"s3://{bucket}/prefix")["status"] == "ok"
    assert minio.client().list_objects_v2(Bucket=bucket)["KeyCount"] == 0
    assert "SignatureDoesNotMatch" in storage(f"s3://{bucket}", AWS_SECRET_ACCESS_KEY=CANARY)["detail"]
    assert storage("s3://absent")["status"] == "warning"
    assert storage("s3://absent", MODELYARD_CREATE_BUCKET="false")["status"] == "failed"


@pytest.mark.servers
def test_a_postgresql_user_who_may_not_create_tables_fails(doctor, postgres_url):
    import psycopg

    assert doctor(MODELYARD_DATABASE_URL=postgres_url)["database"]["status"] == "ok"
    with psycopg.connect(postgres_url) as admin:
        admin.execute("CREATE ROLE guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    found = doctor(MODELYARD_DATABASE_URL=postgres_url.replace("postgres@", "guest@"))
    assert "grant it CREATE" in found["database"]["remedy"]


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ('path = "tests.support.notifier.FileNotifier", arguments.path = "out"', "ok"),
        ('path = "tests.support.notifier.FileNotifier", arguments.pth = "out"', "failed"),
        ('path = "absent.Notifier"', "failed"),
        ('path = "collections.Counter"', "failed"),
    ],
)
@pytest.mark.parametrize("key", ["notifiers", "reprofile.notifiers"])
def test_a_notifier_is_loaded(doctor, tmp_path, key, entry, status):
    (tmp_path / "modelyard.toml").write_text(f"{key} = [{{{entry}}}]")
    assert doctor(AIRFLOW_HOME=str(tmp_path / "airflow"))["notifiers"]["status"] == status


def test_a_name_whose_model_does_not_serve_fails_doctor_and_the_reaper(doctor, tmp_path):
    installation = quick_installation(tmp_path)
    submission_id = submitted(installation)
    record_service(installation, submission_id)
    change_status(
        installation.database, submission_id, status.Status.DEPLOYED, "With no process, as after a reboot."
    )
    names.promote(installation.database, "prod", submission_id, installation.settings.lifecycle, None)
    assert doctor()["names"]["detail"] == f"prod points at {submission_id}, which has lost its service."

    stop_local_models(installation)
    found = doctor()["names"]
    assert (found["status"], found["remedy"].split("`")[1]) == (
        "failed",
        f"modelyard redeploy {submission_id}",
    )
    with pytest.raises(ModelyardError, match=f"prod points at {submission_id}, which is inactive"):
        reap(installation, lambda run: None)
