import pytest

from modelyard.errors import BadInput
from modelyard.settings.schema import Settings
from modelyard.submissions.intake import dimensions, sizing
from modelyard.submissions.schema import GenerationParams
from modelyard.submissions.submissions import Pins

NEMO = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "num_hidden_layers": 40}


def place(
    billions, target, quantization="s0", heads=32, key_value_heads=8, row_groups=0, pinned=None, **params
):
    count = int(billions * 1e9)
    pins = Pins(
        revision="a" * 40,
        base_revision=None,
        calibration_sha256=None,
        architecture="MistralForCausalLM",
        num_parameters=count,
        source_bytes=2 * count,
        weight_bytes={"none": 2 * count, "w8a8": count, "fp8": count, "w4a16": count // 2},
        attention_heads=heads,
        key_value_heads=key_value_heads,
        row_groups=row_groups,
        cache_bytes_per_token=dimensions.cache_of(NEMO).bytes_per_token,
        reward="logprob",
    )
    pins = pins.model_copy(update=pinned)
    return sizing.place(Settings(), pins, quantization, GenerationParams(**params), target)


def test_the_cache_goes_by_the_stated_head_width():
    assert dimensions.cache_of(NEMO | {"hidden_size": 5120}).bytes_per_token == 160 * 1024


@pytest.mark.parametrize(
    ("billions", "target", "quantization", "gpus"),
    [
        (12, "l40s", "s0", 1),
        (70, "l40s", "s0", 2),
        (70, "l40s", "none", 4),
        (70, "l40s", "q4", 1),
        (70, "mi300x", "none", 1),
        (1, "cpu", "s0", 0),
    ],
)
def test_the_gpu_count_follows_the_size(billions, target, quantization, gpus):
    assert place(billions, target, quantization).gpu_count == gpus


def test_a_long_context_needs_room_too():
    assert place(30, "l40s").gpu_count == 1
    assert place(30, "l40s", max_input_tokens=128_000).gpu_count == 2


def test_layers_with_a_sliding_window_need_room_for_that_only():
    windows = {"windowed_bytes_per_token": 128 * 1024, "window_tokens": 1024}
    assert place(30, "l40s", max_input_tokens=128_000, pinned=windows).gpu_count == 1


def test_each_sample_has_its_own_recurrent_state():
    state = {"state_bytes": 2 << 30}
    assert [place(30, "l40s", best_of=samples, pinned=state).gpu_count for samples in (1, 8)] == [1, 2]


def test_a_cache_with_one_head_is_held_whole_by_every_gpu():
    assert place(45, "l40s", max_input_tokens=128_000).gpu_count == 2
    assert place(45, "l40s", max_input_tokens=128_000, key_value_heads=1).gpu_count == 4


@pytest.mark.parametrize(
    ("billions", "target", "heads"), [(700, "a100", 32), (70, "l40s", 9), (12, "cpu", 32)]
)
def test_a_model_that_does_not_fit_is_refused_with_the_figures(billions, target, heads):
    with pytest.raises(BadInput, match=rf"does not fit .*{target}.* need.* \d+\.\d GiB"):
        place(billions, target, heads=heads)


def test_gpus_share_the_heads_of_keys_and_values_evenly_or_each_get_a_copy():
    assert place(100, "l40s", heads=40, key_value_heads=2).gpu_count == 4
    with pytest.raises(BadInput, match=r"does not fit l40s.* 2 x NVIDIA L40S"):
        place(100, "l40s", heads=40, key_value_heads=10)


def test_q4_is_refused_where_its_gpus_would_split_a_group():
    assert place(100, "l40s", "q4", row_groups=2).gpu_count == 2
    assert place(100, "mi300x", "q4", row_groups=1).gpu_count == 1
    assert place(100, "l40s", "s0", row_groups=1).gpu_count == 4
    with pytest.raises(BadInput, match=r"evenly among 2\. Choose s0"):
        place(100, "l40s", "q4", row_groups=1)


def test_targets_with_one_scheme_share_an_artifact():
    assert place(1, "l40s").uri == place(1, "mi300x").uri != place(1, "a100").uri
