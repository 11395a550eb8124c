"""vLLM's own model classes load each family's sample and artifacts, in vLLM's environment: FOLDER...

Nothing is computed, so this needs none of vLLM's kernels. Each folder gets a vllm.json with the problem, or null, for
the sample and for each scheme.
"""

import gc
import importlib.machinery
import json
import multiprocessing
import re
import sys
import tempfile
import traceback
from pathlib import Path
from unittest.mock import MagicMock

import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.attention.backends.registry import AttentionBackendEnum


class WithoutKernels(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        pass

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        if attn_selector_config.use_sparse:
            AttentionBackendEnum.CPU_MLA.get_class().get_impl_cls().is_sparse = True
        dense = attn_selector_config._replace(use_sparse=False)
        return super().get_attn_backend_cls(selected_backend, dense, num_heads)


vllm.platforms._current_platform = WithoutKernels()
# torchvision's operators do not load beside a CPU build of torch, and its import needs these two.
for operator in ("nms", "qnms"):
    torch.library.define(
        f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor"
    )

from safetensors.torch import load_file  # noqa: E402
from vllm.config import set_current_vllm_config  # noqa: E402
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment  # noqa: E402
from vllm.engine.arg_utils import EngineArgs  # noqa: E402
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase  # noqa: E402
from vllm.model_executor.layers.fused_moe import config as fused_moe_config  # noqa: E402
from vllm.model_executor.layers.linear import LinearBase  # noqa: E402
from vllm.model_executor.model_loader.utils import initialize_model  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402
from vllm.transformers_utils.configs.nemotron3_5_transcribe import resolve_audio_config  # noqa: E402
from vllm.v1.kv_cache_interface import MambaSpec  # noqa: E402

CHECKPOINTS = ("source", "w8a8", "fp8", "w4a16")
SCHEMES = "vllm.model_executor.layers.quantization.compressed_tensors"
MODULES_WITH_KERNELS = (
    *(f"{SCHEMES}.schemes.compressed_tensors_{name}" for name in ("w8a8_int8", "w8a8_fp8", "wNa16")),
    *(
        f"{SCHEMES}.compressed_tensors_moe.compressed_tensors_moe_{n}"
        for n in ("w8a8_int8", "w8a8_fp8", "wna16")
    ),
    "vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method",
)
NEMO_ENCODER = {"d_model": 256, "n_heads": 2, "n_layers": 1, "self_attention_model": "rope"}
NEMO_AUDIO = resolve_audio_config(
    {
        "preprocessor": {"normalize": None},
        "modality_adapter": {"_target_": "IdentityConnector"},
        "output_dim": 256,
    },
    {
        "asr_encoder_type": "transformer",
        "asr_encoder_cfg": NEMO_ENCODER,
        "speaker_feature_mode": "continuous",
        "diarization_model_cfg": {
            "encoder": NEMO_ENCODER,
            "high_resolution": True,
            "sortformer_modules": {"use_learnable_sil_emb": True},
        },
    },
)
# What vLLM reads from a published config, and transformers does not write. By model_type.
PUBLISHED = {
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "glm4_moe": {"head_dim": 128},
    "glm4_moe_lite": {"first_k_dense_replace": 1, "topk_method": "noaux_tc"},
    "glm4v_moe_text": {"head_dim": 128, "use_qk_norm": False},
    "hy_v3": {"first_k_dense_replace": 1, "expert_hidden_dim": 128},
    "kimi_linear": {"mla_use_nope": True},
    "lfm2": {"conv_dim": 256, "block_dim": 256},
    "longcat_flash": {"mla_scale_q_lora": True, "mla_scale_kv_lora": True},
    "minicpm5_moe": {"architectures": ["MiniCPM5MoEForCausalLM"]},
    "minimax_m2": {"rotary_dim": 128, "scoring_func": "sigmoid", "use_routing_bias": True},
    "nemo_speechlm": {"audio_config": NEMO_AUDIO},
    "param2moe": {"architectures": ["Param2MoEForCausalLM"], "rope_theta": 1e4},
    "phimoe": {"architectures": ["PhiMoEForCausalLM"]},
    "qianfan_ocr": {"force_image_size": None, "ps_version": "v2", "select_layer": -1},
    "qwen4_exp_text": {"output_gate_type": "silu"},
    "sarvam_moe": {"architectures": ["SarvamMoEForCausalLM"]},
}
# transformers saves Qianfan's layers, and the dense ones of Kimi Linear and Hy4, under other names than published.
PUBLISHED_NAMES = {
    r"(?<=^language_model\.model\.)encoder\.": "",
    r"block_sparse_moe\.(?=(gate|up|down)_proj)": "mlp.",
    r"(?<!self_attn)\.linear_gate": ".gate_proj",
}
# And it saves the stacked experts of these transposed.
PUBLISHED_TRANSPOSED = ("qwen3_vl_moe",)
# Those that have scales. vLLM loads no tower under --language-model-only.
TOWERS = ("vision_model.", "perception.", "ctc_timestamp.")
CUDA_LIBRARIES = ("cutlass", "cuda", "quack", "flashinfer", "tilelang")


class CudaLibraries:
    """Stands in for them in the model files that import one at their top."""

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in CUDA_LIBRARIES:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module):
        pass


def published_name(name):
    for pattern, replacement in PUBLISHED_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def as_published(config):
    for part in (config, config.get_text_config()):
        part.update(PUBLISHED.get(part.model_type, {}))
    return config


def accept_any_kernel():
    for activation in ("gelu_new", "gelu_quick"):
        torch.library.define(f"_C::{activation}", "(Tensor out, Tensor input) -> ()")
    fused_moe_config.current_platform = MagicMock(wraps=vllm.platforms.current_platform, is_xpu=lambda: True)
    torch.cuda.Stream = torch.cuda.Event = type("Unused", (), {"__init__": lambda *_, **__: None})
    for module in map(importlib.import_module, MODULES_WITH_KERNELS):
        for name in list(vars(module)):
            if re.fullmatch(r"(init|choose)_\w+_kernel", name):
                setattr(module, name, MagicMock(return_value=MagicMock(__name__=name)))
            elif re.fullmatch(r"select_\w+_moe_backend", name):
                setattr(module, name, MagicMock(return_value=(MagicMock(), MagicMock())))


def load_known(model, stored, unknown, learns):
    """A sample can have vectors, such as a router's bias, that vLLM expects only with a published config."""
    given = []

    def tensors():
        for name in sorted(stored.keys() - unknown):
            given.append(name)
            yield published_name(name), stored[name]

    try:
        model.load_weights(tensors())
    except (KeyError, ValueError):
        if not learns or not given or stored[given[-1]].ndim > 1:
            raise
        unknown.add(given[-1])
        load_known(model, stored, unknown, learns)


def linear_weights(model):
    for name, module in model.named_modules():
        if isinstance(module, LinearBase) and hasattr(module, "weight") and not module.weight.is_meta:
            yield f"{name}.weight", module.weight


def load(checkpoint, rendezvous, unknown):
    config = EngineArgs(
        model=str(checkpoint),
        dtype="bfloat16",
        max_model_len=64,
        language_model_only=True,
        enforce_eager=True,
        hf_overrides=as_published,
    ).create_engine_config()
    torch.set_default_dtype(torch.bfloat16)
    with set_current_vllm_config(config):
        init_distributed_environment(1, 0, f"file://{rendezvous}/store", 0, "gloo")
        ensure_model_parallel_initialized(1, 1)
        model = initialize_model(config)
        scales = {name: each for name, each in model.named_parameters() if name.endswith("weight_scale")}
        plain = {name: each for name, each in linear_weights(model) if each.dtype == torch.bfloat16}
        for each in (scales | plain).values():
            each.data.fill_(torch.nan)
        stored = load_file(checkpoint / "model.safetensors")
        if checkpoint.name == "source" and config.model_config.hf_config.model_type in PUBLISHED_TRANSPOSED:
            stored |= {name: each.mT for name, each in stored.items() if ".experts." in name}
        load_known(model, stored, unknown, learns=checkpoint.name == "source")
    # vLLM itself notices neither of these.
    unfilled = [name for name, each in (scales | plain).items() if each.isnan().any()]
    assert not unfilled, f"it expects {unfilled[0]}, which the checkpoint lacks"
    in_text = [name for name in stored if name.endswith("weight_scale") and not name.startswith(TOWERS)]
    wanted = sum(stored[name].numel() for name in in_text)
    assert sum(scale.numel() for scale in scales.values()) == wanted, "it leaves out some of the scales"
    return config


def cache_of(config):
    config.cache_config.mamba_block_size = config.cache_config.block_size
    layers = config.compilation_config.static_forward_context.values()
    caches = [each.get_kv_cache_config(config) for each in layers if isinstance(each, AttentionLayerBase)]
    specs = [cache.spec for cache in caches if cache and not isinstance(cache.spec, MambaSpec)]
    return {"bytes_per_token": sum(spec.real_page_size_bytes // spec.block_size for spec in specs)}


def record(folder):
    problems, configs, unknown = {}, {}, set()
    with tempfile.TemporaryDirectory() as rendezvous:
        for name in CHECKPOINTS:
            if (folder / name).exists() and not problems.get("source"):
                try:
                    configs[name], problems[name] = load(folder / name, rendezvous, unknown), None
                except Exception:
                    problems[name] = traceback.format_exc()
    (folder / "vllm.json").write_text(json.dumps(problems))
    if config := configs.get("source"):
        with set_current_vllm_config(config):
            (folder / "vllm-cache.json").write_text(json.dumps(cache_of(config)))


def warm_up():
    """Imports what most families need, so that each fork does not."""
    for name in ("llama", "qwen3_moe", "deepseek_v2", "llava", "qwen2_vl", "mamba2", "transformers"):
        importlib.import_module(f"vllm.model_executor.models.{name}")


if __name__ == "__main__":
    registry._run_in_subprocess = lambda inspect: inspect()  # It would import vLLM again for each family.
    accept_any_kernel()
    sys.meta_path.append(CudaLibraries())
    warm_up()
    gc.freeze()
    for folder in sys.argv[1:]:
        process = multiprocessing.get_context("fork").Process(target=record, args=[Path(folder)])
        process.start()
        process.join()
