import pytest

from modelyard.errors import BadInput
from modelyard.submissions import submissions
from quantizer.quality.memory import sizes_of
from tests.submissions.intake.test_sizing import place
from tests.support.installations import quick_installation, submitted
from tests.support.models import model_config, tensor_shapes

GIB = 2**30
LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256, "head_dim": 128}


def test_the_estimates_for_70b_are_those_in_the_manual():
    config = model_config("llama", num_attention_heads=64, num_key_value_heads=8, **LLAMA_70B)
    sizes = sizes_of(tensor_shapes(config))

    assert (round(sizes.check_bytes / GIB), round(sizes.calibration_bytes(10**7) / GIB)) == (7, 38)
    assert sizes.calibration_bytes(10**4) < sizes.calibration_bytes(10**7) == sizes.calibration_bytes(10**8)


@pytest.mark.parametrize(
    ("pinned", "refused", "spared", "said"),
    [("calibration_bytes", "q4", "s0", "Calibration"), ("check_bytes", "s0", "none", "The quality check")],
)
def test_a_step_that_runs_has_to_fit_one_gpu(pinned, refused, spared, said):
    with pytest.raises(
        BadInput, match=rf"{said} does not fit l40s: it needs about 51\.0 GiB on one NVIDIA L40S"
    ):
        place(70, "l40s", refused, pinned={pinned: 50 * GIB})
    assert place(70, "l40s", spared, pinned={pinned: 50 * GIB}).gpu_count > 1
    assert place(70, "a100", refused, pinned={pinned: 50 * GIB}).gpu_count == 1


def test_intake_pins_the_estimate(tmp_path):
    installation = quick_installation(tmp_path)
    pins = submissions.load_model(installation.database, submitted(installation)).pins

    assert pins.check_bytes > pins.calibration_bytes == 0
