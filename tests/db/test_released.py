"""What each release stored, with made-up figures. Every later one has to open it whole."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from modelyard import __version__
from modelyard.db import migrations, tables
from modelyard.submissions import submissions
from quantizer.manifest import read_manifest
from quantizer.stores import open_store
from tests.support.installations import environment_for, modelyard, quick_installation
from tests.support.records import record_json

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def only_what_was_there(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return {key: only_what_was_there(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [only_what_was_there(*pair) for pair in zip(now, then, strict=True)]
    return now


@pytest.fixture
def database(release, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript((release / "database.sql").read_text())
    with contextlib.closing(
        quick_installation(tmp_path, database_url=f"sqlite:///{tmp_path}/db")
    ) as installation:
        yield installation.database


def test_this_release_has_left_its_own():
    assert __version__ in [release.name for release in RELEASES]


@each_release
def test_its_database_is_migrated_to_the_present_tables(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == [], (
            "add a migration; a released one must not change"
        )


@each_release
def test_its_database_gives_the_same_records(release, database):
    for then in json.loads((release / "records.json").read_text()):
        assert only_what_was_there(record_json(database, then["submission_id"]), then) == then
        assert submissions.load(database, then["submission_id"]).pins.revision == then["revision"]


@each_release
def test_its_records_get_the_fields_that_follow_from_what_it_stored(release, database):
    for then in json.loads((release / "records.json").read_text()):
        now, pins = (
            record_json(database, then["submission_id"]),
            submissions.load(database, then["submission_id"]).pins,
        )
        assert (now["language_model"], now["display_name"]) == (then["model_repo"], then["model_name"])
        assert (now["base_repo"], now["base_revision"]) == (pins.base_repo, pins.base_revision)
        assert now["latency_target"] == (
            then["profiles"][-1]["latency_target"] if then["latencies"] else None
        )
        assert (now["ranking_group"], now["tags"], now["num_feedback"]) == ("single", [], 0)


@each_release
@pytest.mark.parametrize(("file", "command"), [("names", ["names"]), ("ab-tests", ["ab-test", "list"])])
def test_its_database_gives_the_same_names_and_ab_tests(release, database, tmp_path, file, command):
    environment = environment_for(tmp_path, database_url=database.name)
    now = json.loads(modelyard(*command, "--json", env=environment).stdout)
    then = json.loads((release / f"{file}.json").read_text())
    assert only_what_was_there(now, then) == then


@each_release
def test_its_manifest_is_read_whole(release):
    then = json.loads((release / "manifest.json").read_text())
    del then["format_version"]
    assert only_what_was_there(json.loads(read_manifest(open_store(release)).encode()), then) == then
