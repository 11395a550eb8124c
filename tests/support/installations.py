"""A whole installation in a temporary folder, with tiny models that are really quantized and served."""

import json
import os
import subprocess
import sys

import numpy as np
import psutil
import tomlkit

from modelyard.installation import Installation
from modelyard.lifecycle import stopping
from modelyard.settings.schema import Settings
from modelyard.submissions import ids
from modelyard.submissions.intake.registration import take_in
from modelyard.submissions.schema import parse_submission
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import Status
from modelyard.submissions.submissions import Run
from tests.support.models import tiny_model

SHORT = {"max_input_tokens": 64, "max_output_tokens": 4, "best_of": 2}


def tiny_classifier(folder, labels=("fine", "unsafe")):
    def add_head(tensors):
        width = tensors.pop("lm_head.weight").shape[1]
        tensors["score.weight"] = (
            np.random.default_rng(0).normal(size=(len(labels), width)).astype(np.float32)
        )

    return tiny_model(
        folder,
        edit=add_head,
        architectures=["LlamaForSequenceClassification"],
        id2label=dict(enumerate(labels)),
    )


def quick_settings(root, **changes):
    """Settings under which a tiny model runs through the pipeline in seconds. Models go in `root / "models"`."""
    classifier = root / "models/classifier"
    if not classifier.exists():
        tiny_classifier(classifier)
    if changes.get("platform") == "kubernetes":
        changes = {"artifacts_url": "s3://artifacts", "kubernetes": {"image_registry": "ours.test"}} | changes
    return {
        "home": str(root / "home"),
        "allowed_roots": [str(root / "models")],
        "retry_delay_seconds": 0,
        "reaper_schedule": "",
        "lifecycle": {"schedule": ""},
        "reprofile": {"schedule": ""},
        "quality": {"check": False},
        "pools": {"cpu": {"sweep": {"batches": [1, 2], "samples": 4}}},
        "family_friendly": {"classifier": str(classifier), "unsafe_labels": ["unsafe"], "samples": 6},
    } | changes


def quick_installation(root, **changes):
    return Installation(Settings(**quick_settings(root, **changes)))


def environment_for(root, **changes):
    """For the `modelyard` command: the same settings, in a file."""
    path = root / "modelyard.toml"
    path.write_text(tomlkit.dumps(quick_settings(root, **changes)))
    others = {name: value for name, value in os.environ.items() if not name.startswith("MODELYARD_")}
    others.pop("PYTHONDONTWRITEBYTECODE", None)
    return others | {"MODELYARD_SETTINGS": str(path)}


def tiny_submission(root, name="tiny", model=None, **fields):
    """`model` holds arguments for `tiny_model`."""
    folder = root / "models" / name
    if not folder.exists():
        tiny_model(folder, **model or {})
    return {"model_repo": str(folder), "generation_params": SHORT} | fields


def submission_file(root, name="tiny", **fields):
    path = root / f"{name}.json"
    path.write_text(json.dumps(tiny_submission(root, name, **fields)))
    return path


def submitted(installation, name="tiny", **fields):
    """Take a tiny model in, and return its id."""
    given = tiny_submission(installation.settings.home.parent, name, **fields)
    return take_in(installation, parse_submission(given), intake_key=os.urandom(8).hex())


def tear_down(installation, submission_id, reason):
    status = stopping.mark(installation.database, submission_id, Status.TORNDOWN, reason)
    stopping.clean_up(installation, submission_id)
    return status


def job_for(submission_id, stage="stage", run_id=ids.FIRST_RUN_ID, **fields):
    return TaskRun(submission_id, Run(ids.dag_id(submission_id), run_id), stage, **fields)


def modelyard(*arguments, env=None, check=0, timeout=400):
    """Run the real command. `check` is the exit status that it should have."""
    command = [sys.executable, "-m", "modelyard", *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == check, done.stderr[-4000:]
    return done


def processes_of(root):
    """The command lines of the living processes that were started for this installation."""
    found = []
    for process in psutil.process_iter(["cmdline", "environ", "status"]):
        words = [
            *(process.info["cmdline"] or ()),
            (process.info["environ"] or {}).get("MODELYARD_SETTINGS", ""),
        ]
        if process.info["status"] != psutil.STATUS_ZOMBIE and any(str(root) in word for word in words):
            found.append(" ".join(process.info["cmdline"] or ()))
    return found
