"""Several submissions side by side."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from modelyard.measure.benchmarks.scores import side_by_side
from modelyard.measure.evaluation.results import for_tables
from modelyard.submissions.gates import best_within_target
from modelyard.submissions.record import Record
from modelyard.submissions.schema import TYPES
from modelyard.web.pages import plots

MAX_COMPARED = 8


def describe(records: Sequence[Record], latency: float) -> dict[str, Any]:
    groups = Counter(record.rating_group for record in records if record.rating_group)
    scores = filter(None, (record.newest_score for record in records))
    settings = [_settings(record) for record in records]
    names = dict.fromkeys(name for each in settings for name in each)
    rows = {name: [each.get(name) for each in settings] for name in names}
    differing = {name: row for name, row in rows.items() if any(value != row[0] for value in row)}
    return {
        "records": records,
        "benchmarks": side_by_side([record.benchmark_scores for record in records]),
        "differing": differing,
        "shared": {name: row[0] for name, row in rows.items() if name not in differing},
        "curves": plots.compared_curves(records, latency),
        "latency": latency,
        "groups": groups,
        "scored_differently": len({(each.classifier, each.conversations_version) for each in scores}) > 1,
        "best_within_target": best_within_target,
        "for_tables": for_tables,
    }


def _settings(record: Record) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name in TYPES[record.submission_type].model_fields:
        value = getattr(record, name)
        flat |= value if isinstance(value, dict) else {name: value}
    del flat["model_name"]  # It heads the column.
    return flat
