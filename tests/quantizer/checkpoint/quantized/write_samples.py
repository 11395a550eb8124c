"""Writes samples.safetensors: matrices that auto-round packed, and what it decodes them to.

Run it where `auto-round` 0.16 is installed. The tests need only the file.
"""

from pathlib import Path

import torch
from auto_round.export.export_to_awq.utils import WQLinear_GEMM, dequantize_gemm
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from safetensors.torch import save_file

INPUTS, OUTPUTS, GROUP = 64, 32, 32


def sample(bits):
    scales = (torch.rand(OUTPUTS, INPUTS // GROUP) + 0.5).half() / 2**bits
    zeros = torch.randint(1, 2**bits, scales.shape).float()
    codes = torch.randint(2**bits, (OUTPUTS, INPUTS))
    linear = torch.nn.Linear(INPUTS, OUTPUTS, bias=False)
    linear.weight.data = (codes - zeros.repeat_interleave(GROUP, 1)) * scales.repeat_interleave(GROUP, 1)
    return linear, scales, zeros


def awq():
    linear, scales, zeros = sample(4)
    layer = WQLinear_GEMM.from_linear(linear, 4, GROUP, scales=scales.T, zeros=zeros.T, device="cpu")
    return layer, dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, GROUP).T


def gptq(module, bits, reordered=False):
    layer = module.QuantLinear(bits, GROUP, INPUTS, OUTPUTS, bias=False)
    layer.device = "cpu"
    layer.pack(*sample(bits), device="cpu")
    layer.post_init()
    if reordered:
        layer.register_buffer("g_idx", (torch.randperm(INPUTS) // GROUP).int())
    return layer, layer(torch.eye(INPUTS)).T


torch.manual_seed(0)
samples = {
    "awq": awq(),
    **{f"gptq-{bits}": gptq(qlinear_torch_zp, bits) for bits in (2, 4, 8)},
    "gptq-reordered": gptq(qlinear_torch_zp, 4, reordered=True),
    "gptq-v2": gptq(qlinear_torch, 4),
}
tensors = {}
for name, (layer, decoded) in samples.items():
    tensors |= {f"{name}.{part}": tensor for part, tensor in layer.state_dict().items()}
    tensors[f"{name}.decoded"] = decoded.half()
save_file(
    {name: each.contiguous() for name, each in tensors.items()},
    Path(__file__).with_name("samples.safetensors"),
)
