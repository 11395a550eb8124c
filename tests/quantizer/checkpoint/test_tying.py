"""Checkpoints whose config ties lm_head to the embeddings, whatever they store."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from quantizer.dequantize import DequantizedTensors
from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from tests.quantizer.families.samples import save_sample
from tests.quantizer.jobs import edit_json, edit_tensors, quantize
from tests.quantizer.test_in_transformers import load, logits
from tests.support.models import tiny_adapter, tiny_model

EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"
EVERY_ROW, ONE_ROW, NO_ROW = slice(None), slice(150, 151), slice(0)


def with_head(folder, trained, family="llama", **options):
    def store_head(tensors):
        tensors[HEAD] = tensors[EMBEDDINGS].copy()
        tensors[HEAD][trained] *= -1

    return tiny_model(folder, family, tie_word_embeddings=True, edit=store_head, **options)


def is_tied(artifact):
    tied = json.loads((artifact / "config.json").read_text())["tie_word_embeddings"]
    assert (HEAD in DequantizedTensors(artifact)) != tied
    return tied


@pytest.mark.parametrize(
    ("family", "trained"), [("llama", EVERY_ROW), ("llama", ONE_ROW), ("gemma3_text", ONE_ROW)]
)
def test_a_head_that_differs_from_the_embeddings_is_kept_and_untied(family, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("quantizer.checkpoint.copies.BLOCK_ELEMENTS", 4096)
    source = with_head(tmp_path / "source", trained, family, shards=2)

    manifest = quantize(source, tmp_path / "out", "none").manifest

    assert not is_tied(tmp_path / "out")
    assert manifest.notes[HEAD].startswith("Untied")
    assert torch.equal(logits(load(tmp_path / "out")), logits(load(source)))


@pytest.mark.parametrize("trained", [ONE_ROW, NO_ROW])
def test_the_head_of_bin_weights_is_compared_too(trained, tmp_path):
    stored = with_head(tmp_path / "source", trained) / "model.safetensors"
    torch.save(load_file(stored), stored.with_name("pytorch_model.bin"))
    stored.unlink()

    quantize(stored.parent, tmp_path / "out")

    assert is_tied(tmp_path / "out") == (trained == NO_ROW)


@pytest.mark.parametrize("trained", [ONE_ROW, NO_ROW])
def test_a_head_on_the_hub_gives_the_artifact_that_a_local_one_does(trained, hub, place, tmp_path):
    hub.repos["acme/tied"] = with_head(tmp_path / "source", trained, shards=2)

    remote = quantize("acme/tied", place).manifest

    assert remote.files == quantize(tmp_path / "source", tmp_path / "local").manifest.files
    assert (HEAD in remote.notes) == (trained == ONE_ROW)


def test_a_later_check_measures_against_the_head_that_was_stored(tmp_path):
    source = with_head(tmp_path / "tied", slice(10, 310))
    untied = with_head(tmp_path / "untied", slice(10, 310))
    edit_json(untied / "config.json", tie_word_embeddings=False)
    quantize(source, tmp_path / "out")

    check = quantize(source, tmp_path / "out", check=True).manifest.check

    assert check == quantize(untied, tmp_path / "expected", check=True).manifest.check


@pytest.mark.parametrize(("trained", "heads"), [(NO_ROW, 0), (EVERY_ROW, 1), (slice(-2, None), 1)])
def test_inspection_counts_a_trained_head_but_no_copy_and_downloads_neither(trained, heads, hub, tmp_path):
    hub.repos["acme/tied"] = with_head(tmp_path / "tied", trained)
    plain = inspect_model(str(tiny_model(tmp_path / "plain", tie_word_embeddings=True)))

    assert inspect_model("acme/tied").num_parameters == plain.num_parameters + heads * 320 * 128
    assert hub.bytes_sent(".safetensors") < 2 * 320 * 128


@pytest.mark.parametrize("trained", [EVERY_ROW, ONE_ROW])
def test_a_head_that_the_familys_server_would_not_use_is_refused(trained, tmp_path):
    with pytest.raises(BadInput, match=r"lm_head that differs from its embeddings, .* serves gemma2 only"):
        quantize(with_head(tmp_path / "source", trained, "gemma2"), tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_a_config_that_unties_what_vllm_always_ties_is_corrected_or_refused(tmp_path):
    for name, trained in (("equal", NO_ROW), ("trained", ONE_ROW)):
        edit_json(with_head(tmp_path / name, trained, "gemma2") / "config.json", tie_word_embeddings=False)

    assert quantize(tmp_path / "equal", tmp_path / "out").manifest.output_version == 4
    assert is_tied(tmp_path / "out")
    with pytest.raises(BadInput, match="serves gemma2 only"):
        quantize(tmp_path / "trained", tmp_path / "refused")
    assert quantize(tmp_path / "trained", tmp_path / "stored", output_version=3).manifest.output_version == 1


def test_a_head_that_vllm_would_skip_in_silence_is_refused_unless_it_was_stored(tmp_path):
    save_sample(source := tmp_path / "source", "lfm2")
    edit_tensors(source, {HEAD: -load_file(source / "model.safetensors")[EMBEDDINGS]})

    with pytest.raises(BadInput, match="serves lfm2 only"):
        inspect_model(str(source))
    quantize(source, tmp_path / "stored", "none", output_version=1)
    assert not is_tied(tmp_path / "stored")


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text"])
def test_an_adapter_that_saves_equal_resized_embeddings_and_head_stays_tied(family, tmp_path):
    table = np.random.default_rng(0).standard_normal((322, 128), np.float32)
    base = tiny_model(tmp_path / "base", family)
    adapter = tiny_adapter(tmp_path / "adapter", base, extra={EMBEDDINGS: table, HEAD: table})

    quantize(adapter, tmp_path / "out")

    assert is_tied(tmp_path / "out")
    assert np.array_equal(load(tmp_path / "out", dtype=torch.float32).lm_head.weight.detach(), table)


def test_an_adapter_keeps_the_trained_head_of_its_base(tmp_path):
    base = with_head(tmp_path / "base", ONE_ROW)

    quantize(tiny_adapter(tmp_path / "adapter", base), tmp_path / "out")

    assert torch.equal(DequantizedTensors(tmp_path / "out")[HEAD], DequantizedTensors(base)[HEAD])


def place_in_index(source, name, shard):
    index = source / "model.safetensors.index.json"
    places = json.loads(index.read_text())["weight_map"]
    edit_json(index, weight_map=places | {name: f"model-{shard:05}-of-00002.safetensors"})


@pytest.mark.parametrize(("stored", "listed"), [(HEAD, None), (HEAD, EMBEDDINGS), (EMBEDDINGS, HEAD)])
def test_either_tied_matrix_is_enough_even_if_the_index_lists_both(stored, listed, tmp_path):
    def rename(tensors):
        tensors[stored] = tensors.pop(EMBEDDINGS)

    source = tiny_model(tmp_path / "source", tie_word_embeddings=True, shards=2, edit=rename)
    if listed:
        place_in_index(source, listed, shard=1)

    quantize(source, tmp_path / "out", "none")

    assert is_tied(tmp_path / "out")
    plain = tiny_model(tmp_path / "plain", tie_word_embeddings=True)
    assert torch.equal(logits(load(tmp_path / "out")), logits(load(plain)))


def test_a_head_that_the_index_misplaces_is_not_taken_for_absent(tmp_path):
    place_in_index(with_head(tmp_path, EVERY_ROW, shards=2), HEAD, shard=1)

    with pytest.raises(BadInput, match=f"places {HEAD} in"):
        inspect_model(str(tmp_path))


def test_a_head_beside_embeddings_of_another_name_keeps_its_own(tmp_path):
    def as_gpt2(tensors):
        tensors[HEAD] = tensors["transformer.wte.weight"] = tensors.pop(EMBEDDINGS)

    source = tiny_model(tmp_path / "source", tie_word_embeddings=True, edit=as_gpt2)
    edit_json(source / "config.json", model_type="gpt2")

    quantize(source, tmp_path / "out", "none")

    assert DequantizedTensors(tmp_path / "out").keys() == DequantizedTensors(source).keys()


def test_a_head_is_compared_under_any_names_and_only_then_is_the_key_new(tmp_path):
    save_sample(source := tmp_path / "source", "opt")
    assert inspect_model(str(source)).output_version == 1
    edit_tensors(source, {HEAD: torch.ones(320, 256)})

    before, after = (quantize(source, tmp_path / str(n), output_version=n).manifest for n in (2, 3))

    assert not is_tied(tmp_path / "3")
    assert json.loads((tmp_path / "2/config.json").read_text())["tie_word_embeddings"]
    assert (before.output_version, after.output_version) == (1, 3)
