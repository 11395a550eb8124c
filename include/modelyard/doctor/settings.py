"""Checks that need no network."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path

from modelyard.errors import BadInput
from modelyard.findings import Finding, Status
from modelyard.measure.safety.conversations import load_conversations
from modelyard.settings.schema import Settings

_PREFIX = "MODELYARD_"
_NEAR = 0.85  # Other MODELYARD_* variables are legal: logins, and those that Kubernetes sets for a Service.


def check_settings(
    settings: Settings, path: Path | None, environment: Mapping[str, str]
) -> Iterator[Finding]:
    source = f"{path} and {_PREFIX}*" if path else f"{_PREFIX}*, with no modelyard.toml"
    yield Finding("settings", Status.OK, f"The platform is {settings.platform}. Read from {source}.")
    for name, meant in _misspelt(environment):
        yield Finding("settings", Status.WARNING, f"Nothing reads {name}.", f"Rename it to {meant}.")
    keyed = [*settings.reward_endpoints.values(), settings.family_friendly, settings.judge]
    for table in keyed:
        # Not by name: a common mistake is to write the key itself there.
        if (variable := getattr(table, "api_key_env", None)) and not environment.get(variable):
            detail = f"The variable that api_key_env names for {getattr(table, 'url', '')} is not set."
            yield Finding("settings", Status.WARNING, detail, "Set it where Airflow and the gateway run.")
    yield from _check_conversations(settings)


def _check_conversations(settings: Settings) -> Iterator[Finding]:
    """Otherwise a mistake in a set would first show after a model has been deployed."""
    # Another machine's Airflow may have a file that this one lacks.
    elsewhere = settings.platform == "kubernetes" or settings.airflow_url
    for path in sorted(filter(None, {settings.family_friendly.conversations, settings.judge.conversations})):
        try:
            load_conversations(path)
        except BadInput as error:
            status = Status.WARNING if elsewhere and not Path(path).exists() else Status.FAILED
            yield Finding("settings", status, str(error), "Airflow's tasks read this set of conversations.")


def _misspelt(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    fields = [field.upper() for field in Settings.model_fields]
    keys = {
        f"{table}_{key}".upper(): f"{table}__{key}".upper()
        for table, info in Settings.model_fields.items()
        for key in getattr(info.annotation, "model_fields", ())
    }
    for name in sorted(environment):
        head, nested, rest = name.removeprefix(_PREFIX).partition("__")
        if not name.startswith(_PREFIX) or head in fields:
            continue
        if near := difflib.get_close_matches(head, fields, n=1, cutoff=_NEAR):
            yield name, f"{_PREFIX}{near[0]}{nested}{rest}"
        elif head in keys:
            yield name, f"{_PREFIX}{keys[head]}{nested}{rest}"
