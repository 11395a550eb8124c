"""Several forward passes that go through a model's layers together, so that each layer is read once.

Models pass their layers all kinds of state. Each pass is therefore the model's own `forward`, in a thread that
waits before every layer. Only one thread runs at a time.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any

from torch import nn


class _Stopped(BaseException):
    """Ends a pass that is no longer needed."""


class _Pass(threading.Thread):
    def __init__(self, forward: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self._forward = forward
        self._reached: SimpleQueue[nn.Module | BaseException | None] = SimpleQueue()
        self._go_on: SimpleQueue[bool] = SimpleQueue()

    def run(self) -> None:
        try:
            self.wait_for_turn()
            self._forward()
            self._reached.put(None)
        except BaseException as error:
            self._reached.put(error)

    def pause_at(self, point: nn.Module) -> None:
        self._reached.put(point)
        self.wait_for_turn()

    def wait_for_turn(self) -> None:
        if not self._go_on.get():
            raise _Stopped

    def advance(self) -> nn.Module | None:
        """Runs to the next pause, and returns its layer. None at the end."""
        self._go_on.put(True)
        if isinstance(reached := self._reached.get(), BaseException):
            raise reached
        return reached

    def stop(self) -> None:
        self._go_on.put(False)
        self.join()


class Lockstep:
    def __init__(self, passes: list[_Pass]) -> None:
        self._passes = passes

    def advance(self) -> nn.Module | None:
        """Takes every pass to a layer's entrance, or from there to its exit. Returns that layer."""
        (layer,) = {each.advance() for each in self._passes}
        return layer


@contextmanager
def in_lockstep(forwards: Sequence[Callable[[], object]], layers: Sequence[nn.Module]) -> Iterator[Lockstep]:
    def pause(layer: nn.Module, *_: Any) -> None:
        if isinstance(current := threading.current_thread(), _Pass):
            current.pause_at(layer)

    passes = [_Pass(forward) for forward in forwards]
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_pre_hook(pause))
            stack.enter_context(layer.register_forward_hook(pause))
        for each in passes:
            each.start()
            stack.callback(each.stop)
        yield Lockstep(passes)
