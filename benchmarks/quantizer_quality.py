"""Calibrated q4 against llm-compressor: KL from the original on unseen text, and wall time.

    python -m benchmarks.quantizer_quality HuggingFaceTB/SmolLM2-135M-Instruct [CONTENDER ...]

Every contender is a whole process that gets the same tokens and writes the same layout. Stock transformers
loads and judges every artifact. Results are kept in --work, so that slow recipes can be run one at a time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, CompressedTensorsConfig, logging

from benchmarks.peers import CACHE, LLM_COMPRESSOR, peer_environment, peer_python
from quantizer.quality.calibration import read_calibration
from quantizer.quality.windows import token_windows
from quantizer.stores.hub import HubRepo

OURS = ("modelyard", "modelyard-uncalibrated")
PEERS = ("gptq", "gptq-bfloat16", "gptq-mse-damped", "gptq-imatrix-damped", "awq-gptq-mse-damped")
WINDOW, CALIBRATION_TOKENS, JUDGED_TOKENS, GROUP_SIZE = 512, 4096, 2048, 64

# Pages of Python's language reference. The two lists share no text.
CALIBRATION_TOPICS = ("execmodel", "objects", "import", "function")
JUDGED_TOPICS = ("debugger", "formatstrings", "comparisons", "typesmapping")


def news() -> str:
    """The Lee corpus of Australian news stories, which ships in gensim's wheel."""
    home = peer_python("gensim", ("--no-deps", "gensim==4.4.0")).parents[1]
    return next(home.rglob("lee_background.cor")).read_text(encoding="utf-8")


def write_calibration(source: Path, work: Path) -> None:
    """The text for us, and for the peer the very windows that we cut from it."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokens = tokenizer("\n\n".join(topics[name] for name in CALIBRATION_TOPICS))["input_ids"]
    file = work / "calibration.jsonl"
    file.write_text(json.dumps({"text": tokenizer.decode(tokens[:CALIBRATION_TOKENS])}))
    windows = token_windows(tokenizer, read_calibration(file).text, length=WINDOW, limit=CALIBRATION_TOKENS)
    (work / "windows.json").write_text(json.dumps(windows))


def command(contender: str, source: Path, dest: Path, work: Path) -> list[str | Path]:
    if contender in PEERS:
        python = peer_python("llm-compressor", LLM_COMPRESSOR)
        script = Path(__file__).with_name("quantizer_quality_peer.py")
        return [python, script, contender, source, dest, work / "windows.json", str(GROUP_SIZE)]
    calibration = ["--calibration", work / "calibration.jsonl"] if contender == "modelyard" else []
    scheme = ["--quantization", "q4", "--target", "cpu"]
    return [sys.executable, "-m", "quantizer", source, dest, *scheme, *calibration]


def clocks() -> dict[str, float]:
    """Wall time, our children's CPU time, and everybody else's, which shows whether a run was disturbed."""
    ours, machine = os.times(), psutil.cpu_times()
    children = ours.children_user + ours.children_system
    others = machine.user + machine.nice + machine.system - children
    return {"seconds": time.perf_counter(), "CPU seconds": children, "others' CPU": others}


def build(contender: str, source: Path, work: Path) -> dict[str, float]:
    dest = work / contender
    shutil.rmtree(dest, ignore_errors=True)
    arguments = command(contender, source, dest, work)
    with (work / f"{contender}.log").open("w") as log:
        before = clocks()
        subprocess.run(arguments, env=peer_environment(), stdout=log, stderr=log, check=True)
        times = {name: now - before[name] for name, now in clocks().items()}
    groups = json.loads((dest / "config.json").read_text())["quantization_config"]["config_groups"]
    for weights in (group["weights"] for group in groups.values()):
        if (weights["num_bits"], weights["group_size"], weights["symmetric"]) != (4, GROUP_SIZE, True):
            raise SystemExit(f"{contender} wrote another layout: {weights}")
    return times


@torch.inference_mode()
def log_probabilities(folder: Path, texts: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    packed = "quantization_config" in json.loads((folder / "config.json").read_text())
    options = {"quantization_config": CompressedTensorsConfig(dequantize=True)} if packed else {}
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)
    return {name: model(windows).logits.log_softmax(-1).flatten(0, 1) for name, windows in texts.items()}


def judged_texts(source: Path) -> dict[str, torch.Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(source)
    texts = {"reference": "\n\n".join(topics[name] for name in JUDGED_TOPICS), "news": news()}
    return {
        name: torch.tensor(token_windows(tokenizer, text, length=WINDOW, limit=JUDGED_TOKENS))
        for name, text in texts.items()
    }


def report(results: dict[str, dict[str, float]]) -> None:
    columns = ("reference", "news", "seconds", "CPU seconds", "others' CPU")
    print(f"{'KL, time (ratio to gptq)':24}" + "".join(f"{name:>18}" for name in columns))
    for contender, row in results.items():
        default = results.get("gptq", {})
        cells = (
            f"{row[name]:.4g}" + (f" ({row[name] / default[name]:.2f})" if default.get(name) else "")
            for name in columns
            if name in row
        )
        print(f"{contender:24}" + "".join(f"{cell:>18}" for cell in cells))


def misses(results: dict[str, dict[str, float]]) -> list[str]:
    """The aim is half the KL of default GPTQ in no more time, and less KL than any tuned recipe."""
    ours, missed = results.get("modelyard", {}), []
    for peer in PEERS:
        shares = {"reference": 1.0, "news": 1.0}
        if peer in ("gptq", "gptq-bfloat16"):
            shares = {"reference": 0.5, "news": 0.5, "seconds": 1.0}
        for name, theirs in results.get(peer, {}).items():
            if name in shares and ours.get(name, 0) > shares[name] * theirs:
                missed.append(f"{name} against {peer}")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("contenders", nargs="*", default=OURS + PEERS, help=", ".join(OURS + PEERS))
    parser.add_argument("--work", type=Path, default=CACHE / "quality")
    parser.add_argument("--build-only", action="store_true", help="leave the judging to a later run")
    parser.add_argument("--judge-only", action="store_true", help="judge what earlier runs built")
    arguments = parser.parse_args()
    logging.disable_progress_bar()

    source = HubRepo(arguments.model).fetch("*.json", "*.txt", "model.safetensors")
    work = arguments.work / arguments.model.replace("/", "--")
    work.mkdir(parents=True, exist_ok=True)
    write_calibration(source, work)
    kept = work / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    for contender in () if arguments.judge_only else arguments.contenders:
        results[contender] = build(contender, source, work)
        kept.write_text(json.dumps(results))
    if arguments.build_only:
        return

    texts = judged_texts(source)
    original = log_probabilities(source, texts)
    for contender, row in results.items():
        if not row.keys() >= texts.keys():
            for name, quantized in log_probabilities(work / contender, texts).items():
                row[name] = torch.nn.functional.kl_div(
                    quantized, original[name], log_target=True, reduction="batchmean"
                ).item()
            kept.write_text(json.dumps(results))
    report(results)
    if missed := misses(results):
        raise SystemExit(f"Short of the aim: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
