"""A record's figures at another latency than its profiles aimed at, from their curves."""

from modelyard.measure.profiling.report import figures_at
from modelyard.measure.profiling.results import cost_per_1000_requests
from modelyard.settings.schema import Settings
from modelyard.submissions.record import CompleteProfile, Record


def at_latency(record: Record, settings: Settings, latency: float | None = None) -> Record:
    """By default at each pool's present target. A `comparison` stays as it was decided, and names its latency."""
    profiles = [
        _profile_at(each, settings, latency) if isinstance(each, CompleteProfile) else each
        for each in record.profiles
    ]
    record = record.model_copy(update={"profiles": profiles})
    if (serving := record.serving_profile) and serving.latency_target != record.latency_target:
        record.latency_target = serving.latency_target
        record.throughput_at_target = serving.throughput_at_target
    return record


def _profile_at(profile: CompleteProfile, settings: Settings, latency: float | None) -> CompleteProfile:
    pool = settings.traits.serving_pool or profile.target
    if latency is None:
        latency = (settings.sweep(pool) if pool in settings.pools else settings).latency_target
    if latency == profile.latency_target:
        return profile
    figures, price = figures_at(profile, latency), settings.prices.get(pool)
    hourly_price = price and price * sum(profile.gpu_counts.values())
    cost = cost_per_1000_requests(hourly_price, figures["throughput_at_target"])
    return profile.model_copy(update=figures | {"cost_per_1000_requests": cost})
