"""Matching the tensors of a LoRA adapter, as PEFT saves it, to its base's weights."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from quantizer.checkpoint import copies, families
from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.lora.adapter_config import (
    REMEDY,
    is_grouped_by_expert,
    name_in_patterns,
    scale_of,
    targeted,
)
from quantizer.checkpoint.lora.experts import stacks_in
from quantizer.checkpoint.lora.saved import WRAPPER, Factors, read_adapter
from quantizer.checkpoint.lora.updates import (
    AddedBias,
    Dora,
    ExpertsLora,
    InRows,
    Lora,
    TrainedTokens,
    values_of,
)
from quantizer.checkpoint.repo import Repo
from quantizer.checkpoint.weights import Update, Weight
from quantizer.errors import BadInput
from quantizer.families.family import EXPERT, Family
from quantizer.families.joined import stored_rows
from quantizer.families.table import listed_family
from quantizer.fixes import Fix

# Unsloth trains gpt-oss's experts as lists of linear layers.
LISTED_EXPERT = re.compile(r"(?P<stacked>.+\.experts\.(gate_up|down)_proj)s\.(?P<expert>\d{1,9})")
TOWER_LEFT_OUT = (
    "Tensors such as {} were not merged: the base has no such name, and text never reaches a tower."
)


class Merged:
    """A base's weights, with an adapter's whole tensors in place of its own and the factors attached."""

    def __init__(self, base: dict[str, Weight], config: dict[str, Any], adapter: Repo) -> None:
        self._base, self._config, self._adapter = base, config, adapter
        self._family = listed_family(config) or Family("", stacks=[], linear=[])
        self._resizable = (*families.embeddings_and_head(config, base), "lm_head.bias")
        counts = Counter(map(_essence, base))
        self._names = {_essence(name): name for name in base if counts[_essence(name)] == 1}
        self.weights = dict(base)
        self.fixes: set[Fix] = set()
        if config.get("model_type") == "hrm_text" and adapter.applies(Fix.SECOND_STACK):
            self.fixes.add(Fix.SECOND_STACK)  # `Family.stored_name` makes it, under every version.
        self._whole, self._factors = read_adapter(adapter)
        self._left_out: list[str] = []
        for name, tensor in self._whole.items():
            if self._is_unknown_in_tower(name):
                self._left_out.append(name)
            else:
                self._replace(name, tensor)
        self._require_saved_modules()
        for module, parts in self._factors.items():
            if self._is_unknown_in_tower(f"{WRAPPER.sub('', module)}.weight"):
                self._left_out.append(module)
            elif listed := LISTED_EXPERT.fullmatch(module):
                self._attach_to_one_expert(module, listed["stacked"], int(listed["expert"]))
            elif not module.endswith((".experts", ".experts.base_layer")):
                self._attach(WRAPPER.sub("", module), parts)
            elif module.endswith(".experts"):
                self._attach_to_experts(module)
            elif WRAPPER.sub("", module) not in self._factors:
                raise self._misfit(module)

    def require_text(self) -> None:
        if not self._outside_towers([*self._factors, *self._whole]):
            raise BadInput(
                f"{self._adapter.source} would change nothing in its base's replies: it trains only a tower, "
                "and only text is served. Name an adapter of the language model."
            )

    def require_change(self) -> None:
        """Of the language model, if it has tensors for that. Reads as far as the first trained value."""
        modules, names = self._outside_towers(self._factors), self._outside_towers(self._whole)
        idle = bool(modules or names) and all(self._is_idle(each, self._factors[each]) for each in modules)
        if idle and all(self._is_copy(self._find(name) or name) for name in names):
            raise BadInput(
                f"{self._adapter.source} would change nothing in its base: its factors are still zero, as "
                "before training. Name a checkpoint that was saved after training."
            )

    def _outside_towers(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not families.is_in_tower(self._config, name)]

    def notes(self) -> dict[str, str]:
        notes = {"tower": TOWER_LEFT_OUT.format(self._left_out[0])} if self._left_out else {}
        if untouched := self._untouched_targets():
            notes["target_modules"] = (
                f"The adapter has no factors for {len(untouched)} of the modules that it targets, such as "
                f"{untouched[0]}. They stay the base's: check that the base is right and the save is whole."
            )
        return notes

    def _untouched_targets(self) -> list[str]:
        """Modules that adapter_config.json targets and that have no factors, in the stacks that have some."""
        updated = [name for name, weight in self.weights.items() if weight.update]
        stacks = tuple({stack[0] for name in updated if (stack := re.match(r"\D+\.(?=\d)", name))})
        # In transformers 5 an expert is no module, so a name such as down_proj does not target it.
        has_experts = any(map(EXPERT.fullmatch, updated))
        modules = [
            name.removesuffix(".weight")
            for name, weight in self.weights.items()
            if name.startswith(stacks) and len(weight.shape) == 2 and not weight.update
            if has_experts or not EXPERT.fullmatch(name)
        ]
        return targeted(self._adapter.config, modules)

    def _find(self, name: str) -> str | None:
        """An adapter has the loaded model's names, which may not be those of the base's files."""
        return self._family.stored_name(name, self._base) or self._names.get(_essence(name))

    def _find_weight(self, name: str) -> Weight | None:
        return self.weights.get(self._find(name) or "")

    def _is_unknown_in_tower(self, name: str) -> bool:
        return families.is_in_tower(self._config, name) and not self._find(name)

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
        embedding = "embedding_A" in parts
        down, up = self._pair(module, parts, "embedding_" if embedding else "")
        transposed = embedding or bool(self._adapter.config.get("fan_in_fan_out"))
        outputs, inputs = up.shape[0], down.shape[1]
        holders = self._holders(module)
        weight = holders[0][0] if holders else self._weight(module, "weight")
        shape = (len(holders[0][1]), *weight.shape[1:]) if holders else weight.shape
        if shape != ((inputs, outputs) if transposed else (outputs, inputs)):
            raise self._misfit(module)
        lora = Lora(down, up, self._matrix_scale(module, down.shape[0]), transposed)
        lengths, bias = parts.get("magnitude_vector"), parts.get("B.bias")
        if any(each.count != outputs or each.dtype not in FLOATS for each in (lengths, bias) if each):
            raise self._misfit(module)
        update = Dora(lora, lengths, weight) if lengths else lora
        for holder, rows in holders:
            self._update_rows(holder, rows, update)
        if not holders:
            self._update(module, "weight", update)
        if bias and not self._find(f"{module}.bias"):
            raise BadInput(
                f"{self._adapter.source} uses lora_bias, and {module} has no bias in its base to add that to. "
                "Train without it."
            )
        if bias:
            self._update(module, "bias", AddedBias(bias, lora.scale))

    def _holders(self, module: str) -> list[tuple[Weight, range]]:
        """If transformers cuts or joins the module's matrix: the stored ones, and where it lies in each."""
        name = f"{module}.weight"
        if self._find(name) or not (part := self._family.part(name)):
            return []
        found = [
            (self._find_weight(name.removesuffix(part) + stored), height, rows)
            for stored, height, rows in stored_rows(self._config, self._family, part)
        ]
        holders = [
            (weight, rows) for weight, height, rows in found if weight and weight.shape[:1] == (height,)
        ]
        return holders if len(holders) == len(found) else []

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
        """PEFT nests one wrapper for each stacked parameter, and saves no parameter's name."""
        stacks = stacks_in(module, self._find_weight)
        matches = []
        for wrapper in (module, f"{module}.base_layer"):
            if wrapper in self._factors:
                down, up = self._pair(module, self._factors[wrapper], "")
                sides = sorted((up.shape[0], down.shape[1]))
                fitting = [name for name, (shape, _) in stacks.items() if sorted(shape[1:]) == sides]
                # Experts without a gate have two matrices of the same sides. The last one is wrapped last.
                fitting = [name for name in fitting if self._targets_parameter(name)] or fitting
                parameter = fitting[-1 if wrapper == module else 0] if fitting else None
                if not parameter or down.shape[0] % stacks[parameter].shape[0]:
                    raise self._misfit(module)
                matches.append((parameter, down, up))
        # PEFT's releases differ in which side is the input. A matrix that is not square shows it.
        turns = {
            up.shape[0] != stacks[name].shape[1] for name, down, up in matches if up.shape[0] != down.shape[1]
        }
        if len(turns) != 1:
            raise BadInput(f"The factors of {module} in {self._adapter.source} are ambiguous. {REMEDY}")
        for parameter, down, up in matches:
            (experts, *_), places = stacks[parameter]
            scale = self._scale(f"{module}.{parameter}", down.shape[0] // experts)
            lora = ExpertsLora(down, up, scale, True in turns, experts, self._is_grouped(parameter))
            for name, expert, row in places:
                self.weights[name] = replace(self.weights[name], update=lora.starting_at(expert, row))

    def _is_grouped(self, parameter: str) -> bool:
        family = str(self._config.get("model_type"))
        if self._adapter.applies(Fix.GROUPED_EXPERTS) and is_grouped_by_expert(
            self._adapter, family, parameter
        ):
            self.fixes.add(Fix.GROUPED_EXPERTS)
            return True
        return False

    def _targets_parameter(self, parameter: str) -> bool:
        targets = self._adapter.config.get("target_parameters")
        return isinstance(targets, list) and any(f".{each}".endswith(f".{parameter}") for each in targets)

    def _attach_to_one_expert(self, module: str, stacked: str, expert: int) -> None:
        down, up = self._pair(module, self._factors[module], "")
        weight = self._find_weight(stacked)
        if not weight or weight.shape[1:] != (down.shape[1], up.shape[0]) or expert >= weight.shape[0]:
            raise self._misfit(module)
        if self._factors[module].keys() != {"A", "B"}:
            raise BadInput(f"{self._adapter.source} has more than plain LoRA for {module}. {REMEDY}")
        lora = Lora(down, up, self._scale(module, down.shape[0]), transposed=True)
        self._update_rows(weight, range(expert * weight.shape[1], (expert + 1) * weight.shape[1]), lora)

    def _pair(self, module: str, parts: Factors, kind: str) -> tuple[Weight, Weight]:
        down, up = parts.get(f"{kind}A"), parts.get(f"{kind}B")
        if not down or not up or any(len(each.shape) != 2 or each.dtype not in FLOATS for each in (down, up)):
            raise self._misfit(module)
        if up.shape[1] != down.shape[0]:
            raise self._misfit(module)
        return down, up

    def _matrix_scale(self, module: str, rank: int) -> float:
        if not self._adapter.applies(Fix.PARAMETER_PATTERNS):
            return self._scale(module, rank)
        scale = self._scale(name_in_patterns(self._adapter.config, module), rank)
        if scale != scale_of(self._adapter.config, module, rank):
            self.fixes.add(Fix.PARAMETER_PATTERNS)
        return scale

    def _scale(self, module: str, rank: int) -> float:
        if (scale := scale_of(self._adapter.config, module, rank)) is None:
            raise self._misfit(module)
        return scale

    def _weight(self, module: str, kind: str) -> Weight:
        name = self._find(f"{module}.{kind}")
        if not name and self._family.part(f"{module}.{kind}") in self._family.unpackable:
            raise BadInput(
                f"{self._adapter.source} has factors for {module}, which transformers cuts or joins from the "
                f"matrices that its base stores. {REMEDY}"
            )
        if not name or self.weights[name].dtype not in FLOATS:
            raise self._misfit(module)
        return self.weights[name]

    def _update(self, module: str, kind: str, update: Update) -> None:
        weight = self._weight(module, kind)
        self.weights[weight.name] = replace(weight, update=update)

    def _update_rows(self, weight: Weight, rows: range, update: Update) -> None:
        others = weight.update.by_rows if isinstance(weight.update, InRows) else {}
        self.weights[weight.name] = replace(weight, update=InRows({**others, rows: update}))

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


def _essence(name: str) -> str:
    """The same under a tower and without one, since an adapter may be trained on the language model alone."""
    steps = name.replace("block_sparse_moe", "mlp").split(".")
    essence = ".".join(step for step in steps if step not in ("model", "language_model"))
    # Inside a tower this step comes and goes. At the start it is all that tells the tower's layers from the others.
    return essence.replace(".vision_model.", ".")
