"""Where a base keeps the experts that PEFT trains as one stacked parameter."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from quantizer.checkpoint.weights import Weight

# The matrices of one expert that a stacked parameter holds, under each of their published names.
STACKED = {
    "gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")),
    "up_proj": (("up_proj",),),
    "down_proj": (("down_proj",), ("w2",)),
}

Find = Callable[[str], Weight | None]


class Stack(NamedTuple):
    shape: tuple[int, ...]
    places: list[tuple[str, int, int]]  # Each weight that holds a part of it, with its expert and first row.


def stacks_in(module: str, find: Find) -> dict[str, Stack]:
    """By parameter, in PEFT's order. One that the base lacks has an empty shape."""
    stacks = {parameter: _stack(module, parameter, find) for parameter in STACKED}
    del stacks["up_proj" if stacks["gate_up_proj"].shape else "gate_up_proj"]
    return stacks


def _stack(module: str, parameter: str, find: Find) -> Stack:
    if (whole := find(f"{module}.{parameter}")) and len(whole.shape) == 3:
        return Stack(whole.shape, [(whole.name, 0, 0)])
    for parts in STACKED[parameter]:
        if experts := list(_experts(module, parts, find)):
            rows, columns = experts[0][0].shape
            places = [
                (weight.name, expert, index * rows)
                for expert, weights in enumerate(experts)
                for index, weight in enumerate(weights)
            ]
            return Stack((len(experts), rows * len(parts), columns), places)
    return Stack((), [])


def _experts(module: str, parts: tuple[str, ...], find: Find) -> Iterator[list[Weight]]:
    for expert in itertools.count():
        weights = [weight for part in parts if (weight := find(f"{module}.{expert}.{part}.weight"))]
        if len(weights) < len(parts) or any(len(weight.shape) != 2 for weight in weights):
            return
        yield weights
