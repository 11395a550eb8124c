import pytest
from pydantic import ValidationError

from modelyard.platforms.pools import BUILT_IN
from modelyard.settings.schema import Settings
from modelyard.submissions.intake.sizing import scheme_for
from quantizer.schemes import QUANTIZATIONS, TARGETS, choose_scheme


def test_the_pipeline_and_the_quantizer_choose_the_same_scheme_for_every_built_in_pool():
    assert sorted(BUILT_IN) == TARGETS
    pools = Settings().pools
    chosen = {name: [scheme_for(each, pool) for each in QUANTIZATIONS] for name, pool in pools.items()}

    assert chosen == {name: [choose_scheme(each, name) for each in QUANTIZATIONS] for name in TARGETS}
    assert chosen["a100"] == chosen["cpu"] == ["w8a8", "w4a16", "none"]
    assert chosen["l40s"] == chosen["mi300x"] == ["fp8", "w4a16", "none"]


@pytest.mark.parametrize(
    "given", [{"pools": {"a100": {"s0_scheme": "w4a16"}}}, {"quality": {"max_kl": {"none": 1}}}]
)
def test_settings_refuse_a_scheme_that_does_not_apply(given):
    with pytest.raises(ValidationError, match="unknown name"):
        Settings(**given)
