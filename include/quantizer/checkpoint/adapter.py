"""Matching the tensors of a LoRA adapter, as PEFT saves it, to its base's weights."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from quantizer.checkpoint import copies, wrappers
from quantizer.checkpoint.adapter_config import REMEDY, scale_of, targeted
from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.lora import AddedBias, Dora, ExpertsLora, Lora, TrainedTokens, values_of
from quantizer.checkpoint.repo import Repo
from quantizer.checkpoint.weights import Update, Weight
from quantizer.errors import BadInput

# A state dict that did not pass through PEFT's `save_pretrained` still has the adapter's name, `default`.
FACTOR = re.compile(
    r"(?P<module>.+)\.(lora_|token_adapter\.trainable_)"
    r"(?P<part>A|B|embedding_A|embedding_B|magnitude_vector|tokens_delta)(\.default)?(\.weight|(?P<bias>\.bias))?"
)
WRAPPER = re.compile(r"\.(base_layer|token_adapter|modules_to_save(\.default)?)(?=\.|$)")
# Frozen copies, and the state of variants that differ from LoRA only while they are trained.
UNUSED = re.compile(r"\.(original_module|tied_adapter|lora_velora_embed|lora_monteclora_sampler)(\.|$)")
# The matrices of one expert that a stacked parameter holds, under each of their published names.
STACKED = {
    "gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")),
    "down_proj": (("down_proj",), ("w2",)),
}

Factors = dict[str, Weight]


class Merged:
    """A base's weights, with an adapter's whole tensors in place of its own and the factors attached."""

    def __init__(self, base: dict[str, Weight], adapter: Repo, embeddings_and_head: tuple[str, str]) -> None:
        self._base, self._adapter = base, adapter
        self._resizable = (*embeddings_and_head, "lm_head.bias")
        counts = Counter(map(_essence, base))
        self._names = {_essence(name): name for name in base if counts[_essence(name)] == 1}
        self.weights = dict(base)
        self._whole, self._factors = _read(adapter)
        for name, tensor in self._whole.items():
            self._replace(name, tensor)
        self._require_saved_modules()
        for module, parts in self._factors.items():
            if not module.endswith((".experts", ".experts.base_layer")):
                self._attach(WRAPPER.sub("", module), parts)
            elif module.endswith(".experts"):
                self._attach_to_experts(module)
            elif WRAPPER.sub("", module) not in self._factors:
                raise self._misfit(module)

    def require_change(self) -> None:
        """Reads as far as the first trained value, which is nearly always in the first tensor."""
        idle = all(self._is_idle(module, parts) for module, parts in self._factors.items())
        if idle and all(self._is_copy(self._find(name) or name) for name in self._whole):
            raise BadInput(
                f"{self._adapter.source} would change nothing in its base: its factors are still zero, as "
                "before training. Name a checkpoint that was saved after training."
            )

    def untouched_targets(self) -> list[str]:
        """Modules that adapter_config.json targets and that have no factors, in the stacks that have some."""
        updated = [name for name, weight in self.weights.items() if weight.update]
        stacks = tuple({stack[0] for name in updated if (stack := re.match(r"\D+\.(?=\d)", name))})
        modules = [
            name.removesuffix(".weight")
            for name, weight in self.weights.items()
            if name.startswith(stacks) and len(weight.shape) == 2 and not weight.update
        ]
        return targeted(self._adapter.config, modules)

    def _find(self, name: str) -> str | None:
        return name if name in self._base else self._names.get(_essence(name))

    def _replace(self, name: str, tensor: Weight) -> None:
        if not (found := self._find(name)):
            raise BadInput(
                f"{self._adapter.source} has {tensor.name}, which fits nothing in its base. {REMEDY}"
            )
        shape, fixed = self._base[found].shape, 1 if found in self._resizable else 0
        if len(tensor.shape) != len(shape) or tensor.shape[fixed:] != shape[fixed:] or not tensor.count:
            raise BadInput(
                f"{tensor.name} in {self._adapter.source} is {list(tensor.shape)}, and {list(shape)} in its "
                f"base. Name the model that it was trained on with base_model (--base). Or: {REMEDY}"
            )
        self.weights[found] = replace(tensor, name=found)

    def _require_saved_modules(self) -> None:
        config = self._adapter.config
        modules = config.get("modules_to_save")
        for module in modules if isinstance(modules, list) else ():
            if module == "lm_head" and config.get("ensure_weight_tying"):
                continue
            saved, expected = (
                any(f".{module}." in f".{n}" for n in names) for names in (self._whole, self._base)
            )
            if expected and not saved:
                raise BadInput(
                    f"{self._adapter.source} lacks {module}, which its modules_to_save says was trained. "
                    "Save the adapter again."
                )

    def _attach(self, module: str, parts: Factors) -> None:
        if "tokens_delta" in parts:
            self._update(module, "weight", self._tokens(module, parts["tokens_delta"]))
            return
        weight, embedding = self._weight(module, "weight"), "embedding_A" in parts
        down, up = self._pair(module, parts, "embedding_" if embedding else "")
        transposed = embedding or bool(self._adapter.config.get("fan_in_fan_out"))
        outputs, inputs = up.shape[0], down.shape[1]
        if weight.shape != ((inputs, outputs) if transposed else (outputs, inputs)):
            raise self._misfit(module)
        lora = Lora(down, up, self._scale(module, down.shape[0]), transposed)
        lengths, bias = parts.get("magnitude_vector"), parts.get("B.bias")
        if any(each.count != outputs or each.dtype not in FLOATS for each in (lengths, bias) if each):
            raise self._misfit(module)
        self._update(module, "weight", Dora(lora, lengths, weight) if lengths else lora)
        if bias and not self._find(f"{module}.bias"):
            raise BadInput(
                f"{self._adapter.source} uses lora_bias, and {module} has no bias in its base to add that to. "
                "Train without it."
            )
        if bias:
            self._update(module, "bias", AddedBias(bias, lora.scale))

    def _tokens(self, module: str, trained: Weight) -> TrainedTokens:
        tokens, shape = (
            self._adapter.config.get("trainable_token_indices"),
            self._weight(module, "weight").shape,
        )
        if isinstance(tokens, dict):
            tokens = next((each for name, each in tokens.items() if module.endswith(name)), None)
        if not (
            isinstance(tokens, list)
            and trained.dtype in FLOATS
            and trained.shape == (len(tokens), *shape[1:])
            and all(type(token) is int and 0 <= token < shape[0] for token in tokens)
        ):
            raise self._misfit(module)
        return TrainedTokens(trained, tuple(tokens))

    def _attach_to_experts(self, module: str) -> None:
        """PEFT nests one wrapper for each stacked parameter, so only their shapes tell the factors apart."""
        stacks = {parameter: self._stack(module, parameter) for parameter in STACKED}
        matches = []
        for wrapper in (module, f"{module}.base_layer"):
            if wrapper in self._factors:
                down, up = self._pair(module, self._factors[wrapper], "")
                sides = sorted((up.shape[0], down.shape[1]))
                parameter = next(
                    (name for name, (shape, _) in stacks.items() if sorted(shape[1:]) == sides), None
                )
                if not parameter or down.shape[0] % stacks[parameter][0][0]:
                    raise self._misfit(module)
                matches.append((parameter, down, up))
        # PEFT's releases differ in which side is the input. A matrix that is not square shows it.
        turns = {
            up.shape[0] != stacks[name][0][1] for name, down, up in matches if up.shape[0] != down.shape[1]
        }
        if len(turns) != 1:
            raise BadInput(f"The factors of {module} in {self._adapter.source} are ambiguous. {REMEDY}")
        for parameter, down, up in matches:
            (experts, *_), places = stacks[parameter]
            scale = self._scale(f"{module}.{parameter}", down.shape[0] // experts)
            lora = ExpertsLora(down, up, scale, True in turns, experts)
            for name, expert, row in places:
                self.weights[name] = replace(self.weights[name], update=lora.starting_at(expert, row))

    def _stack(self, module: str, parameter: str) -> tuple[tuple[int, ...], list[tuple[str, int, int]]]:
        """A stacked parameter's shape, and each weight that holds a part of it, with its expert and row."""
        if (name := self._find(f"{module}.{parameter}")) and len(self.weights[name].shape) == 3:
            return self.weights[name].shape, [(name, 0, 0)]
        for parts in STACKED[parameter]:
            if experts := list(self._experts(module, parts)):
                rows, columns = self.weights[experts[0][0]].shape
                places = [
                    (name, expert, index * rows)
                    for expert, names in enumerate(experts)
                    for index, name in enumerate(names)
                ]
                return (len(experts), rows * len(parts), columns), places
        return (), []

    def _experts(self, module: str, parts: tuple[str, ...]) -> Iterator[list[str]]:
        for expert in itertools.count():
            names = [name for part in parts if (name := self._find(f"{module}.{expert}.{part}.weight"))]
            if len(names) < len(parts) or any(len(self.weights[name].shape) != 2 for name in names):
                return
            yield names

    def _pair(self, module: str, parts: Factors, kind: str) -> tuple[Weight, Weight]:
        down, up = parts.get(f"{kind}A"), parts.get(f"{kind}B")
        if not down or not up or any(len(each.shape) != 2 or each.dtype not in FLOATS for each in (down, up)):
            raise self._misfit(module)
        if up.shape[1] != down.shape[0]:
            raise self._misfit(module)
        return down, up

    def _scale(self, module: str, rank: int) -> float:
        if (scale := scale_of(self._adapter.config, module, rank)) is None:
            raise self._misfit(module)
        return scale

    def _weight(self, module: str, kind: str) -> Weight:
        if not (name := self._find(f"{module}.{kind}")) or self.weights[name].dtype not in FLOATS:
            raise self._misfit(module)
        return self.weights[name]

    def _update(self, module: str, kind: str, update: Update) -> None:
        weight = self._weight(module, kind)
        self.weights[weight.name] = replace(weight, update=update)

    def _misfit(self, module: str) -> BadInput:
        return BadInput(
            f"The factors of {module} in {self._adapter.source} do not fit its base. Name the model that it "
            "was trained on with base_model (--base), and check lora_alpha in adapter_config.json."
        )

    def _is_idle(self, module: str, parts: Factors) -> bool:
        if "tokens_delta" in parts or ("B.bias" in parts and values_of(parts["B.bias"]).any()):
            return False
        factors = [parts[part] for part in ("B", "embedding_A", "A", "embedding_B") if part in parts]
        return not scale_of(self._adapter.config, module, 1) or not all(values_of(f).any() for f in factors)

    def _is_copy(self, name: str) -> bool:
        saved, original = replace(self.weights[name], update=None), self._base[name]
        return copies.may_be_copy(saved, original) and copies.is_copy(saved, original, lambda _: None)


def _read(adapter: Repo) -> tuple[dict[str, Weight], dict[str, Factors]]:
    """The tensors that replace the base's, and the factors of each module."""
    tensors = [Weight.of(adapter, stored) for stored in adapter.read_tensors().values()]
    tensors = [each for each in tensors if not UNUSED.search(each.name)]
    wrappers.require_gathered(tensors)
    whole: dict[str, Weight] = {}
    factors: dict[str, Factors] = defaultdict(dict)
    # After a resize, the trained copy is stored beside one under the module's own name.
    for tensor in sorted(tensors, key=lambda each: ".modules_to_save." in each.name):
        if wrappers.is_critic(name := wrappers.bare_name(tensor.name)):
            continue
        if factor := FACTOR.fullmatch(name):
            factors[factor["module"]][factor["part"] + (factor["bias"] or "")] = tensor
        else:
            whole[WRAPPER.sub("", name)] = tensor
    if not whole and not factors:
        raise BadInput(
            f"{adapter.weight_files[0].name} in {adapter.source} holds no tensors, so the result would be its "
            "base. This happens when sharded training saves without gathering. Save the adapter again."
        )
    return whole, dict(factors)


def _essence(name: str) -> str:
    """An adapter has the loaded model's names, and transformers loads towers and routers under new ones."""
    steps = name.replace("block_sparse_moe", "mlp").split(".")
    return ".".join(step for step in steps if step not in ("model", "language_model", "vision_model"))
