"""Failures that we can explain. Each message names the cause and, where there is one, the remedy."""

import contextlib
import errno
from collections.abc import Iterator

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAD_PATH = (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)


class QuantizerError(Exception):
    """A failure that may not recur on a retry. The command exits with 1."""


class BadInput(QuantizerError):
    """The user has to change what they gave us. The command exits with 2."""


@contextlib.contextmanager
def explained_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        if error.errno in _NO_ROOM:
            raise QuantizerError(
                f"The disk is full{place}: {error.strerror}. Make room and run again to resume."
            ) from error
        if error.errno in _BAD_PATH:
            raise BadInput(f"{error.strerror}{place}. Check the path and its permissions.") from error
        raise QuantizerError(f"{error.strerror or error}{place}.") from error
