"""From a folder or a Hub repo to a float32 model that holds the checkpoint's weights and no others."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedConfig, PreTrainedModel

from modelyard.errors import BadInput, ModelyardError
from modelyard.submissions.intake.dimensions import longest_context
from quantizer.dequantize import DequantizedTensors
from quantizer.families.definition import auto_class, text_model_of
from quantizer.families.family import Family
from quantizer.families.table import listed_family
from quantizer.stores.hub import HubRepo

CONTEXT_WHEN_UNSTATED = 2048
QUANTIZATION_TENSORS = ("weight_scale", "weight_zero_point", "weight_g_idx")


@dataclass(frozen=True)
class Loaded:
    model: PreTrainedModel
    tokenizer: Tokenizer
    is_classifier: bool
    max_model_len: int
    vocabulary_size: int
    longest_token: int
    special_tokens: frozenset[int]
    end_tokens: frozenset[int]


def load(source: str, *, revision: str = "main", max_model_len: int | None = None) -> Loaded:
    transformers.logging.disable_progress_bar()
    is_folder = Path(source).exists() or source.startswith(("/", "."))
    if is_folder and not Path(source, "config.json").is_file():
        raise BadInput(f"{source} has no config.json. Give a checkpoint's folder or a Hub repo.")
    try:
        return read(source, revision, max_model_len)
    except BadInput:
        raise
    except Exception as error:  # transformers, safetensors and the Hub each have their own
        raise ModelyardError(f"{source} cannot be loaded: {type(error).__name__}: {error}") from error


def read(source: str, revision: str, max_model_len: int | None) -> Loaded:
    config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.architectures or [])
    wrapper = AutoTokenizer.from_pretrained(source, revision=revision, config=config, trust_remote_code=False)
    tokenizer = backend_of(wrapper, source)

    context = context_length(config.get_text_config())
    if is_classifier:
        # RoBERTa's config counts two positions that no token can have, and its tokenizer does not.
        context = min(context, wrapper.model_max_length)
    if max_model_len and max_model_len > context:
        raise BadInput(f"--max-model-len is {max_model_len}, but {source} can take {context} tokens at most.")

    model = read_weights(source, revision, config, is_classifier)
    ends = [] if is_classifier else [wrapper.eos_token_id, *configured_ends(source, revision, model)]
    size = config.get_text_config().vocab_size
    added = tokenizer.get_added_tokens_decoder()
    return Loaded(
        model=model,
        tokenizer=tokenizer,
        is_classifier=is_classifier,
        max_model_len=max_model_len or context,
        vocabulary_size=size,
        longest_token=max(map(len, tokenizer.get_vocab())),
        special_tokens=frozenset(token for token in added if added[token].special),
        end_tokens=frozenset(token for token in ends if token is not None and token < size),
    )


def backend_of(wrapper: Any, source: str) -> Tokenizer:
    # Finding no tokenizer files, transformers makes up a tokenizer of special tokens alone.
    tokenizer: Tokenizer | None = getattr(wrapper, "backend_tokenizer", None)
    if tokenizer is None or tokenizer.get_vocab_size() <= len(wrapper.all_special_ids) + 1:
        raise BadInput(f"{source} has no tokenizer that the CPU engine can read. Add its tokenizer.json.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def context_length(config: PreTrainedConfig) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this, transformers changes the frequencies of the whole batch, under keys already cached.
        return int(rope["original_max_position_embeddings"])
    aliased = {"max_position_embeddings": getattr(config, "max_position_embeddings", None)}
    return longest_context(config.to_dict() | aliased) or CONTEXT_WHEN_UNSTATED


def configured_ends(source: str, revision: str, model: PreTrainedModel) -> list[int | None]:
    try:
        ends = GenerationConfig.from_pretrained(source, revision=revision).eos_token_id
    except OSError:
        ends = model.generation_config.eos_token_id
    return ends if isinstance(ends, list) else [ends]


def read_weights(
    source: str, revision: str, config: PreTrainedConfig, is_classifier: bool
) -> PreTrainedModel:
    auto = _auto_class(config, is_classifier)
    if not auto:
        raise BadInput(f"{source} ({config.model_type}) is neither a causal language model nor a classifier.")
    options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
    if quantization := getattr(config, "quantization_config", None):
        if (method := quantization.get("quant_method")) != "compressed-tensors":
            raise BadInput(f"{source} is quantized with {method}. Give the unquantized model or an artifact.")
        del config.quantization_config
        folder = (
            source if Path(source).is_dir() else HubRepo(source, revision).fetch("*.json", "*.safetensors")
        )
        weights = dict(DequantizedTensors(folder))
        if (family := listed_family(config.to_dict())) and family.transposed:
            _stack_experts(weights, family)
        with torch.device("meta"):
            blank = auto.from_config(config, trust_remote_code=False)
        options["config"] = blank.config
        model, report = type(blank).from_pretrained(None, state_dict=weights, **options)
    else:
        model, report = auto.from_pretrained(source, revision=revision, trust_remote_code=False, **options)

    # transformers fills a gap with random numbers, and casts quantized weights without their scales.
    if missing := sorted(report["missing_keys"]):
        raise BadInput(f"{source} lacks {len(missing)} of the model's tensors, such as {missing[0]}.")
    if unused := sorted(name for name in report["unexpected_keys"] if name.endswith(QUANTIZATION_TENSORS)):
        raise BadInput(f"{source} has {unused[0]}, of a quantization that the CPU engine cannot undo.")
    return cast(PreTrainedModel, model if is_classifier else text_model_of(model))


def _auto_class(config: PreTrainedConfig, is_classifier: bool) -> Any:
    if not is_classifier:
        return auto_class(config)
    known = type(config) in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    return transformers.AutoModelForSequenceClassification if known else None


def _stack_experts(weights: dict[str, torch.Tensor], family: Family) -> None:
    """transformers stacks the experts of other families itself."""
    for stacked, parts in family.fused.items():
        ending = parts[0].replace("#", "0")
        for layer in [name.removesuffix(ending) for name in weights if name.endswith(ending)]:
            experts: list[torch.Tensor] = []
            while (names := [layer + part.replace("#", str(len(experts))) for part in parts])[0] in weights:
                experts.append(torch.cat([weights.pop(name) for name in names]).T)
            weights[layer + stacked] = torch.stack(experts)
