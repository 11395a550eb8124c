"""What the file and the variables say, before anything is validated."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from modelyard.errors import BadInput
from modelyard.reading import errors_about, read_text
from modelyard.submissions.locations import beside
from quantizer.text.decoding import BadText
from quantizer.text.literals import refuse_deep, too_deep

FILE_NAME = "modelyard.toml"
DEFAULT_HOME = "~/.modelyard"
MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32

_PATHS = ("home", "artifacts_url", "mirror_url", "family_friendly.conversations", "judge.conversations")
_MODELS = ("default_reward_model", "family_friendly.classifier")
# tomllib's time and memory grow with the square of a key's parts.
_ENDLESS_KEY = re.compile(
    rf"""(?:\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){{{MAX_DEPTH}}}"""
)


def settings_file() -> Path | None:
    if named := variable("MODELYARD_SETTINGS"):
        return _absolute(named)
    folders = (".", variable("MODELYARD_HOME") or DEFAULT_HOME, variable("AIRFLOW_HOME"))
    for path in (_absolute(folder) / FILE_NAME for folder in folders if folder):
        if path.is_file():
            return path
        if path.with_suffix(".toml.txt").is_file():  # As Notepad names it, and Explorer hides.
            raise BadInput(f"{path}.txt is not read under that name. Rename it to {FILE_NAME}.")
    return None


def read_file(path: Path) -> dict[str, Any]:
    with errors_about(path):
        written = _parse(read_text(path, MAX_BYTES))
        refuse_deep(written, MAX_DEPTH)
    return {key: _anchor(key, value, path.parent) for key, value in written.items()}


def read_variables(model: type[BaseSettings]) -> dict[str, Any]:
    source = EnvSettingsSource(model)
    source.env_vars = {name: bare for name, text in source.env_vars.items() if (bare := _bare(text or ""))}
    try:
        return source()
    except (SettingsError, ValueError, RecursionError) as error:
        raise BadInput(
            f'MODELYARD_*: {error}. Write a list or a table as JSON, such as ["a", "b"].'
        ) from None


def overlay(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        nested = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = overlay(under[key], value) if nested else value
    return merged


def variable(name: str) -> str:
    return _bare(os.environ.get(name, ""))


def _bare(text: str) -> str:
    """Docker's env files keep quotes, Windows' a carriage return, and a secret made with `echo` a line feed."""
    quoted = re.fullmatch(r'"([^"]*)"' r"|'([^']*)'", text := text.strip())
    return text[1:-1] if quoted else text


def _absolute(path: str) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111  (Path's raises at an unknown user.)


def _parse(text: str) -> dict[str, Any]:
    if _ENDLESS_KEY.search(text):
        raise too_deep(MAX_DEPTH)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep(MAX_DEPTH) from None
    except ValueError as error:
        raise BadText(
            f"not valid TOML: {error!s:.200}. Put text in straight quotes, write a path with / and a number "
            "with a point, and remove code fences and no-break spaces."
        ) from None


def _anchor(key: str, value: Any, folder: Path) -> Any:
    """Make the file's paths relative to the file, so that every process reads them alike."""
    if isinstance(value, dict):
        return {name: _anchor(f"{key}.{name}", item, folder) for name, item in value.items()}
    if key == "allowed_roots" and isinstance(value, str | list):
        roots = value.split(",") if isinstance(value, str) else value
        return [(isinstance(root, str) and beside(folder, root)) or root for root in roots]
    if not isinstance(value, str):
        return value
    if key in (*_PATHS, *_MODELS):
        return beside(folder, value, bare=key in _PATHS) or value
    if key == "database_url" and (file := re.fullmatch(r"sqlite:///([^:]+)", value)):
        return f"sqlite:///{beside(folder, file[1]) or file[1]}"
    return value
