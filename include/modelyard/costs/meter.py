"""Record when each job and service holds how many GPUs. Every call may be repeated."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import gpu_holds, now
from modelyard.platforms.interface import JobUsage, ServiceSpec
from modelyard.services import uses
from modelyard.settings.schema import Settings

_LOCK = "gpu_holds"
_OPEN = gpu_holds.c.ended_at.is_(None)


@dataclass(frozen=True)
class Meter:
    database: Database
    settings: Settings

    def service_runs(self, spec: ServiceSpec) -> None:
        """A change of its size, of who asks for that or of its price ends the service's row and begins another."""
        traits = self.settings.traits
        target = self.settings.scorer_target(spec.target or self.settings.reward_target)
        pool, replicas = traits.serving_pool or target, spec.replicas or 1
        # On a pool without GPUs a replica counts as one, as it does against a cap.
        per_replica = 1 if traits.serving_pool else max(1, spec.gpu_count)
        asked = uses.replicas_asked(self.database, spec.name)
        held = {
            "pool": pool,
            "gpus": per_replica * replicas,
            "price": self.settings.prices.get(pool),
            "replicas": replicas,
            "replicas_asked": {each: count for each, count in asked.items() if count > 1} or None,
        }
        with self.database.write(lock=_LOCK) as connection:
            at, this = now(), _OPEN & (gpu_holds.c.name == spec.name)
            row = connection.execute(gpu_holds.select().where(this)).mappings().first()
            if row and all(row[name] == value for name, value in held.items()):
                connection.execute(gpu_holds.update().where(this).values(seen_at=at))
            else:
                connection.execute(gpu_holds.update().where(this).values(seen_at=at, ended_at=at))
                connection.execute(
                    gpu_holds.insert().values(name=spec.name, started_at=at, seen_at=at, **held)
                )

    def service_deleted(self, name: str) -> None:
        with self.database.write(lock=_LOCK) as connection:
            at = now()
            connection.execute(
                gpu_holds.update().filter_by(name=name).where(_OPEN).values(seen_at=at, ended_at=at)
            )

    def service_lost(self, name: str, *, as_of: datetime) -> None:
        """Nobody knows when it went, so it counts until it was last seen. One seen since `as_of` is back."""
        this = gpu_holds.update().filter_by(name=name).where(_OPEN, gpu_holds.c.seen_at <= as_of)
        with self.database.write(lock=_LOCK) as connection:
            connection.execute(this.values(ended_at=gpu_holds.c.seen_at))

    def has_seen(self, name: str) -> bool:
        return bool(self.database.scalar(sa.select(sa.exists().where(gpu_holds.c.name == name))))

    def open_services(self) -> list[str]:
        """Those that are on record as running."""
        return self.database.scalars(sa.select(gpu_holds.c.name).where(_OPEN))

    def jobs_ran(self, usages: Iterable[JobUsage]) -> None:
        """A job's row is never open: each look extends it, so a killed task leaves nothing to close."""
        for usage in usages:
            pool = self.settings.traits.serving_pool or usage.pool
            until = {"seen_at": usage.until, "ended_at": usage.until}
            this = gpu_holds.c.name == usage.name
            with self.database.write(lock=_LOCK) as connection:
                if connection.scalar(sa.select(sa.exists().where(this))):
                    longer = this & (gpu_holds.c.ended_at < usage.until)
                    connection.execute(gpu_holds.update().where(longer).values(until))
                else:
                    connection.execute(
                        gpu_holds.insert().values(
                            name=usage.name,
                            submission_id=usage.submission_id,
                            stage=usage.stage,
                            pool=pool,
                            gpus=usage.gpus,
                            price=self.settings.prices.get(pool),
                            started_at=usage.since,
                            **until,
                        )
                    )
