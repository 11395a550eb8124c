"""Rules for every DAG, and the generator's promises."""

import re
import subprocess
import sys
from datetime import timedelta
from urllib.parse import urljoin

import pytest
from airflow.serialization.serialized_objects import DagSerialization

from modelyard.orchestration.generator import submission_shapes
from modelyard.packaged import DAGS
from modelyard.settings.schema import Settings
from modelyard.submissions import shapes, submissions
from modelyard.submissions.schema import Submission
from modelyard.submissions.status import Status, change_status
from tests.db.test_upgrade import first_schema, schema_of
from tests.orchestration.parsing import dags_in
from tests.support.deployed import submitted_blend
from tests.support.installations import environment_for, quick_installation, quick_settings, submitted


@pytest.fixture
def installation(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_SETTINGS", environment_for(tmp_path)["MODELYARD_SETTINGS"])
    return quick_installation(tmp_path)


def ids_of(settings, *shard):
    return {submission_id for submission_id, _ in submission_shapes(settings, *shard)}


@pytest.mark.parametrize("path", sorted(DAGS.glob("*.py")), ids=lambda path: path.stem)
def test_every_dag_keeps_the_defaults(path, installation, monkeypatch):
    submitted(installation, targets=["cpu", "l40s"])
    assert "airflow" in path.read_text().lower(), "Airflow skips a file that never names it"
    (dag,) = dags_in(path, monkeypatch).values()
    dag.validate()
    assert DagSerialization.to_dict(dag)
    assert dag.doc_md, "write what to do when it is red"
    assert "modelyard" in dag.tags
    assert dag.dagrun_timeout is None, "teardowns do not run after it: use task timeouts"
    for task in dag.tasks:
        assert task.retries, f"{task.task_id} needs retries: a scheduler race can fail any task"
        assert task.execution_timeout, f"{task.task_id} needs a timeout"


@pytest.mark.parametrize("airflow_url", ["", "https://example.com/teams/airflow"])
def test_the_link_to_a_submissions_page_keeps_airflows_url_prefix(installation, airflow_url, monkeypatch):
    monkeypatch.setenv("MODELYARD_AIRFLOW_URL", airflow_url)
    submission_id, base = submitted(installation), "https://example.com/teams/airflow/"
    (dag,) = dags_in(DAGS / "submissions.py", monkeypatch).values()
    (link,) = re.findall(r"\[Its page\]\((.*?)\)", dag.doc_md)
    assert urljoin(base, link) == f"{base}modelyard/submissions/{submission_id}"


def test_both_platforms_have_the_same_graph(installation, tmp_path, monkeypatch):
    for each in (installation, quick_installation(tmp_path, platform="kubernetes")):
        submitted(each, targets=["a100", "mi300x"])
    local, cluster = (
        {task.task_id: task.downstream_task_ids for task in dag.tasks}
        for dag in dags_in(DAGS / "submissions.py", monkeypatch).values()
    )
    assert local == cluster
    assert [name for name, downstream in local.items() if not downstream] == ["finish"]


def test_a_blend_has_the_checks_and_scores_alone_on_both_platforms(installation, tmp_path, monkeypatch):
    members = [submitted(installation, name) for name in "ab"]
    for member in members:
        change_status(installation.database, member, Status.DEPLOYED, "Deployed by a test.")
    both = (installation, quick_installation(tmp_path, platform="kubernetes"))
    blends = [submitted_blend(each, *members) for each in both]
    dags = dags_in(DAGS / "submissions.py", monkeypatch)
    for blend in blends:
        tasks = [task.task_id for task in dags[f"modelyard__{blend}"].topological_sort()]
        assert tasks == [
            "deploy",
            "wait_ready",
            "stress_check",
            "reply_check",
            "deployed",
            "family_friendly",
            "finish",
        ]


def test_whatever_borrows_a_gpu_does_so_within_one_slot_of_its_pool(tmp_path, installation, monkeypatch):
    submitted(quick_installation(tmp_path, platform="kubernetes"), targets=["a100"])
    (dag,) = dags_in(DAGS / "submissions.py", monkeypatch).values()
    pools = {task.task_id: task.pool for task in dag.tasks if "a100" in task.task_id}
    assert pools == {
        **dict.fromkeys(["quantize_a100", "profile_a100.profile"], "modelyard_a100"),
        **dict.fromkeys(["profile_a100.reserve", "profile_a100.delete"], "default_pool"),
    }


def test_the_form_explains_every_field(installation, monkeypatch):
    params = dags_in(DAGS / "submit.py", monkeypatch)["modelyard_submit"].params
    for name in Submission.model_fields:
        assert params.get_param(name).schema["title"]
        assert params.get_param(name).description


def test_parsing_imports_nothing_heavy(installation, tmp_path):
    submitted(installation)
    script = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path)\nprint(*sys.modules)"
    command = [sys.executable, "-c", script, *DAGS.glob("*.py")]
    loaded = set(subprocess.check_output(command, env=environment_for(tmp_path), text=True).split())
    assert "modelyard.orchestration.generator" in loaded
    assert not loaded & {"torch", "pandas", "transformers", "scipy"}


def test_a_bad_row_costs_only_its_own_dag(installation):
    good, *bad = (submitted(installation) for _ in range(3))
    submissions.update(installation.database, bad[0], shape={"format": 99})
    submissions.update(
        installation.database, bad[1], shape={"platform": "local", "quantization": "s0", "targets": []}
    )
    assert ids_of(installation.settings) == {good}


def test_an_outage_removes_no_dag(installation, tmp_path):
    submission_id = submitted(installation)
    ids_of(installation.settings)
    (tmp_path / "garbage").write_text("not a database" * 100)
    assert ids_of(Settings(**quick_settings(tmp_path, database_url=f"sqlite:///{tmp_path}/garbage"))) == {
        submission_id
    }


def test_a_finished_submission_loses_its_dag_after_the_retention(installation, tmp_path):
    live, finished = submitted(installation), submitted(installation)
    change_status(installation.database, finished, Status.FAILED, "Broken.")
    assert ids_of(installation.settings) == {live, finished}
    assert ids_of(Settings(**quick_settings(tmp_path, dag_retention_days=0))) == {live}


def test_only_a_finished_submission_of_ours_expires(installation):
    live, finished = submitted(installation), submitted(installation)
    change_status(installation.database, finished, Status.FAILED, "Broken.")
    stale = [live, finished, "of-another-installation_v1"]
    assert shapes.expired(installation.database, timedelta(0), stale) == [finished]
    assert shapes.expired(installation.database, timedelta(days=1), stale) == []


def test_a_starting_task_builds_only_its_own_dag(installation, monkeypatch):
    wanted, _ = submitted(installation), submitted(installation)
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", f"modelyard__{wanted}")
    assert ids_of(installation.settings) == {wanted}
    # Its run may have begun before the files were sharded anew.
    assert ids_of(installation.settings, 0, 2) == ids_of(installation.settings, 1, 2) == {wanted}


def test_shards_share_the_submissions_out(installation):
    everything = {submitted(installation) for _ in range(8)}
    one, other = ids_of(installation.settings, 0, 2), ids_of(installation.settings, 1, 2)
    assert one | other == everything
    assert one and other and not one & other  # noqa: PT018


def test_an_older_schema_breaks_no_dag_file_and_is_not_migrated(installation, monkeypatch, caplog):
    url = first_schema(installation.settings.database_url)
    found = [dag_id for path in DAGS.glob("*.py") for dag_id in dags_in(path, monkeypatch)]
    assert "modelyard_submit" in found
    assert "modelyard migrate" in caplog.text
    assert schema_of(url) == "0001"


def test_an_operation_finishes_last_whichever_tasks_are_skipped(installation, monkeypatch):
    dag = dags_in(DAGS / "operate.py", monkeypatch)["modelyard_operate"]
    assert dag.get_task("finish").upstream_task_ids == set(dag.task_ids) - {"begin", "finish"}


def test_cases_and_benchmarks_are_stages_of_what_is_submitted_while_they_are_set(
    installation, tmp_path, monkeypatch
):
    evaluation = {"cases": "cases.jsonl", "tasks": ["hellaswag"]}
    without = submitted(installation)
    with_them = submitted(quick_installation(tmp_path, platform="kubernetes", evaluation=evaluation))
    dags = dags_in(DAGS / "submissions.py", monkeypatch)

    assert not {"evaluation", "benchmarks"} & set(dags[f"modelyard__{without}"].task_ids)
    for name, operator in (("evaluation", "EvaluationOperator"), ("benchmarks", "BenchmarksPodOperator")):
        task = dags[f"modelyard__{with_them}"].get_task(name)
        assert (task.task_type, task.upstream_task_ids, task.downstream_task_ids) == (
            operator,
            {"deployed"},
            {"finish"},
        )
