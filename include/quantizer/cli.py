"""The command line. argparse, because Typer's import would be a tenth of a small job."""

import argparse
import functools
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from quantizer.errors import BadInput, QuantizerError, explained_os_errors
from quantizer.fixes import OUTPUT_VERSION
from quantizer.progress import Progress, shown
from quantizer.schemes import QUANTIZATIONS, TARGETS, Scheme, choose_scheme

if TYPE_CHECKING:
    from quantizer.job import Job, Result

STOPPED = "Stopped by a signal. Finished shards are kept: run the same command to resume."
CLEANUP_SECONDS = 10
SHOWN_NOTES = 3


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See --help.")


def _not_empty(text: str) -> str:
    """An unset shell variable must not pass for an option that was left out."""
    if not text.strip():
        raise argparse.ArgumentTypeError("cannot be empty")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m quantizer",
        description="Quantize a causal language model into a compressed-tensors checkpoint.",
        epilog="The Hub and S3 are set up by HF_TOKEN, HF_ENDPOINT and the AWS_* variables.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add_text = functools.partial(add, type=_not_empty)
    add_text("source", metavar="SOURCE", help="a Hub repo, a folder or an s3:// prefix")
    add_text("dest", metavar="DEST", help="a folder or an s3:// prefix; a matching artifact there is reused")
    quantizations = "s0: 8 bits, as suits the target; q4: 4-bit weights; none: a copy (default: s0)"
    add("--quantization", type=str.lower, choices=QUANTIZATIONS, default="s0", help=quantizations)
    add("--target", default="cpu", help=f"what will serve it: {', '.join(TARGETS)} (default: cpu)")
    add("--scheme", type=str.lower, choices=list(map(str, Scheme)), help="overrides the two options above")
    add_text("--revision", help="a branch, tag or commit; for a folder or S3, the digest of its files")
    add_text("--base", metavar="SOURCE", help="an adapter's base, in place of the one that it names")
    add_text("--base-revision", metavar="REVISION", help="the same for an adapter's base")
    unmerged = "do not merge an adapter: DEST gets the adapter alone, and its quantized base goes here"
    add_text("--base-artifact", metavar="URL", help=unmerged)
    add_text("--calibration", metavar="FILE", help="text or JSONL to fit q4 to")
    add("--check", action="store_true", help="measure KL, perplexity and top-1 agreement with the original")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N; ROCm is also cuda (default: auto)")
    add("--scratch", metavar="DIR", type=Path, help="where temporary files go (default: the system's)")
    add(
        "--stream", action="store_true", help="keep no copy of remote safetensors: each pass reads them again"
    )
    add_text("--mirror", metavar="URL", help="copy the source there, or read --revision from there if it is")
    versions = range(1, OUTPUT_VERSION + 1)
    add(
        "--output-version",
        type=int,
        choices=versions,
        help="build the files that this version did (default: the newest)",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add("--result-file", metavar="PATH", type=Path, help="also write that JSON to a file")
    return parser


def _source(given: str) -> str:
    source = given.removeprefix("https://huggingface.co/")
    is_local = os.path.exists(source)  # noqa: PTH110 (unlike Path.exists, it never raises)
    return str(Path(source).absolute()) if is_local else source


def _job(options: argparse.Namespace) -> "Job":
    from quantizer.job import Job

    scheme = Scheme(options.scheme) if options.scheme else choose_scheme(options.quantization, options.target)
    return Job(
        source=_source(options.source),
        base=options.base and _source(options.base),
        output_version=options.output_version,
        dest=options.dest,
        base_artifact=options.base_artifact,
        scheme=scheme,
        revision=options.revision,
        base_revision=options.base_revision,
        calibration=options.calibration,
        check=options.check,
        device=options.device,
        scratch=options.scratch,
        stream=options.stream,
        mirror=options.mirror,
    )


def _in_words(result: "Result", dest: str) -> str:
    manifest = result.manifest
    verb = "Reused" if result.reused else "Wrote"
    kind = f"an adapter of rank {manifest.rank} for {manifest.scheme}" if manifest.rank else manifest.scheme
    lines = [f"{verb} {dest}: {kind}, {manifest.size_bytes / 1e6:,.1f} MB, {result.seconds:.1f} s"]
    if error := manifest.weight_error:
        count = len(manifest.tensor_errors)
        lines.append(
            f"Weight error over {count} tensors: mean {error['mean']:.2%}, largest {error['max']:.2%}"
        )
    lines += [f"{name}: {note}" for name, note in sorted(manifest.notes.items())[:SHOWN_NOTES]]
    if len(manifest.notes) > SHOWN_NOTES:
        lines.append(f"All {len(manifest.notes)} notes are in manifest.json.")
    if check := manifest.check:
        lines.append(
            f"Check: KL {check['kl']:.4f}, perplexity {check['perplexity']:.2f} (originally "
            f"{check['original_perplexity']:.2f}), top-1 agreement {check['top1_agreement']:.1%}"
        )
    return "\n".join(lines)


def _run(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    from quantizer.job import run_job

    progress = Progress()
    with shown(progress):
        result = run_job(_job(options), progress)
    summary = json.dumps(result.summary())
    if options.result_file:
        with explained_os_errors():
            options.result_file.parent.mkdir(parents=True, exist_ok=True)
            options.result_file.write_text(summary + "\n")
    print(summary if options.json else _in_words(result, options.dest))


def main(arguments: Sequence[str]) -> int:
    try:
        _run(arguments)
    except QuantizerError as error:
        return _fail(str(error), 2 if isinstance(error, BadInput) else 1)
    except KeyboardInterrupt:
        return _fail(STOPPED, 1)
    except Exception as error:
        traceback.print_exc()
        return _fail(f"Unexpected {type(error).__name__}: {error}", 1)
    return 0


def _fail(message: str, status: int) -> int:
    # The error must be the last line, even if another thread is still logging.
    logging.getLogger("quantizer").setLevel(logging.CRITICAL)
    print("error:", *message.split(), file=sys.stderr)
    return status


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks sys.stderr up each time, because the bars replace it to keep lines above them.
        print(record.getMessage(), file=sys.stderr)


def _stop(_number: int, _frame: object) -> None:
    """Cleanup ignores a second signal, and ends after CLEANUP_SECONDS."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, lambda *_: _exit(_fail(STOPPED, 1)))
    signal.alarm(CLEANUP_SECONDS)
    raise KeyboardInterrupt


def _exit(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # A normal exit would wait for any thread that is stuck on the network.


def run_as_process() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    # Shards are the parallelism. BLAS would add a thread for each of the node's cores to every one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logger = logging.getLogger("quantizer")
    logger.addHandler(_Log())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    _exit(main(sys.argv[1:]))
