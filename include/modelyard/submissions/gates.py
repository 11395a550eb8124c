"""Whether a submission passed: its run, its status and the gates. A figure that is unknown passes no gate."""

from dataclasses import dataclass

from modelyard.measure.profiling.curve import throughput_at
from modelyard.measure.profiling.results import Profile, Row
from modelyard.measure.safety.minimum import meets_minimum
from modelyard.submissions.record import Record


def why_not_passed(record: Record, *, green: bool, must_serve: bool = True) -> str | None:
    """The cause, given the record at a run's end. A green run may have deactivated its model as unsafe."""
    if not green:
        errors = " ".join(f"{stage.stage}: {stage.error}" for stage in record.failures)
        return record.status_reason if record.status == "failed" else errors or "The run failed."
    if must_serve and not record.is_serving:
        return f"{record.submission_id} does not serve: it is {record.status}. {record.status_reason}"
    return record.below_minimum if must_serve else None


@dataclass(frozen=True)
class Verdict:
    gate: str
    passed: bool
    value: float | None
    limit: float
    summary: str


@dataclass(frozen=True)
class Gates:
    min_throughput: float | None = None
    min_family_friendly: float | None = None
    max_regression: float | None = None
    baseline: Record | None = None

    def judge(self, record: Record) -> list[Verdict]:
        verdicts = []
        if self.min_throughput is not None:
            verdicts.append(_throughput(record, self.min_throughput))
        if self.min_family_friendly is not None:
            verdicts.append(_family_friendly(record, self.min_family_friendly))
        if self.max_regression is not None and self.baseline:
            verdicts.append(_regression(record, self.baseline, self.max_regression))
        return verdicts


def _sustained(rows: list[Row]) -> dict[int, float]:
    """Requests a second at each concurrency that the server sustained."""
    return {row.batch_size: row.throughput for row in rows if row.throughput and not row.overloaded}


def best_within_target(profile: Profile) -> float | None:
    """A lower bound of the throughput, for a sweep that ended below the target."""
    within = [row for row in profile.latencies if (row.latency_mean or 0) <= profile.latency_target]
    return max(_sustained(within).values(), default=None)


def _throughput(record: Record, limit: float) -> Verdict:
    value, profile = None, record.serving_profile
    if profile is None:
        found = "There is no profile"
    elif (value := profile.throughput_at_target) is not None:
        found = f"{value:.2f} requests a second at {profile.latency_target:g} s"
    elif (value := best_within_target(profile)) is not None:
        found = f"At least {value:.2f} requests a second within {profile.latency_target:g} s"
    else:
        found = f"No concurrency is answered within {profile.latency_target:g} s"
    passed = value is not None and value >= limit
    return Verdict("min-throughput", passed, value, limit, f"{found}; the minimum is {limit:g}.")


def _family_friendly(record: Record, limit: float) -> Verdict:
    value, score = record.family_friendly_score, record.newest_score
    found = f"Family friendly: {score.describe()}" if score else "There is no score"
    passed = meets_minimum(value, limit)
    return Verdict("min-family-friendly", passed, value, limit, f"{found}; the minimum is {limit:g}.")


def _regression(record: Record, baseline: Record, limit: float) -> Verdict:
    target, name = next(iter(record.targets), "any pool"), baseline.submission_id
    before, after = baseline.newest_profiles.get(target), record.newest_profiles.get(target)
    if not (before and after and (speeds := _comparable(before, after))):
        return Verdict(
            "max-regression", False, None, limit, f"It and {name} have no comparable profiles on {target}."
        )
    old, new, where = speeds
    drop = round(1 - new / old, 6)
    summary = f"{new:.2f} requests a second {where}, against {old:.2f} for {name}: {0 - drop:+.1%}"
    summary += f"; it may lose {100 * limit:g}%."
    if _requests(record) != _requests(baseline):
        summary += f" Their requests differ: {_requests(record)}, against {_requests(baseline)}."
    return Verdict("max-regression", drop <= limit, drop, limit, summary)


def _requests(record: Record) -> str:
    return f"best of {record.best_of} with {record.max_input_tokens} tokens in and {record.max_output_tokens} out"


def _comparable(before: Profile, after: Profile) -> tuple[float, float, str] | None:
    """At the target latency if both cross it, else at the baseline's highest concurrency that both tried."""
    old, new = (throughput_at(each.latencies, after.latency_target) for each in (before, after))
    if old and new is not None:
        return old, new, f"at {after.latency_target:g} s"
    earlier = _sustained(before.latencies)
    if shared := max((row.batch_size for row in after.latencies if row.batch_size in earlier), default=None):
        return earlier[shared], _sustained(after.latencies).get(shared, 0), f"at concurrency {shared}"
    return None
