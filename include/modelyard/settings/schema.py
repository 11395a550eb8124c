"""Every setting, its default, and where it is read from. docs/settings.md explains each."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from modelyard.canaries.settings import CanarySettings
from modelyard.endpoint import Endpoint, KeyVariable, ServerUrl, authorization
from modelyard.errors import BadInput
from modelyard.lifecycle.settings import LifecycleSettings
from modelyard.measure.evaluation.settings import EvaluationSettings
from modelyard.measure.profiling.settings import STANDARD_LATENCY, Sweep
from modelyard.measure.replies.settings import ReplyCheckSettings
from modelyard.measure.safety.settings import FamilyFriendlySettings, Plan
from modelyard.notifications.settings import Notifier
from modelyard.platforms.kubernetes.settings import KubernetesSettings
from modelyard.platforms.pools import Pool, with_built_in
from modelyard.platforms.traits import TRAITS, PlatformName, Traits
from modelyard.ranking.settings import JudgeSettings, RatingSettings
from modelyard.services.settings import SharingSettings
from modelyard.settings.home import make_private
from modelyard.settings.sources import DEFAULT_HOME, overlay, read_file, read_variables, settings_file
from modelyard.steps.settings import Steps
from modelyard.submissions.locations import clean_path
from modelyard.traffic.settings import GatewaySettings
from modelyard.typed import AnyCase, Schedule, Typed, UnknownKey, Words, explain, fold, one_of, suggest
from quantizer.schemes import Scheme

CheckedScheme = Annotated[str, one_of(scheme for scheme in Scheme if scheme.spec.max_kl)]


class RewardEndpoint(Typed):
    """A reward model that you serve yourself, behind vLLM's classify API."""

    url: ServerUrl = Field(min_length=1)
    model: str
    api_key_env: KeyVariable | None = None

    def endpoint(self, name: str) -> Endpoint:
        return Endpoint(
            self.url, self.model, authorization(self.api_key_env, f"reward_endpoints.{name}.api_key_env")
        )


class QualitySettings(Typed):
    check: bool = True
    max_kl: dict[CheckedScheme, Annotated[float, Field(ge=0)]] = {}
    max_layer_error: float = Field(0.12, gt=0)

    def limit(self, scheme: str) -> float | None:
        """None for a scheme that only copies, which is not checked."""
        return self.max_kl.get(scheme, Scheme(scheme).spec.max_kl)


class ReprofileSettings(Typed):
    schedule: Schedule = "0 3 * * *"
    due_after_days: float = Field(7, ge=0)
    minimum_change: float = Field(0.05, gt=0, lt=1)
    notifiers: list[Notifier] = []


class Settings(Typed):
    home: Path = Path(DEFAULT_HOME)
    platform: Annotated[PlatformName, AnyCase] = "local"
    database_url: str = Field("", repr=False)
    artifacts_url: str = ""
    mirror_url: str = ""
    s3_conn_id: str = "aws_default"
    create_bucket: bool = True
    allowed_roots: Words = []
    airflow_url: str = ""
    hub_conn_id: str = "huggingface_default"
    service_token: SecretStr | None = None

    default_targets: Words = []
    default_serving: Annotated[Literal["dedicated", "shared"], AnyCase] = "dedicated"
    default_reward_model: str = "logprob"
    reward_endpoints: dict[str, RewardEndpoint] = {}
    reward_target: Annotated[str, AnyCase] = ""
    latency_target: float = Field(STANDARD_LATENCY, gt=0)

    ready_timeout_seconds: float | None = Field(None, gt=0)
    retry_delay_seconds: float = Field(5, ge=0)
    dag_retention_days: float = Field(14, ge=0)
    preload: bool = False
    reaper_schedule: Schedule = "*/10 * * * *"
    abandon_after_hours: float = Field(24, gt=0)
    paused_grace_minutes: float = Field(60, ge=0)

    notifiers: list[Notifier] = []
    notify_schedule: Schedule = "*/2 * * * *"

    pools: dict[str, Pool] = Field({}, validate_default=True)
    kubernetes: KubernetesSettings = KubernetesSettings()
    sharing: SharingSettings = SharingSettings()
    quality: QualitySettings = QualitySettings()
    reply_check: ReplyCheckSettings = ReplyCheckSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    family_friendly: FamilyFriendlySettings = FamilyFriendlySettings()
    reprofile: ReprofileSettings = ReprofileSettings()
    ratings: RatingSettings = RatingSettings()
    judge: JudgeSettings = JudgeSettings()
    lifecycle: LifecycleSettings = LifecycleSettings()
    gateway: GatewaySettings = GatewaySettings()
    canary: CanarySettings = CanarySettings()
    steps: Steps = []

    @model_validator(mode="before")
    @classmethod
    def _derive_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        home = _home(given.get("home") or DEFAULT_HOME)
        traits = TRAITS.get(fold(str(given.get("platform"))), TRAITS["local"])
        derived = {
            "database_url": f"sqlite:///{home}/modelyard.db",
            "artifacts_url": str(home / "artifacts"),
            "default_targets": [traits.default_target],
        }
        return given | {"home": home} | {key: value for key, value in derived.items() if not given.get(key)}

    @field_validator("pools", mode="before")
    @classmethod
    def _add_built_in_pools(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and all(isinstance(pool, dict) for pool in given.values())):
            raise ValueError("should hold one table for each pool, such as [pools.h100].")
        for name in given:  # It becomes part of task ids and labels.
            if not re.fullmatch(r"[a-z0-9]([a-z0-9_-]{0,22}[a-z0-9])?", name.lower()):
                raise ValueError(f"the name {name!r} should be at most 24 letters, digits, '-' and '_'.")
        return with_built_in(given)

    @field_validator("artifacts_url", "mirror_url")
    @classmethod
    def _clean_store(cls, url: str) -> str:
        return url.strip() and clean_path(url)

    @field_validator("allowed_roots")
    @classmethod
    def _clean_roots(cls, roots: list[str]) -> list[str]:
        # A blank one would be the working folder.
        return [clean_path(root) for root in roots if root.strip()]

    @field_validator("default_targets")
    @classmethod
    def _lower_targets(cls, names: list[str]) -> list[str]:
        if not names:
            raise ValueError("names no pool. Name one, or leave it out.")
        return [fold(name) for name in names]

    @model_validator(mode="after")
    def _agree(self) -> "Settings":
        for name in (
            *self.default_targets,
            self.reward_target,
            self.family_friendly.target,
            *self.lifecycle.caps,
        ):
            if name and name not in self.pools:
                raise ValueError(f"no pool is named {name!r}. {suggest(name, self.pools)}")
        for name, pool in self.pools.items():
            if pool.sweep.request_timeout <= self.latency_target:
                raise ValueError(
                    f"latency_target must be below pools.{name}.sweep.request_timeout. Raise that."
                )
        return self

    def all_notifiers(self) -> list[Notifier]:
        regressions = [
            each.model_copy(update={"events": ["regression"]}) for each in self.reprofile.notifiers
        ]
        return [*self.notifiers, *regressions]

    @property
    def traits(self) -> Traits:
        return TRAITS[self.platform]

    @property
    def safety_plan(self) -> Plan:
        return self.family_friendly.for_platform(self.platform)

    def pool(self, target: str) -> Pool:
        if target not in self.pools:
            near = suggest(target, self.pools)
            raise BadInput(f"targets: unknown target {target!r}. {near} The setting `pools` adds more.")
        return self.pools[target]

    def serving_pool(self, target: str) -> Pool:
        """The pool whose limits apply when `target`'s artifact is served: on `local`, always the CPU's."""
        return self.pool(self.traits.serving_pool or target)

    @property
    def prices(self) -> dict[str, float]:
        """Of one GPU for an hour, for the pools that have one."""
        return {name: pool.price_per_gpu_hour for name, pool in self.pools.items() if pool.price_per_gpu_hour}

    def default_replicas(self, target: str) -> int:
        """For a submission that asks for no number. Its pool may have left the settings."""
        return self.traits.replicas or (self.pools[target].replicas if target in self.pools else 1)

    def scorer_target(self, chosen: str | None) -> str:
        return chosen or self.default_targets[0]

    @property
    def load_pool(self) -> str | None:
        """The Airflow pool of tasks that put a live service under load. On `local` they wait for the cores."""
        return self.traits.shared_airflow_pool

    def airflow_pool(self, target: str) -> str:
        """On `local` every target shares one slot, so that no measurement competes for the cores."""
        return self.load_pool or self.pool(target).airflow_pool

    def airflow_pools(self) -> dict[str, int]:
        """Slots by the pool's name."""
        if self.load_pool:
            return {self.load_pool: 1}
        return {pool.airflow_pool: pool.airflow_slots for pool in self.pools.values()}

    def sweep(self, target: str) -> Sweep:
        given = self.serving_pool(target).sweep.model_dump(exclude_unset=True)
        return Sweep(**{"latency_target": self.latency_target} | given)

    @property
    def pools_in_use(self) -> list[str]:
        """Without the built-in ones that the settings neither change nor name."""
        named = {*self.default_targets, self.reward_target, self.family_friendly.target, *self.lifecycle.caps}
        built_in = {name: Pool(**fields) for name, fields in with_built_in({}).items()}
        return [name for name, pool in self.pools.items() if name in named or pool != built_in.get(name)]


def _home(given: object) -> Path:
    try:
        if not isinstance(given, str | Path) or "://" in str(given):
            raise ValueError("should be a folder.")
        return Path(clean_path(str(given)))
    except ValueError as error:
        raise ValueError(f"home: {error}") from None


class _Variables(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MODELYARD_", env_nested_delimiter="__")


def load_settings() -> Settings:
    """Variables win over the file, key by key. Every process starts here, so this also prepares the home."""
    path = settings_file()
    try:
        settings = Settings.model_validate(
            overlay(read_file(path) if path else {}, read_variables(_Variables))
        )
    except ValidationError as error:
        raise BadInput(f"Settings ({f'{path} and ' if path else ''}MODELYARD_*): {_explain(error)}") from None
    make_private(settings.home, settings.artifacts_url)
    return settings


def _explain(error: ValidationError) -> str:
    """A line that is added to the end of a TOML file lands in its last table."""
    cause = error.errors()[0].get("ctx", {}).get("error")
    if isinstance(cause, UnknownKey) and cause.key in Settings.model_fields:
        return f"{cause.key!r} belongs to no table. Move it above the file's first [table]."
    return explain(error)
