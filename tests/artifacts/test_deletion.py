"""A teardown beside a job that writes, a new submission or a slow store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from modelyard.artifacts import references
from modelyard.errors import ModelyardError
from modelyard.lifecycle import stopping
from modelyard.pipeline.finish import finish
from modelyard.submissions import stages
from modelyard.submissions.status import Status
from quantizer.stores.folder import FolderStore
from tests.lifecycle.scenario import Scenario
from tests.lifecycle.test_called_off import Pods
from tests.support.installations import job_for, quick_installation, submitted, tear_down
from tests.support.sharing import build


@pytest.fixture
def installation(tmp_path):
    installation = Scenario(quick_installation(tmp_path)).installation
    installation.platform.jobs = Pods()
    yield installation
    installation.close()


def folder_of(installation, model):
    return Path(references.placement(installation.database, model, "cpu").uri)


def write_shard(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "late.safetensors").touch()


def cancelled(installation):
    stopping.mark(installation.database, model := submitted(installation), Status.FAILED, "Cancelled.")
    return model


def test_a_teardown_waits_for_the_pod_that_still_writes(installation, monkeypatch):
    model, pods, signals = cancelled(installation), installation.platform.jobs, []
    pods["quantize"] = job_for(model).owner(installation.id)

    def end_slowly(name):
        signals.append(name)
        if len(signals) == 3:
            write_shard(folder_of(installation, model))
            del pods[name]

    monkeypatch.setattr(pods, "delete", end_slowly)
    tear_down(installation, model, "Torn down.")

    assert (pods, folder_of(installation, model).exists()) == ({}, False)


def test_files_are_kept_while_a_pod_does_not_stop(installation, monkeypatch):
    model, pods = cancelled(installation), installation.platform.jobs
    pods["quantize"] = job_for(model).owner(installation.id)
    write_shard(folder := folder_of(installation, model))
    monkeypatch.setattr(pods, "delete", lambda name: None)
    monkeypatch.setattr(stopping, "WRITER_SECONDS", 0)

    with pytest.raises(ModelyardError, match="The job quantize has not stopped"):
        tear_down(installation, model, "Torn down.")

    assert folder.exists()
    assert references.unreleased(installation.database, model)


def test_what_a_silent_job_writes_after_the_teardown_goes_when_its_run_ends(installation, monkeypatch):
    task = job_for(model := submitted(installation), "quantize_cpu")
    stages.start(installation.database, task)
    stopping.fail(installation, model, "Cancelled.")
    monkeypatch.setattr(stopping, "WRITER_SECONDS", 0)
    tear_down(installation, model, "Torn down.")
    write_shard(folder := folder_of(installation, model))

    finish(installation, model, task.run, [])

    assert not folder.exists()


def test_another_submissions_teardown_leaves_a_folder_that_a_job_writes_to(installation):
    writing, other = cancelled(installation), cancelled(installation)
    stages.start(installation.database, job_for(writing, "quantize_cpu"))
    stopping.mark(installation.database, writing, Status.TORNDOWN, "Torn down.")
    write_shard(folder := folder_of(installation, writing))

    tear_down(installation, other, "Torn down.")

    assert folder.exists()


@pytest.mark.parametrize("lost", ["manifest.json", "config.json"])
def test_what_an_interrupted_deletion_left_is_built_again(installation, lost):
    first, second = submitted(installation), submitted(installation)
    assert build(installation, first)
    (path := folder_of(installation, first) / lost).unlink()

    assert build(installation, second)

    assert path.exists()
    assert not build(installation, second)


def test_a_slow_deletion_holds_up_no_intake(installation, monkeypatch):
    model, deleting, may_end = cancelled(installation), threading.Event(), threading.Event()
    monkeypatch.setattr(FolderStore, "delete_all", lambda store: (deleting.set(), may_end.wait(30)))
    with ThreadPoolExecutor(1) as pool:
        teardown = pool.submit(tear_down, installation, model, "Torn down.")
        assert deleting.wait(30)
        assert submitted(installation) != model
        assert not teardown.done()
        may_end.set()
