"""The example steps, through the real DAGs."""

import json

import pytest

from tests.support.installations import environment_for, modelyard, processes_of, submission_file
from tests.support.steps import FOLDER, REGISTRY, REVIEW


@pytest.mark.servers
def test_steps_run_on_a_submission_and_again_on_a_redeploy(tmp_path):
    environment = environment_for(tmp_path, steps=[REVIEW, REGISTRY]) | {"PYTHONPATH": str(FOLDER)}
    name = "{{ x }} $(HOME)"

    done = modelyard("run", submission_file(tmp_path, model_name=name), "--json", env=environment)

    record = json.loads(done.stdout)
    assert isinstance(record["steps"]["review"]["reply"], str)
    assert (record["steps"]["registry"]["model"], record["steps"]["registry"]["endpoint"][:16]) == (
        name,
        "http://127.0.0.1",
    )

    (tmp_path / "stricter.py").write_text("def review(record):\n    raise ValueError('No licence.')")
    environment_for(tmp_path, steps=[{"name": "review", "function": "stricter:review"}])
    done = modelyard("redeploy", record["submission_id"], "--json", env=environment, check=1)

    record = json.loads(done.stdout)
    assert (record["status"], record["status_reason"]) == ("failed", "step_review: ValueError: No licence.")
    assert "review" not in record["steps"]
    assert processes_of(tmp_path) == []
