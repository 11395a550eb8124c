"""Each decoder against one that others wrote."""

import json
from pathlib import Path

import pytest
import torch
from compressed_tensors.compressors import compress_module, decompress_module
from compressed_tensors.quantization import (
    QuantizationScheme,
    initialize_module_for_quantization,
    preset_name_to_scheme,
)
from safetensors.torch import load_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from quantizer.checkpoint.opening import open_model
from quantizer.dequantize import DequantizedTensors, Tensors
from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from quantizer.schemes import Scheme, SourceQuantization
from tests.quantizer.families.samples import save_sample
from tests.quantizer.jobs import audited, edit_json, edit_tensors, quantize
from tests.support.models import tiny_adapter, tiny_model

KEYS = "model.layers.0.self_attn.k_proj"  # 32 rows of 64
SAMPLES = load_file(Path(__file__).with_name("samples.safetensors"))
FP8 = {"quant_method": "fp8", "weight_block_size": [16, 32]}


@pytest.fixture(autouse=True)
def several_blocks_for_each_matrix(monkeypatch):
    monkeypatch.setattr("quantizer.checkpoint.quantized.matrices.BLOCK_ELEMENTS", 640)
    torch.manual_seed(0)


def source(folder, config, parts, dtype="float32"):
    tiny_model(folder, hidden_size=64, head_dim=16, dtype=dtype, quantization_config=config)
    edit_tensors(folder, {f"{KEYS}.weight": None} | {f"{KEYS}.{name}": part for name, part in parts.items()})
    return folder


def decoded(folder, name=f"{KEYS}.weight"):
    return Tensors(open_model(str(folder)).weights)[name]


def sample(name):
    parts = {key.partition(".")[2]: tensor for key, tensor in SAMPLES.items() if key.startswith(f"{name}.")}
    return parts, parts.pop("decoded")


def fp8(*shape):
    return (torch.randn(shape) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("name", "config", "servable"),
    [
        ("awq", {"quant_method": "awq", "version": "GEMM"}, True),
        ("gptq-2", {"quant_method": "gptq"}, False),
        ("gptq-4", {"quant_method": "gptq", "sym": False}, False),
        ("gptq-8", {"quant_method": "gptq"}, True),
        ("gptq-reordered", {"quant_method": "gptq", "desc_act": True}, False),
        ("gptq-v2", {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}, False),
    ],
)
def test_awq_and_gptq_decode_as_in_auto_round(name, config, servable, tmp_path):
    parts, expected = sample(name)

    source(tmp_path, config | {"group_size": 32}, parts | {"bias": torch.zeros(32)}, "float16")

    assert torch.equal(decoded(tmp_path), expected)
    model = open_model(str(tmp_path))
    assert model.quantization.servable == servable
    assert [name for name in model.weights if name.startswith(KEYS)] == [f"{KEYS}.weight"]


@pytest.mark.parametrize(
    "scales", [torch.rand(2, 2), torch.rand(()), torch.tensor([[120, 121], [119, 125]]).byte()]
)
def test_fp8_decodes_as_in_transformers(scales, tmp_path):
    codes = fp8(32, 64)

    source(tmp_path, FP8, {"weight": codes, "weight_scale_inv": scales, "activation_scale": torch.ones(())})

    assert torch.equal(decoded(tmp_path), Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32))


def test_the_last_block_of_fp8_may_be_short(tmp_path):
    codes, scales = fp8(32, 64), torch.rand(2, 2)

    source(tmp_path, FP8 | {"weight_block_size": [24, 48]}, {"weight": codes, "weight_scale_inv": scales})

    assert torch.equal(decoded(tmp_path), codes.float() * scales.kron(torch.ones(24, 48))[:32, :64])


def test_mxfp4_decodes_as_in_transformers(tmp_path):
    name = "model.layers.0.mlp.experts.gate_up_proj"
    blocks, scales = torch.randint(256, (3, 40, 2, 16)).byte(), torch.randint(118, 130, (3, 40, 2)).byte()
    tiny_model(tmp_path, quantization_config={"quant_method": "mxfp4"})

    edit_tensors(tmp_path, {f"{name}_blocks": blocks, f"{name}_scales": scales})

    assert torch.equal(decoded(tmp_path, name), convert_moe_packed_tensors(blocks, scales))


def custom(**weights):
    return QuantizationScheme(targets=["Linear"], weights=weights)


@pytest.mark.parametrize(
    "scheme",
    [
        *(
            preset_name_to_scheme(name, ["Linear"])
            for name in ("FP8", "FP8_DYNAMIC", "W8A8", "NVFP4A16", "MXFP4A16")
        ),
        custom(type="float", num_bits=8, strategy="block", block_structure=[16, 32]),
        custom(num_bits=8, strategy="channel"),
        custom(num_bits=4, strategy="group", group_size=32),
        custom(num_bits=4, strategy="group", group_size=16, symmetric=False),
    ],
)
def test_compressed_tensors_decodes_as_in_its_own_library(scheme, tmp_path):
    layer = torch.nn.Linear(64, 32, bias=False).bfloat16()
    initialize_module_for_quantization(layer, scheme)
    for name, parameter in layer.named_parameters():
        if name.endswith("scale"):
            exponents = torch.randint(-7, -4, parameter.shape) + 5 * ("global" in name)
            parameter.data = (2.0**exponents).to(parameter.dtype)
        elif name.endswith("zero_point"):
            parameter.data = (torch.randint(-4, 4, parameter.shape) * (not scheme.weights.symmetric)).to(
                parameter.dtype
            )
    compress_module(layer)
    config = {"quant_method": "compressed-tensors", "config_groups": {"0": scheme.model_dump(mode="json")}}

    source(tmp_path, config, layer.state_dict(), "bfloat16")

    decompress_module(layer)
    assert layer.weight.any()
    assert torch.equal(decoded(tmp_path), layer.weight.bfloat16())


def test_a_quantized_source_is_copied_as_it_is_or_quantized_again(hub, tmp_path):
    quantize("acme/tiny", tmp_path / "int4", "w4a16")
    hub.repos["acme/int4"] = tmp_path / "int4"
    facts = inspect_model("acme/int4")
    assert facts.quantization == SourceQuantization("compressed-tensors", 4, servable=True, row_groups=2)
    assert facts.num_parameters == inspect_model("acme/tiny").num_parameters
    assert facts.size_under(Scheme.NONE) < facts.size_under(Scheme.FP8)

    quantize("acme/int4", tmp_path / "copy", "none")
    again = quantize("acme/int4", tmp_path / "again", "w8a8", check=True).manifest

    assert audited(tmp_path / "copy").source_quantization == again.source_quantization == "compressed-tensors"
    assert (tmp_path / "copy/config.json").read_text() == (tmp_path / "int4/config.json").read_text()
    original, copy, int8 = (dict(DequantizedTensors(tmp_path / name)) for name in ("int4", "copy", "again"))
    torch.testing.assert_close(copy, original, atol=0, rtol=0)
    torch.testing.assert_close(int8, original, atol=2e-3, rtol=0)
    assert again.check["kl"] < 0.01


def test_an_adapter_is_merged_into_its_decoded_base(tmp_path):
    parts, expected = sample("awq")
    base = source(tmp_path / "base", {"quant_method": "awq"}, parts)
    adapter = tiny_adapter(tmp_path / "adapter", base, targets=["k_proj"])

    quantize(adapter, tmp_path / "out", "none")

    factors = load_file(adapter / "adapter_model.safetensors")
    down, up = (factors[f"base_model.model.{KEYS}.lora_{side}.weight"] for side in "AB")
    merged = DequantizedTensors(tmp_path / "out")[f"{KEYS}.weight"]
    torch.testing.assert_close(merged, expected + 2 * up @ down, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "stale", [{"quant_method": "bitsandbytes"}, {"load_in_8bit": True}, {"quant_method": "awq"}]
)
def test_a_quantization_config_over_plain_floats_is_removed(stale, tmp_path):
    edit_json(tiny_model(tmp_path / "source") / "config.json", quantization_config=stale)

    manifest = quantize(tmp_path / "source", tmp_path / "out", "none").manifest

    assert "quantization_config" not in json.loads((tmp_path / "out/config.json").read_text())
    assert manifest.notes["quantization_config"].startswith("Removed")


@pytest.mark.parametrize(
    ("config", "changes", "message"),
    [
        ({"quant_method": "awq", "version": "gemv"}, {}, r"\(awq\), and the gemv layout cannot be decoded"),
        ({"quant_method": "awq"}, {"qzeros": None}, r"a matrix without \S+qzeros"),
        ({"quant_method": "awq"}, {"scales": torch.ones(2, 8)}, r"qweight as I32 \[64, 4\]"),
        ({"quant_method": "awq"}, {"scales": torch.full((2, 32), torch.nan)}, "holds NaN"),
        (
            {"quant_method": "gptq"},
            {"qweight": torch.ones(6, 32).int(), "qzeros": torch.ones(2, 3).int()},
            "3 bits",
        ),
        ({"quant_method": "fp8"}, {}, r"\(fp8\), and \S+ cannot be decoded"),
        ({"quant_method": "compressed-tensors", "transform_config": {"u": 1}}, {}, "its transform_config"),
        ({"quant_method": "compressed-tensors", "config_groups": 1}, {}, "its quantization_config"),
        ({"quant_method": "hqq"}, {}, r"already quantized \(hqq\)"),
    ],
)
def test_what_cannot_be_decoded_is_refused_by_name(config, changes, message, tmp_path):
    source(tmp_path / "source", config, sample("awq")[0] | changes)

    with pytest.raises(BadInput, match=message):
        quantize(tmp_path / "source", tmp_path / "out")


def test_gpt_oss_as_published_gives_the_artifact_of_its_decoded_weights(tmp_path):
    for name in ("packed", "plain"):
        save_sample(tmp_path / name, "gpt_oss")
    packed, plain = {}, load_file(tmp_path / "packed/model.safetensors")
    for name in [name for name in plain if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = plain[name].shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16)).byte()
        scales = torch.randint(118, 122, blocks.shape[:-1]).byte()
        packed |= {name: None, f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales, dtype=plain[name].dtype)
    edit_tensors(tmp_path / "plain", plain)
    edit_tensors(tmp_path / "packed", packed)
    edit_json(tmp_path / "packed/config.json", quantization_config={"quant_method": "mxfp4"})

    for name in ("packed", "plain"):
        quantize(tmp_path / name, tmp_path / f"{name}-out")

    assert packed
    actual, expected = (dict(DequantizedTensors(tmp_path / f"{name}-out")) for name in ("packed", "plain"))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_a_decoded_matrix_is_not_read_on_from_the_last_tensor_of_its_file(tmp_path):
    quantize(tiny_model(tmp_path / "original"), tmp_path / "artifact", "w4a16")
    # safetensors writes float16 after the other types here.
    edit_tensors(tmp_path / "artifact", {"model.norm.weight": torch.ones(128, dtype=torch.float16)})

    again = quantize(tmp_path / "artifact", tmp_path / "out").manifest

    assert len(again.tensor_errors) == 14


def test_codes_that_bitsandbytes_stores_as_floats_are_not_taken_for_weights(tmp_path):
    parts = {"weight": torch.ones(512, 1).bfloat16(), "weight.absmax": torch.ones(32)}
    folder = source(tmp_path, {"quant_method": "bitsandbytes", "bnb_4bit_quant_storage": "bfloat16"}, parts)

    with pytest.raises(BadInput, match=r"already quantized \(bitsandbytes\)"):
        inspect_model(str(folder))
