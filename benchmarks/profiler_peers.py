"""The profiler beside AIPerf and GuideLLM: the load that each can drive, and the latencies that each reports.

Every tool is a process of its own and streams one choice from `/v1/completions` on loopback.
Run: python -m benchmarks.profiler_peers [trivial] [slow]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from benchmarks.peers import peer_environment, peer_python
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.endpoint import Endpoint
from modelyard.measure.profiling.job import Job, encode_job, parse_line
from modelyard.measure.profiling.settings import Sweep, Workload
from tests.support.simulated_server import L40S, Curve, running_server, serving

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
INPUT_TOKENS, OUTPUT_TOKENS = 256, 16
NEEDED_RATIO, TOLERANCE = 3, 0.03


@dataclass(frozen=True)
class Load:
    url: str
    concurrency: int
    requests: int


# Mean, median and 90th percentile, in seconds.
Latencies = tuple[float, float, float]


def run(command: Sequence[object], folder: Path) -> str:
    ran = subprocess.run(
        list(map(str, command)), cwd=folder, env=peer_environment(), capture_output=True, text=True
    )
    if ran.returncode:
        sys.exit(f"{command[0]} failed:\n{ran.stdout[-3000:]}{ran.stderr[-3000:]}")
    return ran.stdout


def modelyard(load: Load, folder: Path) -> Latencies:
    job = Job(
        endpoint=Endpoint(load.url, "m"),
        tokenizer=TOKENIZER,
        workload=Workload(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS, best_of=1),
        sweep=Sweep(batches=[load.concurrency], samples=load.requests),
    )
    output = run([sys.executable, "-m", "modelyard.profiling", encode_job(job)], folder)
    profile = parse_line(output.splitlines()[-1])
    for warning in profile.warnings[1:]:  # The first says that one level gives no throughput at 3.7 s.
        print(f"Modelyard warns: {warning}", file=sys.stderr)
    (row,) = profile.latencies
    return row.latency_mean, row.latency_p50, row.latency_p90


def aiperf(load: Load, folder: Path) -> Latencies:
    program = peer_python("aiperf", ("aiperf==0.13.*",)).with_name("aiperf")
    options = (
        f"profile --model m --url {load.url} --endpoint-type completions --streaming --tokenizer {TOKENIZER} "
        f"--isl {INPUT_TOKENS} --osl {OUTPUT_TOKENS} --concurrency {load.concurrency} "
        f"--request-count {load.requests} --warmup-request-count {load.concurrency} --artifact-dir . "
        # Its lightest settings: no display, no per-request file, no tokenizing of replies, no scraping.
        "--ui none --export-level summary --use-server-token-count --no-gpu-telemetry --no-server-metrics"
    )
    run([program, *options.split()], folder)
    found = json.loads((folder / "profile_export_aiperf.json").read_text())["request_latency"]
    return found["avg"] / 1000, found["p50"] / 1000, found["p90"] / 1000


def guidellm(load: Load, folder: Path) -> Latencies:
    program = peer_python("guidellm", ("guidellm==0.8.*", "torch==2.13.0")).with_name("guidellm")
    options = (
        f"run --backend kind=openai_http,target={load.url},model=m,request_format=/v1/completions,"
        f"validate_backend=false --tokenizer kind=hf_auto,model={TOKENIZER} "
        f"--data kind=synthetic_text,prompt_tokens={INPUT_TOKENS},output_tokens={OUTPUT_TOKENS} "
        f"--profile kind=concurrent,streams={load.concurrency} "
        f"--constraint kind=max_requests,count={load.requests} "
        "--output kind=json,path=report.json --disable-console"
    )
    run([program, *options.split()], folder)
    metrics = json.loads((folder / "report.json").read_text())["benchmarks"][0]["metrics"]
    found = metrics["request_latency"]["successful"]
    return found["mean"], found["median"], found["percentiles"]["p90"]


# With each, the requests that keep it busy for a few seconds against the trivial server.
TOOLS = {"Modelyard": (modelyard, 15_000), "AIPerf": (aiperf, 2500), "GuideLLM": (guidellm, 800)}


def in_scratch_folder(tool: Callable[[Load, Path], Latencies], load: Load) -> Latencies:
    with tempfile.TemporaryDirectory() as folder:
        return tool(load, Path(folder))


def trivial() -> bool:
    """The server keeps the time, over the middle 60% of the requests, so no tool's start-up counts."""
    token = {"object": "text_completion", "choices": [{"index": 0, "text": " a", "finish_reason": None}]}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    events = [*[token] * OUTPUT_TOKENS, {"object": "text_completion", "choices": [], "usage": usage}]
    stream = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"]).encode()
    arrivals: list[float] = []

    async def answer(request: web.Request) -> web.Response:
        await request.read()
        arrivals.append(time.perf_counter())
        return web.Response(body=stream, content_type="text/event-stream")

    rates = {}
    with serving(answer) as url:
        for name, (tool, requests) in TOOLS.items():
            arrivals.clear()
            in_scratch_folder(tool, Load(url, 64, requests))
            first, last = len(arrivals) // 5, len(arrivals) * 4 // 5
            rates[name] = (last - first) / (arrivals[last] - arrivals[first])
            print(f"{name}: {rates[name]:,.0f} requests a second", flush=True)
    ratio = rates.pop("Modelyard") / max(rates.values())
    print(f"{ratio:.1f} times the faster peer; {NEEDED_RATIO} needed.")
    return ratio >= NEEDED_RATIO


def slow() -> bool:
    found = {}
    for name, (tool, _) in TOOLS.items():
        with running_server(Curve(L40S, 0.4), noise=0.05) as server:
            found[name] = in_scratch_folder(tool, Load(server.url, 8, 120))
        print("{}: mean {:.3f}, p50 {:.3f}, p90 {:.3f} s".format(name, *found[name]), flush=True)
    ours = found.pop("Modelyard")
    gap = max(abs(a / b - 1) for theirs in found.values() for a, b in zip(ours, theirs, strict=True))
    print(f"The server's own mean is {Curve(L40S, 0.4)(8):.3f} s.")
    print(f"The widest gap to a peer is {gap:.1%}; {TOLERANCE:.0%} allowed.")
    return gap <= TOLERANCE


if __name__ == "__main__":
    load_tokenizer(TOKENIZER)
    parts = {"trivial": trivial, "slow": slow}
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(passed) else 1)
