import dataclasses
import os
import random
from types import SimpleNamespace

import httpx2
import pytest
from botocore.awsrequest import AWSResponse

from quantizer.errors import BadInput, QuantizerError
from quantizer.stores import open_store
from quantizer.stores.base import MissingFile
from quantizer.stores.hub import HubRepo
from tests.quantizer.jobs import half_written

LARGE = random.Random(0).randbytes(17 << 20)  # Three parts in S3.


def test_a_large_file_appears_whole_and_only_on_commit(place, tmp_path):
    store = open_store(place)

    with store.create("a/large", len(LARGE)) as writer:
        writer.write(LARGE[:1000])
        writer.write(LARGE[1000:])
        assert not store.list()
        assert writer.commit(replace=False)

    assert store.list()["a/large"].size == len(LARGE)
    assert not store.list(recursive=False)
    assert store.read("a/large", 5, 50) == LARGE[5:50]
    assert store.download(store.list()["a/large"], tmp_path / "copy").read_bytes() == LARGE


@pytest.mark.parametrize("data", [b"small", LARGE], ids=["small", "large"])
def test_the_first_writer_wins_unless_told_to_replace(data, place):
    store = open_store(place)
    store.write("file", b"first")

    assert not store.write("file", data, replace=False)
    assert store.read("file") == b"first"
    assert not half_written(place)
    assert store.write("file", data)
    assert store.read("file") == data


def test_deleting_takes_the_manifest_first_and_keeps_a_neighbour_with_a_longer_name(place, monkeypatch):
    store, neighbour = open_store(f"{place}/model-1"), open_store(f"{place}/model-10")
    for name in ("config.json", "manifest.json", "model.safetensors"):
        store.write(name, b"ours")
    deleted, delete = [], store.delete
    monkeypatch.setattr(store, "delete", lambda name: (deleted.append(name), delete(name)))

    with store.create("ours", len(LARGE)) as ours, neighbour.create("theirs", len(LARGE)) as theirs:
        ours.write(LARGE)
        theirs.write(LARGE)
        store.delete_all()
        assert theirs.commit(replace=False)
        assert [name for name in half_written(place) if "ours" in str(name)] == []

    assert deleted[0] == "manifest.json"
    assert open_store(place).list().keys() == {"model-10/theirs"}


def test_a_missing_file_and_one_that_changed_since_the_listing_are_errors(place):
    store = open_store(place)
    store.write("file", b"before")
    listed = store.list()["file"]
    store.write("file", b"afterwards")

    with pytest.raises(MissingFile, match="has no other"):
        store.read("other")
    with pytest.raises(QuantizerError, match="changed while it was read"):
        store.read(listed)


def test_a_folder_lists_links_to_files_but_no_pipe_or_device(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("file")
    (tmp_path / "device").symlink_to(os.devnull)
    os.mkfifo(tmp_path / "pipe")

    assert open_store(tmp_path).list().keys() == {"file", "link"}


def test_an_interrupted_download_goes_on_and_a_damaged_one_is_dropped(place, tmp_path):
    store, counted = open_store(place), []
    store.write("file", LARGE)
    listed = store.list()["file"]

    def interrupt(size):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.download(listed, tmp_path / "copies/good", interrupt)
    assert store.download(listed, tmp_path / "copies/good", counted.append).read_bytes() == LARGE
    assert sum(counted) == len(LARGE) - (1 << 20)

    with pytest.raises(QuantizerError, match="does not match its checksum"):
        store.download(dataclasses.replace(listed, sha256="0" * 64), tmp_path / "copies/bad")
    assert [path.name for path in (tmp_path / "copies").iterdir()] == ["good"]


def test_a_full_commit_is_not_looked_up(hub):
    commit = hub.commit("acme/tiny")

    assert "config.json" in HubRepo("acme/tiny", commit).list(recursive=False)
    assert [request.path for request in hub.requests] == [f"/api/models/acme/tiny/tree/{commit}"]
    with pytest.raises(BadInput, match="has no revision"):
        HubRepo("acme/tiny", "0" * 40).list()


def test_files_of_a_commit_that_were_fetched_once_need_no_hub(hub):
    commit = hub.commit("acme/tiny")
    folder = HubRepo("acme/tiny", commit).fetch("config.*")
    assert [path.name for path in folder.glob("[!.]*")] == ["config.json"]

    hub.requests.clear()
    assert HubRepo("acme/tiny", commit).fetch("config.*") == folder
    assert not hub.requests
    assert (HubRepo("acme/tiny", commit).fetch("tokenizer.json") / "tokenizer.json").is_file()


def test_an_endpoint_that_answers_with_a_web_page_is_named_as_the_cause(hub, monkeypatch):
    page = httpx2.Response(200, html="<h1>Sign in</h1>")
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda *_: page)

    with pytest.raises(QuantizerError, match="Check HF_ENDPOINT"):
        HubRepo("acme/tiny")


@pytest.mark.servers
def test_a_missing_bucket_and_a_wrong_key_are_bad_input(s3_url, monkeypatch):
    with pytest.raises(BadInput, match="does not exist"):
        open_store(f"{s3_url}-absent/model").list()
    with pytest.raises(BadInput, match="not a valid S3 address"):
        open_store("s3:///model").list()

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(BadInput, match=r"denies access .*SignatureDoesNotMatch"):
        open_store(s3_url).list()


@pytest.mark.servers
def test_a_conditional_write_that_s3_asks_to_repeat_is_repeated(s3_url):
    store, answers = open_store(s3_url), [b"<Error><Code>ConditionalRequestConflict</Code></Error>"]

    def conflict(request, **_):
        body = SimpleNamespace(stream=lambda: [answers.pop()])
        return AWSResponse(request.url, 409, {}, body) if answers else None

    store.client.meta.events.register("before-send.s3.PutObject", conflict)
    assert store.write("claim", b"ours", replace=False)
    assert (store.read("claim"), answers) == (b"ours", [])


def test_a_download_that_is_interrupted_without_progress_fails(hub):
    hub.drops, hub.drop_after = 100, 0

    with pytest.raises(QuantizerError, match="was interrupted"):
        HubRepo("acme/tiny").read("model-00001-of-00003.safetensors")
    assert hub.drops == 96
