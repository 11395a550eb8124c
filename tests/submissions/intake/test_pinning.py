import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.errors import BadInput
from modelyard.submissions.intake import sizing
from modelyard.submissions.intake.pinning import pin
from modelyard.submissions.schema import parse_submission
from tests.support.installations import SHORT, quick_installation
from tests.support.models import model_config, tiny_adapter, tiny_model

CONFIG_KEYS = [*model_config("mixtral"), "text_config", "n_head", "auto_map", "quantization_config"]
ADAPTER_KEYS = ["peft_type", "lora_alpha", "alpha_pattern", "revision", "use_rslora", "fan_in_fan_out"]
odd = st.sampled_from(
    [None, True, 0, -1, 3, 1.5, 10**400, float("nan"), "", "128", [], [2], {"a": 1}, {"(": 1}]
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("pinning")
    tiny_adapter(root / "models/adapter", tiny_model(root / "models/base", "mixtral"), targets=["q_proj"])
    return root


@settings(max_examples=max(settings().max_examples, 150))
@given(st.sampled_from(CONFIG_KEYS + ADAPTER_KEYS), odd, st.sampled_from(["mixtral", "only-copied"]))
def test_any_value_in_a_models_config_is_refused_or_can_be_sized(root, key, value, family):
    installation, config = quick_installation(root), model_config("mixtral", model_type=family)
    (root / "models/base/config.json").write_text(json.dumps(config | {key: value}))
    changes = {key: value} if key in ADAPTER_KEYS else {}
    adapter = {"peft_type": "LORA", "lora_alpha": 8, "base_model_name_or_path": str(root / "models/base")}
    (root / "models/adapter/adapter_config.json").write_text(json.dumps(adapter | changes))
    submission = parse_submission({"model_repo": str(root / "models/adapter"), "generation_params": SHORT})
    with contextlib.suppress(BadInput):
        _, pins = pin(installation.settings, installation.connections, submission)
        assert pins.cache_bytes_per_token >= 0
        assert (
            sizing.place(installation.settings, pins, "none", submission.generation_params, "a100").gpu_count
            == 1
        )
