"""What an artifact will hold, worked out from the headers alone: tensors, shards and config."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from quantizer.checkpoint import families
from quantizer.checkpoint.headers import FLOATS, ITEM_BYTES, TensorSpec
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.repo import ADAPTER_CONFIG, INDEX
from quantizer.checkpoint.weights import Weight
from quantizer.encoding import Encoding
from quantizer.errors import BadInput
from quantizer.schemes import Scheme, Spec

GROUP_SIZES = (128, 64, 32)
TARGETS = ("Linear", r"re:.*\.experts\.\d+\.\w+$")
FITTED_SHARD = re.compile(r"model-[0-9a-f]{12}-\d+-of-\d+\.safetensors")
CUT_WITHIN_ROWS = re.compile(r".*\.(self_attn\.o_proj|mlp\.down_proj)\.weight")
UNUSED_ADAPTER = (
    "Not merged: the full weights beside it were used, as they usually hold it already. "
    "To merge it, put the adapter in a place of its own."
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

    @property
    def size(self) -> int:
        return sum(tensor.size for shard in self.shards for tensor in shard.tensors)

    @property
    def row_groups(self) -> int:
        """Tensor parallelism cuts these rows, and only between groups: into any number that divides this."""
        counts = [
            weight.shape[1] // encoding.group_size
            for shard in self.shards
            for weight in shard.weights
            if CUT_WITHIN_ROWS.fullmatch(weight.name)
            and (encoding := self.encodings.get(weight.name))
            and encoding.group_size
        ]
        return math.gcd(*counts)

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


def plan_layout(model: Model, scheme: Scheme) -> Layout:
    linear, notes = ([], {}) if scheme == Scheme.NONE else _linear_layers(model)
    layout = Layout(scheme, _encodings(linear, scheme.spec, model.repo.source), notes, shards=[])
    for weight in linear:
        if weight.name not in layout.encodings:
            notes[weight.name] = f"Not quantized: no group size divides its {weight.shape[1]} columns."
    if any(repo.has_unused_adapter for repo in model.repos):
        notes[ADAPTER_CONFIG] = UNUSED_ADAPTER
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


def _linear_layers(model: Model) -> tuple[list[Weight], dict[str, str]]:
    if model.config.get("model_type") not in families.QUANTIZABLE:
        raise BadInput(
            f"{model.repo.source} is a {model.architecture}, which cannot be quantized here. "
            f"Use the quantization none, or one of: {', '.join(families.QUANTIZABLE)}."
        )
    linear, notes = [], {}
    for name, weight in model.weights.items():
        if families.LINEAR.fullmatch(name):
            if weight.dtype not in FLOATS or len(weight.shape) != 2 or not weight.count:
                raise BadInput(
                    f"{name} is {weight.dtype} {list(weight.shape)}. Save it as a bfloat16 matrix."
                )
            linear.append(weight)
        elif ".experts." in name and len(weight.shape) > 1:
            raise BadInput(
                f"{model.repo.source} stores its experts fused ({name}). "
                "Save it with save_original_format=True, or use the quantization none."
            )
        elif len(weight.shape) > 1 and not families.KEPT_ON_PURPOSE.fullmatch(name):
            notes[name] = "Not quantized: not a known linear layer of this architecture."
    return linear, notes


def _encodings(linear: list[Weight], spec: Spec, source: str) -> dict[str, Encoding]:
    if spec.type is None:
        return {}
    encoding = Encoding(spec.type, spec.bits)
    if spec.grouped == "all":
        return _in_groups(linear, encoding, source)
    encodings = {weight.name: encoding for weight in linear}
    experts = [weight for weight in linear if spec.grouped == "experts" and ".experts." in weight.name]
    return encodings | _in_groups(experts, encoding, source) if experts else encodings


def _in_groups(weights: list[Weight], encoding: Encoding, source: str) -> dict[str, Encoding]:
    """One group size for all, leaving out the layers that no size fits."""
    widths = {weight.shape[1] for weight in weights if weight.shape[1] % GROUP_SIZES[-1] == 0}
    # Engines run all of a layer's expert matrices in one kernel, so none of them can be left out.
    if not widths or any(".experts." in w.name and w.shape[1] not in widths for w in weights):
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
        described["config.json"] = model.config | {"quantization_config": _quantization_config(model, layout)}
    if len(layout.shards) > 1 or layout.fit:
        places = {tensor.name: shard.name for shard in layout.shards for tensor in shard.tensors}
        metadata = {"total_size": layout.size} | ({"fit": layout.fit} if layout.fit else {})
        described[INDEX] = {"metadata": metadata, "weight_map": places}
    return {name: encode_json(value) for name, value in described.items()}


def encode_json(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def _quantization_config(model: Model, layout: Layout) -> dict[str, Any]:
    # At most two: that of the dense layers, then that of the experts.
    encodings = sorted(set(layout.encodings.values()), key=lambda encoding: encoding.group_size or 0)
    groups = [encoding.config_group(target) for encoding, target in zip(encodings, TARGETS, strict=False)]
    kept = {name for name, w in model.weights.items() if len(w.shape) > 1 and name not in layout.encodings}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": encodings[0].format if len(encodings) == 1 else "mixed-precision",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": sorted(name.removesuffix(".weight") for name in kept | {families.HEAD}),
    }
