"""Who may migrate a database."""

import contextlib
import json
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config

from modelyard.db import migrations
from modelyard.db.database import Database
from tests.support.installations import environment_for, modelyard, quick_installation


def first_schema(url):
    with contextlib.closing(Database(url, check=False)) as database, database.write("schema") as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0001")
    return url


def schema_of(url):
    with contextlib.closing(Database(url, check=False)) as database, database.read() as connection:
        return migrations.version(connection)


def test_whatever_connects_gives_an_empty_database_the_schema(database_url):
    Database(database_url).close()
    assert schema_of(database_url) == migrations.HEAD


def test_connecting_refuses_an_older_schema(database_url):
    with pytest.raises(migrations.OlderSchema, match="modelyard migrate"):
        Database(first_schema(database_url))
    assert schema_of(database_url) == "0001"


def test_a_laptops_sqlite_upgrades_by_itself(tmp_path):
    installation = quick_installation(tmp_path)
    url = first_schema(installation.settings.database_url)
    with contextlib.closing(installation):
        assert installation.id
    assert schema_of(url) == migrations.HEAD


def test_migrate_says_what_it_did_and_is_safe_to_repeat(database_url, tmp_path):
    environment = environment_for(tmp_path, database_url=first_schema(database_url))
    done = json.loads(modelyard("migrate", "--json", env=environment).stdout)
    assert (done["previous_schema"], done["schema"], done["changed"]) == ("0001", migrations.HEAD, True)
    assert "already" in modelyard("migrate", env=environment).stdout


@pytest.mark.servers
@pytest.mark.parametrize("name", ["list", "doctor", "down"])
def test_a_newer_laptop_leaves_postgresql_as_it_is(postgres_url, tmp_path, name):
    environment = environment_for(tmp_path, database_url=first_schema(postgres_url)) | {"HF_HUB_OFFLINE": "1"}
    done = modelyard(name, env=environment, check=1)
    assert "`modelyard migrate`" in " ".join((done.stdout + done.stderr).split())
    assert schema_of(postgres_url) == "0001"
