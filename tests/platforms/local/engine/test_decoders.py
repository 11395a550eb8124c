"""Every architecture against transformers' own forward pass, which has no cache to get wrong."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from modelyard.platforms.local.engine.decoders import SHARED_CACHE_TYPES
from modelyard.platforms.local.engine.loading import load
from tests.platforms.local.engine.serving import generate
from tests.support.models import FAMILIES, VOCABULARY, tiny_model, write_tokenizer

WINDOW = {"sliding_window": 6}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 16, "long_factor": [4.0] * 16}
CASES = [
    *((family, {}) for family in sorted(SHARED_CACHE_TYPES)),
    ("mistral", WINDOW),
    ("mixtral", WINDOW),
    ("phi3", WINDOW),
    ("phi3", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 64}),
    ("qwen2", MIXED | {"use_sliding_window": True}),
    ("qwen3", MIXED | {"use_sliding_window": True}),
    ("qwen3_moe", WINDOW | {"use_sliding_window": True}),
    ("gemma2", MIXED | {"attn_logit_softcapping": 0.2, "final_logit_softcapping": 2.0}),
    ("gemma3_text", MIXED),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("qwen2_moe", {}),
    ("bloom", {}),
    ("mamba", {}),
]
LONG, SHORT = list(range(40, 59)), [7, 8]


def checkpoint(folder, family, overrides):
    if family in FAMILIES:
        return tiny_model(folder, family, **overrides)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": VOCABULARY}
    config = AutoConfig.for_model(family, initializer_range=0.2, eos_token_id=2, **sizes, **overrides)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    write_tokenizer(folder)
    return folder


@torch.inference_mode()
def logprobs_after(reference, prompt, tokens):
    return reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)


@pytest.mark.parametrize(("family", "overrides"), CASES)
def test_batched_samples_have_the_logprobs_of_transformers(tmp_path, family, overrides):
    folder = checkpoint(tmp_path, family, overrides)
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    # With many end tokens, samples leave the batch at different steps.
    loaded = replace(load(str(folder)), end_tokens=frozenset(range(0, VOCABULARY, 5)))

    requests = [
        {"prompt": SHORT, "max_tokens": 10, "temperature": 0, "ignore_eos": True},
        {"prompt": LONG, "max_tokens": 10, "n": 6, "seed": 1},
        {"prompt": SHORT, "max_tokens": 10, "n": 2, "seed": 2, "ignore_eos": True},
    ]
    results = generate(loaded, *requests, prompt_tokens_per_step=8 if family in SHARED_CACHE_TYPES else None)

    [(greedy, _)] = results[0]
    assert greedy == logprobs_after(reference, SHORT, greedy).argmax(-1).tolist()
    assert len({len(tokens) for tokens, _ in results[1]}) > 1
    for request, samples in zip(requests, results, strict=True):
        for tokens, logprobs in samples:
            expected = logprobs_after(reference, request["prompt"], tokens)[range(len(tokens)), tokens]
            assert logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_the_prompt_is_read_once_for_all_samples(tmp_path):
    loaded = load(str(tiny_model(tmp_path)))
    read = []
    loaded.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))

    generate(loaded, *[{"prompt": LONG, "n": 8, "max_tokens": 3, "ignore_eos": True}] * 2)

    assert read == [2 * len(LONG), 16, 16]
