"""An adapter beside full weights, which are its merge or a copy of its base."""

import shutil

import numpy as np
import pytest

from quantizer.errors import BadInput
from quantizer.inspection import inspect_model
from tests.quantizer.jobs import edit_json, quantize
from tests.support.models import tiny_adapter, tiny_model

REFUSAL = r"only a copy of its base \S+: model\.layers\.0\.mlp\.down_proj\.weight, .* a place of its own"


@pytest.fixture
def base(tmp_path):
    return tiny_model(tmp_path / "base", dtype="float32")


def merged_beside(adapter):
    quantize(adapter, merged := adapter.with_name("merged"), "none")
    return shutil.copytree(adapter, merged, dirs_exist_ok=True)


def was_compared(source):
    return "could not be compared" not in inspect_model(str(source)).notes["adapter_config.json"]


@pytest.mark.parametrize("saved", [{"dtype": "float32", "shards": 2}, {"dtype": "float16"}])
def test_a_copy_of_the_base_is_refused_however_it_was_saved(saved, base, tmp_path):
    both = tiny_adapter(tiny_model(tmp_path / "both", **saved), base)

    with pytest.raises(BadInput, match=REFUSAL):
        quantize(both, tmp_path / "out")


def test_a_copy_with_resized_embeddings_is_still_a_copy(base, tmp_path):
    def grow(tensors):
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            tensors[name] = np.pad(tensors[name], ((0, 2), (0, 0)))

    edit_json(
        tiny_model(both := tmp_path / "both", dtype="float32", edit=grow) / "config.json", vocab_size=322
    )
    factors = {"lm_head.lora_A.weight": np.ones((4, 128)), "lm_head.lora_B.weight": np.ones((322, 4))}

    with pytest.raises(BadInput, match=REFUSAL):
        inspect_model(str(tiny_adapter(both, base, extra=factors)))


def test_a_gated_base_is_read_with_the_token_and_only_noted_without(hub, tmp_path):
    hub.gated.add("acme/tiny")
    both = tiny_adapter(tiny_model(tmp_path / "both"), hub.repos["acme/tiny"], base_name="acme/tiny")

    assert not was_compared(both)
    with pytest.raises(BadInput, match=REFUSAL):
        inspect_model(str(both), token="secret")


def test_a_merge_is_taken_even_if_training_left_some_modules_alone(base, tmp_path):
    idle = {"model.layers.0.mlp.down_proj.lora_B.weight": np.zeros((128, 4))}

    assert was_compared(merged_beside(tiny_adapter(tmp_path / "lora", base, extra=idle)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda base, _: shutil.rmtree(base),
        lambda base, _: edit_json(base / "config.json", quantization_config={"quant_method": "hqq"}),
        lambda _, both: (both / "adapter_model.safetensors").unlink(),
        lambda _, both: (both / "adapter_config.json").write_text("{}"),
    ],
)
def test_a_merge_that_cannot_be_compared_is_taken_with_a_note(damage, base, tmp_path):
    damage(base, both := merged_beside(tiny_adapter(tmp_path / "lora", base)))

    assert not was_compared(both)
    assert "could not be compared" in quantize(both, tmp_path / "out").manifest.notes["adapter_config.json"]


@pytest.mark.parametrize("version", [1, 4])
def test_a_submissions_job_does_not_compare_again(version, base, tmp_path):
    both = tiny_adapter(shutil.copytree(base, tmp_path / "both"), base)

    pinned = quantize(both, tmp_path / "out", output_version=version).manifest

    assert pinned.files == quantize(base, tmp_path / "alone").manifest.files
