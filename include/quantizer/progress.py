"""Progress on standard error: bars on a terminal, and otherwise a line every few seconds."""

import contextlib
import functools
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from quantizer.errors import QuantizerError

log = logging.getLogger(__name__)

LINE_SECONDS = 5.0


@dataclass(eq=False)
class Task:
    name: str
    total: int  # Bytes, or 0 for work that can only tell how long it has run.
    done: int = 0
    started: float = field(default_factory=time.monotonic)
    ended: bool = False

    def line(self) -> str:
        seconds = time.monotonic() - self.started
        if not self.total:
            return f"{self.name}: {seconds:.0f} s so far"
        amounts = f"{self.done / 1e6:,.0f} of {self.total / 1e6:,.0f} MB"
        return f"{self.name}: {self.done / self.total:.0%}, {amounts}, {seconds:.0f} s so far"


class Progress:
    """Every worker reports here often, which makes it the place to stop them too."""

    def __init__(self) -> None:
        self._tasks: list[Task] = []
        self._whole_job = Task("Working", 0)
        self._stopped = False
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def task(self, name: str, total: int = 0) -> Iterator[Callable[[int], None]]:
        """Yields the function that counts finished bytes."""
        self._tasks.append(task := Task(name, total))
        try:
            yield functools.partial(self._advance, task)
        finally:
            task.ended = True

    def counter(self, name: str, total: int) -> Callable[[int], None]:
        """For work that runs inside other tasks. It ends when all of it is counted."""
        self._tasks.append(task := Task(name, total, ended=not total))
        return functools.partial(self._advance, task)

    def running(self) -> list[Task]:
        """Never empty, because checksums and listings between the tasks can take a minute."""
        return [task for task in self._tasks if not task.ended] or [self._whole_job]

    def _advance(self, task: Task, size: int) -> None:
        if self._stopped:
            raise QuantizerError("Stopped.")
        with self._lock:
            task.done = min(task.done + size, task.total)
            task.ended = task.done == task.total

    def stop_workers(self) -> None:
        self._stopped = True


@contextlib.contextmanager
def shown(progress: Progress) -> Iterator[None]:
    finished = threading.Event()
    display = threading.Thread(target=_bars if sys.stderr.isatty() else _lines, args=(progress, finished))
    display.start()
    try:
        yield
    finally:
        finished.set()
        display.join()


def _lines(progress: Progress, finished: threading.Event) -> None:
    while not finished.wait(LINE_SECONDS):
        for task in progress.running():
            log.info("%s", task.line())


def _bars(progress: Progress, finished: threading.Event) -> None:
    from rich import progress as rich
    from rich.console import Console

    columns = (rich.TextColumn("{task.description}"), rich.BarColumn(), rich.TaskProgressColumn())
    times = (rich.TransferSpeedColumn(), rich.TimeElapsedColumn(), rich.TimeRemainingColumn())
    with rich.Progress(
        *columns, *times, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bars:
        rows: dict[Task, rich.TaskID] = {}
        while not finished.wait(0.1):
            running = progress.running()
            for task in running:
                if task not in rows:
                    rows[task] = bars.add_task(task.name, total=task.total or None)
            for task, row in rows.items():
                bars.update(row, completed=task.done, visible=task in running)
