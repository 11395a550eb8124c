"""Every check, in order. Each imports what it needs, so that a lean installation runs those that it can."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator

from modelyard.connections import Connections
from modelyard.doctor.airflow import check_airflow
from modelyard.doctor.notifiers import check_notifiers
from modelyard.doctor.settings import check_settings
from modelyard.doctor.storage import check_storage
from modelyard.errors import BadInput, ModelyardError
from modelyard.findings import Finding, Status, redacted
from modelyard.orchestration.rest_client import Airflow
from modelyard.platforms.choice import open_platform
from modelyard.settings.schema import load_settings
from modelyard.settings.sources import settings_file
from modelyard.steps.checks import check_steps


def examine(connect: Callable[[], Airflow]) -> Iterator[Finding]:
    return (redacted(finding, os.environ) for finding in _examine(connect))


def _examine(connect: Callable[[], Airflow]) -> Iterator[Finding]:
    try:
        settings = load_settings()
    except BadInput as error:
        yield Finding("settings", Status.FAILED, str(error), "Fix this first: every other check reads it.")
        return

    def database() -> Iterator[Finding]:
        from modelyard.doctor.database import check_database

        return check_database(settings, platform)

    def hub() -> Iterator[Finding]:
        from modelyard.doctor.hub import check_hub

        return check_hub()

    connections = Connections(settings)
    platform = open_platform(settings, connections, lambda: "doctor")
    yield from check_settings(settings, settings_file(), os.environ)
    yield platform.diagnose_software()
    yield from check_notifiers(settings)
    yield from check_steps(settings.steps)
    yield from _guarded("database", database)
    yield from _guarded("storage", lambda: check_storage(settings, platform))
    yield from _guarded("hub", hub)
    with contextlib.closing(connections):
        yield from _guarded("cluster", platform.diagnose_cluster)
    yield from _guarded("airflow", lambda: check_airflow(settings, connect))


def _guarded(name: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except ModuleNotFoundError as error:
        remedy = "Install Modelyard with its `gateway` extra, or run this where Airflow runs."
        yield Finding(name, Status.SKIPPED, f"This check needs {error.name}.", remedy)
    except Exception as error:  # One broken part must not hide the state of the others.
        cause = str(error) if isinstance(error, ModelyardError) else f"{type(error).__name__}: {error}"
        yield Finding(name, Status.FAILED, cause, f"Check the address and the credentials of the {name}.")
