"""Failures that we can explain. Each message names the cause and, where there is one, the remedy."""

import contextlib
from collections.abc import Iterator

import quantizer.errors


class ModelyardError(Exception):
    """Something went wrong that another try may not meet. Commands exit with 1."""


class NonRetryableError(ModelyardError):
    """Another try would fail the same way, so tasks do not make one."""


class BadInput(NonRetryableError):
    """The user has to change what they gave us. Commands exit with 2."""


class Missing(BadInput):
    """Nothing on record has that name. Routes answer 404."""


class Conflict(BadInput):
    """The request is sound, but not in the present state of what it names. Routes answer 409."""


@contextlib.contextmanager
def from_quantizer() -> Iterator[None]:
    """The quantizer stands alone, so it has errors of its own. Turn them into ours."""
    try:
        yield
    except quantizer.errors.BadInput as error:
        raise BadInput(str(error)) from error
    except quantizer.errors.QuantizerError as error:
        raise ModelyardError(str(error)) from error
