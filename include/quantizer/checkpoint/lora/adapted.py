"""A base as its adapter changes it: the weights, the config and which tokenizer files count."""

import dataclasses
from typing import Any

from quantizer.checkpoint import families, loadable
from quantizer.checkpoint.lora import adapter_config
from quantizer.checkpoint.lora.merged import Merged
from quantizer.checkpoint.lora.tokenizer import VOCABULARIES, overriding_files_of
from quantizer.checkpoint.lora.updates import TrainedTokens
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.repo import CONFIG, Repo
from quantizer.checkpoint.tying import has_unusual_embeddings, tied_head
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput
from quantizer.families.table import listed_family
from quantizer.fixes import Fix

TRAINED_POSITIONS = "The RoPE scaling and the context are the adapter's, from the config.json beside it."
UNKNOWN_TOKENS = (
    "The adapter has more embeddings than its base and no tokenizer, so the base's tokenizer and chat template "
    "are used. If it was trained with added tokens, save its tokenizer beside it."
)


def with_adapter(base: Model, adapter: Repo) -> Model:
    merged = Merged(base.weights, base.config, adapter)
    weights, notes = merged.weights, base.notes | merged.notes()
    fixes = {*base.fixes, *merged.fixes, *adapter.fixes_of_files}
    config = adapter_config.with_trained_positions(base.config, adapter)
    if config != base.config:
        notes[CONFIG] = TRAINED_POSITIONS
        fixes.add(Fix.TRAINED_CONFIG)
    if adapter.applies(Fix.LOADABLE_CONFIG) and (
        corrected := loadable.corrected_config(config, adapter.source)
    ):
        config = corrected
        fixes.add(Fix.LOADABLE_CONFIG)
    if _lacks_its_tokenizer(adapter, base, weights):
        notes["added_tokens"] = UNKNOWN_TOKENS
    overriding_files = overriding_files_of(base.repo, adapter)
    fixes |= overriding_files.keys() | _retie_head(config, weights, base, adapter)
    if adapter.applies(Fix.MORE_REFUSALS):
        merged.require_text()
        # Weights in a .bin file have to be downloaded first, so the job checks those.
        if not adapter.is_pickled and not base.repo.is_pickled:
            merged.require_change()
    if not fixes:
        adapter.leave_out_trained_config()
    return dataclasses.replace(
        base,
        repo=adapter,
        base=base.repo,
        config=families.with_text_values(config, **_vocabulary(config, weights, adapter.source)),
        weights=weights,
        notes=notes,
        fixes=frozenset(fixes),
        merged=merged,
        overriding_files=tuple(overriding_files.values()),
        as_stored=None,
    )


def _retie_head(config: dict[str, Any], weights: dict[str, Weight], base: Model, adapter: Repo) -> set[Fix]:
    """Give the head the trained embeddings, where PEFT does. Returns the fixes that this took."""
    if not (head := tied_head(config, weights, adapter)):
        return set()
    fixes = set()
    tied = families.embeddings_and_head(config, weights)
    if has_unusual_embeddings(config, weights) and any(weights[name] != base.weights[name] for name in tied):
        fixes.add(Fix.UNUSUAL_EMBEDDINGS)
    is_ensured = adapter.config.get("ensure_weight_tying") and adapter.applies(Fix.ENSURED_TYING)
    if isinstance(head.update, TrainedTokens):
        weights[head.name] = head
    elif is_ensured and weights[head.name] != head:
        weights[head.name] = head
        fixes.add(Fix.ENSURED_TYING)
    return fixes


def _lacks_its_tokenizer(adapter: Repo, base: Model, weights: dict[str, Weight]) -> bool:
    """mergekit-extract-lora saves none, also where the fine-tune added tokens."""
    embeddings, _ = families.embeddings_and_head(base.config, weights)
    has_grown = embeddings in weights and weights[embeddings].shape > base.weights[embeddings].shape
    return has_grown and not any(file.name in VOCABULARIES for file in adapter.copied_files)


def _vocabulary(config: dict[str, Any], weights: dict[str, Weight], source: str) -> dict[str, int]:
    """An adapter may have added tokens."""
    if (family := listed_family(config)) and "vocab_size" in family.unusual_sizes:
        return {}
    embeddings, head = families.embeddings_and_head(config, weights)
    sizes = {weights[name].shape[:1] for name in (embeddings, head) if name in weights}
    if len(sizes) > 1:
        raise BadInput(f"{source} resizes only one of the embeddings and lm_head. {adapter_config.REMEDY}")
    return {"vocab_size": rows[0]} if embeddings in weights and (rows := sizes.pop()) else {}
