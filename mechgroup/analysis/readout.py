"""Shortcuts for a network whose logits are its neurons times a matrix, plus a bias.

Working out every logit takes order^3 x neurons multiply-adds. Sums and variances of the logits follow from the
neurons for far less, and so do the logits without some neurons.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import embedding

from mechgroup.analysis.roles import ROUNDINGS, roles, weight
from mechgroup.routes.products import product
from mechgroup.routes.shards import Submit, side_by_side
from mechgroup.run import Run
from mechgroup.run.readout import roles_are_certain
from mechgroup_hooks import Edit, visit

# Logits that stay in the processor's cache while several things are done with them.
CACHED_LOGITS = 2**19
# The order from which a pass over the logits is long enough to share among threads.
_ORDER_WORTH_THREADS = 100

Rows = Int[Tensor, " batch"]
Neurons = Float[Tensor, "batch neuron"]


@dataclass(frozen=True, eq=False)
class Readout:
    """logits = neurons @ matrix + bias, in the model's own precision."""

    run: Run
    site: str
    matrix: Float[Tensor, "neuron order"]
    bias: Float[Tensor, " order"]

    @classmethod
    def of(cls, run: Run) -> "Readout | None":
        """None but for a built-in MLP of one layer, on the CPU and in float32 or float64."""
        if not (roles_are_certain(run.model) and roles(run).declared.additive):
            return None
        like, parts = next(run.model.parameters()), roles(run)
        if not like.is_cpu or like.dtype not in (torch.float32, torch.float64):
            return None
        matrix = weight(run, parts.readout).T.contiguous()
        bias = weight(run, parts.output_bias)[:, 0] if parts.output_bias else torch.zeros_like(matrix[0])
        return cls(run, parts.neurons, matrix.to(like.dtype), bias.to(like.dtype))

    def logits(self, neurons: Float[Tensor, "batch neuron"]) -> Float[Tensor, "batch order"]:
        return product(neurons, self.matrix).add_(self.bias)

    def mean_neurons(self) -> Float[Tensor, " neuron"]:
        """Over the training pairs, as `to="mean"` has it."""
        training, sums = self.run.task.train_mask, []
        visit(self.run.model, self.run.task, lambda rows, x: sums.append(x[training[rows]].sum(0)), self.site)
        return torch.stack(sums).sum(0) / training.sum()

    @property
    def is_worth_threads(self) -> bool:
        return self.run.group.order >= _ORDER_WORTH_THREADS

    def map_neurons[Result](
        self, work: Callable[[Rows, Neurons], Result], chosen: Bool[Tensor, " pair"]
    ) -> list[Result]:
        """`work(rows, neurons)` on the chosen pairs, so few at a time that their logits stay in the cache."""

        size = max(CACHED_LOGITS // self.run.group.order, 1)
        numbers = chosen.nonzero().flatten()
        tiles, waiting = deque(numbers.split(size) if len(numbers) else ()), self.matrix.T[:0]

        def hand_out(submit: Submit[Result]) -> None:
            def add(rows: slice, x: Tensor) -> None:
                nonlocal waiting
                picked = x.as_subclass(Tensor).index_select(0, chosen[rows].nonzero().flatten())
                waiting = torch.cat([waiting, picked])
                while tiles and len(waiting) >= len(tiles[0]):
                    neurons, waiting = waiting.tensor_split([len(tiles[0])])
                    submit(partial(work, tiles.popleft(), neurons))

            visit(self.run.model, self.run.task, add, self.site)

        return side_by_side(hand_out, self.is_worth_threads)

    def ablations(self, parts: Sequence[list[int]], chosen: Bool[Tensor, " pair"]) -> list["Ablated"]:
        """On the chosen pairs, each set of neurons alone and removed. A removed neuron is held at its mean.

        Each set adds its own term to the logits, so one pass serves them all.
        """
        mean = self.mean_neurons()
        at_means = mean @ self.matrix + self.bias
        members = [torch.tensor(part, dtype=torch.long, device="cpu") for part in parts]
        matrices = [self.matrix[part] for part in members]

        def answers(rows: Rows, neurons: Neurons) -> tuple[Tensor, Tensor]:
            moved, labels = neurons - mean, self.run.task.labels[rows]
            whole = product(moved, self.matrix).add_(at_means)
            rounding = ROUNDINGS * torch.finfo(whole.dtype).eps * max(whole.max(), -whole.min())
            margins = _margins(whole.clone(), labels)
            guesses, right = [], []
            for part, matrix in zip(members, matrices):
                term = product(moved.index_select(1, part), matrix)
                # Without the term, a margin falls by at most its lead at the answer over its least entry.
                kept = margins - (term.gather(1, labels[:, None])[:, 0] - term.amin(1))
                if len(unsure := (kept <= rounding).nonzero().flatten()):
                    rest = whole.index_select(0, unsure).sub_(term.index_select(0, unsure))
                    kept[unsure] = _margins(rest, labels[unsure])
                right.append(kept > 0)
                # Taking a term away leaves rounding errors, which are not to decide a tie.
                if (close := kept.abs() <= rounding).any():
                    without = moved[close].index_fill_(1, part, 0) @ self.matrix + at_means
                    right[-1][close] = _largest(without) == labels[close]
                guesses.append(_largest(term.add_(at_means)))
            return torch.stack(guesses), torch.stack(right)

        guesses, right = (torch.cat(tiles, dim=1) for tiles in zip(*self.map_neurons(answers, chosen)))
        return [Ablated(*each) for each in zip(guesses, right)]


class Ablated(NamedTuple):
    """For some pairs: the answers that a part of a network gives alone, and whether the rest is right without it."""

    guesses_alone: Int[Tensor, " row"]
    right_without: Bool[Tensor, " row"]


def _margins(logits: Float[Tensor, "batch order"], labels: Int[Tensor, " batch"]) -> Float[Tensor, " batch"]:
    """The logits are overwritten."""
    correct = logits.gather(1, labels[:, None])[:, 0]
    return correct - logits.scatter_(1, labels[:, None], -torch.inf).amax(1)


def _largest(logits: Float[Tensor, "batch order"]) -> Int[Tensor, " batch"]:
    return torch.from_numpy(logits.numpy().argmax(1)).short()  # Ten times faster than torch's argmax.


def map_logits[Result](
    run: Run, work: Callable[[Rows, Float[Tensor, "batch output"]], Result], chosen: Bool[Tensor, " pair"]
) -> list[Result]:
    """`work(rows, logits)` on the chosen pairs of any run. Where it can be, the others are skipped."""
    if readout := Readout.of(run):
        return readout.map_neurons(lambda rows, neurons: work(rows, readout.logits(neurons)), chosen)
    results = []

    def add(rows: slice, logits: Tensor) -> None:
        if len(some := chosen[rows].nonzero().flatten()):
            picked = logits.as_subclass(Tensor).index_select(0, some.to(logits.device))
            results.append(work(rows.start + some, picked))

    visit(run.model, run.task, add)
    return results


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Any run's logits, written in an orthonormal basis of as few functions on the group as is known to do.

    A few neurons reach only the span of their readout and the bias. Otherwise there is no `basis`, and the
    coordinates are the logits themselves.
    """

    run: Run
    readout: Readout | None = None
    basis: Float[Tensor, "order coordinate"] | None = None

    @classmethod
    def of(cls, run: Run) -> "Coordinates":
        readout = Readout.of(run)
        if readout is None or 2 * len(readout.matrix) > run.group.order:
            return cls(run)
        basis, rows = torch.linalg.qr(torch.cat([readout.matrix, readout.bias[None]]).T.double())
        rows = rows.T.to(readout.matrix).contiguous()
        return cls(run, Readout(run, readout.site, rows[:-1], rows[-1]), basis)

    @property
    def count(self) -> int:
        return self.run.group.order if self.basis is None else self.basis.shape[1]

    def visit(
        self, visitor: Callable[[slice, Float[Tensor, "batch coordinate"]], None], *edits: Edit
    ) -> None:
        """In pieces, on the CPU and in at least float32. The edits may act on anything up to the neurons."""

        def add(rows: slice, x: Tensor) -> None:
            x = self.readout.logits(x) if self.readout else x[:, : self.run.group.order]
            visitor(rows, x.cpu().to(torch.promote_types(x.dtype, torch.float32)))

        with self.run.edited(*edits):
            visit(self.run.model, self.run.task, add, self.readout.site if self.readout else None)

    def logits(self, coordinates: Float[Tensor, "*batch coordinate"]) -> Float[Tensor, "*batch order"]:
        return coordinates if self.basis is None else coordinates @ self.basis.T

    def logit(
        self, x: Float[Tensor, "batch coordinate"], output: Int[Tensor, " batch"]
    ) -> Float[Tensor, " batch"]:
        """One logit of each pair."""
        if self.basis is None:
            return x.gather(1, output[:, None])[:, 0]
        return torch.linalg.vecdot(x, embedding(output, self.basis.to(x)))

    def of_functions(self, functions: Float[Tensor, "order count"]) -> Float[Tensor, "coordinate count"]:
        """What to multiply the coordinates by, for the logits' dot products with these functions."""
        return functions if self.basis is None else self.basis.T @ functions
