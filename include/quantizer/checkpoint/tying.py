"""An lm_head that the config ties to the embeddings."""

import dataclasses
from typing import Any

from quantizer.checkpoint import families
from quantizer.checkpoint.families import EMBEDDINGS, HEAD
from quantizer.checkpoint.repo import Repo
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput
from quantizer.fixes import OUTPUT_VERSION, Fix


def has_unusual_embeddings(config: dict[str, Any], weights: dict[str, Weight]) -> bool:
    """Named otherwise, as in BLOOM and OPT."""
    names = families.embeddings_and_head(config, weights)
    return names != (EMBEDDINGS, HEAD) and not families.has_tower(config)


def tied_head(config: dict[str, Any], weights: dict[str, Weight], repo: Repo) -> Weight | None:
    """The embeddings under the head's name, if the config ties the two."""
    if not repo.applies(Fix.UNUSUAL_EMBEDDINGS) and has_unusual_embeddings(config, weights):
        return None
    embeddings, head = families.embeddings_and_head(config, weights)
    is_tied = families.ties_embeddings(config) and embeddings in weights
    return dataclasses.replace(weights[embeddings], name=head) if is_tied else None


def untied(config: dict[str, Any], source: str, output_version: int = OUTPUT_VERSION) -> dict[str, Any]:
    """Not every engine unties a head that differs by itself."""
    family = str(families.text_config(config).get("model_type"))
    if family in families.ALWAYS_TIED and output_version >= families.ALWAYS_TIED[family]:
        raise BadInput(
            f"{source} has an lm_head that differs from its embeddings, and vLLM serves {family} only with "
            "the two tied. Train it with both frozen, or tied."
        )
    return families.with_text_values(config, tie_word_embeddings=False)
