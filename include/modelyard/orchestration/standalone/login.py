"""How to reach the Airflow that `modelyard up` started."""

import json
from dataclasses import dataclass
from pathlib import Path

from modelyard.settings.schema import Settings


@dataclass(frozen=True)
class Login:
    url: str
    username: str
    password: str


def airflow_home(settings: Settings) -> Path:
    return settings.home / "airflow"


def state_file(settings: Settings) -> Path:
    return airflow_home(settings) / "up.json"


def saved_login(settings: Settings) -> Login | None:
    try:
        return Login(**json.loads(state_file(settings).read_text())["login"])
    except FileNotFoundError:
        return None
