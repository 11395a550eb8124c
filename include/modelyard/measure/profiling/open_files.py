"""Each request in flight holds a file. One that could not be opened would count as the server's failure."""

import resource
from pathlib import Path

from modelyard.errors import BadInput

# For name lookups, sockets that are still closing and whatever saves a level.
SPARE = 32


class OpenFiles:
    """Make it before the first connection, since it counts the files that are open for other purposes."""

    def __init__(self) -> None:
        self._others = len(list(Path("/dev/fd").iterdir())) + SPARE

    def allow(self, batch_size: int) -> None:
        """Raise this process's soft limit as far as the concurrency needs."""
        needed = self._others + batch_size
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft == resource.RLIM_INFINITY or soft >= needed:
            return
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        except (ValueError, OSError):
            raise BadInput(
                f"A concurrency of {batch_size} needs {needed} open files, and this process may not have "
                f"that many. Raise the hard limit (`ulimit -n {needed}`, as root), or lower the concurrency."
            ) from None
