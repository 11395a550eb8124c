"""Virtual environments that hold what an extra asks for and nothing more, made of links so as to need no network."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STANDING_DAGS = sorted(
    f"modelyard_{path.stem}" for path in (ROOT / "dags").glob("*.py") if "submissions" not in path.stem
)


def listed(extra):
    """What pyproject.toml itself names for an extra, or for "", which is none."""
    found = set()
    for each in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])):
        found.update(*map(listed, each.extras) if each.name == "modelyard" else [{each}])
    return found


def brought(requirements):
    """The names of all the distributions that pip would install for these."""
    seen, waiting = set(), list(requirements)
    while waiting:
        requirement = waiting.pop()
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in seen:
                seen.add(key)
                waiting += _requires(*key)
    return {name for name, _ in seen}


@cache
def _requires(name, extra):
    requirements = map(Requirement, metadata.requires(name) or [])
    return [each for each in requirements if not each.marker or each.marker.evaluate({"extra": extra})]


class Environment:
    def __init__(self, folder, extra, wheel=None):
        venv.create(folder, symlinks=True)
        self.bin = folder / "bin"
        self.installation = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        ours = Path(sysconfig.get_path("purelib"))
        records = (metadata.distribution(name).read_text("RECORD") for name in brought(listed(extra)))
        tops = {line.split(",")[0].split("/")[0] for record in records for line in record.splitlines()}
        for name in tops - {"..", "__pycache__"}:
            (self.installation / name).symlink_to(ours / name)
        if wheel:
            pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
            subprocess.run(
                [*pip, "install", "-q", "--no-deps", "--no-index", "--no-compile", wheel], check=True
            )

    def run(self, program, *arguments, home, check=0, **variables):
        foreign = ("AIRFLOW", "MODELYARD_", "PYTHON")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        environment |= {"MODELYARD_HOME": str(home / "state")} | variables
        command = [self.bin / program, *map(str, arguments)]
        done = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
        assert done.returncode == check, done.stderr[-4000:]
        return done

    def has(self, package):
        return (self.installation / package).exists()

    def airflow_finds(self, home, **variables):
        variables |= {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
        done = self.run("python", "-P", Path(__file__).with_name("discover.py"), home=home, **variables)
        found = json.loads(done.stdout.splitlines()[-1])
        assert (found["errors"], found["plugin_errors"]) == ([], {})
        return found
