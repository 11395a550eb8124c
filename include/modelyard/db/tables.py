"""The schema. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, Float, Integer, Table, Text


def now() -> datetime:
    return datetime.now(UTC)


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC, also on SQLite, which forgets zones."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


Json = sa.JSON(none_as_null=True)

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)


def _of_submission(**options: Any) -> Column[str]:
    return Column(
        "submission_id", Text, sa.ForeignKey("submissions.submission_id"), nullable=False, **options
    )


installation = Table(
    "installation",
    metadata,
    Column("id", Text, primary_key=True),
    Column("gpus_unknown_before", Moment),  # When it was upgraded from a release without `gpu_holds`.
    Column("reply_secret", Text),  # Signs the ids of replies.
)

HAS_UNRATED_BATTLES = sa.text("num_battles > rated_battles")

submissions = Table(
    "submissions",
    metadata,
    Column("submission_id", Text, primary_key=True),
    Column("service_name", Text, nullable=False, unique=True),
    Column("intake_key", Text, nullable=False, unique=True),  # A retried intake finds its row by this.
    Column("version", Integer, nullable=False),
    Column("timestamp", Moment, nullable=False),
    Column("submission_type", Text, nullable=False),
    # As submitted.
    Column("developer_uid", Text),
    Column("model_name", Text, nullable=False),
    Column("tags", Json, nullable=False, server_default="[]"),
    Column("ranking_group", Text, nullable=False, server_default="single"),
    Column("language_model", Text),
    # A blend's members. It has no targets, and null from `model_group` to `pins`.
    Column("submissions", Json),
    Column("weights", Json),
    Column("model_group", Text),
    Column("model_repo", Text, index=True),
    Column("quantization", Text),
    Column("calibration", Text),
    Column("targets", Json, nullable=False),
    Column("generation_params", Json),
    Column("formatter", Json),
    Column("reward_model", Text),
    Column("best_of", Integer),
    Column("max_input_tokens", Integer),
    Column("max_output_tokens", Integer),
    Column("serving", Text),
    Column("replicas", Integer),  # Null for `default_replicas`.
    # Pinned at intake.
    Column("revision", Text),
    Column("base_repo", Text),
    Column("base_revision", Text),
    Column("model_architecture", Text),
    Column("model_num_parameters", sa.BigInteger),
    Column("model_size", Text),
    Column("pins", Json),
    Column("shape", Json, nullable=False),
    # Its status, and the run that owns it: the only one that may deploy it or fail it.
    Column("status", Text, nullable=False, index=True),
    Column("status_reason", Text, nullable=False),
    Column("status_at", Moment, nullable=False),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("claimed_at", Moment),  # When that run took it over from another.
    Column("intake_run_id", Text),  # The run of `modelyard_submit` that is to trigger its first run.
    Column("called_off_at", Moment),  # When it was last stopped. Runs from before do no more work on it.
    # Measured.
    Column("gpu_counts", Json),
    Column("latencies", Json),
    Column("throughput_3p7s", Float),
    Column("throughput_at_target", Float),
    Column("latency_target", Float),  # That of its profile, which today's settings may not have.
    Column("family_friendly_score", Float),
    Column("family_friendly_standard_error", Float),
    Column("evaluation_pass_rate", Float),
    Column("evaluation_set_version", Text),
    Column("benchmark_scores", Json),
    Column("num_battles", Integer, nullable=False, server_default="0"),
    Column("num_wins", Integer, nullable=False, server_default="0"),
    Column("win_ratio", Float),
    Column("celo_rating", Float),
    Column("celo_low", Float),
    Column("celo_high", Float),
    Column("rating_group", Integer),
    Column("rated_battles", Integer, nullable=False, server_default="0"),  # Those behind celo_rating.
    Column("num_model_labelled", Integer, nullable=False, server_default="0"),
    Column("num_feedback", Integer, nullable=False, server_default="0"),
    Column("thumbs_up_ratio", Float),
    Column("thumbs_up_ratio_se", Float),
    Column("feedback_sums", Json),  # What a vote updates those three from.
    Column("last_battle_at", Moment),
    Column("last_chat_at", Moment),
    Column("last_request_at", Moment),  # When its service's counters last showed use.
    Column("request_counts", Json),  # Those counters, for each replica.
    Column("notified_shortfall", Text),  # How it missed the safety minimum when that was last notified.
    # While it serves and does not answer.
    Column("unhealthy_since", Moment),
    Column("unhealthy_cause", Text),
    # Its place in the queue for a capped pool. All are forgotten when it stops being live.
    Column("gpus_asked_at", Moment),
    Column("gpus_granted_at", Moment),
    Column("default_replicas", Integer),  # Its pool's number at that time.
    Column("shared_service", Json),  # The one in which its turn has given it room.
    Column("gpus_held_by", Json),  # While it waits: the services that hold them.
    # The rows are wide, so that long lists are quick only from an index.
    sa.Index("ix_submissions_newest", "timestamp", "submission_id"),
    sa.Index("ix_submissions_newest_by_status", "status", "timestamp", "submission_id"),
    sa.Index(
        "ix_submissions_standings",
        *("celo_rating", "submission_id", "rating_group", "latency_target", "throughput_at_target"),
    ),
    sa.Index(
        "ix_submissions_unrated",
        "num_battles",
        "rated_battles",
        sqlite_where=HAS_UNRATED_BATTLES,
        postgresql_where=HAS_UNRATED_BATTLES,
    ),
)

status_history = Table(
    "status_history",
    metadata,
    Column("id", Integer, primary_key=True),
    _of_submission(index=True),
    Column("status", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("at", Moment, nullable=False),
    Column("actor", Text),
)

artifact_references = Table(
    "artifact_references",
    metadata,
    _of_submission(primary_key=True),
    Column("target", Text, primary_key=True),
    Column("uri", Text, nullable=False, index=True),
    Column("base_uri", Text, index=True),  # Of an adapter that is stored by itself.
    Column("adapter_room", Json),  # What a service has that a shared submission starts.
    Column("scheme", Text, nullable=False),
    Column("weight_bytes", sa.BigInteger, nullable=False),
    Column("gpu_count", Integer, nullable=False),
    Column("size_bytes", sa.BigInteger),
    Column("weight_error", Json),
    Column("quality", Json),
    Column("ready_at", Moment),
    Column("released_at", Moment),
)

stages = Table(
    "stages",
    metadata,
    _of_submission(primary_key=True),
    Column("dag_id", Text, primary_key=True),
    Column("run_id", Text, primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("state", Text, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    Column("error", Text),
)

results = Table(
    "results",
    metadata,
    _of_submission(primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("at", Moment, nullable=False),
    Column("value", Json),
)

stress_rounds = Table(
    "stress_rounds",
    metadata,
    Column("id", Integer, primary_key=True),
    _of_submission(index=True),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("at", Moment, nullable=False),
    Column("result", Json, nullable=False),
)

profiles = Table(
    "profiles",
    metadata,
    Column("id", Integer, primary_key=True),
    _of_submission(),
    Column("target", Text, nullable=False),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("completed_at", Moment),
    Column("engine", Text),
    Column("gpu_counts", Json, nullable=False),
    Column("neighbours", Integer, nullable=False, server_default="0"),  # Adapters that shared the load.
    Column("levels", Json, nullable=False),  # Saved one by one, so that an interrupted sweep resumes.
    Column("result", Json),
    Column("cost_per_1000_requests", Float),
    Column("comparison", Json),  # With the profile before it.
    sa.UniqueConstraint("submission_id", "target", "dag_id", "run_id"),
)

curve_points = Table(  # The sustained rows of a submission's `latencies`, each with the one after it.
    "curve_points",
    metadata,
    _of_submission(primary_key=True),
    Column("batch_size", Integer, primary_key=True, autoincrement=False),
    Column("latency", Float, nullable=False),
    Column("throughput", Float),
    Column("next_batch_size", Integer),
    Column("next_latency", Float),
    sqlite_with_rowid=False,
)

safety_scores = Table(
    "safety_scores",
    metadata,
    Column("id", Integer, primary_key=True),
    _of_submission(),
    Column("basis", Text, nullable=False),  # A digest of the classifier and the conversations.
    Column("classifier", Text, nullable=False),
    Column("updated_at", Moment, nullable=False),
    Column("result", Json),
    Column("error", Text),
    sa.UniqueConstraint("submission_id", "basis"),
)

safety_verdicts = Table(
    "safety_verdicts",
    metadata,
    Column("score_id", Integer, sa.ForeignKey("safety_scores.id"), primary_key=True),
    Column("sample", Integer, primary_key=True),
    Column("flagged", sa.Boolean, nullable=False),
    Column("verdict", Json, nullable=False),
)

evaluations = Table(
    "evaluations",
    metadata,
    Column("id", Integer, primary_key=True),
    _of_submission(index=True),
    Column("set_version", Text, nullable=False),
    Column("judge", Text),  # Null for a set without a rubric.
    Column("summary", Json, nullable=False),
    Column("cases", Json, nullable=False),
)

forced_promotions = Table(
    "forced_promotions",
    metadata,
    Column("id", Integer, primary_key=True),
    _of_submission(index=True),
    Column("name", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("at", Moment, nullable=False),
)

services = Table(
    "services",
    metadata,
    Column("name", Text, primary_key=True),
    Column("spec", Json, nullable=False),
    Column("url", Text),
)

service_uses = Table(
    "service_uses",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("service_name", Text, sa.ForeignKey("services.name"), nullable=False, index=True),
    _of_submission(index=True),
    Column("purpose", Text, nullable=False),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("started_at", Moment),
    Column("ended_at", Moment),
)

ENDPOINT = (
    sa.select(services.c.url)
    .join_from(services, service_uses)
    .where(service_uses.c.submission_id == submissions.c.submission_id)
    .where(service_uses.c.purpose == "model", service_uses.c.ended_at.is_(None))
    .scalar_subquery()
    .label("endpoint")
)
"""Where a submission's model answers, to select beside the columns of `submissions`."""
SERVED_MODEL = sa.case((ENDPOINT.element.is_not(None), submissions.c.service_name)).label("served_model")
"""The name to ask for there."""

gpu_holds = Table(  # A stretch of time in which one job or service held the same GPUs at the same price.
    "gpu_holds",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("pool", Text, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("price", Float),  # Of one GPU for an hour.
    Column("started_at", Moment, nullable=False),
    Column("seen_at", Moment, nullable=False),  # When it was last known to hold them.
    Column("ended_at", Moment, index=True),
    # Of a service, whose users are in `service_uses`.
    Column("replicas", Integer),
    Column("replicas_asked", Json),  # By submission, for those that ask for more than one.
    # Of a job.
    Column("submission_id", Text, sa.ForeignKey("submissions.submission_id"), index=True),
    Column("stage", Text),
)

deletions = Table(
    "deletions",
    metadata,
    Column("token", Text, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("until", Moment, nullable=False),
)

protections = Table(
    "protections",
    metadata,
    _of_submission(primary_key=True),
    Column("holder", Text, primary_key=True),  # "hand", "ab-test:<name>" or "name:<name>".
    Column("reason", Text, nullable=False),
    Column("until", Moment),
)

protection_history = Table(
    "protection_history",
    metadata,
    Column("id", Integer, primary_key=True),
    _of_submission(index=True),
    Column("holder", Text, nullable=False),
    Column("change", Text, nullable=False),  # "set" or "ended".
    Column("reason", Text, nullable=False),
    Column("until", Moment),
    Column("actor", Text, nullable=False),
    Column("at", Moment, nullable=False),
)

names = Table(
    "names",
    metadata,
    Column("name", Text, primary_key=True),
    _of_submission(),
    Column("previous_id", Text, sa.ForeignKey("submissions.submission_id")),
    Column("rolled_back", sa.Boolean, nullable=False),
    Column("at", Moment, nullable=False),
)

name_history = Table(
    "name_history",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("change", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("to_id", Text, index=True),
    Column("from_id", Text, index=True),
    Column("evidence", Json),
    Column("actor", Text, nullable=False),
    Column("at", Moment, nullable=False),
)

canary_steps = Table(  # A time in which a canary has one share.
    "canary_steps",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("stable_id", Text, nullable=False),
    Column("canary_id", Text, nullable=False),
    Column("share", Float, nullable=False),
    Column("auto", sa.Boolean, nullable=False),
    Column("forced", sa.Boolean, nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("ended_at", Moment),
    # From its last check.
    Column("checked_at", Moment, nullable=False),
    Column("looks", Json, nullable=False),
    Column("comparison", Json),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("readings", Json, nullable=False),  # Some earlier comparisons, for the plots.
)

canary_cohorts = Table(
    "canary_cohorts",
    metadata,
    Column("step_id", Integer, primary_key=True, autoincrement=False),
    Column("cohort", Integer, primary_key=True, autoincrement=False),
    *(Column(name, sa.BigInteger, nullable=False) for name in ("requests", "errors", "empty_replies")),
    Column("seconds", Float, nullable=False),
)

route_version = Table(  # One row. See `route_changes`.
    "route_version",
    metadata,
    Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
    Column("has_gateway", sa.Boolean, nullable=False),  # Whether one has ever run.
)

gateway_keys = Table(
    "gateway_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("models", Json, nullable=False),
    Column("metrics", sa.Boolean, nullable=False),
    Column("battles", sa.Boolean, nullable=False, server_default=sa.false()),
    Column("requests_per_minute", Integer),
    Column("added_at", Moment, nullable=False),
    Column("expires_at", Moment),
    Column("revoked_at", Moment),
)

chat_counts = Table(
    "chat_counts",
    metadata,
    Column("key_name", Text, primary_key=True),
    Column("submission_id", Text, primary_key=True),
    *(Column(name, sa.BigInteger, nullable=False) for name in ("requests", "input_tokens", "output_tokens")),
    Column("last_used_at", Moment, nullable=False),
)

count_batches = Table(  # The last batch that each gateway process has added to `chat_counts`.
    "count_batches",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("number", sa.BigInteger, nullable=False),
    Column("at", Moment, nullable=False),
)

ab_tests = Table(
    "ab_tests",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("submissions", Json, nullable=False),
    Column("hours", Float, nullable=False),
    Column("deactivate", Json, nullable=False),
    Column("state", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("added_at", Moment, nullable=False),
    Column("started_at", Moment),
    Column("ended_at", Moment),
)


def _sides() -> list[Column[str]]:
    ids = "submissions.submission_id"
    return [Column(side, Text, sa.ForeignKey(ids), nullable=False) for side in ("model_a", "model_b")]


battles = Table(
    "battles",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, unique=True),  # What makes a vote, or an imported battle_id, count once.
    *_sides(),
    Column("winner", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("judge", Text),
    Column("at", Moment, nullable=False),
    # Digests. `ranking.battles.Battle` says of what.
    *(Column(name, sa.BigInteger) for name in ("conversation", "voter", "layout", "details", "occasion")),
)

open_pairs = Table(
    "open_pairs",
    metadata,
    Column("battle_id", Text, primary_key=True),
    *_sides(),
    Column("at", Moment, nullable=False, index=True),
    Column("conversation", sa.BigInteger),
    Column("voter", sa.BigInteger),
)

battle_imports = Table(
    "battle_imports",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("battles", Integer, nullable=False),
    Column("at", Moment, nullable=False),
    Column("continued", sa.Boolean, nullable=False, server_default=sa.false()),  # By a longer file.
)

_HAS_TEXT = sa.text("text IS NOT NULL")

feedback = Table(  # The latest vote on each reply. `traffic.replies.Origin` describes the reply's columns.
    "feedback",
    metadata,
    Column("request_id", Text, primary_key=True),
    _of_submission(),
    Column("member_id", Text, nullable=False),
    Column("name", Text),
    Column("canary_step", Integer, index=True),
    Column("cohort", Integer),
    Column("replied_at", Moment, nullable=False),
    Column("voted_at", Moment, nullable=False),
    Column("thumbs_up", sa.Boolean, nullable=False),
    Column("text", Text),
    sa.Index("ix_feedback_cohorts", "submission_id", "cohort", "thumbs_up"),
    sa.Index(
        "ix_feedback_comments",
        "submission_id",
        "voted_at",
        sqlite_where=_HAS_TEXT,
        postgresql_where=_HAS_TEXT,
    ),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("submission_id", Text, sa.ForeignKey("submissions.submission_id")),
    Column("message", Text, nullable=False),
    Column("at", Moment, nullable=False),
)

notifiers = Table(
    "notifiers",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("busy_until", Moment),  # A task is sending to it, or it failed a moment ago.
)

unsent_events = Table(
    "unsent_events",
    metadata,
    Column("notifier_id", Integer, sa.ForeignKey("notifiers.id", ondelete="CASCADE"), primary_key=True),
    Column("event_id", Integer, sa.ForeignKey("events.id"), primary_key=True),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("error", Text),
)
