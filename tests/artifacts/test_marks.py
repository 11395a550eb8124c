"""Two installations with the same artifacts_url and mirror_url."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from modelyard.artifacts import references
from modelyard.artifacts.files import mirror_of
from modelyard.installation import Installation
from modelyard.lifecycle import stopping
from modelyard.lifecycle.reaper import reap
from modelyard.pipeline import quantize
from modelyard.submissions import submissions
from modelyard.upgrade import upgrade
from quantizer.errors import QuantizerError
from quantizer.stores.base import Store
from tests.support import installations
from tests.support.installations import job_for, quick_installation, submitted


@dataclass
class Shared:
    staging: Installation
    production: Installation
    store: Store

    def files(self):
        return sorted(self.store.list())

    def weights(self):
        return [name for name in self.files() if name.endswith("/weights")]


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.servers)])
def shared(request, tmp_path):
    minio = request.getfixturevalue("minio") if request.param == "s3" else None
    root = f"s3://{minio.new_bucket()}/shared" if minio else str(tmp_path / "shared")
    urls = {"artifacts_url": f"{root}/artifacts", "mirror_url": f"{root}/mirror"}
    both = [quick_installation(tmp_path, home=str(tmp_path / home), **urls) for home in ("one", "two")]
    for installation in both if minio else ():
        installation.connections.s3 = minio.client()
    yield Shared(*both, both[0].connections.store(root))
    for installation in both:
        installation.close()


def stores(installation, model):
    revision = submissions.load(installation.database, model).pins.revision
    artifact = references.placement(installation.database, model, "cpu").uri
    mirror = mirror_of(installation.settings.mirror_url, revision)
    return [installation.connections.store(url) for url in (artifact, mirror)]


def built(installation, *, marked=True):
    """Without marks, it is what release 0.1.0 left."""
    model = submitted(installation)
    if marked:
        quantize.plan(installation, job_for(model, target="cpu"))
    for store in stores(installation, model):
        store.write("weights", b"weights")
    return model


def tear_down(installation, model):
    stopping.fail(installation, model, "Cancelled.")
    installations.tear_down(installation, model, "Torn down.")


def run_upgrade(installation):
    upgrade(installation.settings, installation.connections)


def run_reaper(installation):
    return reap(installation, lambda _: "running")


def test_files_go_with_the_last_installation_that_uses_them_and_nothing_is_left(shared, tmp_path):
    ours, theirs = built(shared.staging), built(shared.production)
    tear_down(shared.staging, ours)
    assert [list(store.list()) for store in stores(shared.production, theirs)] == [["weights"]] * 2

    tear_down(shared.production, theirs)
    assert shared.files() == []
    assert list(tmp_path.glob("shared/*/*")) == []


def test_a_submission_that_was_never_built_takes_no_other_installations_files(shared):
    built(shared.production)
    before = shared.files()
    tear_down(shared.staging, submitted(shared.staging))
    assert shared.files() == before


def test_a_mark_stays_until_the_installations_last_submission_goes(shared):
    first, _second, theirs = built(shared.staging), built(shared.staging), built(shared.production)
    tear_down(shared.staging, first)
    tear_down(shared.production, theirs)
    assert len(shared.weights()) == 2


@pytest.mark.parametrize("catch_up", [run_upgrade, run_reaper])
def test_files_from_before_the_upgrade_are_marked(shared, catch_up):
    theirs = built(shared.production, marked=False)
    catch_up(shared.production)
    tear_down(shared.staging, built(shared.staging))
    assert len(shared.weights()) == 2
    tear_down(shared.production, theirs)
    assert shared.files() == []


def test_an_upgrade_goes_on_when_the_files_are_unreachable(shared, monkeypatch, caplog):
    def unreachable(*_, **__):
        raise QuantizerError("The connection failed.")

    built(shared.production, marked=False)
    monkeypatch.setattr(type(shared.store), "list", unreachable)
    assert not upgrade(shared.production.settings, shared.production.connections).changed
    assert "The connection failed." in caplog.text


def test_the_reaper_removes_a_mark_that_came_after_the_teardown(shared):
    model = built(shared.staging)
    marks = [name for name in shared.files() if name not in shared.weights()]
    tear_down(shared.staging, model)
    assert len(marks) == 2
    for name in marks:
        shared.store.write(name, b"")
    run_reaper(shared.staging)
    assert shared.files() == []


def test_a_build_waits_for_the_other_installations_deletion(shared, monkeypatch):
    ours, theirs = built(shared.staging), submitted(shared.production)
    delete_all, plans = type(shared.store).delete_all, []

    def delete_slowly(store):
        if not plans:
            plans.append(pool.submit(quantize.plan, shared.production, job_for(theirs, target="cpu")))
            time.sleep(0.5)
            assert not plans[0].done()
        delete_all(store)

    monkeypatch.setattr(type(shared.store), "delete_all", delete_slowly)
    with ThreadPoolExecutor(1) as pool:
        tear_down(shared.staging, ours)
    assert plans[0].result() is not None


def test_a_killed_deletion_is_not_waited_for_and_its_mark_is_removed(shared):
    model = submitted(shared.production)
    key = references.placement(shared.production.database, model, "cpu").uri.rpartition("/")[2]
    expired = f"artifacts/.deleting-until-{int(time.time()) - 1}.{shared.staging.id}.{key}"
    shared.store.write(expired, b"")
    assert quantize.plan(shared.production, job_for(model, target="cpu"))
    run_reaper(shared.production)
    assert expired not in shared.files()


def test_the_reaper_leaves_the_other_installations_upload_alone(shared):
    built(shared.staging)
    artifact, _ = stores(shared.production, built(shared.production))
    data = bytes(9 << 20)  # More than one part, on S3.
    with artifact.create("shard", len(data)) as writer:
        writer.write(data)
        assert run_reaper(shared.staging)["uploads"] == []
        assert writer.commit(replace=True)


def test_a_copy_of_the_database_cannot_delete_the_originals_files(shared, tmp_path):
    model = built(shared.production)
    (tmp_path / "one").mkdir(exist_ok=True)
    sqlite3.connect(tmp_path / "two/modelyard.db").backup(sqlite3.connect(tmp_path / "one/modelyard.db"))
    assert shared.staging.id == shared.production.id

    tear_down(shared.staging, model)
    assert len(shared.weights()) == 2
    tear_down(shared.production, model)
    assert shared.files() == []
