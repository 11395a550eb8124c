"""A submission's record. Its JSON, the OpenAPI schema and the export's columns all come from these types.

`modelyard submit` reads records with no extra installed, so this imports nothing heavier than pydantic.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from modelyard.canaries.figures import Comparison as CanaryComparison
from modelyard.measure.benchmarks.scores import BenchmarkScore, HarnessRun
from modelyard.measure.evaluation.results import EvaluationSummary, ForcedPromotion
from modelyard.measure.profiling.regression import Comparison
from modelyard.measure.profiling.results import Level, Profile, Row
from modelyard.measure.replies.verdict import ReplyCheck
from modelyard.measure.safety.tally import Score, Verdict
from modelyard.measure.stress.rounds import StressRound
from modelyard.submissions.blend import Blend
from modelyard.submissions.locations import is_hub_repo
from modelyard.submissions.schema import Submission

# The released JSON ends a time in "+00:00", where pydantic would write "Z".
Time = Annotated[datetime, PlainSerializer(datetime.isoformat, str, when_used="json")]


class Part(BaseModel):
    """Unknown fields are kept, so that a command prints all that a newer server sends."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())


class Summary(Part):
    """The record without its lists: a row of the view `submission_results`.

    A value that is unknown is null, and so is one that does not apply to a blend.
    """

    submission_id: str
    developer_uid: str | None
    model_name: str
    model_group: str | None
    model_repo: str | None
    revision: str | None
    status: str
    status_reason: str
    timestamp: Time
    submission_type: str
    quantization: str | None
    calibration: str | None
    targets: list[str]
    endpoint: str | None
    model_architecture: str | None
    model_num_parameters: int | None
    model_size: str | None
    generation_params: dict[str, Any] | None
    formatter: dict[str, Any] | str | None
    reward_model: str | None
    best_of: int | None
    max_input_tokens: int | None
    max_output_tokens: int | None
    gpu_counts: dict[str, int] | None
    latencies: list[Row] | None
    throughput_3p7s: float | None
    throughput_at_target: float | None
    family_friendly_score: float | None
    family_friendly_standard_error: float | None
    num_battles: int
    num_wins: int
    win_ratio: float | None
    celo_rating: float | None
    celo_low: float | None
    celo_high: float | None
    evaluation_pass_rate: float | None = None
    evaluation_set_version: str | None = None
    benchmark_scores: list[BenchmarkScore] | None = None
    unhealthy_since: Time | None = Field(None, description="While it serves and does not answer.")
    unhealthy_cause: str | None = None
    ranking_group: str = Field("single", description="`single` or `blended`.")
    language_model: str | None = Field(
        None, description="The repo, or a blend's members with commas between."
    )
    display_name: str | None = Field(None, description="The `model_name`.")
    submissions: list[str] | None = Field(None, description="A blend's members.")
    weights: list[float] | None = Field(None, description="Of a blend's members, in their order.")
    tags: list[str] = []
    base_repo: str | None = Field(None, description="The base of an adapter.")
    base_revision: str | None = None
    num_feedback: int = Field(0, description="Replies that users have voted on.")
    thumbs_up_ratio: float | None = None
    thumbs_up_ratio_se: float | None = Field(None, description="Allows for users who vote many times.")
    serving: str | None = Field(None, description="`dedicated` or `shared`.")
    replicas: int | None = Field(None, description="As submitted or scaled. Null for its pool's number.")
    served_model: str | None = Field(None, description="The name to ask for at `endpoint`.")
    latency_target: float | None = Field(None, description="The mean seconds of `throughput_at_target`.")

    @property
    def shares(self) -> dict[str, float]:
        """Of a blend's replies, by member. Empty for a single model."""
        weights = self.weights or []
        return {
            member: weight / sum(weights)
            for member, weight in zip(self.submissions or [], weights, strict=True)
        }

    @property
    def is_serving(self) -> bool:
        return self.status in ("deployed", "protected")


class Listed(Summary):
    """A row of `modelyard list`."""

    gpu_hours: float | None = Field(None, description="As in the full record.")


class Artifact(Part):
    target: str
    uri: str
    base_uri: str | None = Field(None, description="Of a shared adapter: the artifact that it is served on.")
    adapter_room: dict[str, int] | None = Field(None, description="Of a shared service that it would start.")
    scheme: str
    conversion: str | None = Field(
        None, description="Of a quantized source: `as_is`, `requantized`, or `decoded` for an adapter's copy."
    )
    weight_bytes: int
    gpu_count: int
    size_bytes: int | None
    weight_error: dict[str, float] | None
    quality: dict[str, Any] | None = Field(description="The quantizer's check, as in the manifest.")
    ready_at: Time | None
    released_at: Time | None

    @property
    def kl(self) -> float | None:
        return (self.quality or {}).get("kl")


class Stage(Part):
    """One try of one task."""

    dag_id: str
    run_id: str
    stage: str
    attempt: int
    state: str
    started_at: Time
    ended_at: Time | None
    error: str | None
    seconds: float | None


class RunId(Part):
    dag_id: str
    run_id: str


class StoredStressRound(StressRound, RunId):
    at: Time
    member_id: str | None = Field(None, description="Of a blend: the member that was checked.")


class StartedProfile(RunId):
    """A sweep that is running or was interrupted."""

    target: str
    started_at: Time
    completed_at: Time | None
    engine: str | None
    gpu_counts: dict[str, int]
    neighbours: int = Field(0, description="The other adapters that shared its load. 0 if it was alone.")
    levels: list[Level]
    cost_per_1000_requests: float | None
    comparison: Comparison | None = Field(description="With the profile before it.")


class CompleteProfile(Profile, StartedProfile):
    completed_at: Time


class StartedScore(Part):
    """Scoring that is running, or that ended with an `error`."""

    basis: str
    classifier: str
    updated_at: Time
    error: str | None
    flagged_replies: list[Verdict]


class CompleteScore(Score, StartedScore):
    pass


class Service(Part):
    name: str
    replicas: int | None = Field(
        description="That of its most demanding user. Null if release 0.1.0 started it."
    )
    shared_with: list[str] = Field(description="The other submissions that use it.")


NameChangeKind = Literal["promoted", "canary", "rollback_asked", "rolled_back", "removed"]


class NameChange(BaseModel):
    name: str
    change: NameChangeKind
    message: str
    to_id: str | None = Field(description="The submission that gains traffic.")
    from_id: str | None = Field(description="The one that loses it.")
    evidence: CanaryComparison | None = Field(description="How a canary compared until then.")
    actor: str
    at: Time


class Protection(Part):
    holder: str
    reason: str
    until: Time | None


class GpuUsage(Part):
    """A submission's part of the GPU time of one stage on one pool."""

    stage: str
    pool: str
    gpu_hours: float
    cost: float | None


class GpuHolder(Part):
    """A service that holds GPUs of a capped pool."""

    pool: str
    gpus: int
    submissions: dict[str, str] = Field(description="Those that use it, and how each stands.")


class ProtectionChange(Protection):
    change: str = Field(description="`set` or `ended`.")
    actor: str
    at: Time


class StatusChange(Part):
    status: str
    reason: str
    at: Time
    actor: str | None = Field(None, description="Who made the change. Null if release 0.1.0 recorded it.")


class Results(Part):
    """The newest value that each stage passed to `results.save`.

    A field named as a stage, with the default None, puts its result in the JSON, in `show` and on the page.
    """

    steps: dict[str, Any] = Field({}, description="What each of the team's own steps returned, by name.")
    reply_check: ReplyCheck | None = None
    benchmarks: HarnessRun | None = Field(None, description="The run behind `benchmark_scores`.")


_SHOWN_APART = {"reply_check", "benchmarks"}


class Record(Results, Summary):
    """All that is known about one submission."""

    base_model: str | None = Field(None, description="As submitted.")
    source_quantization: str | None = Field(
        None, description="The format of a source that is quantized already."
    )
    notes: dict[str, str] = Field({}, description="By module or file: what intake left out or found amiss.")
    rating_group: int | None = Field(None, description="Ratings in different groups cannot be compared.")
    unrated_battles: int = Field(0, description="Those of `num_battles` that are not in the rating yet.")
    service: Service | None = Field(None, description="The one that serves it now.")
    artifacts: list[Artifact]
    stages: list[Stage]
    stress_rounds: list[StoredStressRound]
    profiles: list[Annotated[CompleteProfile | StartedProfile, Field(union_mode="left_to_right")]]
    safety_scores: list[Annotated[CompleteScore | StartedScore, Field(union_mode="left_to_right")]]
    evaluations: list[EvaluationSummary] = []
    evaluation_failure: str | None = Field(None, description="Why `promote` refuses it, unless forced.")
    forced_promotions: list[ForcedPromotion] = []
    protections: list[Protection]
    name_history: list[NameChange] = []
    protection_history: list[ProtectionChange] = []
    status_history: list[StatusChange]
    gpu_hours: float | None = Field(None, description="Null if it is older than `gpus_unknown_before`.")
    cost: float | None = Field(None, description="Null also if any of its hours have no price.")
    gpu_usage: list[GpuUsage] = Field([], description="The known parts of both.")
    gpus_unknown_before: Time | None = Field(None, description="When recording began, if that was later.")
    gpus_held_by: list[GpuHolder] = Field([], description="While it waits for a capped pool's GPUs.")
    below_minimum: str | None = Field(
        None, description="While it serves and has not met `family_friendly.minimum`: why, and what to do."
    )

    def as_submitted(self) -> dict[str, Any]:
        """The JSON that submits the same model again."""
        if self.model_repo is None:
            default_name = {"model_name"} if self.model_name == self.submission_id else set()
            return self.model_dump(mode="json", include=set(Blend.model_fields) - default_name)
        given = self.model_dump(mode="json", include=set(Submission.model_fields))
        # A folder or prefix has no history, so it is taken as it is now, with the base that it names now.
        if not is_hub_repo(self.model_repo):
            del given["revision"]
        has_same_base = self.base_model or is_hub_repo(self.model_repo)
        if not (has_same_base and self.base_repo and is_hub_repo(self.base_repo)):
            del given["base_revision"]
        return given

    @property
    def failures(self) -> list[Stage]:
        """The stages whose last try failed."""
        last = {stage.stage: stage for stage in self.stages}
        return [stage for stage in last.values() if stage.error]

    @property
    def complete_profiles(self) -> list[CompleteProfile]:
        return [profile for profile in self.profiles if isinstance(profile, CompleteProfile)]

    @property
    def newest_profiles(self) -> dict[str, CompleteProfile]:
        """By target, in the order of the targets."""
        newest = {profile.target: profile for profile in self.complete_profiles}
        return {target: newest[target] for target in self.targets if target in newest}

    @property
    def serving_profile(self) -> CompleteProfile | None:
        """The newest on its first target. A blend has none."""
        return self.newest_profiles.get(self.targets[0]) if self.targets else None

    @property
    def newest_score(self) -> CompleteScore | None:
        return next((each for each in reversed(self.safety_scores) if isinstance(each, CompleteScore)), None)

    @property
    def newest_evaluation(self) -> EvaluationSummary | None:
        return self.evaluations[-1] if self.evaluations else None

    @property
    def results(self) -> dict[str, Any]:
        """Each stored result that has no display of its own, as plain JSON values, by its path in the record."""
        stored = self.model_dump(mode="json", include=set(Results.model_fields) - _SHOWN_APART)
        steps = {f"steps.{name}": value for name, value in stored.pop("steps").items()}
        return {stage: value for stage, value in stored.items() if value is not None} | steps


class OperationResult(Record):
    """The record after an operation such as `redeploy`."""

    changed: bool
    run: RunId | None = Field(description="The run that does the work, if there is any to do.")
