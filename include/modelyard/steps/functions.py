"""Import and call a step's function."""

import inspect
from collections.abc import Callable
from typing import Any

from modelyard.errors import BadInput, ModelyardError
from modelyard.settings.imports import import_named


def load_function(name: str) -> Callable[[dict[str, Any]], object]:
    try:
        function = import_named(name)
    except (Exception, SystemExit) as error:
        raise BadInput(
            f"Cannot import {name} ({type(error).__name__}: {error}). Write it as package.module:function, and "
            "install that package where Airflow's tasks run, or put it beside the settings file."
        ) from error
    if not callable(function):
        raise BadInput(f"{name} is not a function. Write it as package.module:function.")
    if inspect.iscoroutinefunction(function):
        raise BadInput(f"{name} is async. Write a plain function, which may call `asyncio.run`.")
    try:
        inspect.signature(function).bind({})
    except (TypeError, ValueError):
        raise BadInput(f"{name} should take one argument, the record.") from None
    return function  # type: ignore[no-any-return]


def call_function(name: str, record: dict[str, Any]) -> object:
    """Whatever it raises is a failure, also `sys.exit(0)` and Airflow's exception for skipping a task."""
    function = load_function(name)
    try:
        return function(record)
    except (Exception, SystemExit) as error:
        raise ModelyardError(f"{type(error).__name__}: {error}".removesuffix(": ")) from error
