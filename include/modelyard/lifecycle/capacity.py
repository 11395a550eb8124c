"""Whose turn it is for a capped pool's GPUs: first come, first served."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from modelyard.errors import Conflict
from modelyard.lifecycle.settings import GpuCap
from modelyard.services.sharing import Demand, SharedService, choose_service


@dataclass(frozen=True)
class Need:
    """What one submission asks of one service. A service counts once, as large as its largest need."""

    service: str
    pool: str
    gpus: int


Needs = frozenset[Need]


@dataclass(frozen=True)
class Sharer:
    """A shared submission, with the service that it has room in or, while it waits, would get."""

    demand: Demand
    service: SharedService
    replicas: int = 1

    @property
    def need(self) -> Need:
        return Need(self.service.name, self.service.target, max(1, self.service.gpu_count) * self.replicas)


@dataclass(frozen=True)
class Queue:
    """The needs of the live submissions, by id."""

    serving: Mapping[str, Needs]
    starting: Mapping[str, Needs]
    """Those that have been granted their GPUs, and are not deployed yet."""
    waiting: Mapping[str, Needs]
    """Oldest first."""
    sharers: Mapping[str, Sharer] = field(default_factory=dict)

    @property
    def holding(self) -> dict[str, Needs]:
        return {**self.serving, **self.starting}

    @property
    def held(self) -> Needs:
        return frozenset().union(*self.holding.values())

    def without(self, gone: Collection[str] = ()) -> Self:
        """Those that wait choose their services again, in turn, since a user that goes frees its slot."""
        running: dict[SharedService, set[str]] = defaultdict(set)
        replicas: dict[SharedService, int] = {}
        waiting, sharers = dict(self.waiting), {}
        for each in (*self.holding, *self.waiting):
            if each in gone or not (sharer := self.sharers.get(each)):
                continue
            if each in waiting:
                other_needs = waiting[each] - {sharer.need}
                held = {service: min(count, sharer.replicas) for service, count in replicas.items()}
                sharer = replace(sharer, service=choose_service(sharer.demand, running, held))
                waiting[each] = other_needs | {sharer.need}
            else:
                replicas[sharer.service] = max(sharer.replicas, replicas.get(sharer.service, 0))
            running[sharer.service].update(filter(None, [sharer.demand.adapter]))
            sharers[each] = sharer
        serving, starting = (
            {each: needs for each, needs in holding.items() if each not in gone}
            for holding in (self.serving, self.starting)
        )
        return replace(self, serving=serving, starting=starting, waiting=waiting, sharers=sharers)


def require_to_fit(wanted: Needs, caps: Mapping[str, GpuCap]) -> None:
    """Refuse what no wait could make room for."""
    for pool in sorted(caps):
        room, size = caps[pool].room, gpus_of(wanted, pool)
        if size > room:
            raise Conflict(
                f"It needs {size} of {pool}'s GPUs, and the cap leaves {room} to serve. "
                f"Ask for fewer replicas, raise lifecycle.caps.{pool}.gpus, or choose another target."
            )


def lacking(wanted: Needs, held: Needs, ahead: Sequence[Needs], caps: Mapping[str, GpuCap]) -> str | None:
    """What `wanted` has to wait for, if anything. Nobody is overtaken, or a large model could wait for ever."""
    require_to_fit(wanted, caps)
    for pool in sorted(caps):
        room, used, more = caps[pool].room, gpus_of(held, pool), gpus_added(wanted, held, pool)
        earlier = sum(1 for each in ahead if gpus_added(each, held, pool))
        if more and (earlier or used + more > room):
            queue = f", with {earlier} ahead in the queue" if earlier else ""
            return f"Waiting for {more} of {pool}'s GPUs: {used} of {room} are serving{queue}."
    return None


def require_room_to_scale(wanted: Needs, held: Needs, caps: Mapping[str, GpuCap]) -> None:
    """Scaling does not queue: a model with users goes before those that wait. Fewer replicas are never refused."""
    for pool, cap in sorted(caps.items()):
        used, more = gpus_of(held, pool), gpus_added(wanted, held, pool)
        if more and used + more > cap.room:
            raise Conflict(
                f"That needs {more} more of {pool}'s GPUs, and the cap leaves {max(0, cap.room - used)} of "
                f"{cap.room}. Ask for fewer replicas, deactivate a model, or raise lifecycle.caps.{pool}.gpus."
            )


def gpus_of(needs: Iterable[Need], pool: str) -> int:
    largest: dict[str, int] = {}
    for need in needs:
        if need.pool == pool:
            largest[need.service] = max(need.gpus, largest.get(need.service, 0))
    return sum(largest.values())


def gpus_added(wanted: Needs, held: Needs, pool: str) -> int:
    return gpus_of(held | wanted, pool) - gpus_of(held, pool)
