"""`modelyard profile`: the load measurement, for any OpenAI-compatible server."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.table import Table
from typer import Option

from modelyard.cli.output import Json, console, print_json, progress, warn
from modelyard.endpoint import Endpoint, authorization, base_url
from modelyard.errors import BadInput
from modelyard.measure.profiling.results import Level, Profile, cost_per_1000_requests
from modelyard.measure.profiling.resume import ResumeFile
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.typed import parse

_WORKLOAD, _SWEEP = Workload(), Sweep()
_COLUMNS = (
    ("batch_size", "batch", "d"),
    ("throughput", "req/s", ".2f"),
    ("latency_mean", "mean", ".3f"),
    ("latency_p50", "p50", ".3f"),
    ("latency_p90", "p90", ".3f"),
    ("latency_p99", "p99", ".3f"),
    ("time_to_first_token", "TTFT", ".3f"),
    ("time_between_tokens", "TBT", ".4f"),
    ("tokens_per_second", "tok/s", ".0f"),
    ("samples", "ok", "d"),
    ("errors", "failed", "d"),
)


def profile(
    url: Annotated[
        str, Option(help="The server's base. Requests go to BASE/v1/completions.", metavar="BASE")
    ],
    model: Annotated[str, Option(help="The model's name on that server.")],
    tokenizer: Annotated[str, Option(help="Its tokenizer: a Hub repo, a folder or an s3:// prefix.")],
    latency_target: Annotated[float, Option(help="Mean latency in seconds.")] = _SWEEP.latency_target,
    input_tokens: Annotated[int, Option(help="Tokens in each prompt.")] = _WORKLOAD.input_tokens,
    output_tokens: Annotated[int, Option(help="Tokens in each reply.")] = _WORKLOAD.output_tokens,
    best_of: Annotated[int, Option(help="Replies to each prompt.")] = _WORKLOAD.best_of,
    batches: Annotated[
        str | None, Option(help="Concurrencies, such as 1,5,10. Without it the sweep searches for them.")
    ] = None,
    samples: Annotated[
        int | None, Option(help="Requests at each concurrency: 200 with --batches, else an upper limit.")
    ] = None,
    max_batch_size: Annotated[int, Option(help="The highest concurrency to try.")] = _SWEEP.max_batch_size,
    max_seconds: Annotated[float, Option(help="Start no new level after this long.")] = _SWEEP.max_seconds,
    request_timeout: Annotated[float, Option(help="Seconds until a request fails.")] = _SWEEP.request_timeout,
    hourly_price: Annotated[
        float | None, Option(help="Of the server, for the cost of 1,000 requests.")
    ] = None,
    api_key_env: Annotated[
        str | None, Option(help="The environment variable that holds the API key.", metavar="NAME")
    ] = None,
    resume: Annotated[Path | None, Option(help="Save each level in this file, and resume from it.")] = None,
    as_json: Json = False,
) -> None:
    """Measure how many requests a second an OpenAI-compatible server sustains at a latency target."""
    endpoint = _endpoint(url, model, api_key_env)
    if hourly_price is not None and not 0 <= hourly_price < math.inf:
        raise BadInput(f"--hourly-price should be a number from 0 up, not {hourly_price}.")
    workload = parse(Workload, input_tokens=input_tokens, output_tokens=output_tokens, best_of=best_of)
    sweep = parse(
        Sweep,
        latency_target=latency_target,
        batches=None if batches is None else _concurrencies(batches),
        samples=samples,
        max_batch_size=max_batch_size,
        max_seconds=max_seconds,
        request_timeout=request_timeout,
    )
    saved = ResumeFile(resume, endpoint, workload) if resume else None
    result = _run(endpoint, tokenizer, workload, sweep, saved)
    cost = cost_per_1000_requests(hourly_price, result.throughput_at_target)
    for warning in result.warnings:
        warn(f"Warning: {warning}")
    if as_json:
        print_json({**result.model_dump(mode="json"), "cost_per_1000_requests": cost})
    else:
        console.print(latency_table(row.model_dump() for row in result.latencies))
        console.print(_headline(result, cost), soft_wrap=True)


def latency_table(rows: Iterable[Mapping[str, Any]]) -> Table:
    """A table of a profile's `latencies`, as in its JSON."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, caption="Times are in seconds.")
    for _, title, _ in _COLUMNS:
        table.add_column(f" {title}", justify="right")
    for row in rows:
        table.add_row(*("-" if row.get(key) is None else f" {row[key]:{spec}}" for key, _, spec in _COLUMNS))
    return table


def _run(
    endpoint: Endpoint, tokenizer: str, workload: Workload, sweep: Sweep, saved: ResumeFile | None
) -> Profile:
    from modelyard.chat.tokenizer import load_tokenizer
    from modelyard.measure.profiling.sweep import run_sweep

    def on_level(level: Level) -> None:
        if saved:
            saved.add(level)
        mean = "" if level.latency_mean is None else f", mean {level.latency_mean:.3g} s"
        progress.print(f"Concurrency {level.batch_size}: {level.samples} ok, {level.errors} failed{mean}")

    done = saved.resumed if saved else ()
    if done:
        progress.print(f"Resuming after level {len(done)}.")
    return run_sweep(endpoint, load_tokenizer(tokenizer), workload, sweep, done=done, on_level=on_level)


def _headline(result: Profile, cost: float | None) -> str:
    line = f"Throughput at a mean latency of {result.latency_target:g} s: "
    if result.throughput_at_target is None:
        return line + "outside the measured range."
    line += f"{result.throughput_at_target:.2f} requests a second"
    if interval := result.throughput_at_target_interval:
        line += f" (95% interval {interval[0]:.2f} to {interval[1]:.2f})"
    return f"{line}." if cost is None else f"{line}. 1,000 requests cost {cost:.3g}."


def _endpoint(url: str, model: str, api_key_env: str | None) -> Endpoint:
    if api_key_env == "":
        raise BadInput("--api-key-env is empty. Name the variable that holds the key, without a $.")
    try:
        return Endpoint(base_url(url), model, authorization(api_key_env, "--api-key-env"))
    except ValueError:
        raise BadInput(
            "--url should be a server's base address, such as http://localhost:8000, with no login in it. "
            "For a key, use --api-key-env."
        ) from None


def _concurrencies(text: str) -> tuple[int, ...]:
    try:
        return tuple(sorted({int(part) for part in text.replace(",", " ").split()}))
    except ValueError:
        raise BadInput(f"--batches should be whole numbers such as 1,5,10, not {text[:60]!r}.") from None
