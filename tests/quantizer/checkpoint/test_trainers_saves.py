"""Full checkpoints as trainers and mergers leave them."""

from codecs import BOM_UTF8

import numpy as np
import pytest
from safetensors.numpy import load_file
from transformers.activations import ACT2FN
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from quantizer.checkpoint.loadable import ACTIVATIONS, ROPE_TYPES
from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from quantizer.manifest import artifact_key
from quantizer.schemes import Scheme
from tests.quantizer.families.samples import save_sample
from tests.quantizer.jobs import audited, edit_json, quantize
from tests.support.models import tiny_adapter, tiny_model

TEMPLATE = "additional_chat_templates/tool_use.jinja"
VALUE_HEAD = {"v_head.summary.weight": np.ones((1, 128)), "v_head.summary.bias": np.ones(1)}


def renamed(rename, more=()):
    def edit(tensors):
        changed = {rename(name): values for name, values in tensors.items()} | dict(more)
        tensors.clear()
        tensors.update(changed)

    return edit


def tensors_and_config(artifact):
    return load_file(artifact / "model.safetensors"), (artifact / "config.json").read_text()


@pytest.mark.parametrize(
    "options",
    [
        {"edit": renamed("_orig_mod.{}".format)},
        {"edit": renamed("module._orig_mod.{}".format)},
        {"edit": renamed(lambda name: name.replace(".mlp.", "._checkpoint_wrapped_module.mlp."))},
        {"edit": renamed(lambda name: name.removeprefix("model."))},
        {"edit": renamed("pretrained_model.{}".format, VALUE_HEAD)},
        {"edit": renamed("policy.{}".format, {"value_model.score.weight": np.ones((1, 128))})},
        {"edit": renamed(str, {"score.weight": np.ones((1, 128))})},
        {"architectures": ["FSDPLlamaForCausalLM"]},
        {"attn_implementation": "flash_attention_2"},
    ],
)
def test_what_a_wrapper_left_is_not_in_the_artifact(options, tmp_path):
    quantize(tiny_model(tmp_path / "plain", dtype="float32"), tmp_path / "clean")

    quantize(tiny_model(tmp_path / "source", dtype="float32", **options), tmp_path / "out")

    np.testing.assert_equal(tensors_and_config(tmp_path / "out"), tensors_and_config(tmp_path / "clean"))


def test_a_language_model_without_its_tower_gets_the_class_that_has_none(tmp_path):
    source = tiny_model(tmp_path / "source", "gemma3_text", dtype="float32")
    quantize(source, tmp_path / "clean")
    edit_json(source / "config.json", architectures=["Gemma3ForConditionalGeneration"])

    assert quantize(source, tmp_path / "out").manifest.output_version == 4
    np.testing.assert_equal(tensors_and_config(tmp_path / "out"), tensors_and_config(tmp_path / "clean"))

    edit_json(source / "config.json", architectures=["Gemma3TextForSequenceClassification"])
    with pytest.raises(BadInput, match="not a causal language model"):
        inspect_model(str(source))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edit": renamed(str, {"model.norm.weight": np.ones(0)})}, r"norm\.weight in \S+base is empty"),
        (
            {"edit": renamed(str, {"_orig_mod.lm_head.weight": np.ones(1)})},
            r"base holds lm_head\.weight twice",
        ),
        (
            {"edit": renamed(lambda name: "base_model.model." + name.replace("q_proj", "q_proj.base_layer"))},
            "base is a PEFT model that was saved without merging",
        ),
        ({"rope_scaling": {"rope_type": "linear", "factor": "4"}}, "base is damaged: factor is '4'"),
        ({"model_type": "granite", "num_experts": 4.0}, r"base is damaged: num_experts is 4\.0"),
        ({"layer_types": ["full_attention"] * 3}, "base has 3 layer_types for 2 layers"),
    ],
)
def test_a_damaged_save_is_named_also_as_an_adapters_base(options, message, tmp_path):
    base = tiny_model(tmp_path / "base", **options)

    for source in (base, tiny_adapter(tmp_path / "adapter", base)):
        with pytest.raises(BadInput, match=message):
            inspect_model(str(source))


def test_two_saves_in_one_folder_are_refused_but_a_leftover_index_is_not(tmp_path):
    tiny_model(tiny_model(tmp_path), shards=2, seed=1)
    with pytest.raises(BadInput, match=r"two saves: model\.safetensors, and model\.safetensors\.index\.json"):
        inspect_model(str(tmp_path))

    for shard in tmp_path.glob("model-*"):
        shard.unlink()
    assert inspect_model(str(tmp_path)).architecture == "LlamaForCausalLM"


def add_template(folder):
    (folder / TEMPLATE).parent.mkdir()
    (folder / TEMPLATE).write_text("{{ tools }}")


def test_named_chat_templates_are_copied_also_past_a_mirror_that_lacks_them(hub, place, tmp_path):
    add_template(hub.repos["acme/tiny"])
    pinned = {"revision": hub.commit("acme/tiny"), "mirror": f"{place}/mirror"}
    before = quantize("acme/tiny", f"{place}/before", output_version=1, **pinned).manifest

    quantize(
        "acme/tiny", f"{place}/after", output_version=inspect_model("acme/tiny").output_version, **pinned
    )

    after = audited(f"{place}/after")
    assert after.files.keys() - before.files.keys() == {TEMPLATE}
    assert after.key != before.key == artifact_key(pinned["revision"], Scheme.W8A8)


def test_a_folder_that_an_earlier_version_pinned_still_gives_that_versions_artifact(tmp_path):
    source = tiny_model(tmp_path / "source", edit=renamed(str, VALUE_HEAD))
    revision = inspect_model(str(source)).revision
    add_template(source)

    earlier = quantize(source, tmp_path / "earlier", revision=revision, output_version=1).manifest

    assert earlier.key == artifact_key(revision, Scheme.W8A8)
    assert quantize(source, tmp_path / "new").manifest.notes["v_head"].startswith("Left out")


def test_a_context_with_a_decimal_point_is_written_whole(tmp_path):
    whole = quantize(
        tiny_model(tmp_path / "whole", max_position_embeddings=8192), tmp_path / "clean"
    ).manifest

    scaled = quantize(
        tiny_model(tmp_path / "scaled", max_position_embeddings=8192.0), tmp_path / "out"
    ).manifest

    assert (scaled.files, scaled.output_version, whole.output_version) == (whole.files, 4, 1)


@pytest.mark.parametrize("name", ["generation_config.json", "tokenizer_config.json"])
@pytest.mark.parametrize("content", [b'{"a": 1,}', "{}".encode("utf-16")])
def test_settings_that_no_engine_could_read_are_not_copied(name, content, tmp_path):
    (tiny_model(tmp_path / "source") / name).write_bytes(content)

    with pytest.raises(BadInput, match=f"{name} in .* is not usable JSON"):
        quantize(tmp_path / "source", tmp_path / "out")


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"hidden_act": "sillu"}, "hidden_act is 'sillu'"),
        ({"hidden_act": ["silu"]}, r"hidden_act is \['silu'\]"),
        ({"rope_scaling": {"type": "yran", "factor": 4.0}}, "rope_type is 'yran'"),
    ],
)
def test_a_name_that_transformers_does_not_have_is_refused_at_intake(changes, problem, tmp_path):
    with pytest.raises(BadInput, match=problem):
        inspect_model(str(tiny_model(tmp_path, **changes)))


def test_in_other_families_transformers_judges_such_a_name_before_anything_is_written(tmp_path):
    save_sample(source := tmp_path / "source", "granite")
    clean = quantize(source, tmp_path / "clean").manifest

    edit_json(source / "config.json", activation="unused")
    assert quantize(source, tmp_path / "taken").manifest.tensor_errors == clean.tensor_errors

    edit_json(source / "config.json", hidden_act="sillu")
    with pytest.raises(BadInput, match=r"cannot build a granite from config\.json .*sillu"):
        quantize(source, tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_the_known_names_are_those_of_transformers():
    assert set(ACTIVATIONS) == set(ACT2FN)
    assert set(ROPE_TYPES) == {"default", *ROPE_INIT_FUNCTIONS}


def mark(file):
    file.write_bytes(BOM_UTF8 + file.read_bytes())


def test_a_byte_order_mark_in_every_text_file_gives_the_clean_artifact(hub, tmp_path):
    add_template(source := hub.repos["acme/tiny"])
    (source / "LICENSE").write_text("MIT")
    (source / "NOTICE").touch()
    clean = quantize("acme/tiny", tmp_path / "clean").manifest
    for file in source.rglob("*"):
        if file.is_file() and file.suffix != ".safetensors":
            mark(file)

    marked = quantize("acme/tiny", tmp_path / "marked").manifest

    assert (marked.files, marked.output_version, clean.output_version) == (clean.files, 4, 2)


@pytest.mark.parametrize(
    ("name", "version"),
    [("base/generation_config.json", 4), ("lora/chat_template.jinja", 4), ("lora/adapter_config.json", 1)],
)
def test_a_byte_order_mark_changes_the_key_only_where_it_used_to_be_copied(name, version, tmp_path):
    adapter = tiny_adapter(tmp_path / "lora", tiny_model(tmp_path / "base"))
    (adapter / "chat_template.jinja").write_text("{{ messages }}")
    clean = quantize(adapter, tmp_path / "clean").manifest
    mark(tmp_path / name)

    earlier, marked = (quantize(adapter, tmp_path / str(n), output_version=n).manifest for n in (3, 4))

    assert (marked.files, marked.output_version) == (clean.files, version)
    assert (earlier.files == clean.files, earlier.output_version) == (version == 1, 1)


def test_a_model_that_no_fix_touches_keeps_its_key(hub, tmp_path):
    assert quantize("acme/tiny", tmp_path / "out").manifest.key == artifact_key(
        hub.commit("acme/tiny"), Scheme.W8A8
    )


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("zero_to_fp32.py", "DeepSpeed checkpoint .* Run its zero_to_fp32.py"),
        ("__0_0.distcp", "FSDP checkpoint .* merge-weights"),
        ("pytorch_model_fsdp_0/__0_0.distcp", "FSDP checkpoint .* merge-weights"),
        ("pytorch_model_fsdp.bin", "Rename its pytorch_model_fsdp.bin to pytorch_model.bin"),
        ("model-00001-of-00002.safetensors", "lacks its index"),
        ("checkpoint-20/model.safetensors", "may be a subfolder"),
    ],
)
def test_weights_that_are_still_in_parts_are_told_how_to_be_joined(file, message, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tiny_model(tmp_path) / "model.safetensors").rename(tmp_path / file)

    with pytest.raises(BadInput, match=message):
        inspect_model(str(tmp_path))


def test_a_stray_head_is_left_out_in_any_family_under_a_new_key(tmp_path):
    granite = {"model_type": "granite", "architectures": ["GraniteForCausalLM"], "dtype": "float32"}
    quantize(tiny_model(tmp_path / "plain", **granite), tmp_path / "clean")
    source = tiny_model(
        tmp_path / "source", edit=renamed(str, {"ranker.weight": np.ones((1, 128))}), **granite
    )

    before, after = (quantize(source, tmp_path / str(n), output_version=n).manifest for n in (3, 4))

    np.testing.assert_equal(tensors_and_config(tmp_path / "4"), tensors_and_config(tmp_path / "clean"))
    assert after.notes["ranker"].startswith("Left out")
    assert "ranker.weight" in load_file(tmp_path / "3/model.safetensors")
    assert (before.output_version, after.output_version) == (1, 4)
