import pytest
import torch

from modelyard.platforms.local.engine.packing import pack_linear_layers


@pytest.mark.parametrize("corner", [0.5, -1e6, float("nan")])
def test_a_packed_layer_gives_the_same_output_whatever_its_weights(corner):
    torch.manual_seed(0)
    model, rows = torch.nn.Sequential(torch.nn.Linear(48, 20)).requires_grad_(False), torch.randn(1, 8, 48)
    model[0].weight[0, 0] = corner
    expected = model(rows)

    pack_linear_layers(model)

    torch.testing.assert_close(model(rows), expected, atol=2e-3, rtol=1e-5, equal_nan=True)
