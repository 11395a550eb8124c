"""An installation under test, seen from outside: its databases, its cluster, its bucket and its processes."""

import hashlib
import json
from dataclasses import dataclass, field

import psutil
import psycopg
from psycopg.rows import namedtuple_row

from tests.on_cluster.harness.admin import Cluster
from tests.on_cluster.harness.controller import Controller
from tests.on_cluster.harness.ingress import Ingress
from tests.on_cluster.harness.installation import Installation
from tests.support.hub import Hub

BUCKET = "modelyard"
AT_WORK = ["queued", "running", "deferred", "restarting"]


def query(url, sql, arguments):
    with psycopg.connect(url, row_factory=namedtuple_row) as connection:
        return connection.execute(sql, arguments).fetchall()


class Records:
    """What the audit reads from `database` and `s3`."""

    def ours(self, sql, *arguments):
        return query(self.database, sql, arguments)

    def folders(self):
        """Of the artifacts, whole or not."""
        found = self.s3.list_objects_v2(Bucket=BUCKET, Prefix="artifacts/", Delimiter="/")
        folders = {f"s3://{BUCKET}/{each['Prefix'].rstrip('/')}" for each in found.get("CommonPrefixes", [])}
        return folders - {f"s3://{BUCKET}/artifacts/catalogs"}

    def uploads(self):
        return [upload["Key"] for upload in self.s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])]

    def catalog_entries(self):
        """Pairs of a shared service and a name that it answers to."""
        found = self.s3.list_objects_v2(Bucket=BUCKET, Prefix="artifacts/catalogs/").get("Contents", [])
        return {tuple(each["Key"].removesuffix(".json").split("/")[-2:]) for each in found}

    def inspect(self, service):
        """Check a new service's artifact before its pod can download it."""
        name = (service["metadata"]["name"], service["metadata"]["uid"])
        variables = service["spec"]["predictor"]["containers"][0]["env"]
        for uri in (each["value"] for each in variables if each["name"] == "STORAGE_URI"):
            if name not in self.served:
                self.served[name] = self.is_whole(uri.removeprefix(f"s3://{BUCKET}/"))

    def is_whole(self, prefix):
        def read(name):
            return self.s3.get_object(Bucket=BUCKET, Key=prefix + name)["Body"].read()

        try:
            files = json.loads(read("manifest.json"))["files"]
            return all(hashlib.sha256(read(name)).hexdigest() == files[name]["sha256"] for name in files)
        except self.s3.exceptions.NoSuchKey:
            return False


@dataclass
class Testbed(Records):
    installation: Installation
    cluster: Cluster
    controller: Controller
    ingress: Ingress
    hub: Hub
    s3: object
    database: str
    """This and `s3` go round the links, so the test sees all during an outage too."""
    links: dict
    served: dict = field(default_factory=dict)
    """For each service that ever existed, whether its artifact was whole when it was created."""

    @property
    def airflow(self):
        return self.installation.airflow

    def airflows(self, sql, *arguments):
        return query(self.installation.airflows_database, sql, arguments)

    def operate(self, submission_id, action, **body):
        """Return the run, if there is one, without waiting for it."""
        path = f"/modelyard/api/submissions/{submission_id}/{action}"
        run = self.airflow.request("POST", path, json=body or None)["run"]
        return run and (run["dag_id"], run["run_id"])

    def run_state(self, run):
        found = self.airflows("SELECT state FROM dag_run WHERE dag_id = %s AND run_id = %s", *run)
        return found[0].state if found else None

    def runs(self):
        """Each with its submission, if it works on one."""
        return self.airflows(
            "SELECT dag_id, run_id, state, conf, queued_at,"
            " coalesce(conf->>'submission_id', substring(dag_id FROM '^modelyard__(.*)')) submission_id FROM dag_run"
        )

    def tasks(self, run):
        sql = "SELECT task_id, state, pid, try_number FROM task_instance WHERE dag_id = %s AND run_id = %s"
        return {task.task_id: task for task in self.airflows(sql, *run)}

    def is_at_rest(self):
        """No task is at work, and no run is going on but those of paused DAGs."""
        runs = "SELECT 1 FROM dag_run JOIN dag USING (dag_id) WHERE state = ANY(%s) AND NOT is_paused"
        tasks = "SELECT 1 FROM task_instance WHERE state = ANY(%s)"
        return not self.airflows(f"{runs} UNION {tasks}", AT_WORK, AT_WORK)

    def component(self, name):
        """One of the processes that `modelyard up` keeps running."""
        state = json.loads((self.installation.root / "home/airflow/up.json").read_text())
        children = psutil.Process(state["pid"]).children()
        return next(each for each in children if name.replace("-", "_") in command_of(each).replace("-", "_"))


def command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
