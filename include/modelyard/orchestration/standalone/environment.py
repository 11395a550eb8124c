"""The environment of the Airflow that `run` or `up` starts."""

import importlib.util
import os
import sys
from pathlib import Path

from modelyard.errors import ModelyardError
from modelyard.packaged import DAGS
from modelyard.settings.schema import Settings
from modelyard.settings.sources import settings_file

# These could point at somebody's real Airflow, whose database we must never migrate or run DAGs in.
_FOREIGN = (
    "AIRFLOW_CONFIG",
    "AIRFLOW__DATABASE__",
    "AIRFLOW__CORE__SQL_ALCHEMY",
    "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE",
)

_UNLESS_SET = {
    "AIRFLOW__CORE__PARALLELISM": "8",
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "10",  # A new submission may wait this long.
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
    # A supervisor may linger this long after its task defers. If the task has resumed by then, the
    # scheduler takes the late exit for a crash, and spends a retry.
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def require_airflow() -> None:
    if not importlib.util.find_spec("airflow"):
        raise ModelyardError("This command needs Airflow. Install Modelyard with its `local` extra.")


def airflow_environment(
    settings: Settings, airflow_home: Path, database_url: str | None = None
) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    ours = {
        "MODELYARD_HOME": str(settings.home),
        "MODELYARD_SETTINGS": str(settings_file() or ""),
        "AIRFLOW_HOME": str(airflow_home),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database_url or f"sqlite:///{airflow_home}/airflow.db",
        "AIRFLOW__CORE__DAGS_FOLDER": str(DAGS),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(airflow_home / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    # Tasks call their Airflow on loopback, which a company's proxy cannot reach.
    direct = filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost"])
    ours |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(direct))
    return _UNLESS_SET | inherited | ours
