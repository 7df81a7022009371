"""What each irrep's block of the logits' 2-D transform is worth to the loss: Nanda's ablation of a frequency."""

import math
from functools import partial
from typing import NamedTuple

import pandas as pd
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from mechgroup.analysis.blocks import Block, BlockSums, site_blocks
from mechgroup.analysis.readout import CACHED_LOGITS, Readout
from mechgroup.analysis.roles import roles
from mechgroup.groups import Irrep
from mechgroup.routes.losses import cross_entropy_slopes
from mechgroup.routes.products import product
from mechgroup.routes.shards import Submit, side_by_side
from mechgroup.run import Run
from mechgroup_hooks import visit
from mechgroup_hooks.devices import at_least_float32

# Up to this many logits, counted once for each irrep, every ablation is run.
MOST_LOGITS = 2**31
# Beyond that, the gradient stands in for an ablation where it provably gives the ratio to within this.
TOLERANCE = 0.01
# The gradient costs about as much as six ablations, and stands in for only some of the irreps.
_FEWEST_IRREPS = 16
# 2 to the power of up to this, and of minus this, is well within float32's range.
_SAFE_EXPONENT = 100
_ROWS_AHEAD = 48
# Logits are exponentiated in base 2, since exp is slow far below zero.
_BITS_PER_NAT = math.log2(math.e)


def ablation_ratios(run: Run) -> pd.Series:
    """By irrep: the all-pairs loss without its block of the logits' 2-D transform, over the loss with it.

    Args:
        run: The run.

    Returns:
        The ratio for each irrep but the trivial one. On a group with hundreds of irreps, most blocks hardly move
        the logits. The loss's gradient gives the ratios of those, provably to within 0.01, and
        `.attrs["first_order"]` names them.

    Example:
        >>> run = mg.load("a5-mlp")
        >>> mg.analysis.ablation_ratios(run).nlargest(2).index.sort_values().tolist()
        ['3d_a', '3d_b']
    """
    readout, loss = Readout.of(run), max(run.evaluate().loss["all"], 1e-300)
    blocks = site_blocks(run, readout.site if readout else roles(run).logits)
    ablations = {irrep: _Ablation(irrep, block, readout) for irrep, block in blocks.items()}
    slight = {}
    if len(blocks) * run.group.order**3 > MOST_LOGITS and len(blocks) >= _FEWEST_IRREPS:
        gradient = _gradient(run, readout)
        slight = {
            irrep: loss - (blocks[irrep] * gradient.blocks[irrep]).sum().item()
            for irrep, ablation in ablations.items()
            if ablation.gap_to_tangent(gradient.sizes) <= TOLERANCE * loss
        }
    losses = slight | _losses(
        run, readout, [each for irrep, each in ablations.items() if irrep not in slight]
    )
    ratios = pd.Series({irrep.name: losses[irrep] / loss for irrep in blocks}, dtype=float, name="loss")
    ratios.attrs["first_order"] = [irrep.name for irrep in slight]
    return ratios.rename_axis("irrep")


class _Ablation:
    """What removing one block does to the logits."""

    def __init__(self, irrep: Irrep, block: Block, readout: Readout | None) -> None:
        self.irrep, self._block, self._readout = irrep, block, readout
        self._basis = torch.cat([irrep.group.irreps[0].basis, irrep.basis], dim=1).to(block)
        # In a large irrep, it costs less to find the change to the neurons first.
        self._matrix = readout.matrix if readout and len(block) > len(readout.matrix) else None
        self._change = -_BITS_PER_NAT * (self._of_logits() if self._matrix is None else block)
        self._start, self._by_a = 0, block.new_empty(0)

        # At any pair, the products of the basis functions have a norm of (1 + rank) / order.
        largest = torch.linalg.vector_norm(self._change, dim=(0, 1))
        largest = largest if self._matrix is None else largest @ self._matrix.abs()
        self.is_small = 2 * largest.max().item() * len(block) / irrep.group.order < _SAFE_EXPONENT

    def _of_logits(self) -> Block:
        return product(self._block, self._readout.matrix) if self._readout else self._block

    def gap_to_tangent(self, sizes: Float[Tensor, "a output"]) -> float:
        """A bound on how far above its tangent the loss is, given the sizes of its gradient.

        Let a wrong logit move by d against the right one, with |d| <= r. A pair's loss then exceeds its tangent by at
        most the sum of p (exp d - 1 - d) over the wrong answers. That is at most g(r) p d^2, with
        g(r) = (exp r - 1 - r) / r^2, and d^2 is at most twice the sum of the two logits' squared changes.
        """
        block, order = self._of_logits(), self.irrep.group.order
        centred = block - block.mean(2, keepdim=True)  # What all of a pair's logits share is no change.
        by_a = product(self._basis, centred.flatten(1)).unflatten(1, block.shape[1:])
        # The most for any b, where an irrep's basis functions have the squared norm rank / order.
        of_irrep = by_a[:, 1:].square().sum(1).mul_(self.irrep.rank).sqrt_()
        changes = of_irrep.add_(by_a[:, 0].abs()).div_(order**0.5)
        reach = 2 * changes.max().item()
        if reach > _SAFE_EXPONENT:
            return math.inf
        reach = max(reach, 1e-3)  # g grows with r, and near zero its formula rounds badly.
        return 2 * (math.expm1(reach) - reach) / reach**2 * (sizes * changes.square()).sum().item()

    def at(self, a: slice) -> Float[Tensor, "a of_b feature"]:
        """The change as a function of b, for some values of a. Those come in order."""
        if a.stop > self._start + len(self._by_a):
            # A large block takes longer to read than to multiply by one row, so later rows are done with it.
            at_a = self._basis[a.start : max(a.stop, a.start + _ROWS_AHEAD)]
            self._start, self._by_a = a.start, product(at_a, self._change.flatten(1))
        return self._by_a[a.start - self._start : a.stop - self._start].unflatten(1, self._change.shape[1:])

    def change(self, by_a: Float[Tensor, "a of_b feature"]) -> Float[Tensor, "b_then_a output"]:
        """In bits, for those values of a and every b."""
        values = product(self._basis, rearrange(by_a, "a of_b feature -> of_b (a feature)"))
        values = values.view(len(self._basis) * len(by_a), -1)
        return values if self._matrix is None else product(values, self._matrix)


def _losses(run: Run, readout: Readout | None, ablations: list[_Ablation]) -> dict[Irrep, float]:
    """On all pairs. The logits are worked out once, and each ablation is applied while they are in the cache."""
    order = run.group.order
    answers, step = run.task.labels.view(order, order), max(CACHED_LOGITS // order**2, 1)

    def totals(x: Float[Tensor, "a b feature"], a: slice, changes: list[Tensor]) -> Tensor:
        by_b = rearrange(x, "a b feature -> (b a) feature")
        logits = readout.logits(by_b) if readout else by_b
        return _total_losses(logits, answers[a].T.reshape(-1, 1), ablations, changes)

    def hand_out(submit: Submit[Tensor]) -> None:
        def add(rows: slice, x: Tensor) -> None:
            table = at_least_float32(x.as_subclass(Tensor).cpu()).unflatten(0, (-1, order))
            for k, part in enumerate(table.split(step)):
                start = rows.start // order + k * step
                a = slice(start, start + len(part))
                submit(partial(totals, part, a, [ablation.at(a) for ablation in ablations]))

        visit(run.model, run.task, add, readout.site if readout else None)

    if not ablations:
        return {}
    found = torch.stack(side_by_side(hand_out, bool(readout and readout.is_worth_threads))).sum(0)
    return {ablation.irrep: total / order**2 for ablation, total in zip(ablations, found.tolist())}


def _total_losses(
    logits: Float[Tensor, "pair output"],
    labels: Int[Tensor, "pair 1"],
    ablations: list[_Ablation],
    changes: list[Tensor],
) -> Float[Tensor, " ablation"]:
    wrong = logits.scatter(1, labels, -torch.inf)
    best = wrong.amax(1, keepdim=True)
    wrong.sub_(best).mul_(_BITS_PER_NAT)
    masses, lifts = [], []
    for ablation, by_a in zip(ablations, changes):
        change = ablation.change(by_a)
        lifts.append(change.gather(1, labels))
        change += wrong
        if not ablation.is_small:
            highest = change.amax(1, keepdim=True)
            change -= highest
            lifts[-1] -= highest
        masses.append(change.exp2_().sum(1, keepdim=True))
    margins = logits.gather(1, labels) - best + torch.stack(lifts) / _BITS_PER_NAT
    log_odds = (torch.stack(masses).log() - margins).double()
    return torch.logaddexp(log_odds, log_odds.new_zeros(())).sum((1, 2))


class _Gradient(NamedTuple):
    """Of the mean loss. `blocks` are at the site of the ablated ones, and `sizes` add up |gradient| over b."""

    blocks: dict[Irrep, Block]
    sizes: Float[Tensor, "a output"]


def _gradient(run: Run, readout: Readout | None) -> _Gradient:
    order, sums, sizes = run.group.order, BlockSums(run.group), []

    def add(rows: slice, logits: Tensor) -> None:
        logits = at_least_float32(logits.as_subclass(Tensor))
        gradient = cross_entropy_slopes(logits, run.task.labels[rows].to(logits.device))
        sums.add(rows, product(gradient, readout.matrix.T) if readout else gradient)
        sizes.append(gradient.abs_().unflatten(0, (-1, order)).sum(1).cpu())

    visit(run.model, run.task, add)
    blocks = {irrep: block.double() / order**2 for irrep, block in sums.blocks().items()}
    return _Gradient(blocks, torch.cat(sizes).double() / order**2)
