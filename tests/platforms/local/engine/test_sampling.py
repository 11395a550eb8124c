from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from modelyard.platforms.local.engine.protocol import CompletionRequest
from modelyard.platforms.local.engine.sampling import choose, penalize, penalize_repetition

DRAWS = 500


@given(
    seed=st.integers(0, 1000),
    temperature=st.floats(0.05, 2),
    min_p=st.just(0.0) | st.floats(0, 0.99),
    top_k=st.integers(-1, 15),
    top_p=st.just(1.0) | st.floats(0.01, 1),
)
def test_tokens_follow_the_distribution_of_transformers_warpers(seed, temperature, min_p, top_k, top_p):
    logits = torch.randn(1, 12, generator=torch.Generator().manual_seed(seed))
    expected = logits
    for warper in (
        TemperatureLogitsWarper(temperature),
        MinPLogitsWarper(min_p),
        TopKLogitsWarper(top_k if top_k > 0 else 12),
        TopPLogitsWarper(top_p),
    ):
        expected = warper(None, expected)
    request = CompletionRequest(prompt="", temperature=temperature, min_p=min_p, top_k=top_k, top_p=top_p)

    chosen = Counter(choose(logits.expand(DRAWS, -1), request, [i / DRAWS for i in range(DRAWS)]))

    shares = [chosen[token] / DRAWS for token in range(12)]
    assert shares == pytest.approx(expected[0].softmax(-1).tolist(), abs=1.01 / DRAWS)
    assert expected[0, list(chosen)].isfinite().all()


def test_the_extreme_draws_never_take_an_excluded_token():
    logits = torch.tensor([[-torch.inf, 0, 1, -torch.inf]] * 2)
    assert choose(logits, CompletionRequest(prompt=""), [0, 1 - 2**-53]) == [1, 2]


def test_penalties_count_each_rows_own_tokens():
    request = CompletionRequest(prompt="", presence_penalty=0.5, frequency_penalty=2)
    penalized = penalize(torch.zeros(2, 3), torch.tensor([[0, 0], [1, 2]]), request)
    assert penalized.tolist() == [[-4.5, 0, 0], [0, -2.5, -2.5]]


@pytest.mark.parametrize("penalty", [0.5, 1.0, 1.3])
@pytest.mark.parametrize("generated", [[[], []], [[0, 0], [1, 2]]])
def test_the_repetition_penalty_is_that_of_transformers_over_prompt_and_reply(penalty, generated):
    logits, prompt = torch.randn(2, 12, generator=torch.Generator().manual_seed(0)), [2, 5, 5, 7]
    expected = RepetitionPenaltyLogitsProcessor(penalty)(
        torch.tensor([prompt + row for row in generated]), logits
    )
    penalized = penalize_repetition(logits, prompt, torch.tensor(generated, dtype=torch.long), penalty)
    assert torch.equal(penalized, expected)
