import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from quantizer.cli import main
from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from tests.quantizer.families.samples import save_sample
from tests.quantizer.jobs import audited, edit_tensors, quantize
from tests.support.models import tiny_adapter, tiny_model

QUERY = "model.layers.1.self_attn.q_proj"


@pytest.fixture
def base(tmp_path):
    return tiny_model(tmp_path / "base", dtype="float32")


def merge(adapter, base):
    """The base's tensors, the adapter's, and the merged ones."""
    quantize(adapter, adapter.with_name("merged"), "none")
    trained = load_file(adapter / "adapter_model.safetensors")
    factors = {name.removeprefix("base_model.model."): values for name, values in trained.items()}
    return (
        load_file(base / "model.safetensors"),
        factors,
        load_file(adapter.with_name("merged") / "model.safetensors"),
    )


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({}, 8 / 4),
        ({"use_rslora": True}, 8 / 2),
        ({"alpha_pattern": {"layers.1.self_attn.q_proj": 1}}, 1 / 4),
    ],
)
def test_the_scaled_product_of_the_factors_is_added(options, scale, base, tmp_path):
    before, factors, after = merge(tiny_adapter(tmp_path / "adapter", base, **options), base)

    product = factors[f"{QUERY}.lora_B.weight"] @ factors[f"{QUERY}.lora_A.weight"]
    np.testing.assert_allclose(
        after[f"{QUERY}.weight"], before[f"{QUERY}.weight"] + scale * product, atol=1e-6
    )
    changed = {name.split(".")[-2] for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"q_proj", "down_proj"}


@pytest.mark.parametrize(("pattern", "cause"), [("(q_proj", "missing"), (r"(.|.|..)+\d\d", "timed out")])
def test_a_pattern_that_is_broken_or_never_ends_is_named(pattern, cause, base, tmp_path, monkeypatch):
    monkeypatch.setattr("quantizer.checkpoint.lora.adapter_config.PATTERN_SECONDS", 0.05)

    with pytest.raises(BadInput, match=f"a pattern that cannot be matched .*{cause}"):
        inspect_model(str(tiny_adapter(tmp_path / "adapter", base, alpha_pattern={pattern: 2})))


def test_dora_gives_each_row_its_learned_length(base, tmp_path):
    lengths = np.linspace(1, 2, 128, dtype=np.float32)
    extra = {f"{QUERY}.lora_magnitude_vector": lengths}

    _, _, after = merge(tiny_adapter(tmp_path / "adapter", base, extra=extra, use_dora=True), base)

    np.testing.assert_allclose(np.linalg.norm(after[f"{QUERY}.weight"], axis=1), lengths, rtol=1e-5)


def test_factors_of_the_embeddings_are_transposed(base, tmp_path):
    random = np.random.default_rng(0)
    down, up = random.random((4, 320), np.float32), random.random((128, 4), np.float32)
    extra = {"model.embed_tokens.lora_embedding_A": down, "model.embed_tokens.lora_embedding_B": up}

    before, _, after = merge(tiny_adapter(tmp_path / "adapter", base, extra=extra), base)

    name = "model.embed_tokens.weight"
    np.testing.assert_allclose(after[name], before[name] + 2 * (up @ down).T, atol=1e-5)


def test_a_base_on_the_hub_is_pinned_and_is_part_of_the_key(hub, tmp_path):
    hub.repos["acme/lora"] = tiny_adapter(tmp_path / "adapter", hub.repos["acme/tiny"], base_name="acme/tiny")
    facts = inspect_model("acme/lora")
    assert (facts.base_source, facts.base_revision) == ("acme/tiny", hub.commit("acme/tiny"))
    quantize("acme/lora", tmp_path / "first", base_revision=facts.base_revision)

    tiny_model(hub.repos["acme/tiny"], shards=3, seed=1)
    quantize("acme/lora", tmp_path / "second")

    assert audited(tmp_path / "first").key != audited(tmp_path / "second").key


def test_an_adapter_beside_full_weights_is_left_out_and_that_is_said(base, hub, tmp_path, caplog):
    caplog.set_level("WARNING", "quantizer")
    alone = quantize(base, tmp_path / "alone").manifest

    both = tiny_adapter(base, base, base_name="acme/before-the-merge")

    manifest = quantize(both, tmp_path / "both", mirror=str(tmp_path / "mirror")).manifest

    assert manifest.files == alone.files
    assert manifest.notes["adapter_config.json"].startswith("Not merged")
    assert "Not merged" in caplog.text
    assert inspect_model(str(both)).notes["adapter_config.json"].startswith("Not merged")


def test_an_adapter_that_was_saved_into_its_own_base_is_refused(base, tmp_path):
    tiny_adapter(base, base, base_name=f"{base}/")

    with pytest.raises(BadInput, match=r"holds model\.safetensors and adapter_model\.safetensors"):
        quantize(base, tmp_path / "out")

    assert quantize(base, tmp_path / "pinned", output_version=1).manifest.output_version == 1


def test_an_adapter_in_shards_gives_the_same_model(base, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base)
    whole = quantize(adapter, tmp_path / "whole").manifest
    tensors = load_file(file := adapter / "adapter_model.safetensors")
    file.unlink()
    places = {name: f"adapter_model-0000{1 + ('_B' in name)}-of-00002.safetensors" for name in tensors}
    for shard in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == shard}, adapter / shard)
    (adapter / "adapter_model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    assert quantize(adapter, tmp_path / "sharded").manifest.files == whole.files


def test_an_adapter_that_is_only_part_of_a_mixlora_is_refused(base, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base)
    save_file({"router.weight": np.ones(2)}, adapter / "mixlora_model.safetensors")

    with pytest.raises(BadInput, match="is a MixLoRA"):
        inspect_model(str(adapter))


def test_added_embeddings_without_their_tokenizer_are_noted(base, tmp_path):
    grown = {f"{name}.weight": np.ones((330, 128)) for name in ("model.embed_tokens", "lm_head")}
    adapter = tiny_adapter(tmp_path / "adapter", base, extra=grown)

    assert "no tokenizer" in inspect_model(str(adapter)).notes["added_tokens"]
    (adapter / "tokenizer.json").write_bytes((base / "tokenizer.json").read_bytes())
    assert not inspect_model(str(adapter)).notes


def test_an_adapters_context_with_a_decimal_point_is_written_whole(base, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base)
    (adapter / "config.json").write_text('{"max_position_embeddings": 8192.0}')

    assert quantize(adapter, tmp_path / "out").manifest.output_version == 4
    assert '"max_position_embeddings": 8192,' in (tmp_path / "out/config.json").read_text()


def test_a_local_base_can_be_refused_before_it_is_read(base, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base, base_name=f"{tmp_path}/allowed/../absent")

    def veto(source):
        raise BadInput(f"vetoed {source}")

    with pytest.raises(BadInput, match=f"^vetoed {tmp_path}/absent$"):
        inspect_model(str(adapter), admit_base=veto)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peft_type": "IA3"}, "IA3 adapter, not LoRA"),
        ({"peft_type": None}, "has no peft_type"),
        ({"task_type": "SEQ_CLS"}, "adapter for SEQ_CLS"),
        ({"layer_replication": [[0, 2]]}, "uses layer_replication"),
        ({"init_lora_weights": "pissa"}, "uses init_lora_weights=pissa"),
        ({"init_lora_weights": "astra"}, "uses init_lora_weights=astra"),
        ({"lora_alpha": 0}, "would change nothing in its base"),
        ({"targets": ["nothing"]}, r"adapter_model\.safetensors in .* holds no tensors"),
        ({"extra": {"model.norm.weight": np.ones(0)}}, r"norm\.weight in .*adapter is empty: sharded"),
        ({"extra": {f"{QUERY}.lora_B.weight": np.ones(0)}}, r"lora_B\.weight in .* is empty: sharded"),
        ({"extra": {"model.norm.weight": np.ones(64)}}, r"is \[64\], and \[128\] in its base"),
        ({"extra": {f"{QUERY}.lora_B.bias": np.ones(128)}}, "has no bias in its base"),
        ({"modules_to_save": ["lm_head"]}, "lacks lm_head, which its modules_to_save"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_name": "/no/such/base"}, "whose base cannot be used: /no/such/base does not exist"),
        ({"extra": {"score.weight": np.ones((1, 128))}}, "score.weight, which fits nothing"),
        ({"extra": {f"{QUERY}.lora_A.weight": np.ones((4, 64))}}, f"factors of {QUERY}"),
        ({"extra": {f"{QUERY}.lora_A.weight": np.full((4, 128), np.nan)}}, "lora_A.weight .* holds NaN"),
    ],
)
def test_an_adapter_that_cannot_be_merged_rightly_is_refused(options, message, base, tmp_path):
    with pytest.raises(BadInput, match=message):
        quantize(tiny_adapter(tmp_path / "adapter", base, **options), tmp_path / "out")


def test_an_adapter_of_a_quantized_base_is_told_where_to_name_another(tmp_path):
    base = tiny_model(tmp_path / "bnb", quantization_config={"quant_method": "bitsandbytes"})
    edit_tensors(base, {f"{QUERY}.weight": torch.zeros(8192, 1, dtype=torch.uint8)})
    adapter = tiny_adapter(tmp_path / "qlora", base)

    message = r"qlora is an adapter whose base .*bnb is already quantized .* base_model .* --base"
    with pytest.raises(BadInput, match=message):
        inspect_model(str(adapter))


def rewrite(adapter, change):
    file = adapter / "adapter_model.safetensors"
    save_file(dict(filter(None, (change(*tensor) for tensor in load_file(file).items()))), file)
    return adapter


@pytest.mark.parametrize("pickled", [False, True])
def test_an_untrained_adapter_is_refused_even_with_a_copy_of_the_embeddings(pickled, base, tmp_path):
    name = "model.embed_tokens.weight"
    adapter = tiny_adapter(
        tmp_path / "adapter", base, extra={name: load_file(base / "model.safetensors")[name]}
    )
    file = (
        rewrite(adapter, lambda name, values: (name, values * ("lora_B" not in name)))
        / "adapter_model.safetensors"
    )
    if pickled:
        torch.save(
            {name: torch.tensor(values) for name, values in load_file(file).items()}, file.with_suffix(".bin")
        )
        file.unlink()

    with pytest.raises(BadInput, match="would change nothing in its base"):
        quantize(adapter, tmp_path / "out")


@pytest.mark.parametrize("targets", [["q_proj", "down_proj"], ".*(q|down)_proj"])
def test_targets_without_factors_are_counted_and_named(targets, base, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base, target_modules=targets)
    assert not inspect_model(str(adapter)).notes

    rewrite(adapter, lambda name, values: ".layers.0." in name and (name, values))

    note = quantize(adapter, tmp_path / "out").manifest.notes["target_modules"]
    assert "no factors for 2 of the modules that it targets, such as model.layers.1." in note


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("base_model.model.", "base_model.model._orig_mod."),
        lambda name: name.replace(".self_attn.", "._checkpoint_wrapped_module.self_attn."),
        lambda name: "module." + name.replace(".weight", ".default.weight"),
        lambda name: name.replace("base_model.model.model.", "base_model.model."),
    ],
)
def test_a_wrappers_names_in_an_adapter_change_nothing(rename, base, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base)
    clean = quantize(adapter, tmp_path / "clean").manifest

    rewrite(adapter, lambda name, values: (rename(name), values))

    assert quantize(adapter, tmp_path / "out").manifest.files == clean.files


def beside(adapter, base, **changes):
    """Axolotl saves the model's config.json with the adapter."""
    (adapter / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | changes))
    return adapter


def test_the_rope_and_the_context_that_an_adapter_was_trained_with_are_served(tmp_path):
    base = tiny_model(tmp_path / "base", rope_theta=5e5, rope_scaling=None)
    rope = {"rope_type": "linear", "factor": 4.0, "rope_theta": 5e5}
    adapter = tiny_adapter(tmp_path / "adapter", base)
    plain = quantize(adapter, tmp_path / "plain").manifest

    beside(adapter, base, rope_parameters=rope | {"rope_type": "default"}, use_cache=False)
    assert quantize(adapter, tmp_path / "same").manifest.files == plain.files

    beside(adapter, base, rope_parameters=rope, max_position_embeddings=16384)
    assert "RoPE" in quantize(adapter, tmp_path / "out").manifest.notes["config.json"]
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert (config["rope_parameters"], config["max_position_embeddings"]) == (rope, 16384)


def test_an_adapter_of_a_model_with_other_layers_is_refused(base, tmp_path):
    adapter = beside(tiny_adapter(tmp_path / "adapter", base), base, num_hidden_layers=1)

    with pytest.raises(BadInput, match="trained on another model: num_hidden_layers is 1"):
        inspect_model(str(adapter))


def test_a_base_can_be_named_in_place_of_the_adapters_own(base, tmp_path):
    expected = quantize(tiny_adapter(tmp_path / "lora", base), tmp_path / "expected").manifest
    adapter = tiny_adapter(tmp_path / "qlora", base, base_name="/gone/bnb-4bit", revision="of-that-base")

    assert main([str(adapter), str(tmp_path / "out"), "--base", str(base), "--device", "cpu"]) == 0

    assert audited(tmp_path / "out").files == expected.files
    with pytest.raises(BadInput, match="needs no base"):
        inspect_model(str(base), base=str(base))


def test_one_adapter_on_two_bases_shares_a_mirror_and_no_artifact(base, tmp_path):
    other = tiny_model(tmp_path / "other", seed=1)
    adapter = tiny_adapter(tmp_path / "adapter", base)
    pinned = {"revision": inspect_model(str(adapter)).revision, "mirror": str(tmp_path / "mirror")}
    first = quantize(adapter, tmp_path / "first", **pinned).manifest

    with pytest.raises(BadInput, match="holds another artifact"):
        quantize(adapter, tmp_path / "first", base=str(other), **pinned)
    second = quantize(adapter, tmp_path / "second", base=str(other), **pinned).manifest

    assert first.files != second.files
    other.rename(tmp_path / "gone")
    again = quantize(adapter, tmp_path / "again", base_revision=second.base_revision, **pinned).manifest
    assert again.files == second.files


def test_a_name_that_targets_only_the_shared_expert_is_not_missed_in_the_others(tmp_path):
    base = tiny_model(tmp_path / "base", "qwen2_moe")
    adapter = tiny_adapter(
        tmp_path / "lora", base, targets=["shared_expert.up_proj"], target_modules=["up_proj"]
    )

    assert not inspect_model(str(adapter)).notes


def test_a_towers_factors_need_not_fit_but_do_not_count_as_a_change(base, tmp_path):
    save_sample(tmp_path / "gemma", "gemma3")

    def adapter_of(*modules):
        sides = {"A": (4, 256), "B": (256, 4)}
        extra = {f"{module}.lora_{kind}.weight": np.ones(sides[kind]) for module in modules for kind in sides}
        named = str(tmp_path / "gemma")
        return str(tiny_adapter(tmp_path / "adapter", base, base_name=named, targets=[], extra=extra))

    notes = inspect_model(adapter_of("model.projector.linear_1", QUERY)).notes
    assert "model.projector.linear_1 were not merged" in notes["tower"]
    namesake = "model.vision_model.layers.0.self_attn.q_proj"
    assert namesake in inspect_model(adapter_of(namesake, QUERY)).notes["tower"]
    with pytest.raises(BadInput, match="trains only a tower"):
        inspect_model(of_tower := adapter_of("model.vision_tower.encoder.layers.0.self_attn.q_proj"))
    # As for a new target of a submission that an earlier release took in.
    assert quantize(of_tower, tmp_path / "stored", output_version=1).manifest.output_version == 1


def test_a_template_in_an_adapters_tokenizer_config_is_not_overridden_by_its_bases_file(base, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base)
    (adapter / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages }}"}))

    before, after = (quantize(adapter, tmp_path / str(n), output_version=n).manifest for n in (2, 3))

    assert before.files.keys() - after.files.keys() == {"chat_template.jinja"}
    assert (before.output_version, after.output_version) == (1, 3)
