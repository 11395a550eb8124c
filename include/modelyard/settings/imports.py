"""Import a team's own code that the settings name."""

import contextlib
import pkgutil
import sys
from typing import Any

from modelyard.settings.sources import settings_file


def import_named(name: str) -> Any:
    """Its package may be installed, on PYTHONPATH, or beside the settings file."""
    if (path := settings_file()) and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with contextlib.redirect_stdout(sys.stderr):  # With --json, standard output is ours alone.
        return pkgutil.resolve_name(name)
