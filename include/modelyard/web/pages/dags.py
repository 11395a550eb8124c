"""The DAGs that a page depends on, and that cannot run."""

from collections.abc import Sequence

from modelyard.errors import Conflict
from modelyard.lifecycle.dispatch import Runs


def unable(runs: Runs | None, *, needed: Sequence[str] = (), awaited: Sequence[str] = ()) -> dict[str, str]:
    """Why, by DAG. One that is only `awaited` may be missing, since it may not have been parsed yet."""
    if runs is None:
        return {}
    found = {dag_id: "paused" for dag_id in dict.fromkeys([*needed, *awaited]) if runs.is_paused(dag_id)}
    return found | {
        dag_id: "missing" for dag_id in needed if dag_id not in found and not can_run(runs, dag_id)
    }


def can_run(runs: Runs, dag_id: str) -> bool:
    try:
        runs.require(dag_id)
    except Conflict:
        return False
    return True
