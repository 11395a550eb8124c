"""Python's garbage collector, for a program of ours that imports Airflow, transformers or SQLAlchemy."""

import atexit
import gc


def collect_rarely() -> None:
    """Their imports build a million lasting objects. Searching those, also at exit, takes seconds."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def collect_recent() -> None:
    """For a loop that leaves few but large objects in cycles, which would never set off a rare collection."""
    gc.collect(1)
