"""The job's program."""

import logging
import os
import sys

from modelyard.errors import BadInput
from modelyard.measure.benchmarks.job import MARK, decode_job


def main() -> int:
    logging.basicConfig(format="%(levelname)s %(message)s")
    os.environ.setdefault(
        "TQDM_MININTERVAL", "30"
    )  # Each step of a progress bar is a line of the task's log.
    try:
        job = decode_job(sys.argv[1] if sys.argv[1:] else "")
        from modelyard.measure.benchmarks.harness import run_harness

        report = run_harness(job)
    except Exception as error:
        if not isinstance(error, BadInput):
            logging.exception("The harness failed.")
        # The task reports this one line as the cause.
        print("\nerror:", *(str(error) or repr(error)).split(), file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    print(f"\n{MARK}{report.model_dump_json()}", flush=True)
    return 0
