"""An installation on PostgreSQL, with tiny models and as many submissions on record as a benchmark asks for."""

import contextlib
import json
import tempfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import psutil

from modelyard.db.tables import now, submissions
from modelyard.installation import Installation
from modelyard.orchestration.standalone.login import state_file
from modelyard.submissions import ids
from modelyard.submissions.status import Status
from tests.support.airflow import running_airflow
from tests.support.installations import environment_for, quick_installation, submitted
from tests.support.servers import running_postgres


@dataclass(frozen=True)
class BenchmarkInstallation:
    root: Path
    installation: Installation
    environment: dict
    airflow_database: str

    def up(self):
        return running_airflow(self.environment, self.airflow_database)

    def fill(self, on_record, with_dags):
        """Add inactive copies of one real submission. All but `with_dags` of them have expired."""
        original = submitted(self.installation)
        with self.installation.database.write(lock="benchmark") as connection:
            this = submissions.c.submission_id == original
            row = connection.execute(submissions.select().where(this)).one()._asdict()
            row |= {"status": Status.INACTIVE, "status_at": now() - timedelta(days=365)}
            connection.execute(submissions.update().where(this).values(row))
            copies = []
            for index in range(on_record):
                name = f"team-model-{index}_v{row['version']}"
                own = {"submission_id": name, "service_name": ids.service_name(name), "intake_key": name}
                own |= {"model_repo": f"team/model-{index}", "dag_id": ids.dag_id(name)}
                copies.append(row | own | ({"status_at": now()} if index < with_dags else {}))
            connection.execute(submissions.insert(), copies)

    def airflow_cpu_seconds(self):
        """Of its components and their tasks so far. Engines leave that family, and do not count."""
        supervisor = psutil.Process(json.loads(state_file(self.installation.settings).read_text())["pid"])
        total = 0
        for process in supervisor.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total


@contextlib.contextmanager
def temporary_installation(**settings):
    with running_postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        root, settings = Path(folder), settings | {"database_url": postgres.new_database()}
        with contextlib.closing(quick_installation(root, **settings)) as installation:
            yield BenchmarkInstallation(
                root, installation, environment_for(root, **settings), postgres.new_database()
            )


def moment(text):
    return datetime.fromisoformat(text).timestamp()
