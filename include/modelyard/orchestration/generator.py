"""Which submissions have a DAG. Nothing in here may fail the file: that would stop every running DAG."""

import contextlib
import json
import logging
import os
import re
import zlib
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, get_parsing_context

from modelyard.db.database import Database
from modelyard.db.migrations import SchemaMismatch
from modelyard.orchestration.defaults import default_args
from modelyard.settings.schema import Settings
from modelyard.submissions import ids
from modelyard.submissions.shapes import Shape, read_shapes

log = logging.getLogger(__name__)

_DOC = """\
### {id}

{work}
[Its page]({record}) holds the results; so does `modelyard show {id}`.

If the run is red, `finish` names the cause. Fix it, then clear the task that failed:
every task is safe to run again. Do not pause this DAG while it runs, or its clean-up will wait too.
"""


def submission_shapes(settings: Settings, shard: int = 0, shards: int = 1) -> Iterator[tuple[str, Shape]]:
    """This file's share of the submissions; only the one that is needed when a task is starting."""
    wanted = get_parsing_context().dag_id
    if wanted and not wanted.startswith(ids.DAG_PREFIX):
        return
    only = wanted.removeprefix(ids.DAG_PREFIX) if wanted else None
    for submission_id, stored in _shapes(settings, only).items():
        if not only and shard_of(submission_id, shards) != shard:
            continue
        try:
            yield submission_id, _validated(submission_id, stored)
        except ValueError as error:
            log.error("%s gets no DAG, because its row is damaged: %s", submission_id, error)


def shard_of(submission_id: str, shards: int) -> int:
    return zlib.crc32(submission_id.encode()) % shards


def _validated(submission_id: str, stored: str) -> Shape:
    shape = Shape.model_validate_json(stored)
    names = [target.name for target in shape.targets]
    are_words = all(re.fullmatch(r"[\w-]+", name) for name in [submission_id, *names])
    if not (names or shape.is_blend) or len(set(names)) < len(names) or not are_words:
        raise ValueError(f"its id or its targets ({names}) cannot name tasks")
    return shape


def _shapes(settings: Settings, only: str | None) -> dict[str, str]:
    cache = settings.home / "dag-shapes.json"
    try:
        with contextlib.closing(Database(settings.database_url)) as database:
            shapes = read_shapes(database, timedelta(days=settings.dag_retention_days), only)
    except Exception as error:
        if not cache.is_file() and not isinstance(error, SchemaMismatch):
            raise
        log.error(
            "Cannot read the submissions, so the DAGs are those of the last parse that could: %s", error
        )
        cached = json.loads(cache.read_text()) if cache.is_file() else {}
        return {key: shape for key, shape in cached.items() if only in (None, key)}
    if not only:
        _remember(cache, shapes)
    return shapes


def _remember(cache: Path, shapes: dict[str, str]) -> None:
    draft = cache.with_suffix(f".{os.getpid()}")
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(shapes))
        draft.replace(cache)
    except OSError as error:
        log.warning("Cannot write %s, so a database outage would remove the DAGs: %s", cache, error)


def submission_dag(submission_id: str, shape: Shape, settings: Settings, fileloc: str) -> DAG:
    record = f"modelyard/submissions/{submission_id}"  # Relative, so that it holds under a URL prefix.
    if settings.airflow_url:
        record = f"{settings.airflow_url.rstrip('/')}/{record}"
    targets = [target.name for target in shape.targets]
    if shape.is_blend:
        kind, description, work = "blend", "A blend", "Checks and scores one blend of serving models."
    else:
        kind, description = shape.quantization, f"{shape.quantization} on {', '.join(targets)}"
        work = "Quantizes, serves, checks, profiles and scores one submission."
    dag = DAG(
        ids.dag_id(submission_id),
        description=description,
        doc_md=_DOC.format(id=submission_id, work=work, record=record),
        tags={"modelyard", "submission", kind, *targets},
        # Later tasks go first, so that many submissions do not start all their profilers at once.
        default_args=default_args(settings) | {"submission_id": submission_id, "weight_rule": "upstream"},
        is_paused_upon_creation=False,
        max_active_runs=1,
    )
    dag.fileloc = fileloc
    return dag
