"""What the pages plot. Each function returns None while there is nothing to show."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from modelyard.ranking.leaderboard import Entry, Page
from modelyard.submissions.figures import with_interval
from modelyard.submissions.record import Artifact, CompleteProfile, Record
from modelyard.web.pages.charts import Chart, Mark, Series, linear, over_time, xs, ys

_SPEED = "Requests a second"
_GREY = 7


def curves(profiles: Mapping[str, CompleteProfile], target: float | None = None) -> Chart | None:
    """Throughput against latency, a line for each named profile."""
    series = [Series(name, _curve(profile)) for name, profile in profiles.items()]
    return (
        _against_latency(series, target or next(iter(profiles.values())).latency_target) if series else None
    )


def compared_curves(records: Sequence[Record], target: float) -> Chart | None:
    """A colour for each submission, and a kind of line for each pool."""
    pools = list(dict.fromkeys(pool for record in records for pool in record.newest_profiles))
    series = [
        Series(f"{record.submission_id} on {pool}", _curve(profile), look=(place, pools.index(pool)))
        for place, record in enumerate(records)
        for pool, profile in record.newest_profiles.items()
    ]
    return _against_latency(series, target)


def _against_latency(series: Sequence[Series], target: float) -> Chart | None:
    if not xs(series):
        return None
    rule = Mark(target, 0, f"target {target:g} s")
    return Chart(linear("Mean latency (s)", [*xs(series), target]), linear(_SPEED, ys(series)), series, rule)


def _curve(profile: CompleteProfile) -> list[Mark]:
    return [
        Mark(
            row.latency_mean,
            row.throughput,
            f"{row.batch_size} at once: {row.throughput:.2f} a second in {row.latency_mean:.2f} s",
            flag="overloaded" if row.overloaded else None,
        )
        for row in profile.latencies
        if row.latency_mean is not None and row.throughput is not None
    ]


def history(profiles: Sequence[CompleteProfile]) -> Chart | None:
    """Complete profiles over time. If one misses the target, all go by their peak, so that none drops out."""
    at_target = all(profile.throughput_at_target is not None for profile in profiles)
    marks: dict[str, list[Mark]] = defaultdict(list)
    for profile in profiles:
        at, comparison = profile.completed_at, profile.comparison
        peak = max((row.throughput or 0 for row in profile.latencies), default=0)
        speed = (profile.throughput_at_target or 0) if at_target else peak
        interval = profile.throughput_at_target_interval if at_target else None
        marks[profile.target].append(
            Mark(
                at.timestamp(),
                speed,
                f"{at:%b %d %H:%M}: {with_interval(speed, interval, '.2f')} a second",
                interval,
                "regression" if comparison and comparison.regressed else None,
            )
        )
    if all(len(each) < 2 for each in marks.values()):
        return None
    series = [Series(target, each) for target, each in marks.items()]
    title = f"{_SPEED} at {'the target latency' if at_target else 'the peak'}"
    return Chart(over_time(xs(series)), linear(title, ys(series)), series)


def layer_errors(artifacts: Sequence[Artifact]) -> Chart | None:
    series = [
        Series(
            artifact.target,
            [
                Mark(each["layer"], 100 * each["error"], f"Layer {each['layer']}: {each['error']:.2%}")
                for each in (artifact.quality or {}).get("layers", ())
            ],
        )
        for artifact in artifacts
    ]
    if not xs(series):
        return None
    return Chart(
        linear("Layer", xs(series), least_step=1), linear("Error of its output (%)", ys(series)), series
    )


def rating_against_throughput(board: Page) -> Chart | None:
    """The best trade-offs of one group, whatever the page, and the others of that group on this page."""
    if not board.front:
        return None
    group = board.front[0].rating_group
    others = [each for each in board.submissions if each.rating_group == group and each.pareto is False]
    series = [
        Series("No other is both better and faster", _trade_offs(board.front)),
        Series("Others on this page", _trade_offs(others), joined=False, look=(_GREY, 0)),
    ]
    speeds = linear(f"{_SPEED} at {board.latency_target:g} s", xs(series))
    return Chart(speeds, linear("Rating", ys(series), from_zero=False), series)


def _trade_offs(entries: Sequence[Entry]) -> list[Mark]:
    marks = []
    for entry in entries:
        rating, speed, low, high = (
            entry.celo_rating,
            entry.throughput_at_target,
            entry.celo_low,
            entry.celo_high,
        )
        if rating is not None and speed is not None:
            interval = None if low is None or high is None else (low, high)
            figures = f"rated {with_interval(rating, interval, '.0f')}, {speed:.2f} a second"
            tip = f"{entry.model_name} ({entry.submission_id}): {figures}"
            label = entry.model_name if entry.pareto else None
            marks.append(Mark(speed, rating, tip, interval, link=entry.submission_id, label=label))
    return sorted(marks, key=lambda mark: mark.x)
