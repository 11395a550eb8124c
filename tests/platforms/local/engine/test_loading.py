import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from modelyard.errors import BadInput, ModelyardError
from modelyard.platforms.local.engine.loading import load
from tests.platforms.local.engine.serving import generate
from tests.quantizer.jobs import quantize
from tests.support.models import tiny_adapter, tiny_model

PROMPT = list(range(40, 60))


def quantized(tmp_path, family, quantization, target):
    source, artifact = tiny_model(tmp_path / "source", family), tmp_path / "artifact"
    options = ["--quantization", quantization, "--target", target]
    subprocess.run([sys.executable, "-m", "quantizer", source, artifact, *options], check=True)
    return source, artifact


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "quantization", "target", "tolerance"),
    [("gemma2", "s0", "cpu", 0.02), ("mixtral", "s0", "l40s", 0.1), ("llama", "q4", "cpu", 0.4)],
)
def test_an_artifact_answers_nearly_as_its_source(tmp_path, family, quantization, target, tolerance):
    source, artifact = quantized(tmp_path, family, quantization, target)

    [[(tokens, logprobs)]] = generate(load(str(artifact)), {"prompt": PROMPT, "seed": 0, "ignore_eos": True})

    reference = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    logits = reference(torch.tensor([PROMPT + tokens])).logits[0, len(PROMPT) - 1 : -1]
    error = (logits.log_softmax(-1)[range(len(tokens)), tokens] - torch.tensor(logprobs)).abs().mean()
    assert 1e-4 < error < tolerance


def test_an_artifact_with_tensors_that_we_would_ignore_is_refused(tmp_path):
    _, artifact = quantized(tmp_path, "llama", "s0", "cpu")
    [shard] = artifact.glob("*.safetensors")
    zero_point = {"model.layers.0.mlp.up_proj.weight_zero_point": torch.ones(256, 1, dtype=torch.int8)}
    save_file({name: tensor.clone() for name, tensor in load_file(shard).items()} | zero_point, shard)
    with pytest.raises(BadInput, match="weight_zero_point"):
        load(str(artifact))

    edit_json(artifact / "config.json", quantization_config={"quant_method": "awq"})
    with pytest.raises(BadInput, match="quantized with awq"):
        load(str(artifact))


@pytest.mark.parametrize("name", ["lm_head.weight", "model.layers.1.block_sparse_moe.experts.3.w2.weight"])
def test_a_missing_tensor_is_never_made_up(tmp_path, name):
    with pytest.raises(ModelyardError, match=r"lacks 1|mismatch|conversion"):
        load(str(tiny_model(tmp_path, "mixtral", edit=lambda tensors: tensors.pop(name))))


def test_a_truncated_file_is_refused(tmp_path):
    shard = tiny_model(tmp_path) / "model.safetensors"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(ModelyardError, match="incomplete"):
        load(str(tmp_path))


@pytest.mark.parametrize("family", ["llama", "qwen2", "gemma"])
def test_a_missing_tokenizer_is_never_made_up(tmp_path, family):
    for file in tiny_model(tmp_path, family).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(ModelyardError, match="tokenizer"):
        load(str(tmp_path))


def test_a_checkpoints_own_code_is_never_run(tmp_path):
    folder = tiny_model(tmp_path / "model")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(ModelyardError, match="custom code"):
        load(str(folder))
    assert not (tmp_path / "ran").exists()


def test_a_context_longer_than_the_models_is_refused(tmp_path):
    with pytest.raises(BadInput, match="4096 tokens at most"):
        load(str(tiny_model(tmp_path)), max_model_len=4097)


def test_end_tokens_come_from_the_tokenizer_and_the_generation_config(tmp_path):
    edit_json(tiny_model(tmp_path) / "generation_config.json", eos_token_id=[0, 9])
    assert load(str(tmp_path)).end_tokens == {0, 2, 9}


@pytest.mark.parametrize(
    ("saved", "end", "end_tokens", "version"),
    [
        ("tokenizer*.json", "<|endoftext|>", {0, 2}, 1),
        ("tokenizer_config.json", "<|endoftext|>", {0, 2}, 4),
        ("tokenizer_config.json", "<|im_end|>", {2}, 1),
    ],
)
def test_a_merged_adapter_stops_at_its_own_end_token_and_its_bases(saved, end, end_tokens, version, tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", base := tiny_model(tmp_path / "base"))
    (base / "special_tokens_map.json").write_text('{"eos_token": {"content": "<|im_end|>"}}')
    for file in base.glob(saved):
        shutil.copy(file, adapter)
    edit_json(adapter / "tokenizer_config.json", eos_token=end)

    manifest = quantize(adapter, tmp_path / "out", "none").manifest

    assert (load(str(tmp_path / "out")).end_tokens, manifest.output_version) == (end_tokens, version)
