"""Writes the quantizer's table of families from the installed transformers: `make families-table`."""

import dataclasses
import json

from transformers import GenerationMixin
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from quantizer.families.describe import describe
from quantizer.families.table import TABLE
from tests.quantizer.families.relabelling import relabelled_definition, text_type_for
from tests.quantizer.families.samples import IN_VLLM, generative_families, tiny_definition


def entry_of(family, text_type=None):
    """None for a family of which no sample can be built. It is left to the quantizer's pod."""
    try:
        definition = relabelled_definition(family, text_type) if text_type else tiny_definition(family)
        described = dataclasses.asdict(describe(definition))
    except Exception:
        return None
    if not isinstance(definition, GenerationMixin):  # A diffusion model, which writes no token after another.
        return None
    return {key: value for key, value in described.items() if value or key in ("stacks", "linear")}


def relabelled_entries(entries):
    pairs = [(family, text_type) for family in entries if (text_type := text_type_for(family, entries))]
    return {"+".join(pair): entry for pair in pairs if "fused" in ((entry := entry_of(*pair)) or ())}


def write_table():
    families = generative_families(IN_VLLM.union(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()))
    entries = {family: entry for family in families if (entry := entry_of(family))}
    entries |= relabelled_entries(entries)
    lines = [f'"{key}":{json.dumps(entries[key], separators=(",", ":"))}' for key in sorted(entries)]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_table()
