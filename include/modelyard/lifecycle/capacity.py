"""Whose turn it is for a capped pool's GPUs: first come, first served."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from modelyard.errors import NonRetryableError
from modelyard.lifecycle.settings import GpuCap


@dataclass(frozen=True)
class Need:
    """One service. Submissions that share a reward model have an equal need, which counts once."""

    service: str
    pool: str
    gpus: int


Needs = frozenset[Need]


def lacking(wanted: Needs, held: Needs, ahead: Sequence[Needs], caps: Mapping[str, GpuCap]) -> str | None:
    """What `wanted` has to wait for, if anything. Nobody is overtaken, or a large model could wait for ever."""
    for pool in sorted(caps):
        room, size = caps[pool].gpus - caps[pool].reserve, _gpus(wanted, pool)
        if size > room:
            raise NonRetryableError(
                f"It needs {size} of {pool}'s GPUs, and the cap leaves {room} to serve. "
                f"Raise lifecycle.caps.{pool}.gpus, or choose another target."
            )
    for pool in sorted(caps):
        room, more = caps[pool].gpus - caps[pool].reserve, _gpus(wanted - held, pool)
        used, earlier = _gpus(held, pool), sum(1 for each in ahead if _gpus(each - held, pool))
        if more and (earlier or used + more > room):
            queue = f", with {earlier} ahead in the queue" if earlier else ""
            return f"Waiting for {more} of {pool}'s GPUs: {used} of {room} are serving{queue}."
    return None


def _gpus(needs: Iterable[Need], pool: str) -> int:
    return sum(need.gpus for need in needs if need.pool == pool)
