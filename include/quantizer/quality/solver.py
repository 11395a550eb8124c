"""Choosing one matrix's int4 codes so that its outputs, rather than its weights, stay close to the original.

Inside, a matrix is held transposed, [inputs, outputs], so that the weights of one input are contiguous.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

LOWEST, HIGHEST = -8, 7

# A few thousand tokens overstate how inputs move together, and other text moves differently again. So the
# weights are also held near the original: by a share of each input's own energy and of the typical input's.
OWN_DAMPING = 0.1
TYPICAL_DAMPING = 0.2

# Theory says 1/4 for known statistics. For estimated ones, less does better on unseen text.
BALANCE = 0.15

_CLIPPINGS = (0.72, 0.77, 0.81, 0.85, 0.88, 0.91, 0.94, 0.97, 1.0, 1.04)
_BLOCK = 64

Settle = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Evidence:
    """What calibration says about a matrix W that gets the inputs X and should give the outputs Y."""

    gram: Tensor  # X'X, of which only the lower triangle is read.
    pull: Tensor  # X'(Y - XW')
    tokens: int


@dataclass(frozen=True)
class Solution:
    codes: Tensor  # [outputs, inputs]
    scales: Tensor  # [outputs, groups]
    stretch: Tensor  # [inputs]: the codes stand for the weights times this, so inputs must be divided by it.

    def weight(self) -> Tensor:
        """For inputs as they were before any division."""
        groups: Tensor = self.codes.unflatten(1, (self.scales.shape[1], -1))
        return (groups * self.scales.float()[..., None]).flatten(1).div_(self.stretch)

    def rows(self, start: int, stop: int) -> "Solution":
        return Solution(self.codes[start:stop], self.scales[start:stop], self.stretch)


def round_weight(weight: Tensor, group_size: int, dtype: torch.dtype) -> Solution:
    """The nearest codes, for a matrix whose inputs are unknown."""
    columns, ones = weight.T.contiguous(), weight.new_ones(weight.shape[1])
    scales = _search_scales(columns, ones, group_size, dtype)
    codes = (columns.unflatten(0, (-1, group_size)) / scales[:, None]).round_().clamp_(LOWEST, HIGHEST)
    return Solution(codes.flatten(0, 1).to(torch.int8).T, scales.T.to(dtype), ones)


def fit_weight(
    weight: Tensor, evidence: Evidence, group_size: int, dtype: torch.dtype, settle: Settle | None = None
) -> Solution | None:
    """The fitted codes, or None when the evidence is empty or not finite.

    `settle` turns the best stretch into the nearest one that the module before can absorb.
    """
    if not (factored := _factor(evidence)):
        return None
    order, factor = factored
    place = order.argsort()

    # The float weights that would best make up for the errors of the layers before.
    shift = torch.cholesky_solve(evidence.pull[order], factor)[place]
    columns = shift.add_(weight.T).contiguous()
    if not columns.sum().isfinite():
        return None

    # What an error in each input's weights costs after the later ones have made up for it.
    cost = factor.diagonal().square()[place]
    stretch = settle(_balance(weight, cost)) if settle else torch.ones_like(cost)
    columns *= stretch[:, None]
    factor /= stretch[order, None]
    scales = _search_scales(columns, cost / stretch.square(), group_size, dtype)
    codes = _round_with_feedback(columns[order], factor, scales, order // group_size)
    return Solution(codes[place].T, scales.T.to(dtype), stretch)


def storable(scales: Tensor, dtype: torch.dtype) -> Tensor:
    """Float32 scales that `dtype` holds exactly. Never zero, so that all-zero groups can be divided."""
    limits = torch.finfo(dtype)
    return scales.clamp(max(limits.tiny * limits.eps, 1e-20), limits.max).to(dtype).float()


def _factor(evidence: Evidence) -> tuple[Tensor, Tensor] | None:
    """The inputs from weakest to strongest, and the damped Gram matrix's Cholesky factor in that order."""
    energy = evidence.gram.diagonal()
    if not (energy.isfinite().all() and energy.any()):
        return None
    typical = energy[energy > 0].median()
    scarcity = len(energy) / evidence.tokens
    order = energy.argsort(stable=True)
    gram = evidence.gram.tril()
    gram += evidence.gram.tril(-1).T
    gram.diagonal().add_(OWN_DAMPING * energy + (TYPICAL_DAMPING + scarcity) * typical)
    gram = gram[order][:, order]
    factor, failed = torch.linalg.cholesky_ex(gram)
    return None if failed else (order, factor)


def _balance(weight: Tensor, cost: Tensor) -> Tensor:
    """A stretch that gives costly inputs and small weights more of their group's range."""
    squares = weight.square()
    size = squares.div_(squares.mean(1, keepdim=True).clamp(min=1e-30)).mean(0).clamp(min=1e-4)
    logarithm = BALANCE * (cost.log() - size.log())
    return (logarithm - logarithm.mean()).exp().clamp(1 / 4, 4)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads gain little on tiny operations, and on shared cores each one would wait for the scheduler."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def _search_scales(columns: Tensor, cost: Tensor, group_size: int, dtype: torch.dtype) -> Tensor:
    """For each group and output, the scale with the cheapest rounding: [groups, outputs]."""
    clippings = columns.new_tensor(_CLIPPINGS)[:, None]
    best = []
    for group, costs in zip(columns.split(group_size), cost.split(group_size), strict=True):
        widest = torch.maximum(group.amax(0) / (HIGHEST + 0.3), group.amin(0) / (LOWEST - 0.3))
        candidates = storable(widest * clippings, dtype)
        losses = torch.empty_like(candidates)
        for candidate, loss in zip(candidates, losses, strict=True):
            steps = group / candidate
            misses = steps.round().clamp_(LOWEST, HIGHEST).sub_(steps).square_()
            torch.mv(misses.T, costs, out=loss)
        best.append(candidates.gather(0, (losses * candidates.square()).argmin(0, keepdim=True)))
    return torch.cat(best)


def _round_with_feedback(columns: Tensor, factor: Tensor, scales: Tensor, groups: Tensor) -> Tensor:
    """GPTQ in the form that needs no inverse: from the last input to the first, each one is rounded after
    taking on the errors of those already done. Overwrites `columns` with those errors."""
    feedback = factor.div_(factor.diagonal().clone()).T
    codes = torch.empty_like(columns, dtype=torch.int8)
    for start in reversed(range(0, len(columns), _BLOCK)):
        stop = start + _BLOCK
        errors, steps = columns[start:stop], scales[groups[start:stop]]
        wanted = torch.addmm(errors, feedback[start:stop, stop:], columns[stop:])
        codes[start:stop] = _round_block(wanted, errors, feedback[start:stop, start:stop], steps)
    return codes


@_one_thread()
def _round_block(wanted: Tensor, errors: Tensor, feedback: Tensor, steps: Tensor) -> Tensor:
    for row in reversed(range(len(errors))):
        code = wanted[row].addmv_(errors[row + 1 :].T, feedback[row, row + 1 :])
        code.div_(steps[row]).round_().clamp_(LOWEST, HIGHEST)
        errors[row].addcmul_(code, steps[row], value=-1)
    return wanted
