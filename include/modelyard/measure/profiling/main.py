"""`python -m modelyard.profiling JOB`: a sweep in a pod beside the service that it measures."""

import argparse
import sys

from modelyard.chat.tokenizer import load_tokenizer
from modelyard.errors import BadInput, ModelyardError
from modelyard.measure.profiling.job import decode_job, format_line
from modelyard.measure.profiling.results import Level, Profile
from modelyard.measure.profiling.sweep import run_sweep


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m modelyard.profiling", description=__doc__)
    parser.add_argument("job", help="base64 JSON, as modelyard.measure.profiling.job.encode_job writes it")
    try:
        job = decode_job(parser.parse_args(arguments).job)
        tokenizer = load_tokenizer(job.tokenizer)
        _print(run_sweep(job.endpoint, tokenizer, job.workload, job.sweep, done=job.done, on_level=_print))
    except ModelyardError as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    return 0


def _print(result: Level | Profile) -> None:
    print(format_line(result), flush=True)
