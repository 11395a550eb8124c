"""An adapter's files, in the plainest form that PEFT writes: one rank, a scale of 1, and only factors."""

import hashlib
from collections.abc import Iterator

import numpy as np

from quantizer.adapters.factors import factors_of, rank_of
from quantizer.checkpoint.headers import TensorSpec, encode_header
from quantizer.checkpoint.lora.updates import Lora, values_of
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.repo import ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG
from quantizer.floats import Floats
from quantizer.layout import encode_json
from quantizer.manifest import FileRecord
from quantizer.stores import Store

PREFIX = "base_model.model."


def write_adapter(model: Model, store: Store) -> dict[str, FileRecord]:
    """With the config and the tokenizer's files, so that prompts can be made from this place alone."""
    assert model.base
    factors, rank = factors_of(model), rank_of(model)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.base.source,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted({module.rpartition(".")[2] for module in factors}),
    }
    records = {ADAPTER_WEIGHTS[0]: _write_factors(factors, rank, store)}
    small = {name: read() for name, read in model.copied_files.items()}
    small |= {CONFIG: encode_json(model.config), ADAPTER_CONFIG: encode_json(config)}
    for name, data in small.items():
        store.write(name, data)
        records[name] = FileRecord(len(data), hashlib.sha256(data).hexdigest())
    return dict(sorted(records.items()))


def _write_factors(factors: dict[str, Lora], rank: int, store: Store) -> FileRecord:
    # In the order of the source's bytes, so that a remote one is read in a few ranges.
    ordered = sorted(factors.items(), key=lambda item: (item[1].down.stored.start or 0, item[0]))
    specs = [
        TensorSpec(f"{PREFIX}{module}.lora_{kind}.weight", "F32", shape)
        for module, lora in ordered
        for kind, shape in (("A", (rank, lora.down.shape[1])), ("B", (lora.up.shape[0], rank)))
    ]
    header = encode_header(specs)
    size, digest = len(header) + sum(spec.size for spec in specs), hashlib.sha256(header)
    with store.create(ADAPTER_WEIGHTS[0], size) as writer:
        writer.write(header)
        for _, lora in ordered:
            for values in _plain(lora, rank):
                digest.update(data := values.tobytes())
                writer.write(data)
        writer.commit(replace=True)
    return FileRecord(size, digest.hexdigest())


def _plain(lora: Lora, rank: int) -> Iterator[Floats]:
    """A and B, with zeros up to `rank`, and the scale in B."""
    lacking = rank - lora.down.shape[0]
    yield np.pad(values_of(lora.down), ((0, lacking), (0, 0)))
    yield np.pad(values_of(lora.up) * np.float32(lora.scale), ((0, 0), (0, lacking)))
