"""Running vLLM's loaders and llm-compressor on the samples, each in an environment of its own."""

import json
import shutil
import subprocess
from pathlib import Path

from benchmarks.peers import LLM_COMPRESSOR, peer_environment, peer_python
from benchmarks.vllm_cpu import ON_LOOPBACK, PINNED_VLLM, packages_apart, vllm_python
from tests.quantizer.families.trial import TOLERANCES, distance, stock_logits


def _run(python, script, folders, **variables):
    command = [python, "-P", Path(__file__).with_name(script), *folders]
    subprocess.run(command, env=peer_environment() | {"HF_HUB_OFFLINE": "1"} | variables, check=True)


def load_in_vllm(folders):
    for folder in folders:
        (folder / "vllm.json").unlink(missing_ok=True)
    _run(vllm_python(), "in_vllm.py", folders, PYTHONPATH=str(packages_apart(*PINNED_VLLM)), **ON_LOOPBACK)


def quantize_with_llm_compressor(folders):
    for folder in folders:
        shutil.rmtree(folder / "llm-compressor", ignore_errors=True)
        (folder / "llm-compressor.log").unlink(missing_ok=True)
    _run(peer_python("llm-compressor", LLM_COMPRESSOR), "in_llm_compressor.py", folders)
    for folder in folders:
        (folder / "llm-compressor.json").write_text(json.dumps(_verdict(folder)))


def _verdict(folder):
    """By the same measure as our own artifacts."""
    if (log := folder / "llm-compressor.log").exists():
        return "unknown" if "does not recognize this architecture" in log.read_text() else "fails"
    try:
        error = distance(stock_logits(folder / "llm-compressor"), stock_logits(folder / "source"))
    except Exception:
        return "does not load"
    return "yes" if 0 < error < TOLERANCES["fp8"] else "not quantized" if error == 0 else "wrong logits"
