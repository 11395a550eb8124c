import weakref
from collections import UserDict

import numpy as np
import pytest
import torch

from quantizer.errors import BadInput
from quantizer.quality.calibration import Calibration
from quantizer.quality.fit import Fitted, fit_q4
from tests.quantizer.families.samples import save_sample
from tests.quantizer.quality.stock import CALIBRATION, dequantized, projections, rounded, stock_kl, weights_of
from tests.support.models import FAMILIES, tiny_model


def fit(folder, tensors=None, group_sizes=None, calibration=CALIBRATION):
    tensors = tensors or weights_of(folder)
    return list(fit_q4(folder, tensors, group_sizes or projections(tensors), calibration))


def gain_over_rounding(folder, results):
    tensors = weights_of(folder)
    plain = {result.name: rounded(tensors[result.name]) for result in results if isinstance(result, Fitted)}
    return stock_kl(folder, plain) / stock_kl(
        folder, {result.name: dequantized(result) for result in results}
    )


def fallbacks(results):
    return {
        result.name: result.fallback for result in results if isinstance(result, Fitted) and result.fallback
    }


def uneven(tensors):
    """Channels of very different sizes, so that a stretch which is undone wrongly ruins the model."""
    random = np.random.default_rng(0)
    for name, values in tensors.items():
        if name.endswith(("layernorm.weight", "v_proj.weight", "up_proj.weight", "w3.weight", "bias")):
            values.T[...] *= np.exp(random.normal(0, 0.7, len(values))).astype(np.float32)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_fitted_and_far_closer_than_rounding(tmp_path, family):
    folder = tiny_model(tmp_path / "model", family, edit=uneven, sliding_window=64)
    results = fit(folder)
    names = [result.name for result in results if isinstance(result, Fitted)]
    assert sorted(names) == sorted(projections(weights_of(folder)))
    assert not fallbacks(results)
    assert gain_over_rounding(folder, results) > 3


def test_a_family_whose_layers_we_do_not_know_is_fitted_matrix_by_matrix(tmp_path):
    save_sample(tmp_path / "model", "olmo2")
    results = fit(tmp_path / "model")
    assert not fallbacks(results)
    assert gain_over_rounding(tmp_path / "model", results) > 1.5


def test_a_model_with_both_sliding_and_full_attention_is_fitted(tmp_path):
    mixed = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
    folder = tiny_model(tmp_path / "model", "mistral", edit=uneven, **mixed)
    results = fit(folder)
    assert not fallbacks(results)
    assert gain_over_rounding(folder, results) > 3


def test_biases_of_every_projection_are_respected(tmp_path):
    def biased(tensors):
        uneven(tensors)
        for name in projections(tensors):
            tensors[name.replace("weight", "bias")] = np.linspace(-0.5, 0.5, len(tensors[name]))

    folder = tiny_model(tmp_path / "model", edit=biased, attention_bias=True, mlp_bias=True, dtype="float16")
    results = fit(folder)
    assert gain_over_rounding(folder, results) > 3
    assert {(each.scales if isinstance(each, Fitted) else each.tensor).dtype for each in results} == {
        torch.half
    }


def test_weights_that_stay_unquantized_still_fit_their_neighbours(tmp_path):
    folder = tiny_model(tmp_path / "model", edit=uneven)
    kept = ("0.mlp.down_proj", "1.mlp.up_proj", "0.self_attn.v_proj", "1.self_attn.k_proj")
    group_sizes = {
        n: size for n, size in projections(weights_of(folder)).items() if not any(k in n for k in kept)
    }
    assert gain_over_rounding(folder, fit(folder, group_sizes=group_sizes)) > 3


def test_dead_channels_and_zero_rows_are_harmless(tmp_path):
    def deaden(tensors):
        tensors["model.layers.0.input_layernorm.weight"][:40] = 0
        tensors["model.layers.0.mlp.up_proj.weight"][:70] = 0

    folder = tiny_model(tmp_path / "model", edit=deaden)
    assert gain_over_rounding(folder, fit(folder)) > 3


def test_an_expert_that_gets_no_token_is_rounded_and_reported(tmp_path):
    def shun(tensors):
        tensors["model.embed_tokens.weight"][:, 0] = 5
        tensors["model.layers.0.mlp.gate.weight"][3, 0] = -5

    results = fit(tiny_model(tmp_path, "qwen3_moe", edit=shun, num_hidden_layers=1))
    shunned = {f"model.layers.0.mlp.experts.3.{part}_proj.weight" for part in ("gate", "up", "down")}
    assert fallbacks(results) == dict.fromkeys(shunned, "calibration gave it no usable inputs")
    assert max(result.error for result in results if result.name in shunned) < 0.1


def test_a_weight_that_the_model_never_uses_is_rounded_and_reported(tmp_path):
    stray = "model.layers.0.mlp.up_proj.weight"
    tensors = weights_of(tiny_model(tmp_path, "qwen3_moe", num_hidden_layers=1))
    tensors[stray] = source = tensors["model.layers.0.self_attn.o_proj.weight"]
    results = fit(tmp_path, tensors)
    assert fallbacks(results) == {stray: "calibration text does not pass through it"}
    error = (dequantized(results[-1]) - source).norm() / source.float().norm()
    assert results[-1].error == pytest.approx(error.item(), rel=1e-4)
    assert results[-1].error < 0.1


def test_one_layer_is_held_at_a_time(tmp_path):
    stored = weights_of(tiny_model(tmp_path, dtype="float32", num_hidden_layers=3))
    storages, held = [], []

    class Watched(UserDict):
        def __getitem__(self, name):
            tensor = stored[name].clone()
            storages.append((name.split(".")[:3], weakref.ref(tensor.untyped_storage())))
            held.append(len({tuple(part) for part, storage in storages if storage() is not None}))
            return tensor

    fit(tmp_path, Watched(stored))
    assert max(held) == 1


def test_the_source_is_left_as_it_was(tmp_path):
    tensors = weights_of(tiny_model(tmp_path, "qwen2", dtype="float32"))
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    fit(tmp_path, tensors)
    assert all(torch.equal(before[name], tensors[name]) for name in before)


def test_a_few_words_are_refused(tmp_path):
    with pytest.raises(BadInput, match="only 3 tokens"):
        fit(tiny_model(tmp_path), calibration=Calibration(("123",)))


@pytest.mark.parametrize("files", ["tokenizer.json", "tokenizer*"])
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_model_without_a_tokenizer_is_refused(tmp_path, family, files):
    for file in tiny_model(tmp_path, family).glob(files):
        file.unlink()
    with pytest.raises(BadInput, match="has no tokenizer"):
        fit(tmp_path)
