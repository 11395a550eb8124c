"""How many replicas carry a load on each target, and what they cost, from measured profiles alone."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from modelyard.errors import BadInput
from modelyard.measure.profiling.curve import Point, crossing, points
from modelyard.settings.schema import Settings
from modelyard.submissions.figures import devices, neighbours
from modelyard.submissions.latency import at_latency
from modelyard.submissions.record import CompleteProfile, Record, Time
from modelyard.typed import Typed

HOURS_A_MONTH = 730


class Load(Typed):
    rate: float = Field(gt=0, le=1_000_000, description="Requests a second.")
    latency: Annotated[
        Annotated[float, Field(gt=0, le=86_400)] | None,
        BeforeValidator(lambda given: None if given == "" else given),  # From a form.
    ] = Field(None, description="The mean, in seconds. By default `latency_target`.")


class Option(BaseModel):
    """A target that carries the load. Intervals are 95%, and null where the profile gives none."""

    target: str
    replicas: int
    replicas_interval: tuple[int, int | None] | None = Field(description="Its end is null if it has none.")
    gpus: int
    monthly_cost: float | None
    monthly_cost_interval: tuple[float, float | None] | None
    throughput: float = Field(description="Of one replica, in requests a second.")
    throughput_interval: tuple[float, float] | None
    gpu_counts: dict[str, int] = Field(description="What one replica was measured on.")
    measured_at: Time
    notes: list[str]


class Gap(BaseModel):
    """A pool for which the profiles give no answer."""

    target: str
    reason: str
    command: str | None = Field(description="What would measure it.")


class Plan(BaseModel):
    submission_id: str
    rate: float
    latency: float
    options: list[Option] = Field(description="Cheapest first, and then those without a price.")
    gaps: list[Gap]


@dataclass(frozen=True)
class _Speed:
    """What one replica sustains within the latency."""

    throughput: float
    margin: float | None
    note: str | None = None


def plan(record: Record, load: Load, settings: Settings, profiled_on: Collection[str] = ()) -> Plan:
    """`profiled_on` has the pools of other submissions, which are in use though the settings may not say so."""
    if not record.targets:
        raise BadInput(f"{record.submission_id} is a blend, and has no GPUs. Plan for each of its members.")
    latency, options, gaps = load.latency or settings.latency_target, [], []
    for target, profile in at_latency(record, settings, latency).newest_profiles.items():
        curve = points(profile.latencies)
        if speed := _speed(curve, latency):
            options.append(_option(profile, speed, load.rate, settings))
        else:
            gaps.append(Gap(target=target, reason=_why_too_slow(curve, latency), command=None))
    in_use = {*settings.pools_in_use, *profiled_on}
    with_gpus = [name for name, pool in settings.pools.items() if pool.gpu_resource and name in in_use]
    for target in dict.fromkeys([*record.targets, *with_gpus]):
        if target not in record.newest_profiles:
            gaps.append(_unmeasured(record, target, settings))
    options.sort(key=lambda each: (each.monthly_cost or math.inf, each.gpus))
    return Plan(
        submission_id=record.submission_id, rate=load.rate, latency=latency, options=options, gaps=gaps
    )


def _speed(curve: list[Point], latency: float) -> _Speed | None:
    if found := crossing(curve, latency):
        return _Speed(found.throughput, found.margin)
    if not (within := list(itertools.takewhile(lambda point: point.latency <= latency, curve))):
        return None
    best = max(within, key=lambda point: point.batch_size / point.latency)
    throughput = best.batch_size / best.latency
    note = (
        f"Its profile ends below {latency:g} s, so this uses its best measured point, at {best.latency:.3g} s. "
        "Fewer replicas may do."
    )
    return _Speed(throughput, None if best.margin is None else throughput * best.margin / best.latency, note)


def _option(profile: CompleteProfile, speed: _Speed, rate: float, settings: Settings) -> Option:
    # A laptop measures every target on its CPU, and a GPU's price says nothing about that.
    on_laptop = settings.traits.serving_pool if "CPU" in profile.gpu_counts else None
    pool, gpus_each = on_laptop or profile.target, sum(profile.gpu_counts.values()) or 1
    price = settings.prices.get(pool)
    monthly = price and price * gpus_each * HOURS_A_MONTH
    replicas, speeds, counts, costs = _replicas(rate, speed.throughput), None, None, None
    if speed.margin is not None:
        slowest, fastest = speeds = (
            max(0.0, speed.throughput - speed.margin),
            speed.throughput + speed.margin,
        )
        fewest, most = counts = (_replicas(rate, fastest), _replicas(rate, slowest) if slowest else None)
        costs = (monthly * fewest, most and monthly * most) if monthly else None
    gpus, cap = replicas * gpus_each, settings.lifecycle.caps.get(profile.target)
    notes = [
        speed.note,
        pool != profile.target
        and f"It was measured on {devices(profile.gpu_counts)}, not on {profile.target}.",
        profile.neighbours
        and f"It was measured {neighbours(profile)}, and its figures cover their load too.",
        not price and f"Set pools.{pool}.price_per_gpu_hour for a cost.",
        cap and gpus > cap.room and f"lifecycle.caps.{profile.target} lets only {cap.room} GPUs serve.",
        *(f"Its profile warns: {warning}" for warning in profile.warnings),
    ]
    return Option(
        target=profile.target,
        replicas=replicas,
        replicas_interval=counts,
        gpus=gpus,
        monthly_cost=monthly and monthly * replicas,
        monthly_cost_interval=costs,
        throughput=speed.throughput,
        throughput_interval=speeds,
        gpu_counts=profile.gpu_counts,
        measured_at=profile.completed_at,
        notes=[note for note in notes if isinstance(note, str)],
    )


def _replicas(rate: float, throughput: float) -> int:
    return max(1, math.ceil(round(rate / throughput, 9)))  # A rounding error must not add a replica.


def _why_too_slow(curve: list[Point], latency: float) -> str:
    if not curve:
        return "Its profile sustained no load."
    first = curve[0]
    if first.batch_size == 1:
        return (
            f"One request alone takes {first.latency:.3g} s, so no number of replicas reaches {latency:g} s."
        )
    return (
        f"Its profile begins at {first.latency:.3g} s, with {first.batch_size} requests at once. "
        "Add smaller `batches` to the pool's sweep, and profile it again."
    )


def _unmeasured(record: Record, target: str, settings: Settings) -> Gap:
    command = None
    if not (record.is_serving or record.status == "inactive"):
        reason = f"It has no profile, and the submission is {record.status}."
    elif target == record.targets[0]:
        reason = (
            "It has no profile yet. If its run has ended, trigger modelyard_reprofile for this submission."
        )
    else:
        on_laptop = " This machine would measure it on its CPU." if settings.traits.serving_pool else ""
        reason, command = (
            f"It has no profile.{on_laptop}",
            f"modelyard add-target {record.submission_id} {target}",
        )
    return Gap(target=target, reason=reason, command=command)
