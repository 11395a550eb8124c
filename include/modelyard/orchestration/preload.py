"""Modules to import once before Airflow forks its parsers and local workers, rather than once in each."""

from collections.abc import Iterator

from modelyard.settings.schema import Settings


def for_parsers(settings: Settings) -> Iterator[str]:
    for name in ("generator", "submit", "operate", "reprofile"):
        yield f"modelyard.orchestration.{name}"
    if settings.database_url.startswith("postgres"):
        yield "psycopg"
    if settings.platform == "kubernetes":
        yield "modelyard.orchestration.pods"


def for_tasks(settings: Settings) -> Iterator[str]:
    yield from for_parsers(settings)
    yield "airflow.dag_processing.dagbag"
    yield "airflow.sdk.execution_time.supervisor"
    yield "modelyard.submissions.intake.registration"
    for name in ("deploy", "profile", "family_friendly", "reap"):
        yield f"modelyard.pipeline.{name}"
    yield "transformers.tokenization_utils_tokenizers"
    yield (
        "modelyard.platforms.kubernetes.kserve"
        if settings.platform == "kubernetes"
        else "modelyard.platforms.local.processes"
    )
    if settings.artifacts_url.startswith("s3://"):
        yield "quantizer.stores.s3"
        yield "airflow.providers.amazon.aws.hooks.s3"
