"""Adapters that PEFT itself wrote, with each option of its LoraConfig, against PEFT's own logits."""

import dataclasses
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, GPT2Config

from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from tests.quantizer.families.samples import save_sample
from tests.quantizer.jobs import edit_json, quantize
from tests.support.models import tiny_adapter, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENS = torch.arange(24).reshape(1, -1)
TABLES = ["embed_tokens", "lm_head"]
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
UNGATED = ["experts.up_proj", "experts.down_proj"]
# `family`, `tied` and `vocabulary` describe the model, and the rest is LoraConfig's.
MERGED = [
    {"target_modules": "all-linear", "exclude_modules": ["k_proj"], "lora_dropout": 0.1},
    {"target_modules": r".*\.1\..*_proj", "use_rslora": True},
    {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"^model\.layers\.0\..*down_proj": 3}},
    {"layers_to_transform": [1], "layers_pattern": "layers"},
    {"bias": "all", "family": "qwen2"},
    {"bias": "lora_only", "lora_bias": True, "target_modules": ["q_proj"], "family": "qwen2"},
    {"use_dora": True, "target_modules": ["q_proj", *TABLES]},
    {"target_modules": TABLES, "vocabulary": 330},
    {"target_modules": TABLES, "tied": True},
    {"target_modules": ["q_proj", "embed_tokens"], "tied": True, "ensure_weight_tying": True},
    {"modules_to_save": [*TABLES, "input_layernorm"], "vocabulary": 330},
    {"modules_to_save": TABLES, "tied": True, "vocabulary": 330},
    {"modules_to_save": ["embed_tokens"], "tied": True, "ensure_weight_tying": True, "family": "gemma2"},
    {"trainable_token_indices": [3, 7], "tied": True},
    {"trainable_token_indices": [3, 325], "tied": True, "vocabulary": 330},
    {"trainable_token_indices": {"embed_tokens": [5], "lm_head": [9, 2]}},
    {"target_modules": ["q_proj"], "target_parameters": EXPERTS, "family": "qwen3_moe"},
    {"target_modules": ["gate", "w1", "w2", "w3"], "family": "mixtral"},
    {
        "target_modules": ["q_proj"],
        "target_parameters": ["down_proj.weight", "up_proj.weight"],
        "alpha_pattern": {"down_proj.weight": 32},
    },
    {"velora_config": {"num_groups": 4}},
    {"monteclora_config": peft.MontecloraConfig()},
    {"init_lora_weights": "eva", "eva_config": peft.EvaConfig()},
    *({"init_lora_weights": start} for start in (False, "gaussian", "orthogonal", "mica", "nora")),
]
REFUSED = [
    {"layer_replication": [[0, 2], [1, 2]]},
    {"alora_invocation_tokens": [1]},
    {"arrow_config": {"top_k": 1}},
    {"use_qalora": True, "qalora_group_size": 8},
    {"use_bdlora": {"nblocks": 2}},
    {"kasa_config": {"beta": 1}},
    {"init_lora_weights": "loftq", "loftq_config": {"loftq_bits": 4}},
    {"init_lora_weights": "corda", "corda_config": {}},
    {"init_lora_weights": "astra", "astra_config": {}},
    {"init_lora_weights": "lora_ga", "lora_ga_config": {}},
    *({"init_lora_weights": start} for start in ("olora", "pissa_niter_4")),
]


def trained(base, folder, vocabulary=None, **options):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base)
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    defaults = {"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "down_proj"]}
    model = peft.get_peft_model(model, peft.LoraConfig(**defaults | options)).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) / 20
    model.save_pretrained(folder)
    return model


@torch.no_grad()
def assert_like_peft(base, folder, **options):
    model = trained(base, folder / "adapter", **options)
    expected = model(TOKENS).logits

    manifest = quantize(folder / "adapter", folder / "out", "none").manifest

    actual = AutoModelForCausalLM.from_pretrained(folder / "out")(TOKENS).logits
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)
    assert "target_modules" not in manifest.notes
    # PEFT's merge adds the factors of two tied matrices to both, which is not the model that was trained.
    if not (model.config.tie_word_embeddings and "embed_tokens" in options.get("target_modules", ())):
        torch.testing.assert_close(actual, model.merge_and_unload()(TOKENS).logits, atol=2e-4, rtol=0)


@pytest.mark.parametrize("options", MERGED, ids=",".join)
def test_the_merged_model_predicts_what_peft_does(options, tmp_path):
    options = dict(options)
    family, tied = options.pop("family", "llama"), options.pop("tied", False)
    base = tiny_model(tmp_path / "base", family, dtype="float32", tie_word_embeddings=tied)

    assert_like_peft(base, tmp_path, **options)


def test_factors_are_merged_into_experts_that_are_stored_stacked(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny_model(tmp_path / "split", "qwen3_moe", dtype="float32"))
    model.save_pretrained(tmp_path / "base", save_original_format=False)

    assert_like_peft(tmp_path / "base", tmp_path, target_modules=[], target_parameters=EXPERTS)


UNSLOTH = {"unsloth_fixed": True}


def layouts(**by_parameter):
    parameters = {name: {"lora_B_layout": layout} for name, layout in by_parameter.items()}
    return {"unsloth_fused_expert_lora": {"parameters": parameters}}


@pytest.fixture(scope="module")
def on_experts(tmp_path_factory):
    """PEFT's adapter, and the files of its merge."""
    folder = tmp_path_factory.mktemp("experts")
    base = tiny_model(folder / "base", "qwen3_moe", dtype="float32")
    trained(base, folder / "adapter", target_modules=[], target_parameters=EXPERTS)
    return folder / "adapter", quantize(folder / "adapter", folder / "out", "none").manifest.files


@pytest.mark.parametrize(
    ("marks", "regrouped"),
    [
        ({"auto_mapping": UNSLOTH}, ("experts.lora_B", "base_layer.lora_B")),
        ({"lora_B_layout": "grouped_by_expert"}, ("experts.lora_B", "base_layer.lora_B")),
        (layouts(gate_up_proj="rank_major", down_proj="grouped_by_expert"), ("experts.lora_B",)),
        ({"auto_mapping": UNSLOTH | layouts(gate_up_proj="rank_major", down_proj="rank_major")}, ()),
    ],
)
def test_unsloths_order_of_the_experts_columns_is_followed(marks, regrouped, on_experts, tmp_path):
    adapter = shutil.copytree(on_experts[0], tmp_path / "adapter")
    edit_json(adapter / "adapter_config.json", **marks)
    factors = load_file(adapter / "adapter_model.safetensors")
    for name, up in factors.items():
        if name.removesuffix(".weight").endswith(regrouped):
            factors[name] = up.unflatten(1, (4, -1)).mT.flatten(1)
    save_file(factors, adapter / "adapter_model.safetensors")

    manifest = quantize(adapter, tmp_path / "out", "none").manifest

    assert (manifest.files, manifest.output_version) == (on_experts[1], 4 if regrouped else 1)
    earlier = quantize(adapter, tmp_path / "earlier", "none", output_version=3).manifest
    assert (earlier.files == manifest.files) == (earlier.key == manifest.key) == (not regrouped)


def test_experts_whose_order_differs_between_layers_are_refused(on_experts, tmp_path):
    adapter = shutil.copytree(on_experts[0], tmp_path / "adapter")
    edit_json(adapter / "adapter_config.json", **layouts(down_proj="mixed"))

    with pytest.raises(BadInput, match="lora_B_layout 'mixed' for down_proj"):
        quantize(adapter, tmp_path / "out")


def test_matrices_that_are_stored_transposed_are_merged_so(tmp_path):
    config = GPT2Config(vocab_size=64, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "base")

    assert_like_peft(
        tmp_path / "base", tmp_path, target_modules=["c_attn"], fan_in_fan_out=True, use_dora=True
    )


@pytest.mark.parametrize("options", REFUSED, ids=",".join)
def test_an_option_that_means_something_else_is_refused_by_name(options, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", tiny_model(tmp_path / "base"), **options)

    with pytest.raises(BadInput, match=f"uses {next(iter(options))}"):
        quantize(adapter, tmp_path / "out")


def test_every_option_of_this_peft_is_covered():
    options = {field.name for field in dataclasses.fields(peft.LoraConfig)}
    general = {field.name for field in dataclasses.fields(peft.PeftConfig)}
    elsewhere = {"r", "lora_alpha", "fan_in_fan_out"}
    only_in_training = {"runtime_config", "megatron_config", "megatron_core"}

    assert not options.difference(general, elsewhere, only_in_training, *MERGED, *REFUSED)


def test_an_adapter_with_added_tokens_is_merged_into_a_model_with_a_tower(tmp_path):
    save_sample(tmp_path / "sample", "gemma3")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "sample", dtype=torch.float32)
    model.save_pretrained(tmp_path / "base")
    vocabulary = model.config.text_config.vocab_size + 8

    assert_like_peft(tmp_path / "base", tmp_path, modules_to_save=TABLES, vocabulary=vocabulary)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("nemotron_h", {"target_modules": ["q_proj", "in_proj"], "target_parameters": UNGATED}),
        ("nemotron_h", {"target_modules": [], "target_parameters": UNGATED[:1]}),
        ("granitemoe", {"target_modules": ["q_proj"], "target_parameters": EXPERTS}),
        ("laguna", {"target_modules": "all-linear"}),
        (
            "gpt_neox",
            {"target_modules": ["dense"], "modules_to_save": ["embed_in", "lm_head"], "vocabulary": 330},
        ),
        ("bloom", {"target_modules": ["dense"], "modules_to_save": ["lm_head"]}),
    ],
)
def test_factors_reach_a_base_whose_files_have_other_names_than_its_modules(family, options, tmp_path):
    save_sample(tmp_path / "base", family)

    assert_like_peft(tmp_path / "base", tmp_path, **options)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("sarvam_moe", {"target_modules": ["k_proj", "v_proj"], "use_dora": True}),
        ("hrm_text", {"target_modules": "all-linear"}),
    ],
)
def test_factors_are_merged_into_their_rows_of_a_matrix_that_is_stored_joined(family, options, tmp_path):
    save_sample(tmp_path / "base", family)

    assert_like_peft(tmp_path / "base", tmp_path, **options)


def test_factors_for_a_second_stack_of_layers_go_there_under_a_new_key(tmp_path):
    save_sample(tmp_path / "base", "hrm_text")

    assert_like_peft(tmp_path / "base", tmp_path, target_modules=["o_proj"])
    assert inspect_model(str(tmp_path / "adapter")).output_version == 4


def test_factors_of_a_joined_matrix_are_refused_if_the_config_does_not_say_where_they_go(tmp_path):
    save_sample(tmp_path / "base", "sarvam_moe")
    trained(tmp_path / "base", tmp_path / "adapter", target_modules=["q_proj"])
    edit_json(tmp_path / "base/config.json", num_key_value_heads=None)

    with pytest.raises(BadInput, match="q_proj, which transformers cuts or joins"):
        quantize(tmp_path / "adapter", tmp_path / "out")


def test_unsloths_factors_for_single_experts_are_merged_into_the_stacked_tensor(tmp_path):
    save_sample(tmp_path / "base", "gpt_oss")
    trained(tmp_path / "base", tmp_path / "adapter", target_modules=["q_proj"])
    stacked = "model.layers.1.mlp.experts.down_proj"
    expected, factors = load_file(tmp_path / "base/model.safetensors")[stacked], {}
    for expert in (1, 3):
        down, up = torch.randn(4, 256), torch.randn(256, 4)
        factors |= {f"{stacked}s.{expert}.lora_A.weight": down, f"{stacked}s.{expert}.lora_B.weight": up}
        expected[expert] += 2 * (up @ down).T
    save_file(factors, tmp_path / "adapter/adapter_model.safetensors")

    quantize(tmp_path / "adapter", tmp_path / "out", "none")

    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors")[stacked], expected)
