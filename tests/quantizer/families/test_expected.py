"""What intake knows of each family's tensors. The judge is transformers' own model, on the meta device."""

import json

import pytest
import torch
from transformers import CONFIG_MAPPING
from transformers.core_model_loading import revert_weight_conversion

from quantizer.checkpoint.wrappers import other_heads
from quantizer.families.definition import auto_class
from quantizer.families.expected import EXPECTED, doubts
from quantizer.families.table import listed_family
from tests.quantizer.families.samples import tiny_config
from tests.quantizer.families.variants import variants_of
from tests.quantizer.families.write_expected import expected_of
from tests.support.models import FAMILIES, model_config, tensor_shapes

ENTRIES = json.loads(EXPECTED.read_text())


def saved(family, **changes):
    """The config and the shapes of a sample whose language model's config has these changes."""
    values = tiny_config(family).to_dict()
    values.get("text_config", values).update(changes)
    config = CONFIG_MAPPING[family].from_dict(values)
    with torch.device("meta"):
        model = auto_class(config).from_config(config)
    tensors = {name: t for name, t in model.state_dict().items() if name not in model.all_tied_weights_keys}
    return values, {name: tuple(t.shape) for name, t in revert_weight_conversion(model, tensors).items()}


def refusal(config, shapes):
    return next((each.missing or each.misfit for each in doubts(config, shapes) if each.is_certain), None)


def without(shapes, *parts):
    return {name: shape for name, shape in shapes.items() if not any(part in name for part in parts)}


def assert_each_is_missed(config, shapes, names):
    assert not list(doubts(config, shapes))
    assert {name for name in names if refusal(config, without(shapes, name)) != name} == set()


@pytest.mark.parametrize("family", FAMILIES)
def test_whichever_tensor_is_missing_is_named(family):
    shapes = tensor_shapes(config := model_config(family))

    assert_each_is_missed(config, shapes, shapes)


@pytest.mark.parametrize("family", ["deepseek_v3", "falcon_h1", "gpt_neox", "mistral3"])
def test_so_it_is_in_every_kind_of_family(family):
    config, shapes = saved(family)

    assert_each_is_missed(config, shapes, without(shapes, "e_score_correction_bias", "vision", "projector"))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("deepseek_v3", {"q_lora_rank": None, "attention_bias": True, "first_k_dense_replace": 0}),
        ("falcon_h1", {"mamba_conv_bias": False, "projectors_bias": True, "mamba_d_conv": 3}),
        ("granite", {"tie_word_embeddings": True, "mlp_bias": True, "num_key_value_heads": 1}),
        ("llava", {"model_type": "olmo"}),  # Llama's tensors without its norms.
    ],
)
def test_a_sound_model_that_differs_from_its_sample_raises_no_doubt(family, changes):
    assert not any(doubt.is_certain or doubt.misfit for doubt in doubts(*saved(family, **changes)))


def test_a_left_out_tower_and_layers_for_speculative_decoding_are_not_missed():
    config, shapes = saved("mistral3")
    extra = {"language_model.model.layers.2.mlp.up_proj.weight": (8, 8), "mtp.fc.weight": (8, 8)}

    assert refusal(config, without(shapes, "vision", "projector") | extra) is None


@pytest.mark.parametrize(
    ("family", "changes", "problem"),
    [
        ("olmoe", {"num_experts": 8}, "num_experts is 8, but"),
        (
            "olmoe",
            {"num_local_experts": 2},
            "num_experts is 2, but model.layers.0.mlp.gate.weight is [4, 256]",
        ),
        ("granite", {"mlp_bias": True}, "model.layers.0.mlp.down_proj.bias"),
        ("qwen2", {"num_key_value_heads": 1}, "num_key_value_heads * head_dim is 128, but"),
        ("deepseek_v3", {"kv_lora_rank": 64}, "kv_lora_rank is 64, but"),
    ],
)
def test_a_config_that_calls_for_other_tensors_is_named(family, changes, problem):
    config, shapes = saved(family)

    assert refusal(config | changes, shapes).startswith(problem)


def test_a_gap_among_the_layers_is_named():
    shapes = tensor_shapes(config := model_config("llama"))

    gapped = {name.replace(".1.", ".2."): shape for name, shape in shapes.items()}

    assert refusal(config, gapped).startswith("model.layers.1.")


def test_what_may_be_another_design_is_left_to_transformers():
    shapes = without(tensor_shapes(config := model_config("qwen3")), "1.self_attn.q_norm")
    renamed = shapes | {"model.layers.1.self_attn.query_norm.weight": (32,)}

    for found in (doubts(config, renamed), doubts(config | {"layer_types": ["novel"] * 2}, shapes)):
        assert [doubt.is_certain for doubt in found] == [False]


def test_only_heads_are_taken_for_heads():
    config, shapes = saved("mistral3")
    heads = {"score.weight": "score", "language_model.reward_head.0.weight": "reward_head"}

    assert other_heads(config, [*shapes, *heads, "mtp_head.weight", "sound_encoder.fc.weight"]) == heads
    assert other_heads({"model_type": "novel"}, ["score.weight", "hc_head.weight"]) == {
        "score.weight": "score"
    }


def test_the_file_is_what_transformers_gives():
    assert all(listed_family({"model_type": family}) for family in ENTRIES)
    assert expected_of("qwen2", variants_of("qwen2")) == ENTRIES["qwen2"], "Run `make families-table`."
