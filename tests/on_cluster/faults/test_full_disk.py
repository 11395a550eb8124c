"""A laptop whose disk is really full: a small tmpfs holds its databases, artifacts and logs. Mounting needs root."""

import contextlib
import errno
import shutil
import subprocess

import pytest

from modelyard.pipeline import deploy, quantize
from modelyard.submissions.status import Status, change_status
from tests.support.airflow import running_airflow
from tests.support.installations import (
    environment_for,
    job_for,
    modelyard,
    processes_of,
    quick_installation,
    submitted,
)


@pytest.fixture
def emptied():
    """It needs no testbed."""


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "home").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", home], check=True)
    yield home
    subprocess.run(["umount", "--lazy", home], check=True)


def fill(home):
    with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
        _write_for_ever(home / "downloads")
    assert shutil.disk_usage(home).free == 0


def _write_for_ever(path):
    with path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


@pytest.mark.parametrize("is_up", [False, True], ids=["alone", "with_airflow_up"])
def test_a_teardown_frees_a_full_disk(tmp_path, home, is_up):
    environment = environment_for(tmp_path)
    with contextlib.closing(quick_installation(tmp_path)) as installation:
        task = job_for(model := submitted(installation), target="cpu")
        quantize.quantize(installation, task)
        deploy.deploy_and_wait(installation, task)
        change_status(installation.database, model, Status.DEPLOYED, "Deployed by a test.")

    with running_airflow(environment) if is_up else contextlib.nullcontext():
        fill(home)
        assert model in modelyard("list", "--json", env=environment).stdout
        fill(home)  # Another program takes what that has freed.
        assert "is torndown" in modelyard("teardown", model, env=environment).stdout
        assert list((home / "artifacts").iterdir()) == []
        fill(home)

    assert processes_of(tmp_path) == []
