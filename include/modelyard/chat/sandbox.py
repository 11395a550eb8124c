"""Run a model's chat template under a bound on time and memory.

Jinja's own sandbox has no such bound, and a thread cannot be stopped, so templates run in other processes.
"""

import atexit
import contextlib
import marshal
import os
import signal
import subprocess
import sys
import time
from typing import IO, Any, NoReturn, cast

from modelyard.chat import template_process
from modelyard.chat.rendering import MAX_PROMPT_CHARACTERS, TooLong
from modelyard.errors import BadInput, ModelyardError

CPU_SECONDS = 2.0
WALL_SECONDS = 8
PAUSE_SECONDS = 2.0
"""After it has passed a bound, a template is not run for this long, so the requests behind fail at once."""
_MAX_IDLE = 4
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME", "TZ")  # And no credentials.


class TemplateFailed(BadInput):
    """The template raised an error, which it may not do for another form of the conversation."""


class TemplateStopped(BadInput):
    """The template passed the bound on time or memory."""


class _Process:
    def __init__(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-S", "-P", template_process.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ}
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Requests under way outlast a Ctrl-C. It ends when its input does.
        )
        self._requests = cast(IO[bytes], self._child.stdin)
        self._answers = cast(IO[bytes], self._child.stdout)

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, request: bytes) -> bytes:
        """Empty if the process has ended."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(len(request).to_bytes(4) + request)
            self._requests.flush()
        return self._answers.read(int.from_bytes(self._answers.read(4)))

    def end(self) -> int:
        self._child.kill()
        self._child.communicate()
        return self._child.returncode


_idle: list[_Process] = []
_paused: dict[str, tuple[float, str]] = {}
"""By the template's source: until when, and why."""


def render(source: str, variables: dict[str, Any]) -> str:
    """Blocks for up to `WALL_SECONDS`, so keep it off an event loop."""
    until, cause = _paused.get(source, (0.0, ""))
    if time.monotonic() < until:
        raise TemplateStopped(cause)
    process = _take()
    answer = process.ask(marshal.dumps((source, variables, MAX_PROMPT_CHARACTERS, CPU_SECONDS, WALL_SECONDS)))
    outcome, text = answer[:1], answer[1:].decode()
    if not outcome:
        if -(status := process.end()) in (signal.SIGPROF, signal.SIGALRM):
            _stop(source, f"ran for longer than the limit of {CPU_SECONDS:g} s")
        raise ModelyardError(f"The process that runs chat templates ended with status {status}. Try again.")
    if outcome == template_process.OUT_OF_MEMORY:
        process.end()
        _stop(source, f"is broken (MemoryError at the limit of {template_process.MAX_BYTES >> 20} MiB)")
    _give_back(process)
    if outcome == template_process.TOO_LONG:
        raise TooLong
    if outcome == template_process.REFUSED:
        raise TemplateFailed(f"The model's chat template refuses this conversation: {text}")
    if outcome == template_process.BROKEN:
        raise TemplateFailed(f"The model's chat template is broken ({text}). Fix it.")
    return text


def _stop(source: str, what: str) -> NoReturn:
    cause = f"The model's chat template {what}, and was stopped. Fix it."
    _paused[source] = (time.monotonic() + PAUSE_SECONDS, cause)
    raise TemplateStopped(cause)


def _take() -> _Process:
    with contextlib.suppress(IndexError):
        while not (process := _idle.pop()).is_alive:
            process.end()
        return process
    return _Process()


def _give_back(process: _Process) -> None:
    if len(_idle) < _MAX_IDLE:
        _idle.append(process)
    else:
        process.end()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()


os.register_at_fork(after_in_child=_idle.clear)  # Two processes on one pipe would read each other's answers.
