"""The containers of a rendered InferenceService, as processes of the CPU build of vLLM.

Commands, flags and variables are those of the manifest. This module holds all that differs.
"""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass

import psutil
import torch

from benchmarks.peers import CACHE
from benchmarks.vllm_cpu import CPU_BUILD, running, running_vllm, vllm_python
from modelyard.platforms.kubernetes.adapter_sidecar import SIDECAR_PORT, VOLUME
from modelyard.platforms.kubernetes.inference_services import MODEL_FOLDER, PORT
from quantizer.schemes import Scheme
from tests.support.servers import free_port, wait_for

# By this, vLLM chooses which of its libraries to load. That for AVX2 has no int4 kernel, and needs float32.
HAS_AVX512_BF16 = torch.cpu._is_avx512_bf16_supported()
SCHEMES = [scheme for scheme in Scheme if HAS_AVX512_BF16 or scheme.spec.bits > 4]
# Compiling a model takes a CPU many minutes.
ADDED_FLAGS = ["--enforce-eager", *([] if HAS_AVX512_BF16 else ["--dtype", "float32"])]
# The pinned version leaves lm_head alone by default. 0.32 adapts it, and then dies of scoring two prompts at once.
ADDED_FOR_LORA = ["--lora-target-modules", "qkv_proj", "o_proj", "gate_up_proj", "down_proj"]


@dataclass(frozen=True)
class Pod:
    url: str
    server: subprocess.Popen
    pre_stop: list[str]


@contextlib.contextmanager
def running_pod(service, root, artifact=None):
    predictor, port = service["spec"]["predictor"], free_port()
    container = predictor["containers"][0]
    addresses = {"0.0.0.0": "127.0.0.1", str(PORT): str(port), str(SIDECAR_PORT): str(free_port())}

    def here(word):
        return addresses.get(word) or word.replace(MODEL_FOLDER, str(artifact)).replace(VOLUME, str(root))

    # What a pod takes from a secret is left out.
    variables = {each["name"]: here(each["value"]) for each in container["env"] if "value" in each}
    variables |= _as_in_vllms_image(root)
    hook = container.get("lifecycle", {}).get("preStop", {}).get("exec", {}).get("command", [])
    with contextlib.ExitStack() as stack:
        for sidecar in predictor.get("initContainers", []):
            _python, *arguments = map(here, sidecar["command"] + sidecar["args"])
            stack.enter_context(running([sys.executable, *arguments], {}))
            probe = list(map(here, sidecar["startupProbe"]["exec"]["command"]))
            wait_for(lambda probe=probe: subprocess.call(probe) == 0, sidecar["name"])
        command = [*map(here, container["command"] + container["args"]), *ADDED_FLAGS]
        command += ADDED_FOR_LORA if "--enable-lora" in command else []
        folder = here(container.get("workingDir", str(root)))
        server = stack.enter_context(running_vllm(command, port, variables, folder))
        stack.callback(_kill, psutil.Process(server.pid).children(recursive=True), server)
        yield Pod(f"http://127.0.0.1:{port}", server, list(map(here, hook)))


def _as_in_vllms_image(root):
    # The command `vllm` looks up the version of a package of that name.
    (metadata := root / "packages/vllm-0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {CPU_BUILD}+cpu\n")
    return {
        "PATH": f"{vllm_python().parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(metadata.parent),
        "HOME": str(root),
        "HF_HOME": str(root / "hub"),
        # Each of these saves a process that would import all of vLLM.
        "VLLM_CACHE_ROOT": str(CACHE / "vllm-cache"),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }


def _kill(children, server):
    """After SIGTERM alone, a request that hangs would keep the server for the whole grace period."""
    server.kill()
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
