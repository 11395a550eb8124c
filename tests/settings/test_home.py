import os
import stat

import pytest

from modelyard.settings.schema import load_settings


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODELYARD_HOME", str(tmp_path / "home"))
    umask = os.umask(0o022)
    yield tmp_path / "home"
    os.umask(umask)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def folder(path, mode):
    path.mkdir()
    path.chmod(mode)
    return path


def test_a_new_home_is_private(home):
    load_settings()
    assert mode(home) == 0o700


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o775, 0o700), (0o2775, 0o2770)])
def test_an_existing_home_is_closed_to_all_but_a_group_that_it_was_given_to(home, before, after):
    folder(folder(home, before) / "artifacts", before)
    load_settings()
    assert mode(home) == after


def test_a_teams_folder_for_artifacts_is_left_as_it_is(home, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_ARTIFACTS_URL", str(folder(tmp_path / "team", 0o775)))
    load_settings()
    assert mode(tmp_path / "team") == 0o775


def test_a_teams_folder_inside_the_home_stays_reachable_and_the_rest_is_closed(home, monkeypatch):
    monkeypatch.setenv("MODELYARD_ARTIFACTS_URL", str(folder(folder(home, 0o755) / "team", 0o775)))
    load_settings()
    assert (mode(home), mode(home / "team")) == (0o755, 0o775)
    assert (mode(home / "logs"), mode(home / "modelyard.db")) == (0o700, 0o600)


def test_in_a_folder_like_tmp_only_our_own_entries_are_closed(home):
    (folder(home, 0o1777) / "theirs").touch()
    (home / "modelyard.db-wal").touch()
    load_settings()
    assert (mode(home), mode(home / "theirs")) == (0o1777, 0o644)
    assert {path.name for path in home.iterdir() if mode(path) & 0o077} == {"theirs"}
    assert {"artifacts", "pages", "modelyard.db"} <= {path.name for path in home.iterdir()}
