import json
import shutil

import numpy as np
import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

from quantizer.adapters.stored import read_factors
from quantizer.cli import main
from quantizer.dequantize import DequantizedTensors
from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from quantizer.manifest import adapter_key, artifact_key
from quantizer.quality import check
from quantizer.quality.windows import token_windows
from quantizer.schemes import Scheme
from tests.quantizer.checkpoint.test_like_peft import TOKENS, trained
from tests.quantizer.families.samples import save_sample
from tests.quantizer.jobs import audited, quantize
from tests.support.models import tiny_adapter, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("base"), dtype="float32")


def store(adapter, place, scheme="w8a8", **options):
    return quantize(adapter, f"{place}/adapter", scheme, base_artifact=f"{place}/base", **options)


def test_the_base_is_the_artifact_that_it_would_be_alone_and_intake_knows_both_keys(base, place, tmp_path):
    adapter = tiny_adapter(tmp_path / "source", base)
    (adapter / "chat_template.jinja").write_text("its own")
    facts = inspect_model(str(adapter))
    version = facts.sharing(Scheme.W8A8).base_output_version

    assert not store(adapter, place).reused

    manifest, base_key = (
        audited(f"{place}/adapter"),
        artifact_key(facts.base_revision, Scheme.W8A8, output_version=version),
    )
    assert audited(f"{place}/base") == quantize(base, tmp_path / "alone").manifest
    assert (manifest.key, manifest.base_key, manifest.rank) == (
        adapter_key(facts.revision, base_key),
        base_key,
        4,
    )
    assert manifest.files["chat_template.jinja"].size == len("its own")
    assert {"config.json", "tokenizer.json", "adapter_config.json"} < manifest.files.keys()
    assert store(adapter, place).reused


def test_an_adapter_whose_scale_was_corrected_gets_a_new_key_and_its_base_does_not(base, tmp_path):
    patterns = {"target_parameters": ["down_proj.weight"], "alpha_pattern": {"down_proj.weight": 32}}
    adapter = tiny_adapter(tmp_path / "source", base, **patterns)

    earlier = store(adapter, tmp_path / "earlier", output_version=3).manifest
    now = store(adapter, tmp_path / "now").manifest

    assert earlier.key == adapter_key(now.revision, now.base_key) != now.key
    assert earlier.files != now.files


def test_a_second_adapter_leaves_the_base_alone_and_a_lost_base_is_built_again(base, tmp_path, capsys):
    store(first := tiny_adapter(tmp_path / "first", base), tmp_path)
    written = (tmp_path / "base/model.safetensors").stat().st_mtime_ns
    second = tiny_adapter(tmp_path / "second", base, lora_alpha=2)

    assert main([str(second), str(tmp_path / "out"), "--base-artifact", str(tmp_path / "base")]) == 0

    assert "an adapter of rank 4 for w8a8" in capsys.readouterr().out
    assert (tmp_path / "base/model.safetensors").stat().st_mtime_ns == written
    shutil.rmtree(tmp_path / "base")
    assert not store(first, tmp_path).reused
    audited(tmp_path / "base")


def test_both_are_built_from_the_mirror_when_the_sources_are_gone(tmp_path):
    adapter = tiny_adapter(tmp_path / "sources/adapter", tiny_model(tmp_path / "sources/base"))
    first = store(adapter, tmp_path / "first", mirror=str(tmp_path / "mirror")).manifest
    shutil.rmtree(tmp_path / "sources")

    pins = {"revision": first.revision, "base_revision": first.base_revision}
    assert store(adapter, tmp_path / "second", mirror=str(tmp_path / "mirror"), **pins).manifest == first


@torch.no_grad()
def test_ranks_and_scales_become_plain_and_peft_reads_the_same_model(base, tmp_path):
    patterns = {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"^model\.layers\.0\..*down_proj": 3}}
    model = trained(base, tmp_path / "source", use_rslora=True, **patterns)

    store(tmp_path / "source", tmp_path, "none")

    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 4)
    assert not config.keys() & {"use_rslora", *patterns}
    stored = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter")
    torch.testing.assert_close(stored(TOKENS).logits, model(TOKENS).logits)


def test_a_towers_factors_are_left_out_and_the_others_get_the_checkpoints_names(tmp_path):
    save_sample(tmp_path / "whole", "gemma3")
    trained(tmp_path / "whole", tmp_path / "source", target_modules=["q_proj"])

    store(tmp_path / "source", tmp_path, "none")

    queries = [name for name in DequantizedTensors(tmp_path / "base") if name.endswith("q_proj.weight")]
    text = {name.removesuffix(".weight") for name in queries if "language_model" in name}
    assert 0 < len(text) < len(queries)
    assert read_factors(tmp_path / "adapter").keys() == text


@pytest.mark.parametrize("scheme", ["w4a16", "w8a8"])
@torch.no_grad()
def test_the_check_measures_the_adapter_on_the_quantized_base(base, tmp_path, scheme):
    model = trained(base, tmp_path / "source")
    text = check.files("quantizer.quality").joinpath("check.txt").read_text()
    limits = {"length": check.WINDOW_TOKENS, "limit": check.MOST_TOKENS}
    tokens = torch.tensor(token_windows(AutoTokenizer.from_pretrained(base), text, **limits))
    expected = model(tokens).logits

    measured = store(tmp_path / "source", tmp_path, scheme, check=True).manifest.check

    served = AutoModelForCausalLM.from_pretrained(base)
    served.load_state_dict(DequantizedTensors(tmp_path / "base"))
    for name, layer in served.named_modules():
        if name.endswith("_proj") and scheme == "w8a8":
            layer.register_forward_pre_hook(lambda _, inputs: check.round_activations(inputs[0], "int8"))
    actual = peft.PeftModel.from_pretrained(served, tmp_path / "source")(tokens).logits
    reference = check.compare_predictions(expected, actual, tokens)
    assert measured["kl"] == pytest.approx(reference["kl"], rel=0.02)
    assert measured["original_perplexity"] == pytest.approx(reference["original_perplexity"], rel=1e-4)


def test_what_has_to_be_merged_is_refused_before_anything_is_written(base, tmp_path):
    GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=64).save_pretrained(tmp_path / "gpt2")
    AutoModelForCausalLM.from_config(GPT2Config.from_pretrained(tmp_path / "gpt2")).save_pretrained(
        tmp_path / "gpt2"
    )
    head = tiny_adapter(tmp_path / "head", base, targets=["lm_head"])

    assert not inspect_model(str(tmp_path / "gpt2")).sharing(Scheme.NONE).takes_adapters
    with pytest.raises(BadInput, match="has to be merged into its base: it targets lm_head"):
        store(head, tmp_path / "out")
    with pytest.raises(BadInput, match="has full weights"):
        store(base, tmp_path / "out")
    with pytest.raises(BadInput, match="--base-artifact is inside"):
        quantize(
            tiny_adapter(tmp_path / "plain", base), tmp_path / "out", base_artifact=f"{tmp_path}/out/base"
        )
    assert not (tmp_path / "out").exists()


def test_a_diverged_adapter_leaves_its_place_free_for_the_next(base, tmp_path):
    nan = {"model.layers.1.self_attn.q_proj.lora_B.weight": np.full((128, 4), np.nan)}

    with pytest.raises(BadInput, match="NaN"):
        store(tiny_adapter(tmp_path / "diverged", base, extra=nan), tmp_path)

    store(tiny_adapter(tmp_path / "sound", base), tmp_path)
    audited(tmp_path / "adapter")
