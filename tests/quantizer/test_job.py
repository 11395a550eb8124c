import contextlib
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from huggingface_hub import close_session, constants, try_to_load_from_cache

from quantizer import workers
from quantizer.build import Build
from quantizer.dequantize import DequantizedTensors
from quantizer.destination import Destination
from quantizer.errors import BadInput, QuantizerError
from quantizer.inspection import inspect_model
from quantizer.kernels import cpu
from quantizer.kernels.gpu import GpuKernel
from quantizer.manifest import artifact_key
from quantizer.quality import fit, steps
from quantizer.quality.skeleton import Skeleton
from quantizer.schemes import Scheme
from quantizer.stores import open_store
from tests.quantizer.jobs import audited, edit_json, half_written, quantize
from tests.support.models import TOKENIZER_TEXT, tiny_adapter, tiny_model


@pytest.fixture
def source(tmp_path):
    return tiny_model(tmp_path / "source", shards=3)


def weight_downloads(hub):
    """Requests for more than a header."""
    return [request for request in hub.requests if "safetensors" in request.path and request.sent > 40_000]


def test_an_artifact_has_the_key_that_inspection_predicts_and_is_built_once(source, place):
    first, second = quantize(source, place), quantize(source, place)

    assert (first.reused, second.reused) == (False, True)
    assert first.manifest == second.manifest == audited(place)
    assert first.manifest.key == artifact_key(inspect_model(str(source)).revision, Scheme.W8A8)


def test_the_bytes_do_not_depend_on_the_size_of_a_block(source, tmp_path, monkeypatch):
    adapter = tiny_adapter(tmp_path / "adapter", source)
    whole = quantize(adapter, tmp_path / "whole", "w4a16").manifest

    monkeypatch.setattr(cpu.CpuKernel, "block_elements", 1000)

    assert quantize(adapter, tmp_path / "pieces", "w4a16").manifest.files == whole.files


@pytest.mark.parametrize("scheme", ["w8a8", "w4a16"])
def test_the_gpu_kernel_writes_the_same_integer_artifact(scheme, tmp_path, monkeypatch):
    source = tiny_model(tmp_path / "source", "mixtral")
    expected = quantize(source, tmp_path / "cpu", scheme).manifest

    monkeypatch.setattr(GpuKernel, "block_elements", 5000)
    monkeypatch.setattr(Build, "_kernel", lambda self: GpuKernel("cpu"))
    manifest = quantize(source, tmp_path / "gpu", scheme).manifest

    assert manifest.files == expected.files
    assert manifest.tensor_errors == pytest.approx(expected.tensor_errors, rel=1e-4)


def test_a_pinned_artifact_is_reused_without_its_source(hub, place):
    revision = quantize("acme/tiny", place).manifest.revision
    hub.repos.clear()

    assert quantize("acme/tiny", place, revision=revision).reused


def test_another_artifact_or_somebodys_files_are_never_overwritten(source, place):
    quantize(source, f"{place}/artifact")
    open_store(f"{place}/notes").write("config.json", b"mine")
    before = open_store(place).list()

    with pytest.raises(BadInput, match=r"holds another artifact \(w8a8 of"):
        quantize(source, f"{place}/artifact", "fp8")
    with pytest.raises(BadInput, match=r"is not empty \(it holds config\.json\)"):
        quantize(source, f"{place}/notes")
    assert open_store(place).list() == before


def test_an_artifact_that_lost_a_shard_is_built_again(source, place):
    first = quantize(source, place).manifest
    open_store(place).delete("model-00002-of-00003.safetensors")

    assert not quantize(source, place).reused
    assert audited(place) == first


def test_a_check_is_added_to_an_artifact_that_has_none(source, place):
    unchecked = quantize(source, place).manifest

    result = quantize(source, place, check=True)

    assert (result.reused, unchecked.check) == (True, None)
    assert 0 < result.manifest.check["kl"] < 0.01
    assert audited(place) == result.manifest


def test_a_failed_check_says_that_it_leaves_a_whole_artifact(source, tmp_path):
    (source / "tokenizer.json").unlink()

    with pytest.raises(BadInput, match="out is complete but unchecked: The model has no tokenizer"):
        quantize(source, tmp_path / "out", check=True)

    assert audited(tmp_path / "out").check is None


@pytest.mark.parametrize("options", [{"check": True}, {"calibration": __file__}], ids=["check", "fit"])
def test_a_gpu_without_room_gets_a_clear_error(options, source, tmp_path, monkeypatch):
    def fill(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(Skeleton, "filled", fill)

    with pytest.raises(QuantizerError, match=r"ran out of memory.* --device cpu"):
        quantize(source, tmp_path / "out", "w4a16", **options)


def test_a_shard_that_a_power_cut_emptied_does_not_block_the_job_for_ever(source, place, monkeypatch):
    with monkeypatch.context() as cut, contextlib.suppress(SystemExit):
        cut.setattr(Destination, "seal", lambda *_: sys.exit())
        quantize(source, place)
    open_store(place).write("model-00002-of-00003.safetensors", b"")

    with pytest.raises(QuantizerError, match=r"model-00002-of-00003\.safetensors .* Run the job again"):
        quantize(source, place)

    assert quantize(source, place).manifest == audited(place)


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight"])
def test_nan_weights_leave_nothing_that_blocks_the_corrected_model(name, place, tmp_path):
    source = tiny_model(tmp_path / "source", shards=3, edit=lambda tensors: tensors[name].put(7, np.nan))

    with pytest.raises(BadInput, match=f"{name} in .* holds NaN"):
        quantize(source, place)

    assert not open_store(place).list()
    assert not half_written(place)


def test_a_disk_without_room_is_refused_before_any_work(source, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)

    with pytest.raises(QuantizerError, match=r"too full: the artifact needs 0\.5 MB and 0\.1 MB are free"):
        quantize(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_jobs_that_race_for_one_place_all_end_with_the_same_artifact(source, place):
    for attempt in range(5):
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(quantize, [source] * 3, [f"{place}/{attempt}"] * 3))

        assert [result.manifest for result in results] == [audited(f"{place}/{attempt}")] * 3
        assert sorted(result.reused for result in results) == [False, True, True]


def test_a_racer_that_rounds_differently_records_the_shards_that_won(source, place, monkeypatch):
    raced = threading.Event()
    publish = Destination.publish

    def publish_after_a_rival(self, *arguments):
        if not raced.is_set():
            raced.set()
            # The rival publishes every shard, with other scales, and dies before its manifest.
            with monkeypatch.context() as rival, contextlib.suppress(SystemExit):
                rival.setattr(cpu, "MARGIN", 0.0)
                rival.setattr(Destination, "seal", lambda *_: sys.exit())
                quantize(source, place, "w4a16")
        publish(self, *arguments)

    alone = quantize(source, f"{source}-alone", "w4a16").manifest
    monkeypatch.setattr(workers, "MOST_THREADS", 1)
    monkeypatch.setattr(Destination, "publish", publish_after_a_rival)

    quantize(source, place, "w4a16")

    assert audited(place).weight_error["mean"] > alone.weight_error["mean"]


@pytest.mark.parametrize("rival_dies_in", ["_indexed_fit", "_write_shards"])
def test_the_shards_of_two_fits_are_never_mixed(rival_dies_in, source, tmp_path, monkeypatch):
    (tmp_path / "text.txt").write_text(TOKENIZER_TEXT * 12)
    fit_q4, claim, step = fit.fit_q4, Destination.claim, getattr(Build, rival_dies_in)

    def calibrate(dest):
        return quantize(source, tmp_path / dest, "w4a16", calibration=str(tmp_path / "text.txt")).manifest

    def fit_on_another_device(*arguments, **options):
        for result in fit_q4(*arguments, **options):
            if isinstance(result, fit.Fitted):
                result.codes[0].zero_()
            yield result

    def claim_after_a_rival(self, keys):
        monkeypatch.setattr(Destination, "claim", claim)
        with monkeypatch.context() as rival, contextlib.suppress(SystemExit):
            rival.setattr(steps, "fit_q4", fit_on_another_device)
            rival.setattr(Build, rival_dies_in, lambda *given: sys.exit(step(*given)))
            calibrate("out")
        claim(self, keys)

    monkeypatch.setattr(Destination, "claim", claim_after_a_rival)

    manifest = calibrate("out")

    assert audited(tmp_path / "out") == manifest
    tensors = DequantizedTensors(tmp_path / "out")
    from_the_rival = {not tensors[name][0].any() for name in manifest.tensor_errors}
    assert from_the_rival == {rival_dies_in == "_indexed_fit"}


def test_a_job_overtaken_by_another_scheme_leaves_that_artifact_alone(source, tmp_path, monkeypatch):
    claim = Destination.claim

    def claim_too_late(self, keys):
        monkeypatch.setattr(Destination, "claim", claim)
        quantize(source, tmp_path / "out", "fp8")
        claim(self, keys)

    monkeypatch.setattr(Destination, "claim", claim_too_late)

    with pytest.raises(BadInput, match="holds another artifact"):
        quantize(source, tmp_path / "out")
    assert audited(tmp_path / "out").scheme == "fp8"


def test_only_the_needed_files_are_fetched_and_no_code_is_copied(hub, tmp_path):
    published = hub.repos["acme/tiny"]
    tiny_model(published / "checkpoint-500")
    unneeded = ["consolidated.safetensors", "pytorch_model.bin", "training_args.bin", "modeling_llama.py"]
    for name in [*unneeded, "tekken.json"]:
        (published / name).write_text("{}")
    edit_json(published / "config.json", auto_map={"AutoModelForCausalLM": "modeling_llama.Llama"})

    manifest = quantize("acme/tiny", tmp_path / "out").manifest

    fetched = {request.file for request in hub.requests if request.file}
    assert not [name for name in fetched if name in unneeded or "/" in name]
    assert {"tekken.json", "chat_template.jinja", "tokenizer.json"} <= manifest.files.keys()
    assert "auto_map" not in (tmp_path / "out/config.json").read_text()


def test_dropped_connections_and_outages_resume_at_the_missing_byte(hub, place, tmp_path):
    hub.drops, hub.outages = 6, 2

    manifest = quantize("acme/tiny", place).manifest

    assert (hub.drops, hub.outages) == (0, 0)
    assert manifest.files == quantize(hub.repos["acme/tiny"], tmp_path / "local").manifest.files
    assert (
        sum(request.sent for request in weight_downloads(hub)) < 1.01 * inspect_model("acme/tiny").size_bytes
    )


def test_a_failing_dns_is_retried_and_then_fails_the_job(hub, tmp_path, monkeypatch):
    hub.drops, failures, resolve = 3, [1, 1, 0, 1, 1], socket.getaddrinfo

    def flaky(*arguments, **options):
        if failures and failures.pop():
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return resolve(*arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", flaky)
    quantize("acme/tiny", tmp_path / "out")
    assert not failures

    close_session()
    failures += [1] * 100
    with pytest.raises(QuantizerError, match=r"name resolution.* Check the network") as caught:
        quantize("acme/tiny", tmp_path / "other")
    assert not isinstance(caught.value, BadInput)


def test_a_second_local_run_reads_the_hub_cache_even_offline(hub, tmp_path, monkeypatch):
    revision = quantize("acme/tiny", tmp_path / "int8").manifest.revision
    assert try_to_load_from_cache("acme/tiny", "model-00001-of-00003.safetensors", revision=revision)
    hub.requests.clear()

    online = quantize("acme/tiny", tmp_path / "fp8", "fp8").manifest
    assert not weight_downloads(hub)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert quantize("acme/tiny", tmp_path / "offline", "fp8").manifest == online
    assert not hub.requests


@pytest.mark.servers
def test_a_checked_job_to_s3_downloads_once_and_leaves_no_scratch(hub, s3_url, tmp_path):
    quantize("acme/tiny", s3_url, check=True, scratch=tmp_path / "scratch")

    assert len(weight_downloads(hub)) == 3
    assert not [*tmp_path.glob("scratch/*"), *tmp_path.glob("hub-cache")]
    assert (
        audited(s3_url).check
        == quantize(hub.repos["acme/tiny"], tmp_path / "local", check=True).manifest.check
    )


def test_a_target_can_be_added_from_the_mirror_after_the_repos_are_gone(hub, place, tmp_path):
    hub.repos["acme/lora"] = tiny_adapter(tmp_path / "adapter", hub.repos["acme/tiny"], base_name="acme/tiny")
    facts, mirror = inspect_model("acme/lora"), f"{place}/mirror"
    quantize("acme/lora", f"{place}/int8", mirror=mirror)
    assert len(weight_downloads(hub)) == 3
    direct = quantize("acme/lora", tmp_path / "direct", "fp8").manifest
    hub.repos.clear()
    with pytest.raises(BadInput, match=f"pass --revision {facts.revision}"):
        quantize("acme/lora", f"{place}/fp8", "fp8", mirror=mirror)

    quantize("acme/lora", f"{place}/fp8", "fp8", revision=facts.revision, mirror=mirror)

    assert audited(f"{place}/fp8") == direct
    assert inspect_model("acme/lora", facts.revision, mirror=mirror) == facts


def test_a_mirror_of_another_revision_is_neither_read_nor_overwritten(source, tmp_path):
    quantize(source, tmp_path / "first", mirror=str(tmp_path / "mirror"))
    tiny_model(source, shards=3, seed=1)

    with pytest.raises(BadInput, match=r"mirror .* holds something else"):
        quantize(source, tmp_path / "second", mirror=str(tmp_path / "mirror"))
