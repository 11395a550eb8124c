"""Send stored events with Airflow's notifiers: after each of our tasks, and in `modelyard_notify`."""

import contextlib
import logging
import signal
from collections.abc import Iterator, Sequence
from typing import cast

from airflow.sdk import Context, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout

from modelyard.db.database import Database
from modelyard.notifications import outbox
from modelyard.notifications.settings import Notifier
from modelyard.orchestration.hooks import load_installation
from modelyard.settings.imports import import_named

log = logging.getLogger(__name__)

SEND_SECONDS = 15.0  # Below the outbox's lease, and the 20 s that Airflow gives a task's callbacks.
_EVENTS_AFTER_A_TASK = 5  # A backlog is left to `modelyard_notify`.
_EVENTS_IN_A_RUN = 500


def notify_after_task(context: Context) -> None:
    """A callback: it also runs after a failure, and Airflow does not let it change the task's state."""
    with contextlib.closing(load_installation()) as installation:
        if notifiers := installation.settings.all_notifiers():
            send_unsent(installation.database, notifiers, context, _EVENTS_AFTER_A_TASK)


@task
def notify() -> None:
    installation = load_installation()
    notifiers = installation.settings.all_notifiers()
    send_unsent(installation.database, notifiers, get_current_context(), _EVENTS_IN_A_RUN)
    errors = outbox.errors(installation.database)
    if failing := [f"{each.path} ({errors[each.key]})" for each in notifiers if each.key in errors]:
        raise AirflowFailException(f"These notifiers fail, and their events are kept: {', '.join(failing)}.")


def send_unsent(database: Database, notifiers: Sequence[Notifier], context: Context, limit: int) -> None:
    outbox.set_notifiers(database, [notifier.key for notifier in notifiers])
    for notifier in notifiers:
        # The same notifier may stand in the settings twice, for different events.
        entries = [each for each in notifiers if each.key == notifier.key]
        sent = 0
        while sent < limit and (unsent := outbox.take_next(database, notifier.key)):
            try:
                if any(entry.wants(unsent.kind) for entry in entries):
                    _send(notifier, unsent, context)
                    sent += 1
            except (Exception, AirflowTaskTimeout) as error:
                log.exception("%s failed. It will be given the event again.", notifier.path)
                # Only the type is stored: the text may quote a webhook's secret URL, which the log masks.
                outbox.mark_failed(database, unsent, type(error).__name__)
                break
            outbox.mark_sent(database, unsent)


def _send(entry: Notifier, unsent: outbox.Unsent, context: Context) -> None:
    event = {
        "event": unsent.kind,
        "submission_id": unsent.submission_id,
        "message": unsent.message,
        "at": unsent.at,
        "regressions": unsent.message.splitlines()[1:] if unsent.kind == "regression" else [],
    }
    with _time_limit(SEND_SECONDS):
        notifier = import_named(entry.path)(**entry.arguments)
        fields = {name: getattr(notifier, name) for name in notifier.template_fields}
        # Calling the notifier would let a field named `message`, as SNS has, replace ours.
        values = cast("Context", {**context, **fields, **event})
        notifier.render_template_fields(values)
        notifier.notify(values)


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def time_out(*_: object) -> None:
        raise AirflowTaskTimeout(f"It took more than {seconds:g} s.")

    handler = signal.signal(signal.SIGALRM, time_out)
    tasks_own_timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *tasks_own_timer)
        signal.signal(signal.SIGALRM, handler)
