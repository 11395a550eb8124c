"""What we know of each architecture: whether it is a causal LM, and which tensors are linear layers."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from quantizer.errors import BadInput
from quantizer.families.table import listed_family

# The tensors of these have Llama's names, and transformers knows them by no others.
LLAMA_LIKE = (
    *("llama", "mistral", "qwen2", "qwen3", "phi3", "gemma", "gemma2", "gemma3_text"),
    *("mixtral", "qwen2_moe", "qwen3_moe"),
)
# vLLM takes the logits of these from the embeddings, whatever the config says. Each has the output version
# from which a head that differs is refused.
ALWAYS_TIED = {
    **dict.fromkeys(("gemma2", "gemma3n_text", "cohere", "cohere2", "cohere2_moe"), 1),
    **dict.fromkeys(("cohere_compass_text", "lfm2", "lfm2_moe", "zamba2"), 4),
}
EMBEDDINGS = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
LINEAR = re.compile(
    r"model\.layers\.\d+\.("
    r"self_attn\.(q|k|v|qkv|o)_proj"
    r"|mlp\.(experts\.\d+\.|shared_expert\.)?(gate|up|gate_up|down)_proj"
    r"|block_sparse_moe\.experts\.\d+\.w[123]"
    r")\.weight"
)
SIZES = (
    *("vocab_size", "hidden_size", "intermediate_size", "moe_intermediate_size", "max_position_embeddings"),
    *("num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim"),
    *("num_experts", "num_local_experts"),
)
EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
# Keys of configs with more layers than they count, for speculative decoding, or with fewer, which run in a loop.
MORE_LAYERS, FEWER_LAYERS = re.compile(r"nextn|mtp"), re.compile(r"loop|recurren")
TOWER = re.compile(r"(\w+\.)?\w*(vision|visual|audio|projector|connector)\w*\.")


class AlreadyQuantized(BadInput):
    def __init__(self, source: str, sign: str, remedy: str = "Name the original.") -> None:
        self.cause = f"{source} is already quantized ({sign})."
        super().__init__(f"{self.cause} {remedy}")


def stated_architecture(config: dict[str, Any]) -> str | None:
    match config.get("architectures"):
        case [str(name), *_]:
            return name
    return None


def causal_architecture(config: dict[str, Any], source: str) -> str:
    """The model's class name, if it is an unquantized causal language model that needs no code of its own."""
    if not (architecture := stated_architecture(config)):
        raise BadInput(f'config.json in {source} names no "architectures". Add its ...ForCausalLM class.')
    if not _generates_text(config, architecture):
        raise BadInput(
            f"{source} is a {architecture}, not a causal language model. Name a ...ForCausalLM model."
        )
    if quantization := config.get("quantization_config") or config.get("quantization"):
        method = quantization.get("quant_method") if isinstance(quantization, dict) else None
        remedy = (
            "Name the original. If its weights are floats again, delete quantization_config from config.json."
        )
        raise AlreadyQuantized(source, method or "see its config.json", remedy)
    family = str(config.get("model_type"))
    if config.get("auto_map") and not _is_built_in(config, architecture):
        raise BadInput(
            f"{source} needs code from its repo, which is never run: transformers has no {architecture} for "
            f"the model_type {family}. Name a model that transformers supports by itself."
        )
    return architecture


def _generates_text(config: dict[str, Any], architecture: str) -> bool:
    if architecture.endswith(("ForCausalLM", "LMHeadModel")):
        return True
    if listed := listed_family(config):
        return _spelling(architecture) == _spelling(listed.architecture)
    # A new model with a tower. Translation and speech models have this ending too, and no text_config.
    generates = architecture.endswith("ForConditionalGeneration") and not config.get("is_encoder_decoder")
    return generates and text_config(config) is not config


def _spelling(name: str) -> str:
    """The same for a maker's class and transformers', such as LightOnOCR... and LightOnOcr..."""
    return re.sub("[-_]", "", name).lower()


def has_tower(config: dict[str, Any]) -> bool:
    """Whether the model also takes images or sound."""
    return text_config(config) is not config or any(config.get(f"{k}_config") for k in ("vision", "audio"))


def is_in_tower(config: dict[str, Any], name: str) -> bool:
    """Only text is served, and that never reaches a tower or its projector."""
    return has_tower(config) and bool(TOWER.match(name))


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The language model's part of the config."""
    inner = (config.get(key) for key in ("text_config", "llm_config"))
    return next((each for each in inner if isinstance(each, dict)), config)


def with_text_values(config: dict[str, Any], **values: object) -> dict[str, Any]:
    """Engines read some of the language model's values from the top of a config, and some from its part."""
    text = text_config(config)
    return config | values | {key: part | values for key, part in config.items() if part is text}


def _is_built_in(config: dict[str, Any], architecture: str) -> bool:
    """Reads transformers' table of classes as text, since importing it takes seconds."""
    family = config.get("model_type")
    if listed := listed_family(config):
        # A maker's own class, such as SarvamMoEForCausalLM, which transformers runs as that of another family.
        makers = _spelling(f"{family}ForCausalLM")
        is_makers = architecture.lower() == makers and listed.architecture.endswith("ForCausalLM")
        if is_makers or architecture == listed.architecture:
            return True
    from importlib import metadata  # A tenth of the start-up, which the listed families are spared.

    try:
        table = metadata.distribution("transformers").locate_file("transformers/models/auto/modeling_auto.py")
        return f'("{family}", "{architecture}")' in Path(str(table)).read_text(encoding="utf-8")
    except (metadata.PackageNotFoundError, OSError):
        return False


def ties_embeddings(config: dict[str, Any]) -> bool:
    """Saved configs leave out a value that equals the family's default."""
    listed = listed_family(config)
    default = text_config(config).get("tie_word_embeddings", listed and listed.tied)
    return bool(config.get("tie_word_embeddings", default))


def embeddings_and_head(config: dict[str, Any], names: Collection[str]) -> tuple[str, str]:
    """What a checkpoint calls the two, whether or not it holds the head."""
    if not (family := listed_family(config)):
        return EMBEDDINGS, HEAD
    embeddings = next((name for name in family.embeddings if name in names), EMBEDDINGS)
    beside = [name for name in family.head if name.partition(".")[0] == embeddings.partition(".")[0]]
    stored = [name for name in family.head if name in names]
    others = [] if HEAD in family.head else family.head
    return embeddings, (*stored, *beside, *others, HEAD)[0]


def omitted_by_tying(config: dict[str, Any], names: Collection[str]) -> str | None:
    """A save may keep either of two tied matrices. This is the one that it left out."""
    if not ties_embeddings(config):
        return None
    if HEAD not in names:
        return HEAD
    # Other families may have their embeddings under another name.
    return EMBEDDINGS if EMBEDDINGS not in names and config.get("model_type") in LLAMA_LIKE else None


def is_size(value: object) -> TypeGuard[int]:
    return type(value) is int and value > 0


def experts_of(config: Mapping[str, Any]) -> int:
    """0 for a dense model."""
    counts = (count for key in EXPERT_COUNTS if is_size(count := config.get(key)) and count > 1)
    return max(counts, default=0)


def impossible_size(config: dict[str, Any]) -> str | None:
    wrong = (key for key in SIZES if config.get(key) and not is_size(config[key]))
    return next((f"{key} is {config[key]!r:.60}" for key in wrong), None)
