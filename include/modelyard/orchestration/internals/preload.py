"""Import modules once, before Airflow forks its parsers and local workers, rather than once in each.

Why internal: it relies on Airflow forking them, and names modules that Airflow itself imports late.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from modelyard import orchestration, pipeline
from modelyard.orchestration.graph import job_operators
from modelyard.settings.schema import Settings
from modelyard.submissions.shapes import Shape


def preload(settings: Settings, *, for_tasks: bool) -> None:
    job_operators(Shape.of(settings, "", []))  # Imports the pod operators, where they are needed.
    for name in [*_for_parsers(settings), *(_for_tasks(settings) if for_tasks else ())]:
        importlib.import_module(name)


def _for_parsers(settings: Settings) -> Iterator[str]:
    for module in pkgutil.iter_modules(orchestration.__path__, "modelyard.orchestration."):
        if not module.name.endswith(".pods"):
            yield module.name
    if settings.database_url.startswith("postgres"):
        yield "psycopg"


def _for_tasks(settings: Settings) -> Iterator[str]:
    yield "airflow.dag_processing.dagbag"
    yield "airflow.sdk.execution_time.supervisor"
    yield "modelyard.submissions.intake.registration"
    yield from (module.name for module in pkgutil.iter_modules(pipeline.__path__, "modelyard.pipeline."))
    yield "transformers.tokenization_utils_tokenizers"
    if settings.artifacts_url.startswith("s3://"):
        yield "quantizer.stores.s3"
        yield "airflow.providers.amazon.aws.hooks.s3"
