"""A spread of families. `make test-families` tries them all."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from quantizer.dequantize import DequantizedTensors
from quantizer.errors import BadInput
from quantizer.families import table
from quantizer.inspection import inspect_model
from quantizer.schemes import Scheme
from tests.quantizer.families.samples import IN_VLLM, generative_families, save_sample
from tests.quantizer.families.trial import (
    distance,
    sample_logits,
    try_check,
    try_engine,
    try_family,
    try_schemes,
)
from tests.quantizer.families.write_table import entry_of, relabelled_entries
from tests.quantizer.jobs import edit_json, edit_tensors, quantize

ENTRIES = json.loads(table.TABLE.read_text())
KINDS = {
    "tower": lambda entry: len(entry["stacks"]) > 1,
    "latent attention": lambda entry: "self_attn.kv_b_proj.weight" in entry["linear"],
    "recurrent layers": lambda entry: any("conv1d" in part for part in entry.get("kept", [])),
    "joined weights": lambda entry: entry.get("converted") and entry["linear"] and "unloadable" not in entry,
    "kept experts": lambda entry: "mlp.experts.down_proj" in entry.get("kept", []) and "fused" not in entry,
}


def plainest(is_of_kind):
    """Of the families that vLLM has too, the one with the fewest kinds of tensor."""
    families = [
        name for name in generative_families(IN_VLLM) if name in ENTRIES and is_of_kind(ENTRIES[name])
    ]
    return min(families, key=lambda name: len(json.dumps(ENTRIES[name])))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_family_is_quantized_checked_and_served_as_the_table_says(kind, tmp_path):
    family = plainest(KINDS[kind])

    outcome = try_family(tmp_path, family, ["w8a8"])

    assert not outcome.refusals
    assert entry_of(family) == ENTRIES[family], "Run `make families-table`."


def test_transposed_experts_are_quantized_one_by_one_and_stacked_again_to_serve(tmp_path):
    expected = sample_logits(tmp_path / "source", "llama4_text")

    assert not try_schemes(tmp_path, expected, ["w8a8"]).kept_experts
    assert "model.layers.1.feed_forward.experts.3.up_proj.weight_packed" in tensors_of(tmp_path / "w8a8")
    try_check(tmp_path)
    try_engine(tmp_path, expected)


@pytest.fixture(scope="module")
def only_stacked(tmp_path_factory):
    """A sample whose experts transformers loads only stacked, as transformers 5 saves it, and its logits."""
    folder = tmp_path_factory.mktemp("stacked") / "source"
    return folder, sample_logits(folder, "qwen3_vl_moe")


def test_experts_that_load_only_stacked_are_quantized_under_a_text_only_familys_name(only_stacked):
    source, expected = only_stacked

    outcome = try_schemes(source.parent, expected, ["w8a8"])

    assert not outcome.refusals
    assert not outcome.kept_experts
    assert config_of(source.parent / "w8a8")["text_config"]["model_type"] == "qwen3_moe"
    assert inspect_model(str(source)).expert_groups[Scheme.W8A8] == 1
    try_check(source.parent)
    try_engine(source.parent, expected)


def test_a_family_takes_only_the_name_of_one_with_the_same_tensors():
    entries = {name: ENTRIES[name] for name in ("qwen3_vl_moe", "muse_spark", "olmoe", "qwen3_moe")}
    pair = "qwen3_vl_moe+qwen3_moe"
    assert relabelled_entries(entries) == {pair: ENTRIES[pair]}, "Run `make families-table`."

    entries["olmoe"] = entries.pop("qwen3_moe")  # The same names, but wider norms.
    assert not relabelled_entries(entries)


def streamed(source, hub, dest, scheme="w8a8"):
    """Quantizes the folder from a Hub. Returns the number of requests for its tensors."""
    hub.repos[f"acme/{source.name}"] = source
    hub.requests.clear()
    quantize(f"acme/{source.name}", dest, scheme, stream=True)
    _header, *reads = [request for request in hub.requests if request.file == "model.safetensors"]
    return len(reads)


@pytest.mark.parametrize("scheme", ["fp8", "none"])
def test_experts_that_were_published_transposed_give_the_same_artifact_from_one_request(
    scheme, only_stacked, hub, tmp_path
):
    saved, _ = only_stacked
    published = shutil.copytree(saved, tmp_path / "transposed")
    edit_tensors(
        published, {name: each.mT for name, each in tensors_of(saved).items() if ".experts." in name}
    )

    expected, artifact = tmp_path / "expected", tmp_path / "artifact"

    assert streamed(saved, hub, expected, scheme) == 1
    assert streamed(published, hub, artifact, scheme) == 1

    assert "model.language_model.layers.1.mlp.experts.3.up_proj.weight" in tensors_of(artifact)
    torch.testing.assert_close(tensors_of(artifact), tensors_of(expected), rtol=0, atol=0)


def test_transposed_experts_in_block_fp8_are_copied_as_they_are_or_quantized_again(
    only_stacked, hub, tmp_path
):
    saved, _ = only_stacked
    source = shutil.copytree(saved, tmp_path / "source")
    stacked = {name: each.mT for name, each in tensors_of(saved).items() if ".experts." in name}
    codes = {name: (each * 1024).to(torch.float8_e4m3fn) for name, each in stacked.items()}
    scales = {f"{n}_scale_inv": torch.full_like(t[:, ::128, ::128], 1 / 1024) for n, t in stacked.items()}
    edit_tensors(source, codes | scales)
    edit_json(
        source / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [128] * 2}
    )

    copy = quantize(source, tmp_path / "copy", "none").manifest
    requests = streamed(source, hub, tmp_path / "again")

    assert requests < 8  # The number of experts in its two layers.
    assert config_of(tmp_path / "copy") == config_of(source)
    assert copy.output_version == inspect_model(str(source)).output_version
    experts = "model.language_model.layers.1.mlp.experts"
    again = DequantizedTensors(tmp_path / "again")[f"{experts}.3.up_proj.weight"]
    assert distance(again, tensors_of(saved)[f"{experts}.gate_up_proj"][3, 128:]) < 0.05


def test_an_earlier_output_version_keeps_the_experts_and_its_key(only_stacked, tmp_path):
    source, _ = only_stacked

    before, after = (quantize(source, tmp_path / str(n), output_version=n).manifest for n in (3, 4))

    assert (before.output_version, after.output_version) == (1, 4)
    assert before.key != after.key
    assert (list(before.notes), list(after.notes)) == (["experts"], ["text_config"])
    assert config_of(tmp_path / "3")["text_config"] == config_of(source)["text_config"]
    assert not any(".experts." in name for name in before.tensor_errors)


@pytest.mark.parametrize("scheme", ["w8a8", "w4a16"])
def test_experts_are_quantized_beside_matrices_that_transformers_cuts(scheme, tmp_path):
    expected = sample_logits(tmp_path / "source", "sarvam_moe")

    outcome = try_schemes(tmp_path, expected, [scheme])

    assert outcome.shares[scheme] < 3 / 4
    tensors = tensors_of(tmp_path / scheme)
    assert tensors["model.layers.1.attention.query_key_value.weight"].dtype == torch.int8
    assert "model.layers.1.mlp.experts.0.up_proj.weight_packed" in tensors


def test_experts_beside_convolutions_that_transformers_joins_have_8_bits_or_are_kept(tmp_path):
    expected = sample_logits(tmp_path / "source", "kimi_linear")

    outcome = try_schemes(tmp_path, expected, ["w8a8", "w4a16"])

    assert outcome.shares["w8a8"] < 3 / 4
    assert outcome.kept_experts == ["w4a16"]


@pytest.fixture(scope="module")
def qianfan(tmp_path_factory):
    """The sample's folder and its model."""
    folder = tmp_path_factory.mktemp("qianfan")
    return folder, save_sample(folder, "qianfan_ocr")


def test_a_towers_matrices_that_transformers_cuts_get_8_bits_and_the_rest_is_kept(qianfan, tmp_path):
    source, original = qianfan

    manifest = quantize(source, tmp_path / "out", "w4a16").manifest

    cut = "vision_model.encoder.layers.0.attn.qkv.weight"
    assert [name for name in manifest.tensor_errors if not name.startswith("language_model.")] == [cut]
    assert list(manifest.notes) == [cut]
    assert entry_of("qianfan_ocr") == ENTRIES["qianfan_ocr"], "Run `make families-table`."
    loaded, report = type(original).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    loaded.hf_quantizer.compressor.decompress_model(loaded)
    for name, expected in original.model.vision_tower.named_parameters():
        torch.testing.assert_close(loaded.model.vision_tower.get_parameter(name), expected, rtol=0, atol=1e-3)


def test_layers_that_transformers_saves_under_another_name_get_the_published_one(qianfan, tmp_path):
    source, _ = qianfan

    before = quantize(source, tmp_path / "before", "none", output_version=3).manifest
    after = quantize(source, tmp_path / "after", "none").manifest

    assert "language_model.model.encoder.layers.0.mlp.up_proj.weight" in tensors_of(tmp_path / "before")
    assert "language_model.model.layers.0.mlp.up_proj.weight" in tensors_of(tmp_path / "after")
    assert (before.output_version, after.output_version) == (1, 4)
    assert inspect_model(str(tmp_path / "after")).output_version == 1


def test_experts_that_are_transposed_under_a_name_of_their_own_give_the_same_artifact(tmp_path):
    stacked = save_sample(saved := tmp_path / "saved", "nemo_speechlm").state_dict()
    published = shutil.copytree(saved, tmp_path / "published")
    tensors = {name: each for name, each in tensors_of(saved).items() if ".experts." not in name}
    for stored, loaded in (("gate_and_up_projs", "up_proj"), ("down_projs", "down_proj")):
        experts = stacked[f"model.language_model.layers.1.mixer.experts.{loaded}"]
        tensors[f"llm.model.layers.1.mixer.experts.{stored}"] = experts.mT.contiguous()
    save_file(tensors, published / "model.safetensors")

    quantize(saved, expected := tmp_path / "expected")
    quantize(published, artifact := tmp_path / "artifact")

    assert "llm.model.layers.1.mixer.experts.3.up_proj.weight_packed" in tensors_of(artifact)
    torch.testing.assert_close(tensors_of(artifact), tensors_of(expected), rtol=0, atol=0)
    assert config_of(artifact) == config_of(expected)
    assert inspect_model(str(published)).artifact_bytes == inspect_model(str(saved)).artifact_bytes


def test_the_matrices_that_vllm_builds_unquantized_are_kept_under_a_new_key(tmp_path):
    save_sample(tmp_path / "source", "mistral_large4")

    manifest = quantize(tmp_path / "source", tmp_path / "out").manifest

    attention = {name.split(".")[-2] for name in manifest.tensor_errors if ".attention." in name}
    assert (attention, manifest.output_version) == ({"wq", "wo"}, 4)


def test_a_class_is_known_under_its_makers_spelling(with_tower, tmp_path):
    source = shutil.copytree(with_tower, tmp_path / "source")
    edit_json(source / "config.json", architectures=["Mistral_3ForConditionalGeneration"])

    assert inspect_model(str(source)).refusals == {}
    assert {"phimoe", "kimi_k25"} <= set(generative_families(IN_VLLM))


def test_a_family_that_vllm_loads_only_in_its_makers_quantization_is_refused_by_name(tmp_path):
    save_sample(tmp_path, "muse_spark")

    facts = inspect_model(str(tmp_path))

    assert list(facts.artifact_bytes) == [Scheme.NONE]
    with pytest.raises(BadInput, match=r"MuseSpark\w+, which cannot be quantized.* quantization none"):
        facts.size_under(Scheme.FP8)


def test_a_family_whose_code_reads_its_weights_while_loading_is_packed_too(tmp_path):
    expected = sample_logits(tmp_path / "source", "falcon")

    assert not try_schemes(tmp_path, expected, ["w4a16"]).refusals
    assert "transformer.h.0.mlp.dense_4h_to_h.weight_packed" in tensors_of(tmp_path / "w4a16")


def test_a_language_model_that_is_published_without_a_prefix_gets_none(tmp_path):
    save_sample(tmp_path / "source", "cosmos3_edge")

    assert (
        "layers.0.self_attn.to_q.weight"
        in quantize(tmp_path / "source", tmp_path / "out").manifest.tensor_errors
    )


def test_a_makers_own_class_needs_no_code_where_transformers_has_its_family(tmp_path):
    expected = sample_logits(tmp_path / "source", "internlm3")
    code = {"AutoModelForCausalLM": "modeling_internlm3.InternLM3ForCausalLM"}
    edit_json(tmp_path / "source/config.json", architectures=["InternLM3ForCausalLM"], auto_map=code)

    assert not try_schemes(tmp_path, expected, ["w8a8"]).refusals

    edit_json(tmp_path / "source/config.json", architectures=["InternLM3WithRecallForCausalLM"])
    with pytest.raises(BadInput, match="needs code from its repo"):
        inspect_model(str(tmp_path / "source"))


def test_a_towers_bound_may_be_infinite_but_not_nan(with_tower, tmp_path):
    source = shutil.copytree(with_tower, tmp_path / "source")
    edit_tensors(source, {"vision_tower.input_max": torch.tensor(torch.inf)})
    quantize(source, tmp_path / "out")
    assert tensors_of(tmp_path / "out")["vision_tower.input_max"].isposinf()

    edit_tensors(source, {"vision_tower.input_max": torch.tensor(torch.nan)})
    with pytest.raises(BadInput, match=r"input_max .* holds NaN"):
        quantize(source, tmp_path / "refused")


def test_towers_inside_the_decoder_are_kept():
    assert ENTRIES["phi4_multimodal"]["stacks"] == entry_of("phi4_multimodal")["stacks"] == ["model.layers"]


def tensors_of(folder):
    return load_file(folder / "model.safetensors")


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize("family", ["qwen3_moe", "mixtral", "granitemoe"])
def test_experts_that_were_saved_fused_give_the_same_artifact(family, tmp_path):
    model = save_sample(tmp_path / "published", family)
    model.save_pretrained(tmp_path / "fused", save_original_format=False)
    model.config.save_pretrained(tmp_path / "pickled")
    torch.save(model.state_dict(), tmp_path / "pickled/pytorch_model.bin")  # As zero_to_fp32.py leaves it.

    quantize(tmp_path / "published", expected := tmp_path / "expected")

    for source in ("fused", "pickled"):
        quantize(tmp_path / source, artifact := tmp_path / f"of-{source}")
        torch.testing.assert_close(tensors_of(artifact), tensors_of(expected), rtol=0, atol=0)
        assert config_of(artifact) == config_of(expected)


@pytest.fixture(scope="module")
def with_tower(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tower")
    save_sample(folder, "mistral3")
    return folder


def test_a_family_that_the_table_lacks_is_estimated_and_then_built_alike(with_tower, tmp_path, monkeypatch):
    listed = quantize(with_tower, tmp_path / "listed").manifest
    size = inspect_model(str(with_tower)).size_under(Scheme.W8A8)

    monkeypatch.setattr(table, "_entries", dict)

    assert inspect_model(str(with_tower)).size_under(Scheme.W8A8) == size
    assert quantize(with_tower, tmp_path / "unlisted").manifest.files == listed.files
    assert all(name.startswith("language_model.") for name in listed.tensor_errors)


def test_a_large_projector_is_not_taken_for_the_layers_of_such_a_family(with_tower, tmp_path, monkeypatch):
    source = shutil.copytree(with_tower, tmp_path / "source")
    projector = {"mm_projector.proj.0.weight": torch.ones(2048, 2048)}
    save_file(tensors_of(source) | projector, source / "model.safetensors")
    monkeypatch.setattr(table, "_entries", dict)

    assert inspect_model(str(source)).refusals == {}


def test_a_head_that_was_trained_apart_is_untied_under_a_tower_too(with_tower, tmp_path):
    source = shutil.copytree(with_tower, tmp_path / "source")
    head = {"language_model.lm_head.weight": torch.ones(320, 256)}
    save_file(tensors_of(source) | head, source / "model.safetensors")
    edit_json(source / "config.json", tie_word_embeddings=True)

    quantize(source, tmp_path / "out")

    config = config_of(tmp_path / "out")
    assert config["tie_word_embeddings"] is config["text_config"]["tie_word_embeddings"] is False
    assert tensors_of(tmp_path / "out")["language_model.lm_head.weight"].eq(1).all()


def test_a_family_in_the_table_is_quantized_without_torch(with_tower, tmp_path):
    script = f"""
import sys
from quantizer.cli import main
assert main([{str(with_tower)!r}, {str(tmp_path)!r}, "--device", "cpu"]) == 0
assert not sys.modules.keys() & {{"torch", "transformers"}}
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("lost", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight", "lm_head.weight"])
def test_a_missing_tensor_is_named_before_anything_is_built(lost, tmp_path):
    save_sample(tmp_path / "source", "granite")
    tensors = {name: tensor for name, tensor in tensors_of(tmp_path / "source").items() if name != lost}
    save_file(tensors, tmp_path / "source/model.safetensors")

    with pytest.raises(BadInput, match=f"lacks {lost}, which its config.json calls for"):
        quantize(tmp_path / "source", tmp_path / "out")


def test_a_family_that_transformers_lacks_or_cannot_load_quantized_is_refused_by_name(tmp_path):
    save_sample(tmp_path / "source", "gpt2")
    with pytest.raises(BadInput, match="GPT2LMHeadModel, which cannot be quantized"):
        inspect_model(str(tmp_path / "source")).size_under(Scheme.FP8)

    edit_json(tmp_path / "source/config.json", model_type="novel")
    with pytest.raises(BadInput, match="transformers has no model_type novel"):
        quantize(tmp_path / "source", tmp_path / "out")


def with_text_sizes(sample, folder, **sizes):
    shutil.copytree(sample, folder)
    edit_json(folder / "config.json", text_config=config_of(folder)["text_config"] | sizes)
    return folder


@pytest.mark.parametrize(
    ("key", "size"), [("vocab_size", 328), ("num_hidden_layers", 1), ("num_hidden_layers", 3)]
)
def test_a_config_with_other_tokens_or_layers_is_refused_at_intake(key, size, with_tower, tmp_path):
    source = with_text_sizes(with_tower, tmp_path / "source", **{key: size})

    with pytest.raises(BadInput, match=f"does not fit its weights: {key} is {size}, but they have"):
        inspect_model(str(source))


def test_a_layer_for_speculative_decoding_is_not_one_too_many(with_tower, tmp_path):
    source = with_text_sizes(with_tower, tmp_path / "source", num_hidden_layers=1, num_nextn_predict_layers=1)

    assert not inspect_model(str(source)).refusals


def test_a_config_with_other_widths_or_experts_gives_no_artifact(with_tower, tmp_path):
    wider = with_text_sizes(with_tower, tmp_path / "wider", intermediate_size=512)
    save_sample(pruned := tmp_path / "pruned", "olmoe")
    edit_json(pruned / "config.json", num_experts=8)

    for source in (wider, pruned):
        with pytest.raises(BadInput, match="does not fit its weights"):
            quantize(source, tmp_path / "out")
