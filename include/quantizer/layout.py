"""What an artifact will hold, worked out from the headers alone: tensors, shards and config."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from quantizer.checkpoint import families
from quantizer.checkpoint.headers import FLOATS, ITEM_BYTES, TensorSpec
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.repo import INDEX
from quantizer.checkpoint.weights import Weight
from quantizer.encoding import Encoding
from quantizer.errors import BadInput
from quantizer.families.experts import with_experts_split
from quantizer.families.family import EXPERT, Family, part_pattern, place_of
from quantizer.families.matching import likely_family
from quantizer.families.table import is_relabelled
from quantizer.schemes import Scheme, Spec

GROUP_SIZES = (128, 64, 32)
EACH_EXPERT = r"re:.*\.experts\.\d+\.\w+$"
ALL_EXPERTS = r"re:.*\.experts(\.|$)"
# transformers 5.27 decodes every weight that it joins or reshapes as the first group that names experts says. Only
# an fp8 group lets an unquantized weight through, so it gets one for no layer. That decodes int8 rows too.
PASS_THROUGH = Encoding("float", 8).config_group("re:no_such_experts$")
FITTED_SHARD = re.compile(r"model-[0-9a-f]{12}-\d+-of-\d+\.safetensors")
# A branch's last matrix, by its loaded name. Experts can be spread over GPUs whole.
CUT_WITHIN_ROWS = re.compile(
    r"(?!.*(experts\.#|shared_expert\.)).*\b(o_proj|out_proj|down_proj|c_proj|dense|dense_4h_to_h|fc2|fc_out|w2)\.weight"
)
NOT_PACKED = "8 bits: an engine rearranges this matrix as it loads it, and cannot if it is packed."
CUT_IN_TOWER = "8 bits: transformers cuts this matrix of a tower, and loads no artifact that keeps it."
EXPERTS_NOT_PACKED = "Not quantized: transformers cannot load this architecture with its experts packed."
EXPERTS_ONLY_STACKED = (
    "Not quantized: transformers loads this architecture's experts only stacked, without scales."
)
RELABELLED = (
    "Its model_type is that of a text-only family with the same tensors, so that transformers loads the experts "
    "one by one. Keep it so in any copy: save_pretrained puts the old one back."
)
UNTIED_HEAD = "Untied: it differs from the embeddings, to which the source's config.json ties it."
# A shard is the unit of parallel work and of resuming. Its size must not depend on the machine.
WANTED_SHARDS = 32
SMALLEST_SHARD = 64 << 20
LARGEST_SHARD = 1 << 30


@dataclass(frozen=True)
class Shard:
    name: str
    weights: list[Weight]
    tensors: list[TensorSpec]  # In the order of their bytes.


@dataclass(frozen=True)
class Layout:
    scheme: Scheme
    encodings: dict[str, Encoding]  # By weight. The others are copied.
    notes: dict[str, str]
    shards: list[Shard]
    fit: str | None = None
    quantization_config: dict[str, Any] = field(default_factory=dict)
    # Tensor parallelism cuts rows only between groups: into any number that divides this.
    row_groups: int = 0

    @property
    def size(self) -> int:
        return sum(tensor.size for shard in self.shards for tensor in shard.tensors)

    def of_fit(self, fit: str) -> "Layout":
        """The same layout, with its shards named after the digest of one calibration's results."""
        shards = [
            replace(shard, name=f"model-{fit}-{number:05}-of-{len(self.shards):05}.safetensors")
            for number, shard in enumerate(self.shards, start=1)
        ]
        return replace(self, shards=shards, fit=fit)

    def tensors_of(self, weight: TensorSpec) -> list[TensorSpec]:
        encoding = self.encodings.get(weight.name)
        return encoding.tensors_of(weight) if encoding else [weight]


def plan_layout(model: Model, scheme: Scheme, family: Family | None = None) -> Layout:
    """Without the exact `family`, the layout is good for its size and its refusals only."""
    layout = Layout(scheme, encodings={}, notes={}, shards=[])
    if scheme != Scheme.NONE:
        family = family or likely_family(model)
        model = with_experts_split(model, family)
        layout = _quantized(model, scheme, family)
    elif is_relabelled(model.config):  # vLLM would transpose the stacked experts that transformers 5 saves.
        model = with_experts_split(model, likely_family(model))
    notes = layout.notes
    if is_relabelled(model.config):
        notes["text_config"] = RELABELLED
    if model.was_untied:
        notes[families.HEAD] = UNTIED_HEAD
    runs = _split(model.weights.values())
    for number, run in enumerate(runs, start=1):
        name = f"model-{number:05}-of-{len(runs):05}.safetensors" if len(runs) > 1 else "model.safetensors"
        tensors = [tensor for weight in run for tensor in layout.tensors_of(weight)]
        layout.shards.append(Shard(name, run, sorted(tensors, key=_alignment_order)))
    return layout


def _alignment_order(tensor: TensorSpec) -> int:
    """Tensors of an odd size go last, widest type first, so that every tensor starts aligned."""
    return 0 if tensor.keeps_alignment else 9 - ITEM_BYTES[tensor.dtype]


def _quantized(model: Model, scheme: Scheme, family: Family) -> Layout:
    # Experts that pass through can only have 8 bits and int8 inputs, for which ROCm has no kernel.
    keeps_experts = family.converted and scheme.spec.grouped == "all"
    parts = {part for part in family.linear if not (keeps_experts and family.is_routed_expert(part))}
    can_load = not family.unloadable and not (_decodes_on_load(scheme.spec, family) and family.unpackable)
    weights = [w for name, w in model.weights.items() if family.part(name) in parts and can_load]
    in_towers = [w for name, w in model.weights.items() if family.is_cut_in_tower(name) and weights]
    linear = _linear_layers(model, scheme, weights + in_towers)
    encodings = _encodings(linear, scheme.spec, family, model.repo.source)
    kept = [w for name, w in model.weights.items() if len(w.shape) > 1 and name not in encodings]
    experts = {w.name for w in kept if family.is_routed_expert(family.part(w.name) or "")}
    notes = {w.name: note for w in kept if w.name not in experts and (note := _why_kept(w, family))}
    notes |= {name: NOT_PACKED for name, encoding in encodings.items() if encoding.bits > scheme.spec.bits}
    notes |= {w.name: CUT_IN_TOWER for w in in_towers}
    ignore = {families.HEAD, *family.ignore, *(w.name for w in kept if w.name not in experts)}
    if experts:
        notes["experts"] = EXPERTS_NOT_PACKED if family.fused else EXPERTS_ONLY_STACKED
        ignore.add(ALL_EXPERTS)
    for weight in kept:
        place = place_of(weight.name)
        if place and family.part(weight.name) in family.linear and weight.name not in experts:
            loaded = family.renamed.get(place.part, place.part)
            ignore.update(f"{stack}.{place.layer}.{loaded}" for stack in family.stacks)
    groups = [
        weight.shape[1] // encoding.group_size
        for weight in linear
        if (encoding := encodings.get(weight.name)) and encoding.group_size
        if (cut := family.part(weight.name)) and CUT_WITHIN_ROWS.fullmatch(family.renamed.get(cut, cut))
    ]
    modules = sorted(name.removesuffix(".weight") for name in ignore)
    config = _quantization_config(encodings, scheme.spec, family, modules)
    return Layout(scheme, encodings, notes, [], quantization_config=config, row_groups=math.gcd(*groups))


def _linear_layers(model: Model, scheme: Scheme, linear: list[Weight]) -> list[Weight]:
    if not linear:
        raise BadInput(
            f"{model.repo.source} is a {model.architecture}, which cannot be quantized: none of its layers "
            f"loads as {scheme} in both transformers and vLLM. Use the quantization none."
        )
    for weight in linear:
        if weight.dtype not in FLOATS or len(weight.shape) != 2 or not weight.count:
            raise BadInput(
                f"{weight.name} is {weight.dtype} {list(weight.shape)}. Save it as a bfloat16 matrix."
            )
    return linear


def _why_kept(weight: Weight, family: Family) -> str | None:
    """None for what is kept in every model, such as embeddings, routers and towers."""
    part = family.part(weight.name)
    if part in family.linear:
        return f"Not quantized: no group size divides its {weight.shape[1]} columns."
    if part in family.kept or (part is None and family.root(weight.name) in family.roots):
        return None
    return "Not quantized: not a known linear layer of this architecture."


def _encodings(linear: list[Weight], spec: Spec, family: Family, source: str) -> dict[str, Encoding]:
    if spec.type is None:
        return {}

    def is_grouped(weight: Weight) -> bool:
        if family.is_cut_in_tower(weight.name):
            return False
        if spec.grouped == "experts":
            return bool(EXPERT.fullmatch(weight.name)) and not family.converted
        return spec.grouped == "all" and family.part(weight.name) not in family.unpackable

    by_rows = {weight.name: Encoding(spec.type, 8) for weight in linear if not is_grouped(weight)}
    grouped = [weight for weight in linear if weight.name not in by_rows]
    return by_rows | _in_groups(grouped, Encoding(spec.type, spec.bits), source) if grouped else by_rows


def _in_groups(weights: list[Weight], encoding: Encoding, source: str) -> dict[str, Encoding]:
    """One group size for all, leaving out the layers that no size fits."""
    widths = {weight.shape[1] for weight in weights if weight.shape[1] % GROUP_SIZES[-1] == 0}
    # Engines run all of a layer's expert matrices in one kernel, so none of them can be left out.
    if not widths or any(EXPERT.fullmatch(w.name) and w.shape[1] not in widths for w in weights):
        raise BadInput(
            f"{encoding.type}{encoding.bits} in groups needs layer widths that are multiples of 32, and "
            f"{source} has others. Use another quantization or target."
        )
    size = next(size for size in GROUP_SIZES if all(width % size == 0 for width in widths))
    return {
        weight.name: replace(encoding, group_size=size) for weight in weights if weight.shape[1] in widths
    }


def _split(weights: Iterable[Weight]) -> list[list[Weight]]:
    """Runs of tensors that lie side by side in one source file."""
    ordered = sorted(weights, key=lambda w: (w.repo.is_adapter, w.stored.file.name, w.stored.start or 0))
    limit = min(max(sum(weight.size for weight in ordered) // WANTED_SHARDS, SMALLEST_SHARD), LARGEST_SHARD)
    runs: list[list[Weight]] = []
    filled = 0
    for weight in ordered:
        if not runs or filled >= limit or weight.stored.file != runs[-1][-1].stored.file:
            runs.append([])
            filled = 0
        runs[-1].append(weight)
        filled += weight.size
    return runs


def describing_files(model: Model, layout: Layout) -> dict[str, bytes]:
    """config.json and, with several shards, their index."""
    described: dict[str, Mapping[str, Any]] = {"config.json": model.config}
    if layout.scheme != Scheme.NONE:
        described["config.json"] = model.config | {"quantization_config": layout.quantization_config}
    if len(layout.shards) > 1 or layout.fit:
        places = {tensor.name: shard.name for shard in layout.shards for tensor in shard.tensors}
        metadata = {"total_size": layout.size} | ({"fit": layout.fit} if layout.fit else {})
        described[INDEX] = {"metadata": metadata, "weight_map": places}
    return {name: encode_json(value) for name, value in described.items()}


def encode_json(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def _quantization_config(
    encodings: Mapping[str, Encoding], spec: Spec, family: Family, ignore: list[str]
) -> dict[str, Any]:
    groups = _config_groups(encodings, spec, family)
    config = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": groups[0]["format"] if len(groups) == 1 else "mixed-precision",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": ignore,
    }
    return config | {"dequantize": True} if _decodes_on_load(spec, family) else config


def _decodes_on_load(spec: Spec, family: Family) -> bool:
    """Whether transformers is told to decode the layers as it loads them, not at their first use. vLLM ignores that."""
    return family.needs_weights and spec.grouped == "all"


def _config_groups(encodings: Mapping[str, Encoding], spec: Spec, family: Family) -> list[dict[str, Any]]:
    usual, *others = sorted(set(encodings.values()), key=lambda each: (each.bits, each.group_size or 0))
    linear = usual.config_group("Linear")
    passing = [PASS_THROUGH] if family.converted and spec.type == "int" else []
    if not others:
        return [linear, *passing]
    (other,) = others
    if other.group_size:
        return [linear, other.config_group(EACH_EXPERT)]
    # The order counts. transformers takes the first group that mentions experts, even shared ones, for that of the
    # routed experts, and vLLM takes the first class that matches.
    experts = [usual.config_group(EACH_EXPERT)] if any(map(EXPERT.fullmatch, encodings)) else []
    unpacked = other.config_group(*map(part_pattern, family.unpackable), *family.unpackable_classes)
    return [*experts, *passing, unpacked, linear]
