"""Whether submissions wait for a capped pool's GPUs, and what holds those."""

from collections.abc import Iterator

from modelyard.db.database import Database
from modelyard.findings import Finding, Status
from modelyard.lifecycle import gpu_queue
from modelyard.lifecycle.capacity import gpus_added, gpus_of
from modelyard.lifecycle.giving_way import admitted
from modelyard.lifecycle.holders import holders
from modelyard.settings.schema import Settings
from modelyard.submissions.figures import holding


def check_gpu_queue(database: Database, settings: Settings) -> Iterator[Finding]:
    caps = settings.lifecycle.caps
    queue = gpu_queue.snapshot(database, settings)
    getting_in = admitted(queue, (), caps)
    for pool, cap in sorted(caps.items()):
        in_use = f"{gpus_of(queue.held, pool)} of {pool}'s {cap.room} GPUs are serving"
        waiting = [
            each
            for each, needs in queue.waiting.items()
            if each not in getting_in and gpus_added(needs, queue.held, pool)
        ]
        if not waiting:
            yield Finding("gpus", Status.OK, f"{in_use}, and nothing waits.")
            continue
        with database.read() as connection:
            held_by = " ".join(map(holding, holders(connection, queue, [pool])))
        remedy = (
            "`modelyard lifecycle` makes room if battles show an unprotected model to be below another. "
            f"Otherwise deactivate a model, or raise lifecycle.caps.{pool}.gpus."
        )
        yield Finding("gpus", Status.WARNING, f"{in_use}. Waiting: {', '.join(waiting)}. {held_by}", remedy)
