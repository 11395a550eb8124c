import dataclasses

import pytest
import torch

from quantizer.quality.journal import Journal
from quantizer.quality.layer import LayerFit
from quantizer.stores import open_store
from tests.quantizer.families.samples import save_sample
from tests.quantizer.jobs import audited, quantize
from tests.support.models import TOKENIZER_TEXT, tiny_model


@pytest.fixture
def calibrate(tmp_path):
    (tmp_path / "text.txt").write_text(TOKENIZER_TEXT * 6)
    return lambda source, dest: (
        quantize(source, dest, "w4a16", calibration=str(tmp_path / "text.txt")).manifest
    )


@pytest.fixture
def fitted_layers(monkeypatch):
    """The layers that were fitted so far. The job is killed after the first of them."""
    layers, write = [], Journal.write

    def write_and_die(journal, layer, results):
        write(journal, layer, results)
        layers.append(layer)
        if len(layers) == 1:
            raise SystemExit

    monkeypatch.setattr(Journal, "write", write_and_die)
    return layers


def test_a_killed_fit_gives_its_next_layer_the_same_inputs(calibrate, fitted_layers, tmp_path, monkeypatch):
    source, inputs, advance = (
        tiny_model(tmp_path / "source", "qwen2_moe", dtype="float32"),
        [],
        LayerFit.advance,
    )

    def record(fit, states, arguments):
        inputs.append([dataclasses.astuple(state) for state in states])
        advance(fit, states, arguments)

    monkeypatch.setattr(LayerFit, "advance", record)
    with pytest.raises(SystemExit):
        calibrate(source, tmp_path / "out")

    assert calibrate(source, tmp_path / "out") == audited(tmp_path / "out")

    assert fitted_layers == [0, 1]
    calibrate(source, tmp_path / "whole")
    torch.testing.assert_close(
        inputs[1], inputs[3], atol=5e-3, rtol=0
    )  # Fitting rounds to bfloat16 within a layer.


def test_a_killed_fit_of_any_other_family_ends_as_a_whole_one_does(calibrate, fitted_layers, tmp_path):
    save_sample(source := tmp_path / "source", "olmo2")
    with pytest.raises(SystemExit):
        calibrate(source, tmp_path / "out")

    resumed = calibrate(source, tmp_path / "out")

    assert fitted_layers == [0, 1]
    assert resumed.files == calibrate(source, tmp_path / "whole").files


def test_a_layer_that_was_cut_short_is_fitted_again(calibrate, fitted_layers, place, tmp_path):
    source = tiny_model(tmp_path / "source")
    with pytest.raises(SystemExit):
        calibrate(source, place)
    open_store(place).write(".unfinished/fitted-layer-0.pt", b"")

    assert calibrate(source, place) == audited(place)
    assert fitted_layers == [0, 0, 1]
