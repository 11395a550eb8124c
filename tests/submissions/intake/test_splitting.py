import pytest

from modelyard.errors import BadInput
from modelyard.platforms.kubernetes.preview import preview
from modelyard.submissions.intake import sizing, splitting
from modelyard.submissions.schema import parse_submission
from quantizer.checkpoint.families import experts_of
from quantizer.inspection import inspect_model
from tests.platforms.kubernetes.builders import container
from tests.platforms.kubernetes.test_render import readable
from tests.submissions.intake.test_sizing import place
from tests.support.models import tiny_model


@pytest.mark.parametrize(
    ("config", "divided", "experts"),
    [
        ({"intermediate_size": 6144, "moe_intermediate_size": 768, "num_experts": 128}, 768, 128),
        ({"intermediate_size": 1024, "mamba_n_heads": 48, "mamba_n_groups": 1, "num_experts": 1}, 16, 0),
        ({"mamba_num_heads": 128, "n_groups": 2}, 2, 0),
        ({"intermediate_size": [1, 2], "num_local_experts": None}, 0, 0),
    ],
)
def test_the_config_says_what_is_divided(config, divided, experts):
    assert (splitting.divided_sizes(config), experts_of(config)) == (divided, experts)


@pytest.mark.parametrize("pinned", ["divided_sizes", "experts"])
def test_a_count_that_vllm_would_not_start_is_not_chosen(pinned):
    assert place(100, "l40s", pinned={pinned: 4}).gpu_count == 4
    with pytest.raises(BadInput, match=r"2 x NVIDIA L40S .* cannot split it evenly among more"):
        place(100, "l40s", pinned={pinned: 2})


@pytest.mark.parametrize(
    ("target", "quantization", "width", "whole"),
    [
        ("a100", "s0", 384, True),
        ("a100", "s0", 256, False),
        ("l40s", "s0", 384, False),
        ("l40s", "q4", 384, True),
    ],
)
def test_gpus_get_whole_experts_where_they_would_cut_a_group(
    target, quantization, width, whole, tmp_path, monkeypatch
):
    monkeypatch.setattr(sizing, "_gpu_count", lambda *_: 2)
    model = tiny_model(tmp_path / "moe", "qwen3_moe", moe_intermediate_size=width, num_attention_heads=8)
    given = {"model_repo": str(model), "targets": [target], "quantization": quantization}

    (_, *services), _ = preview(readable(tmp_path), parse_submission(given), 1)

    assert ["--enable-expert-parallel" in container(each)["args"] for each in services] == [whole, whole]


@pytest.mark.parametrize(("width", "groups"), [(256, 2), (384, 1)])
def test_a_shared_expert_is_cut_as_a_dense_layer_is(width, groups, tmp_path):
    sizes = {"moe_intermediate_size": 128, "shared_expert_intermediate_size": width, "num_attention_heads": 8}
    assert inspect_model(str(tiny_model(tmp_path, "qwen2_moe", **sizes))).row_groups == groups
