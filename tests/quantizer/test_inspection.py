import json
import os
import subprocess
import sys

import numpy as np
import pytest

from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from quantizer.schemes import Scheme
from quantizer.stores import open_store
from tests.quantizer.jobs import edit_json, quantize
from tests.support.models import FAMILIES, tiny_model

SHARD = "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"


def test_a_hub_repo_is_pinned_and_measured_from_its_headers_alone(hub):
    facts = inspect_model("acme/tiny")

    per_layer = 2 * 128 * 128 + 2 * 64 * 128 + 3 * 256 * 128 + 2 * 128
    assert facts.num_parameters == 2 * per_layer + 2 * 320 * 128 + 128
    assert facts.size_bytes == 2 * facts.num_parameters
    assert (facts.revision, facts.base_revision) == (hub.commit("acme/tiny"), None)
    assert facts.architecture == "LlamaForCausalLM"
    assert hub.bytes_sent(".safetensors") < facts.size_bytes / 5


@pytest.mark.parametrize("scheme", Scheme)
def test_the_predicted_size_is_that_of_the_tensors_written(scheme, tmp_path):
    source = tiny_model(tmp_path / "source", "qwen2_moe")

    quantize(source, tmp_path / "out", scheme)

    written = (tmp_path / "out/model.safetensors").read_bytes()
    header = 8 + int.from_bytes(written[:8], "little")
    assert inspect_model(str(source)).artifact_bytes[scheme] == len(written) - header


def test_a_stored_model_is_pinned_by_the_content_of_its_needed_files(place, tmp_path):
    store = open_store(place)

    def upload(seed):
        for path in tiny_model(tmp_path / "model", seed=seed).iterdir():
            store.write(path.name, path.read_bytes())

    upload(seed=0)
    revision = inspect_model(place).revision
    upload(seed=0)
    store.write("README.md", b"New words")
    assert inspect_model(place, revision).revision == revision

    upload(seed=1)
    with pytest.raises(BadInput, match="has changed"):
        quantize(place, tmp_path / "out", revision=revision)


def test_a_missing_repo_a_missing_revision_and_a_gate_each_have_their_message(hub):
    with pytest.raises(BadInput, match=r"acme/tiyn does not exist on the Hub, or is private"):
        inspect_model("acme/tiyn")
    with pytest.raises(BadInput, match="has no revision 'v2'"):
        inspect_model("acme/tiny", "v2")
    with pytest.raises(BadInput, match="is not a Hub repo"):
        inspect_model("acme/tiny/tree/main")

    hub.gated.add("acme/tiny")
    with pytest.raises(BadInput, match=r"is gated: accept its terms .* HF_TOKEN"):
        inspect_model("acme/tiny")
    assert inspect_model("acme/tiny", token="secret").architecture == "LlamaForCausalLM"


def configured(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def rewritten(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def indexed(**places):
    return lambda folder: edit_json(folder / INDEX, weight_map=places)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (configured(architectures=["BertForMaskedLM"]), "BertForMaskedLM, not a causal language model"),
        (
            configured(intermediate_size=512),
            r"intermediate_size is 512, but .*down_proj.weight is \[128, 256\]",
        ),
        (configured(vocab_size=321), "vocab_size is 321, but"),
        (configured(num_key_value_heads=4), r"num_key_value_heads \* head_dim is 128, but"),
        (configured(num_hidden_layers=1), "num_hidden_layers is 1, but they have 2"),
        (
            configured(architectures=["Gemma3ForConditionalGeneration"], vision_config={"patch_size": 14}),
            "Gemma3ForConditionalGeneration, not a causal language model",
        ),
        (configured(architectures=None), 'names no "architectures"'),
        (configured(quantization_config={"quant_method": "bitnet"}), r"already quantized \(bitnet\)"),
        (configured(model_type="novel", auto_map={"AutoModel": "x.Y"}), "needs code from its repo"),
        (
            configured(architectures=["MyForCausalLM"], auto_map={"AutoModel": "x.Y"}),
            "needs code from its repo.* no MyForCausalLM for the model_type llama",
        ),
        (
            configured(model_type="falcon", architectures=["MyForCausalLM"], auto_map={"AutoModel": "x.Y"}),
            "needs code from its repo",
        ),
        (configured(num_hidden_layers=10**12), "num_hidden_layers is 1000000000000, but they have 2"),
        (rewritten("config.json", lambda text: text[:-3]), r"config\.json .* is not usable JSON"),
        (rewritten(SHARD, lambda data: data[:-1]), f"{SHARD} .* is truncated: it has"),
        (rewritten(SHARD, lambda data: b""), "is truncated or is not a safetensors file"),
        (rewritten(SHARD, lambda data: data.replace(b'"BF16"', b'"F32" ', 1)), "has a damaged header"),
        (rewritten(SHARD, lambda data: b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (indexed(a="../other/model.safetensors"), "points outside the repo"),
        (indexed(a="/other/model.safetensors"), "points outside the repo"),
        (indexed(ghost=SHARD), f"places ghost in {SHARD}, which lacks it"),
        (lambda folder: (folder / SHARD).unlink(), f"names {SHARD}, which is missing"),
        (lambda folder: (folder / "config.json").unlink(), r"has no config\.json"),
        (
            lambda folder: os.truncate(folder / "tokenizer.json", 1 << 30),
            r"tokenizer\.json .* is over 128 MiB",
        ),
        (lambda folder: (folder / INDEX).unlink(), "has no weights"),
        (lambda folder: (folder / INDEX).rename(folder / "q4.gguf"), "GGUF"),
        (lambda folder: folder.rename(folder.with_name("moved")), "does not exist"),
    ],
)
def test_a_repo_that_cannot_be_used_gets_one_message_that_names_the_cause(damage, message, tmp_path):
    damage(tiny_model(tmp_path / "source", shards=2))

    with pytest.raises(BadInput, match=message):
        inspect_model(str(tmp_path / "source"))


@pytest.mark.parametrize(
    ("options", "scheme", "message"),
    [
        (
            {"architectures": ["MambaForCausalLM"]},
            Scheme.FP8,
            "is a MambaForCausalLM, which cannot be quantized",
        ),
        ({"moe_intermediate_size": 40}, Scheme.W4A16, "multiples of 32"),
        (
            {
                "edit": lambda tensors: tensors.update(
                    {"model.layers.0.mlp.experts.down_proj": np.ones((4, 8, 8))}
                )
            },
            Scheme.W8A8,
            "stores its experts fused",
        ),
    ],
)
def test_a_model_that_a_scheme_cannot_do_right_is_refused_by_name_but_can_be_copied(
    options, scheme, message, tmp_path
):
    source = tiny_model(tmp_path / "source", "qwen3_moe", **options)
    if "architectures" in options:
        edit_json(source / "config.json", model_type="mamba")

    facts = inspect_model(str(source))

    assert facts.size_under(Scheme.NONE) == facts.size_bytes
    with pytest.raises(BadInput, match=message):
        facts.size_under(scheme)


@pytest.mark.parametrize(
    ("family", "architecture"),
    [("falcon", "FalconForCausalLM"), *((family, name) for family, (name, _) in FAMILIES.items())],
)
def test_a_leftover_auto_map_of_a_class_that_transformers_has_is_dropped(family, architecture, tmp_path):
    tiny_model(tmp_path, family if family in FAMILIES else "llama")
    configured(model_type=family, architectures=[architecture], auto_map={"AutoModel": "x.Y"})(tmp_path)

    assert "auto_map" not in inspect_model(str(tmp_path)).config


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_by_a_windows_editor_reads_the_same(encoding, tmp_path):
    config = tiny_model(tmp_path) / "config.json"
    clean = json.loads(config.read_text())

    config.write_text(config.read_text(), encoding, newline="\r\n")

    assert inspect_model(str(tmp_path)).config == clean


def test_a_config_that_repeats_a_key_reads_as_transformers_reads_it(tmp_path):
    config = tiny_model(tmp_path) / "config.json"
    config.write_text(config.read_text().replace("{", '{"vocab_size": 1,', 1))

    assert inspect_model(str(tmp_path)).config["vocab_size"] == 320


def test_inspecting_and_plain_quantizing_import_neither_torch_nor_transformers(hub, tmp_path):
    script = f"""
import sys
import quantizer.inspection, quantizer.manifest, quantizer.schemes, quantizer.stores
assert not sys.modules.keys() & {{"boto3", "huggingface_hub", "numpy"}}
quantizer.inspection.inspect_model("acme/tiny")
from quantizer.cli import main
assert main(["acme/tiny", {os.fspath(tmp_path / "out")!r}, "--device", "cpu"]) == 0
assert not sys.modules.keys() & {{"torch", "transformers"}}
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(("inner", "groups"), [(512, 2), (384, 1), (320, 1)])
def test_row_groups_divides_the_groups_of_every_row_that_gpus_share(tmp_path, inner, groups):
    folder = tiny_model(tmp_path, num_attention_heads=8, head_dim=32, intermediate_size=inner)
    assert inspect_model(str(folder)).row_groups == groups
