"""Every check, in order. Each imports what it needs, so that a lean installation runs those that it can."""

import os
from collections.abc import Callable, Iterable, Iterator

from modelyard.doctor.airflow import check_airflow
from modelyard.doctor.notifiers import check_notifiers
from modelyard.doctor.settings import check_images, check_packages, check_settings
from modelyard.doctor.storage import check_storage
from modelyard.errors import BadInput, ModelyardError
from modelyard.findings import Finding, Status, redacted
from modelyard.orchestration.rest_client import Airflow
from modelyard.settings.schema import load_settings
from modelyard.settings.sources import settings_file


def examine(connect: Callable[[], Airflow]) -> Iterator[Finding]:
    return (redacted(finding, os.environ) for finding in _examine(connect))


def _examine(connect: Callable[[], Airflow]) -> Iterator[Finding]:
    try:
        settings = load_settings()
    except BadInput as error:
        yield Finding("settings", Status.FAILED, str(error), "Mend this first: every other check reads it.")
        return

    def database() -> Iterator[Finding]:
        from modelyard.doctor.database import check_database

        return check_database(settings)

    def hub() -> Iterator[Finding]:
        from modelyard.doctor.hub import check_hub

        return check_hub()

    def cluster() -> Iterator[Finding]:
        from modelyard.platforms.kubernetes.checks import check_cluster

        return check_cluster(settings)

    yield from check_settings(settings, settings_file(), os.environ)
    if settings.platform == "local":
        yield check_packages(settings)
    yield from check_notifiers(settings)
    yield from _guarded("database", database)
    yield from _guarded("storage", lambda: check_storage(settings))
    yield from _guarded("hub", hub)
    if settings.platform == "kubernetes":
        yield check_images(settings)
        yield from _guarded("cluster", cluster)
    else:
        yield Finding("cluster", Status.SKIPPED, "The platform is local.")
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
