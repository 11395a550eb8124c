"""Stacked experts as one matrix for each, the only form in which engines load them quantized."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from quantizer.checkpoint.headers import ITEM_BYTES
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.weights import Merge, Transposed, Update, Weight
from quantizer.errors import BadInput
from quantizer.families.family import Family

MOST_EXPERTS = 4096


def with_experts_split(model: Model, family: Family) -> Model:
    """Also gives the layers' other tensors their published names, since vLLM knows no others."""
    if not any(family.part(name) in family.fused for name in model.weights):
        return model
    published = {loaded: part for part, loaded in family.renamed.items()}
    weights: dict[str, Weight] = {}
    for name, weight in model.weights.items():
        part = family.part(name) or ""
        layer = name.removesuffix(part)
        if part in family.fused:
            is_stated = family.transposed or part in family.transposed_names
            transposed = is_stated or _looks_transposed(model, layer, family)
            pieces = list(_split(weight, [layer + each for each in family.fused[part]], transposed))
        else:
            pieces = [replace(weight, name=layer + published[part]) if part in published else weight]
        for piece in pieces:
            if weights.setdefault(piece.name, piece) is not piece:
                raise _refusal(weight, f"and also holds {piece.name}")
    return replace(model, weights=weights)


def _looks_transposed(model: Model, layer: str, family: Family) -> bool:
    """Qwen3-VL is published as [expert, input, output], and transformers 5 saves it the other way round."""
    match [stacked.shape for part in sorted(family.fused) if (stacked := model.weights.get(layer + part))]:
        case [(_, down_rows, down_columns), (_, gate_up_rows, gate_up_columns)]:
            return (gate_up_rows, gate_up_columns) == (down_columns, 2 * down_rows)
    return False


def _split(stacked: Weight, names: list[str], transposed: bool) -> Iterator[Weight]:
    shape, outputs = stacked.shape, 2 if transposed else 1
    if len(shape) != 3 or not stacked.count or shape[outputs] % len(names) or shape[0] > MOST_EXPERTS:
        raise _refusal(stacked, f"in the unknown shape {list(shape)}")
    experts, height, _ = shape
    size = shape[outputs] // len(names)
    for expert in range(experts):
        for index, pattern in enumerate(names):
            name = pattern.replace("#", str(expert))
            if transposed:
                matrix = _rows(stacked, name, expert * height, height)
                columns = Transposed(matrix, range(index * size, (index + 1) * size))
                yield replace(matrix, shape=(size, height), update=None, transposed=columns)
            else:
                yield _rows(stacked, name, expert * height + index * size, size)


def _rows(stacked: Weight, name: str, first: int, count: int) -> Weight:
    shape = (count, stacked.shape[-1])
    stored = stacked.stored.part(first * shape[1] * ITEM_BYTES[stacked.stored.dtype], shape)
    update = _Shifted(stacked.update, first) if stacked.update else None
    return replace(stacked, name=name, shape=shape, stored=stored, update=update)


@dataclass(frozen=True)
class _Shifted:
    """An adapter's update of the stacked tensor, for rows that are counted from `first`."""

    update: Update
    first: int

    def merger(self) -> Merge:
        merge = self.update.merger()
        return lambda block, rows: merge(block, slice(rows.start + self.first, rows.stop + self.first))


def _refusal(weight: Weight, how: str) -> BadInput:
    return BadInput(
        f"{weight.repo.source} stores its experts fused ({weight.name}) {how}. Load it in transformers and "
        "save it again, or use the quantization none."
    )
