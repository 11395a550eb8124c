import threading
from datetime import timedelta

import pytest

from modelyard.notifications import outbox
from modelyard.notifications.events import record_event
from modelyard.notifications.settings import Notifier
from modelyard.orchestration import notify
from modelyard.settings.schema import Settings
from tests.db.conftest import database_url, installation  # noqa: F401
from tests.support.notifier import file_notifier, received


@pytest.fixture
def database(installation, monkeypatch):  # noqa: F811
    monkeypatch.setattr(outbox, "LEASE", timedelta(0))
    return installation.database


def send(database, *entries):
    notify.send_unsent(database, [Notifier(**entry) for entry in entries], {}, limit=100)


def record(database, *messages, kind="deployed"):
    with database.write("test") as connection:
        for message in messages:
            record_event(connection, kind, None, message)


def test_a_notifier_gets_each_event_once_and_none_from_before_it_was_configured(database, tmp_path):
    first, second = file_notifier(tmp_path / "first"), file_notifier(tmp_path / "second")
    record(database, "before both")
    send(database, first)
    record(database, "one")
    send(database, second, first)
    record(database, "two")
    for _ in range(2):
        send(database, second, first)
    assert (received(tmp_path / "first"), received(tmp_path / "second")) == (["one", "two"], ["two"])


def test_a_notifier_that_is_put_back_gets_nothing_from_the_gap(database, tmp_path):
    entry = file_notifier(tmp_path / "out")
    send(database, entry)
    send(database)
    record(database, "gap")
    send(database, entry)
    assert received(tmp_path / "out") == []


def test_notifiers_get_the_events_that_they_ask_for(database, tmp_path):
    twice = file_notifier(tmp_path / "out", ["Failed"], message="{{ event }} {{ regressions }}")
    settings = Settings(notifiers=[twice], reprofile={"notifiers": [twice]})
    entries = [each.model_dump() for each in settings.all_notifiers()]
    send(database, *entries)
    for kind in ("deployed", "failed", "regression"):
        record(database, "Title:\na\nb", kind=kind)
    send(database, *entries)
    assert received(tmp_path / "out") == ["failed []", "regression ['a', 'b']"]


def test_a_users_text_is_not_rendered(database, tmp_path):
    entry = file_notifier(tmp_path / "out")
    send(database, entry)
    record(database, "{{ 6 * 7 }} {% broken")
    send(database, entry)
    assert received(tmp_path / "out") == ["{{ 6 * 7 }} {% broken"]


def test_broken_notifiers_stop_no_other_and_lose_nothing(database, tmp_path, monkeypatch):
    monkeypatch.setattr(notify, "SEND_SECONDS", 0.5)
    down, working = file_notifier(tmp_path / "later/out"), file_notifier(tmp_path / "out")
    hanging = file_notifier(tmp_path / "never", seconds=60)
    send(database, {"path": "absent.Notifier"}, hanging, down, working)
    record(database, "one", "two")
    send(database, {"path": "absent.Notifier"}, hanging, down, working)
    assert received(tmp_path / "out") == ["one", "two"]
    assert set(outbox.errors(database).values()) == {
        "ModuleNotFoundError",
        "AirflowTaskTimeout",
        "FileNotFoundError",
    }

    (tmp_path / "later").mkdir()
    send(database, file_notifier(tmp_path / "corrected"), down, working)
    for name in ("out", "later/out", "corrected"):
        assert received(tmp_path / name) == ["one", "two"]
    assert outbox.errors(database) == {}


def test_an_event_that_a_notifier_always_rejects_holds_up_no_other_for_long(database, tmp_path):
    entry = file_notifier(tmp_path / "out", message="{{ 6 // message | int }}")
    send(database, entry)
    record(database, "0", "2")
    for _ in range(11):
        send(database, entry)
    assert received(tmp_path / "out") == ["3"]


def test_of_tasks_that_end_together_one_takes_the_event(database, monkeypatch):
    monkeypatch.setattr(outbox, "LEASE", timedelta(minutes=1))
    outbox.set_notifiers(database, ["key"])
    record(database, "one")
    taken = []
    tasks = [
        threading.Thread(target=lambda: taken.append(outbox.take_next(database, "key"))) for _ in range(4)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for task in tasks:
            step(task)
    assert [each.message for each in taken if each] == ["one"]
