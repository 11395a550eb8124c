"""Making a model of a repo's config and tensors, with what trainers left in them corrected."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from quantizer.checkpoint import copies, families, loadable, wrappers
from quantizer.checkpoint.consistency import require_whole
from quantizer.checkpoint.families import EMBEDDINGS, HEAD
from quantizer.checkpoint.lora.adapted import with_adapter
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.quantized import decoding
from quantizer.checkpoint.repo import ADAPTER_CONFIG, Repo
from quantizer.checkpoint.tying import has_unusual_embeddings, tied_head, untied
from quantizer.checkpoint.weights import Weight
from quantizer.families.stacks import with_published_stacks
from quantizer.families.table import relabelled
from quantizer.fixes import Fix

UNUSED_ADAPTER = (
    "Not merged: the full weights beside it were used, as they usually hold it already. "
    "To merge it, put the adapter in a place of its own."
)


def assemble(repo: Repo, base: Repo | None) -> Model:
    model = whole_model(base or repo)
    if base:
        model = with_adapter(model, repo)
    return _with_text_relabelled(_with_spare_head_removed(model))


def whole_model(repo: Repo) -> Model:
    """If its config ties lm_head to the embeddings, it has both."""
    saved = _Saved.of(repo)
    saved.correct()
    config, weights, notes, quantization = saved.config, saved.weights, saved.notes, None
    if repo.has_unused_adapter:
        notes[ADAPTER_CONFIG] = UNUSED_ADAPTER
    if decoded := decoding.decoded(config, weights, repo.source):
        config, weights, quantization = decoded.config, decoded.weights, decoded.quantization
        notes |= {} if quantization else {decoding.KEY: decoding.STALE}
    architecture = families.causal_architecture(
        config | {"auto_map": repo.config.get("auto_map")}, repo.source
    )
    if families.omitted_by_tying(config, weights) == EMBEDDINGS:
        weights[EMBEDDINGS] = dataclasses.replace(weights.pop(HEAD), name=EMBEDDINGS)
    require_whole(config, weights, repo.source)
    if head := tied_head(config, weights, repo):
        weights.setdefault(head.name, head)
    fixes = frozenset(saved.fixes | repo.fixes_of_files)
    model = Model(
        repo, None, architecture, config, weights, notes=notes, fixes=fixes, quantization=quantization
    )
    as_stored = dataclasses.replace(model, config=saved.config, weights=saved.weights)
    return dataclasses.replace(model, as_stored=as_stored) if quantization else model


@dataclass
class _Saved:
    """A repo's config and tensors, before any are decoded."""

    repo: Repo
    config: dict[str, Any]
    weights: dict[str, Weight]
    notes: dict[str, str] = field(default_factory=dict)
    fixes: set[Fix] = field(default_factory=set)

    @classmethod
    def of(cls, repo: Repo) -> "_Saved":
        # Engines have their own code for this architecture, and the repo's is not copied.
        config = {key: value for key, value in repo.config.items() if key != "auto_map"}
        tensors = (
            each for name, each in repo.read_tensors().items() if not name.endswith("rotary_emb.inv_freq")
        )
        return cls(repo, config, {stored.name: Weight.of(repo, stored) for stored in tensors})

    def correct(self) -> None:
        is_like_llama = self.config.get("model_type") in families.LLAMA_LIKE
        corrections = {
            Fix.UNWRAPPED: self._unwrap,
            Fix.PUBLISHED_EXPERTS: self._rename_experts,
            Fix.HEADS_IN_LLAMA if is_like_llama else Fix.HEADS_IN_ANY_FAMILY: self._leave_out_heads,
            Fix.LOADABLE_CONFIG: self._correct_config,
            Fix.PUBLISHED_STACKS: self._rename_stacks,
        }
        for fix, correction in corrections.items():
            if self.repo.applies(fix):
                before = self._contents()
                correction()
                if self._contents() != before:
                    self.fixes.add(fix)
        if self.config.get("model_type") == "mistral_large4" and self.repo.applies(Fix.LATENT_PROJECTIONS):
            self.fixes.add(Fix.LATENT_PROJECTIONS)  # The table of families makes it, under every version.

    def _contents(self) -> tuple[str, set[str]]:
        return json.dumps(self.config), set(self.weights)  # As text, since to Python 1.0 equals 1.

    def _unwrap(self) -> None:
        self.config = wrappers.unwrapped_config(self.config)
        self.weights, self.notes = wrappers.unwrapped(self.weights, self.repo.source)

    def _rename_experts(self) -> None:
        self.weights = wrappers.with_published_experts(self.config, self.weights) or self.weights

    def _leave_out_heads(self) -> None:
        heads = wrappers.other_heads(self.config, self.weights)
        self.weights = {name: weight for name, weight in self.weights.items() if name not in heads}
        self.notes |= dict.fromkeys(heads.values(), wrappers.LEFT_OUT)

    def _correct_config(self) -> None:
        self.config = loadable.corrected_config(self.config, self.repo.source) or self.config

    def _rename_stacks(self) -> None:
        self.weights = with_published_stacks(self.config, self.weights) or self.weights


def _with_spare_head_removed(model: Model) -> Model:
    if not (tied := tied_head(model.config, model.weights, model.repo)):
        return model
    weights = dict(model.weights)
    head = weights.pop(tied.name)
    if head == tied:
        return dataclasses.replace(model, weights=weights)
    is_unusual = has_unusual_embeddings(model.config, weights)
    if copies.may_be_copy(head, tied):
        return model if is_unusual else dataclasses.replace(model, weights=weights, spare_head=head)
    config = untied(model.config, model.repo.source, model.repo.output_version)
    fixes = model.fixes | {Fix.UNUSUAL_EMBEDDINGS} if is_unusual else model.fixes
    return dataclasses.replace(model, config=config, fixes=fixes)


def _with_text_relabelled(model: Model) -> Model:
    if not model.repo.applies(Fix.RELABELLED) or not (config := relabelled(model.config)):
        return model
    fixes = model.fixes | {Fix.RELABELLED}
    # A submission has one version for all its targets, also for those that serve the source as it is.
    as_stored = model.as_stored and dataclasses.replace(model.as_stored, fixes=fixes)
    return dataclasses.replace(model, config=config, fixes=fixes, as_stored=as_stored)
