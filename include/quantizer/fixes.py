"""Every change to the files that a given source produces, with the output version that brought it.

A model's version is the newest among the fixes that change it, so all other models keep their keys. A stored
submission asks for its own version, and gets no later fix.
"""

from collections.abc import Iterable
from enum import Enum


class Fix(Enum):
    MORE_FILES = 2, "Named chat templates, more kinds of tokenizer and a processor's config are copied."
    UNWRAPPED = 2, "What a trainer's wrappers left in names is removed, and so is a value head."
    TRAINED_CONFIG = 2, "The config.json beside an adapter gives the RoPE scaling and the context."
    ENSURED_TYING = 2, "An adapter's ensure_weight_tying is followed."

    UNUSUAL_EMBEDDINGS = 3, "A trained head is untied under any name, as in BLOOM and OPT."
    PUBLISHED_EXPERTS = 3, "Stacked experts that are kept get their published names back."
    HEADS_IN_LLAMA = 3, "A head such as `score` is left out of a model with Llama's names."
    INLINE_TEMPLATE = 3, "A template in an adapter's tokenizer_config.json wins over its base's file."

    HEADS_IN_ANY_FAMILY = 4, "Such a head is left out of any model."
    LOADABLE_CONFIG = 4, "The context, tying, class and attn_implementation in config.json are corrected."
    BYTE_ORDER_MARKS = 4, "Copied files lose their byte-order marks."
    PUBLISHED_STACKS = 4, "The layers of Qianfan-OCR and Kimi K2.5 get their published name back."
    RELABELLED = 4, "Qwen3-VL MoE gets a text_config under which its experts are quantized."
    INLINE_END_TOKEN = 4, "An end token in an adapter's tokenizer_config.json wins over its base's file."
    GROUPED_EXPERTS = 4, "The factors of stacked experts are read in Unsloth's order, where it saved them."
    PARAMETER_PATTERNS = 4, "alpha_pattern applies to a matrix in target_parameters."
    SECOND_STACK = 4, "Factors for HRM's second stack of layers go into that one."
    LATENT_PROJECTIONS = 4, "Mistral Large 4 keeps the matrices that vLLM builds unquantized."
    MORE_REFUSALS = 4, "Changes no files. Sources that give a wrong or unloadable model are refused."

    def __init__(self, version: int, description: str) -> None:
        self.version, self.description = version, description


def version_with(fixes: Iterable[Fix]) -> int:
    return max((fix.version for fix in fixes), default=1)


OUTPUT_VERSION = version_with(Fix)
