"""Whether each notifier can be imported and given its arguments. Nothing is sent."""

from collections.abc import Iterator
from importlib.util import find_spec

from modelyard.findings import Finding, Status
from modelyard.settings.imports import import_named
from modelyard.settings.schema import Settings


def check_notifiers(settings: Settings) -> Iterator[Finding]:
    for entry in settings.all_notifiers():
        if not find_spec("airflow"):
            yield Finding(
                "notifiers", Status.SKIPPED, f"{entry.path} needs Airflow.", "Run this where Airflow runs."
            )
            continue
        try:
            if not hasattr(import_named(entry.path)(**entry.arguments), "notify"):
                raise TypeError("it is not an Airflow notifier")
        except Exception as error:  # Importing runs a team's own code.
            # An Airflow on another machine may have a package that this one lacks.
            status = (
                Status.WARNING if settings.airflow_url and isinstance(error, ImportError) else Status.FAILED
            )
            remedy = "Correct its path or its arguments, or install its package where Airflow runs."
            yield Finding("notifiers", status, f"Cannot load {entry.path}: {error}.", remedy)
        else:
            yield Finding("notifiers", Status.OK, f"{entry.path} loads.")
