"""`list` and `export` print rows before they have read all, and never pass a part off as the whole."""

import contextlib
import gc
import io
import json
import sqlite3
import weakref
from datetime import timedelta

import pandas as pd
import pytest
from fastapi import FastAPI
from typer.testing import CliRunner

from modelyard.cli import api
from modelyard.cli.in_process import InProcessApi
from modelyard.cli.main import app
from modelyard.db.tables import gpu_holds
from modelyard.errors import ModelyardError
from modelyard.orchestration.rest_client import Airflow
from modelyard.ranking import export
from modelyard.submissions import listing, submissions
from modelyard.submissions.exports import Format, Progress, encode
from modelyard.web.app import PREFIX, create_app
from tests.support.asgi import serving
from tests.support.battles import on_record
from tests.support.installations import environment_for, quick_installation, submitted
from tests.support.records import START

READERS = {"csv": pd.read_csv, "json": pd.read_json, "parquet": pd.read_parquet}


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """Its five submissions have one timestamp."""
    installation = quick_installation(tmp_path_factory.mktemp("streaming"))
    on_record(installation, "abcd")
    submissions.update(installation.database, "b", model_name='Two "\nlines"')
    times = {"started_at": START, "seen_at": START, "ended_at": START + timedelta(minutes=45)}
    with installation.database.write(lock="test") as connection:
        job = {"name": "job", "pool": "cpu", "gpus": 2, "submission_id": "c", "stage": "quantize"}
        connection.execute(gpu_holds.insert(), job | times)
    return installation


@pytest.fixture(scope="module")
def urls(installation):
    """Airflow has a middleware of the second one's kind, which ends a failed response as if it were whole."""
    with contextlib.ExitStack() as stack:
        roots = {"over HTTP": FastAPI(), "behind a middleware": FastAPI()}
        roots["behind a middleware"].middleware("http")(lambda request, call_next: call_next(request))
        for root in roots.values():
            root.mount(PREFIX, create_app(lambda: None, lambda: installation))
        yield {name: stack.enter_context(serving(root)) for name, root in roots.items()}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(api, "_PAGE", 2)
    monkeypatch.setattr(export, "_BATCH", 2)


@pytest.fixture(params=["in process", "over HTTP", "behind a middleware"])
def run(request, installation, urls, monkeypatch):
    monkeypatch.setenv("MODELYARD_AIRFLOW_TOKEN", "any")
    monkeypatch.setenv(
        "MODELYARD_SETTINGS", environment_for(installation.settings.home.parent)["MODELYARD_SETTINGS"]
    )
    url = ["--url", urls[request.param]] if request.param in urls else []
    return lambda *arguments: CliRunner().invoke(app, [*map(str, arguments), *url])


@pytest.fixture
def failing_after_a_batch(monkeypatch):
    def rows_of(database, submission_ids, latency, real=listing.rows_of):
        if "c" in submission_ids:
            raise ModelyardError("The connection to the database broke.")
        return real(database, submission_ids, latency)

    monkeypatch.setattr(listing, "rows_of", rows_of)


@pytest.mark.parametrize("run", ["in process", "behind a middleware"], indirect=True)
def test_batches_make_one_value_with_every_record_once(run, installation):
    wanted = [(each, 1.5 * (each == "c")) for each in listing.all_ids(installation.database)]
    listed = json.loads(run("list", "--json").stdout)
    assert [(row["submission_id"], row["gpu_hours"]) for row in listed] == wanted
    for kind, read in READERS.items():
        done = run("export", "--format", kind)
        table = read(io.BytesIO(done.stdout_bytes))
        assert (done.exit_code, list(zip(table.submission_id, table.gpu_hours, strict=True))) == (0, wanted)


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.usefixtures("failing_after_a_batch")
def test_a_failed_export_is_an_error_and_leaves_the_earlier_file(run, tmp_path, kind):
    (file := tmp_path / f"all.{kind}").write_text("earlier")
    assert isinstance(run("export", file).exception, ModelyardError)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(file, "earlier")]
    printed = run("export", "--format", kind)
    assert isinstance(printed.exception, ModelyardError)
    assert b"tiny" in printed.stdout_bytes
    with pytest.raises(ValueError, match=r"EOF inside string|Unexpected|Expected|magic bytes"):
        READERS[kind](io.BytesIO(printed.stdout_bytes))


@pytest.mark.parametrize("run", ["in process"], indirect=True)
@pytest.mark.usefixtures("failing_after_a_batch")
def test_a_failed_list_has_printed_its_first_rows_and_is_an_error(run):
    table, as_json = run("list"), run("list", "--json")
    assert [line.split()[0] for line in table.stdout.splitlines()] == ["Submission", "a", "b"]
    assert [type(each.exception) for each in (table, as_json)] == [ModelyardError] * 2
    assert not as_json.stdout.endswith("]\n")


@pytest.mark.parametrize("kind", Format)
def test_no_export_is_taken_for_whole_before_its_last_byte(installation, kind):
    found = export.Export(installation.database, 3.7)
    content, progress = b"".join(encode(found.batches(), export.RankedSummary, kind)), Progress(kind)
    whole = [progress.add(bytes([byte])) or progress.is_whole(found.total) for byte in content]
    assert whole == [False] * (len(content) - 1) + [True]


@pytest.mark.parametrize("run", ["in process"], indirect=True)
def test_a_file_keeps_its_mode_and_a_link_its_target(run, tmp_path):
    (file := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(file)
    assert run("export", link).exit_code == 0
    assert (len(pd.read_csv(file)), file.stat().st_mode & 0o777, link.is_symlink()) == (5, 0o600, True)


def test_a_slow_reader_holds_up_no_writer_and_gets_no_newcomer(tmp_path):
    installation = quick_installation(tmp_path)
    on_record(installation, "abcd")
    routes, chunks = InProcessApi(installation), []

    def write_meanwhile(chunk):
        chunks.append(chunk)
        submitted(installation)
        with contextlib.closing(sqlite3.connect(tmp_path / "home/modelyard.db", timeout=0)) as other:
            # This needs the lock of a writer, and that no reader has a snapshot.
            assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)

    before, listed = listing.all_ids(installation.database), []
    routes.download("/api/export", write_meanwhile, format="json")
    assert [row["submission_id"] for row in json.loads(b"".join(chunks))] == before
    before = listing.all_ids(installation.database)
    for page in routes.pages_of_records(None):
        listed += [row["submission_id"] for row in page]
        write_meanwhile(b"")
    assert listed == before


@pytest.mark.parametrize("run", ["in process"], indirect=True)
def test_parquet_keeps_its_types_in_columns_of_nulls(run):
    types = pd.read_parquet(io.BytesIO(run("export", "--format", "parquet").stdout_bytes)).dtypes
    found = [str(types[name]) for name in ("rank", "pareto", "celo_rating", "endpoint", "timestamp")]
    assert found == ["Int64", "boolean", "Float64", "string", "datetime64[us, UTC]"]


def test_a_list_lets_go_of_each_page_though_the_collector_rarely_runs(urls, monkeypatch):
    def send(*arguments, **options):
        sent.append(weakref.ref(response := Airflow.send(airflow, *arguments, **options)))
        return response

    with Airflow(urls["over HTTP"], token="any") as airflow:
        routes, sent = api.AirflowApi(airflow), []
        routes.call(
            "GET", "submissions"
        )  # What a first request builds would set off a collection of its own.
        gc.collect(1)
        monkeypatch.setattr(airflow, "send", send)
        list(routes.pages_of_records(None))
        assert [each() for each in sent] == [None] * 3
