"""Our sidecar and middleware in real vLLM: python -m benchmarks.shared_in_vllm

The two run as a pod has them, with a folder for the catalog. The base is not quantized: on AVX2, this third
party's CPU build of vLLM combines none of our schemes with LoRA. There are more adapters than slots.
"""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.quantizer_in_vllm import FLAGS
from benchmarks.shared_workload import Adapter, greedy_replies, prompt_tokens, write_adapters
from benchmarks.vllm_cpu import running, running_vllm, vllm_python
from modelyard.adapters import catalog
from modelyard.adapters.middleware import GRACE_SECONDS
from modelyard.endpoint import Endpoint
from modelyard.platforms.kubernetes.adapter_sidecar import vllm_environment, vllm_flags
from modelyard.services.counters import read_counters
from quantizer.stores import open_store
from tests.quantizer.jobs import quantize
from tests.support.servers import free_port, wait_for

SLOTS, RANK = 2, 16


@contextlib.contextmanager
def running_pod(root: Path) -> Iterator[str]:
    port, sidecar_port, code, names = free_port(), free_port(), root / "code", root / "names"
    sidecar = [sys.executable, "-m", "modelyard.adapters.sidecar", root / "catalog", names]
    vllm = [vllm_python(), "-m", "vllm.entrypoints.openai.api_server", "--model", root / "base", *FLAGS]
    vllm += [*vllm_flags(SLOTS, RANK), "--served-model-name", "base", "--generation-config", "vllm"]
    environment = vllm_environment(str(names), sidecar_port) | {"TMPDIR": str(root)}
    with running([*sidecar, "--port", str(sidecar_port), "--install", code], {}):
        wait_for((code / "modelyard").is_dir, "the sidecar")
        with running_vllm([*vllm, "--host", "127.0.0.1", "--port", str(port)], port, environment, code):
            yield f"http://127.0.0.1:{port}"


def claims(root: Path, url: str, adapters: list[Adapter]) -> Iterator[tuple[str, object, object]]:
    """Each claim, with what was found and what was expected."""
    listing, prompt, expected = open_store(root / "catalog"), prompt_tokens(), [a.reply for a in adapters]

    def replies(*names: str) -> list[str | int]:
        return greedy_replies(url, list(names), prompt)

    def models() -> list[str]:
        return sorted(card["id"] for card in httpx.get(f"{url}/v1/models", timeout=60).json()["data"])

    def copies() -> int:
        return len(list(root.glob("adapter-*")))

    # First, since 0.32's CPU kernel gives the last slot's adapter to the rows that have none. 0.35's does not.
    catalog.add(listing, "alias", None)
    alias, base = replies("alias", "base")
    yield "Another name of the base answers as the base", alias, base
    yield "An adapter from before the start answers as in PEFT", replies("a0"), expected[:1]
    yield "A name that is not listed is unknown", replies("a1"), [404]
    for name in ("a1", "a2"):
        catalog.add(listing, name, str(root / name))
    mixed = replies("a0", "a1", "a2")
    yield "New ones answer at once and as in PEFT, in mixed traffic", mixed, expected
    yield "The replies differ from each other and from the base's", len({*mixed, base}), 4
    counted = [
        read_counters(Endpoint(url, name), replicas=1).pop().finished for name in ("a0", "a1", "alias")
    ]
    yield "Each name has its own counter", counted, [2, 1, 1]

    shutil.copytree(root / "a0", root / "bad")
    (root / "bad/adapter_model.safetensors").write_bytes(b"damaged")
    catalog.add(listing, "bad", str(root / "bad"))
    yield "A damaged adapter fails alone", replies("bad", "a1"), [500, expected[1]]
    yield "It leaves no trace", (models(), copies()), (["a0", "a1", "a2", "alias", "base"], 3)

    for name in ("bad", "a0", "alias"):
        catalog.remove(listing, name)
    wait_for(lambda: models() == ["a1", "a2", "base"], "the removal", timeout=30)
    yield "Removed names are unknown", replies("a0", "alias"), [404, 404]
    wait_for(lambda: copies() == 2, "the engine to drop the adapter", timeout=2 * GRACE_SECONDS)
    yield "The others answer after it has left the engine", replies("a1", "a2"), expected[1:]
    loading = {"lora_name": "mine", "lora_path": str(root / "a0")}
    refusal = httpx.post(f"{url}/v1/load_lora_adapter", json=loading).status_code
    yield "Nobody can load one over HTTP", (refusal, *replies("mine")), (403, 404)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        root, held = Path(folder), []
        adapters = write_adapters(root / "sources", 3, RANK)
        for number, adapter in enumerate(adapters):
            quantize(adapter.folder, root / f"a{number}", "none", base_artifact=str(root / "base"))
        catalog.add(open_store(root / "catalog"), "a0", str(root / "a0"))
        with running_pod(root) as url:
            for claim, found, expected in claims(root, url, adapters):
                held.append(found == expected)
                print(
                    f"ok     {claim}" if held[-1] else f"MISSED {claim}: {found}, not {expected}", flush=True
                )
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
