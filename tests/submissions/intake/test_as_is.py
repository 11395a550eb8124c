"""Which targets serve a quantized source as it is, and that the record says so."""

import pytest

from modelyard.errors import BadInput
from modelyard.settings.schema import Settings
from modelyard.submissions import submissions
from modelyard.submissions.figures import conversions
from modelyard.submissions.intake import sizing
from modelyard.submissions.records import get_record
from modelyard.submissions.schema import GenerationParams
from modelyard.submissions.submissions import Pins
from quantizer.schemes import SourceQuantization
from tests.quantizer.jobs import quantize
from tests.support.installations import quick_installation, submitted
from tests.support.models import tiny_model

AWQ = SourceQuantization("awq", 4, servable=True, row_groups=0)
FP8 = SourceQuantization("fp8", 8, servable=True, row_groups=3)
NVFP4 = SourceQuantization("compressed-tensors-fp4", 4, servable=True, row_groups=0)


def scheme(source, target, quantization="s0", gib=1, **changes):
    sizes = dict.fromkeys(["none", "w8a8", "fp8", "w4a16"], gib << 30)
    facts = {"revision": "a", "base_revision": None, "calibration_sha256": None, "architecture": "Llama"}
    facts |= {"num_parameters": 1, "source_bytes": 1, "attention_heads": 8, "cache_bytes_per_token": 1}
    pins = Pins(**facts | changes, weight_bytes=sizes, reward="logprob", source_quantization=source)
    return sizing.place(
        Settings(platform="kubernetes"), pins, quantization, GenerationParams(), target
    ).scheme


@pytest.mark.parametrize(
    ("source", "target", "options", "expected"),
    [
        (AWQ, "a100", {}, "none"),
        (AWQ, "l40s", {"quantization": "q4"}, "none"),
        (FP8, "mi300x", {"quantization": "none"}, "none"),
        (NVFP4, "l40s", {}, "none"),
        (NVFP4, "mi300x", {}, "fp8"),
        (AWQ, "cpu", {}, "w8a8"),
        (FP8, "a100", {"quantization": "q4"}, "w4a16"),
        (FP8, "l40s", {"gib": 60}, "fp8"),
        (AWQ, "a100", {"base_revision": "b"}, "w8a8"),
        (AWQ, "a100", {"quantization": "q4", "calibration_sha256": "c"}, "w4a16"),
        (SourceQuantization("gptq", 4, servable=False, row_groups=0), "a100", {}, "w8a8"),
    ],
)
def test_a_source_is_copied_where_it_can_be_served(source, target, options, expected):
    assert scheme(source, target, **options) == expected


def test_a_copy_that_the_target_could_not_serve_is_refused():
    with pytest.raises(BadInput, match=r"cpu cannot serve this awq model as it is: .*CPU engine.* s0 or q4"):
        scheme(AWQ, "cpu", "none")


def test_the_record_says_what_was_done(tmp_path):
    installation = quick_installation(tmp_path)
    quantize(tiny_model(tmp_path / "original"), tmp_path / "models/int4", "w4a16")
    submission_id = submitted(installation, model_repo=str(tmp_path / "models/int4"))
    stored = submissions.load(installation.database, submission_id)
    on_gpus = sizing.place(
        Settings(platform="kubernetes"), stored.pins, "s0", stored.generation_params, "a100"
    )
    submissions.add_target(installation.database, submission_id, on_gpus)

    record = get_record(installation.database, submission_id)

    assert conversions(record) == "compressed-tensors, requantized on cpu, as is on a100"
    assert [(each.target, each.conversion) for each in record.artifacts] == [
        ("cpu", "requantized"),
        ("a100", "as_is"),
    ]
