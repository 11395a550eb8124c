"""Which image runs what."""

from modelyard.errors import BadInput
from modelyard.platforms.kubernetes.settings import KubernetesSettings
from modelyard.platforms.pools import Pool

# `inference_services.py` passes flags that were checked against this version's source. Change the two together.
VLLM_VERSION = "v0.35.0"


def quantizer_image(kubernetes: KubernetesSettings, pool: Pool) -> str:
    if not pool.gpu_resource:
        return pool.quantizer_image or _ours(kubernetes, "engine")
    return pool.quantizer_image or _ours(kubernetes, "quantizer-rocm" if _is_amd(pool) else "quantizer-cuda")


def serving_image(kubernetes: KubernetesSettings, pool: Pool) -> str:
    if not pool.gpu_resource:
        return pool.serving_image or _ours(kubernetes, "engine")
    return pool.serving_image or f"vllm/vllm-openai{'-rocm' if _is_amd(pool) else ''}:{VLLM_VERSION}"


def gateway_image(kubernetes: KubernetesSettings) -> str:
    return _ours(kubernetes, "gateway")  # It has the load generator and the tokenizers, and no torch.


def benchmarks_image(kubernetes: KubernetesSettings) -> str:
    return _ours(kubernetes, "benchmarks")


def sidecar_image(kubernetes: KubernetesSettings) -> str:
    return kubernetes.sidecar_image or gateway_image(kubernetes)


def _is_amd(pool: Pool) -> bool:
    return (pool.gpu_resource or "").startswith("amd.com/")


def _ours(kubernetes: KubernetesSettings, name: str) -> str:
    if not kubernetes.image_registry:
        raise BadInput(
            f"Nothing says where the image modelyard-{name} is. Build and push it as docs/kubernetes.md "
            "describes, then set kubernetes.image_registry."
        )
    return f"{kubernetes.image_registry.rstrip('/')}/modelyard-{name}:{kubernetes.image_tag}"
