"""Airflow's components as containers have them: each with its own name, processes and disk."""

import contextlib
import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit

PYTHON = Path(sys.prefix, "celery/bin/python")

# Its own disk hides the folder of all disks, and all that it could write besides is made read-only.
_ISOLATE = """
name=$1 disks=$2 && shift 2
hostname "$name"
mount --bind "$disks/$name" "$disks"
mount -t tmpfs tmpfs /dev/shm
for folder in / /tmp "$PWD"; do mount -o remount,bind,ro "$(findmnt -n -o TARGET -T "$folder" | tail -1)"; done
cd "$disks"
exec "$@"
"""
# Starting `airflow` takes longer than most of its commands.
_RUN_EACH = """
import json, sys
from modelyard import garbage
garbage.collect_rarely()
from airflow.cli.cli_parser import get_parser
for command in json.loads(sys.argv[1]):
    arguments = get_parser().parse_args(command)
    arguments.func(arguments)
"""


@dataclass
class Components(contextlib.ExitStack):
    root: Path
    settings: dict
    environment: dict
    started: dict = field(default_factory=dict)

    def __post_init__(self):
        super().__init__()
        assert PYTHON.exists(), "The providers are not installed. Run `make test-celery`."

    @property
    def disks(self):
        return self.root / "disks"

    @contextlib.contextmanager
    def running(self, name, *arguments):
        """`airflow ARGUMENTS`, whose output goes to NAME.log."""
        command = self._isolated(
            name, PYTHON, "-m", "modelyard.orchestration.standalone.component", *arguments
        )
        with (
            (self.root / f"{name}.log").open("w") as log,
            subprocess.Popen(**command, stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def start(self, name, *arguments):
        self.started[name] = self.enter_context(self.running(name, *arguments))

    def require_running(self):
        for name, process in self.started.items():
            assert process.poll() is None, (self.root / f"{name}.log").read_text()[-4000:]

    def run(self, name, *command):
        """As `kubectl exec` would, on that component's disk."""
        return subprocess.run(**self._isolated(name, *command), capture_output=True, text=True)

    def administer(self, *commands):
        """Each is the arguments of an `airflow` command."""
        done = self.run("admin", PYTHON, "-c", _RUN_EACH, json.dumps(commands, default=str))
        assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]

    def _isolated(self, name, *command):
        if not (disk := self.disks / name).exists():
            (disk / "tmp").mkdir(parents=True)
            (disk / "airflow").mkdir()
            (disk / "airflow/modelyard.toml").write_text(tomlkit.dumps(self.settings))
        own = {"HOME": self.disks, "AIRFLOW_HOME": self.disks / "airflow", "TMPDIR": self.disks / "tmp"}
        unshare = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"]
        return {
            "args": [*unshare, "sh", "-ec", _ISOLATE, "-", name, self.disks, *command],
            "env": self.environment | own,
            "stdin": subprocess.DEVNULL,
        }
