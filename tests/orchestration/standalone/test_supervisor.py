from types import SimpleNamespace

import pytest

from modelyard.orchestration.standalone import supervisor


def test_a_component_that_lost_its_database_is_started_again_once_that_is_back(tmp_path, monkeypatch):
    started, is_back = [], []

    def start(home, name, *arguments):
        started.append(name)
        is_back.extend(each for each in arguments if each == "check")
        exit_code = 1 if name == "scheduler" and not is_back else None
        return SimpleNamespace(wait=lambda: 0, poll=lambda: exit_code)

    rounds = iter(range(10))
    monkeypatch.setattr(supervisor, "_start", start)
    monkeypatch.setattr(supervisor.time, "sleep", lambda _: next(rounds))

    with pytest.raises(StopIteration):
        supervisor.supervise(tmp_path)
    assert started == ["db", *supervisor.COMPONENTS, "db", "scheduler"]
