"""Parsing the generator, with 10,000 submissions on record: python -m benchmarks.scale_parse

Each parse has a new process that has imported Airflow and nothing of ours. "Import" is what Airflow holds against
`[core] dagbag_import_timeout`. The DAG processor then serializes, within `dag_file_processor_timeout`.
Exits with 1 if a figure is over its limit.
"""

import json
import statistics
import subprocess
import sys

from benchmarks.installations import temporary_installation
from modelyard.packaged import DAGS
from modelyard.submissions import ids

GENERATOR = DAGS / "submissions.py"
SHARDS = 10
LIMIT_SECONDS = 8
HALF_THE_IMPORT_TIMEOUT = 15

PARSE = """
import gc, json, sys, time
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

gc.freeze()  # As the DAG processor does before it forks.
started = time.perf_counter()
bag = DagBag(sys.argv[1])
imported = time.perf_counter()
assert not bag.import_errors, bag.import_errors
serialized = [DagSerialization.to_dict(dag) for dag in bag.dags.values()]
print(json.dumps([len(serialized), imported - started, time.perf_counter() - started]))
"""


def parse(ours, path, **variables):
    """Return the number of DAGs, the seconds to import, and those to import and serialize."""
    environment = ours.environment | {"AIRFLOW_HOME": str(ours.root / "airflow")} | variables
    output = subprocess.check_output([sys.executable, "-c", PARSE, path], env=environment)
    return json.loads(output.splitlines()[-1])


def median_parse(ours, **variables):
    runs = [parse(ours, GENERATOR, **variables) for _ in range(3)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def as_a_task(ours):
    return median_parse(ours, _AIRFLOW_PARSING_CONTEXT_DAG_ID=ids.dag_id("team-model-0_v1"))


def shards(ours):
    for shard in range(SHARDS):
        path = ours.root / f"submissions_{shard}.py"
        path.write_text(GENERATOR.read_text().replace("SHARDS = 0, 1", f"SHARDS = {shard}, {SHARDS}"))
        yield parse(ours, path)


def show(what, figures):
    dags, imported, serialized = figures
    print(f"{what:<44}{dags:>6}{imported:>8.2f}{serialized:>16.2f}", flush=True)
    return figures


def main():
    print(f"{'Seconds':<44}{'DAGs':>6}{'import':>8}{'and serialize':>16}")
    with temporary_installation() as ours:
        ours.fill(on_record=1, with_dags=1)
        _, alone, _ = show("A task, with 1 DAG", as_a_task(ours))
    with temporary_installation() as ours:
        ours.fill(on_record=10_000, with_dags=500)
        show("A task, with 500 DAGs", as_a_task(ours))
        *_, whole = show("The generator", median_parse(ours))
    with temporary_installation() as ours:
        ours.fill(on_record=10_000, with_dags=5000)
        _, among_many, _ = show("A task, with 5,000 DAGs", as_a_task(ours))
        files = list(shards(ours))
        assert sum(dags for dags, *_ in files) == 5000
        _, slowest, _ = show(f"The slowest of {SHARDS} shards", max(files, key=lambda file: file[1]))
    sys.exit(whole > LIMIT_SECONDS or slowest > HALF_THE_IMPORT_TIMEOUT or among_many > 1.5 * alone)


if __name__ == "__main__":
    main()
