"""Fitted layers, kept with the unfinished artifact so that a job that was killed need not fit them again."""

import io
import logging
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch

from quantizer.dequantize import unpack
from quantizer.destination import UNFINISHED
from quantizer.kernels.cpu import pack
from quantizer.quality.fitted import Fitted, Rescaled
from quantizer.stores import Store

log = logging.getLogger(__name__)


class Journal:
    """A layer's rescaled norms go with its matrices, so layers that two jobs fitted may be mixed."""

    def __init__(self, store: Store, claim: Callable[[], None]) -> None:
        """`claim` marks the place as this artifact's, before anything is written there."""
        self._store, self._claim = store, claim
        self._stored = store.list()

    def read(self, layer: int) -> list[Fitted | Rescaled] | None:
        if not (file := self._stored.get(_name(layer))):
            return None
        try:
            entries = torch.load(io.BytesIO(self._store.read(file.name)), weights_only=True)
        except (EOFError, RuntimeError, pickle.UnpicklingError):  # A power cut may have cut it short.
            return None
        log.info("Resuming: layer %d is fitted already.", layer)
        return [_result(entry) for entry in entries]

    def write(self, layer: int, results: Sequence[Fitted | Rescaled]) -> None:
        self._claim()
        data = io.BytesIO()
        torch.save([_entry(result) for result in results], data)
        self._store.write(_name(layer), data.getvalue())


def _name(layer: int) -> str:
    return f"{UNFINISHED}fitted-layer-{layer}.pt"


def _entry(result: Fitted | Rescaled) -> dict[str, Any]:
    if isinstance(result, Rescaled):
        return vars(result)
    return vars(result) | {"codes": torch.from_numpy(pack(result.codes.numpy(), 4))}


def _result(entry: dict[str, Any]) -> Fitted | Rescaled:
    if "codes" not in entry:
        return Rescaled(**entry)
    return Fitted(
        entry["name"], unpack(entry["codes"], 4), entry["scales"], entry["error"], entry["fallback"]
    )
