"""What the logits have in common across the pairs with one answer."""

import math
from dataclasses import dataclass
from numbers import Integral

import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from mechgroup.analysis.readout import Coordinates, Readout, map_logits
from mechgroup.analysis.roles import Additive
from mechgroup.analysis.tasks import require_product
from mechgroup.groups import Subspace
from mechgroup.groups.theory.pair_subspace import sum_by_element
from mechgroup.run import Run
from mechgroup.run.memory import once
from mechgroup_hooks import Edit, NotFinite, cross_entropy, device_of, evaluating, visit
from mechgroup_hooks.metrics import loss_and_margin
from mechgroup_hooks.passes import PIECE_SIZE
from mechgroup_hooks.scoring import score_piece

# What a recipe looks at where a sample serves as well as the table. It is every pair up to order 128.
SAMPLE = 2**14


class Spread:
    """Adds up how the logits vary, piece by piece. Each figure is a mean over pairs and outputs."""

    def __init__(self, coordinates: Coordinates) -> None:
        self._coordinates, self._order = coordinates, coordinates.run.group.order
        self._averaging = coordinates.of_functions(
            torch.ones(self._order, 1, device="cpu").double() / self._order
        )
        self._pairs, self._square, self._of_row_means = 0, 0.0, 0.0
        self._sum = torch.zeros(coordinates.count, dtype=torch.float64, device="cpu")

    def add(self, x: Float[Tensor, "batch coordinate"]) -> None:
        self._pairs += len(x)
        self._square += torch.linalg.vector_norm(x, dim=1).double().square().sum().item() / self._order
        self._of_row_means += (x @ self._averaging.to(x)).double().square().sum().item()
        self._sum += x.sum(0)

    @property
    def _by_output(self) -> Float[Tensor, " order"]:
        return self._coordinates.logits(self._sum)

    @property
    def variance(self) -> float:
        return self._square / self._pairs - (self._by_output.mean().item() / self._pairs) ** 2

    @property
    def centred(self) -> float:
        """The mean square once each pair's logits are centred, since softmax ignores their mean."""
        return (self._square - self._of_row_means) / self._pairs

    @property
    def varying(self) -> float:
        """The same, less what all pairs have in common, which a constant would explain."""
        varying = self.centred - (self._by_output / self._pairs).var(correction=0).item()
        return varying if varying > 1e-6 * self._square / self._pairs else 0.0  # The rest is rounding.

    def share_explained(self, own: Float[Tensor, " count"], ideal: Float[Tensor, " count"]) -> float:
        """By a sum of orthonormal formulas, given the logits' `own` coordinates along them and the sum's."""
        return (ideal @ (2 * own - ideal)).item() / self.varying if self.varying else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class AnswerSums:
    """The logits summed over the pairs with each answer, and divided by the order.

    Attributes:
        run: The run.
        from_train: Over the pairs that it has trained on.
        from_test: Over the others.
    """

    run: Run
    from_train: Float[Tensor, "answer output"]
    from_test: Float[Tensor, "answer output"]

    @classmethod
    def of(cls, run: Run, *edits: Edit) -> "AnswerSums":
        """The edits may act on anything up to the neurons."""
        readout = Readout.of(run)
        if readout is None:
            return LogitSummary.of(run, *edits)
        order, bags = run.group.order, _bags(run)
        sums = readout.matrix.new_zeros(2 * order, len(readout.matrix), dtype=torch.float64)

        def add(rows: slice, neurons: Tensor) -> None:
            sums.add_(sum_by_element(neurons, bags[rows], 2 * order))

        with run.edited(*edits):
            visit(run.model, run.task, add, readout.site)
        of_logits = (
            sums @ readout.matrix.double()
            + bags.bincount(minlength=2 * order)[:, None] * readout.bias.double()
        )
        if not of_logits.isfinite().all():
            raise NotFinite(run.model)
        return AnswerSums(run, *(of_logits / order).split(order))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.run!r})"

    @property
    def by_answer(self) -> Float[Tensor, "answer output"]:
        """The two tables together. For the product, it is the mean logits of the pairs with each answer."""
        return self.from_train + self.from_test

    def character_coefficients(self) -> Float[Tensor, " irrep"]:
        """The logits' coordinate along each chi(answer c^-1), with that scaled to mean square 1."""
        return self._coefficients(self.by_answer)

    def _coefficients(self, sums: Float[Tensor, "answer output"]) -> Float[Tensor, " irrep"]:
        group = self.run.group
        by_quotient = sums.gather(0, group.table).mean(1)
        characters = torch.stack([irrep.character for irrep in group.irreps])
        return characters @ by_quotient / (group.order * characters.square().sum(1)).sqrt()

    def carried_to_test(self, key: Subspace) -> float:
        """Whether the key characters are in the logits of test pairs too.

        Args:
            key: The key irreps, as from `mg.key_irreps`.

        Returns:
            How strong their fitted sum is there: 1 if as on all pairs, and 0 for a lookup table.

        Example:
            >>> run = mg.load("a5-mlp")
            >>> summary, key = mg.analysis.LogitSummary.of(run), mg.key_irreps(run)
            >>> summary.carried_to_test(key) > 0.9
            True
        """
        chosen = self._indices(key)
        overall = self.character_coefficients()[chosen]
        on_test = self._coefficients(self.from_test)[chosen] / self.run.task.test_mask.double().mean()
        return (on_test @ overall / overall.square().sum()).item()

    def _indices(self, key: Subspace) -> list[int]:
        return [self.run.group.irreps.index(irrep) for irrep in key.irreps or ()]

    def restricted_loss(self, key: Subspace, memorised: bool = False) -> float:
        """The loss with only the key functions of the answer, and the mean, left in the logits. This reads the answer.

        Args:
            key: The key irreps, as from `mg.key_irreps`.
            memorised: Give the control: the same for a lookup table, which has these logits on training pairs and
                zeros elsewhere.

        Returns:
            The loss on all pairs, in nats.

        Example:
            >>> run = mg.load("a5-mlp")
            >>> summary, key = mg.analysis.LogitSummary.of(run), mg.key_irreps(run)
            >>> summary.restricted_loss(key) < summary.restricted_loss(key, memorised=True)
            True
        """
        space = key | self.run.group.subspace("trivial")
        return self.loss_of(self.fitted(space, self.from_train if memorised else self.by_answer))

    @property
    def frequency(self) -> Float[Tensor, " answer"]:
        """How common each answer is, where 1 is the average."""
        order = self.run.group.order
        return self.run.task.labels.bincount(minlength=order).double() / order

    def fitted(self, space: Subspace, sums: Float[Tensor, "answer output"]) -> Float[Tensor, "answer output"]:
        """The logits in a space of functions of the answer that best fit one of the tables, over all the pairs."""
        basis = space.basis
        return basis @ (
            torch.linalg.pinv(basis.T * self.frequency @ basis, hermitian=True) @ (basis.T @ sums)
        )

    def loss_of(self, logits: Float[Tensor, "answer output"]) -> float:
        """The loss on all pairs, if each had the logits of its answer."""
        return (cross_entropy(logits, torch.arange(len(logits), device="cpu")) * self.frequency).mean().item()


def _bags(run: Run) -> Int[Tensor, " pair"]:
    """A training pair's answer, or the order plus a test pair's."""
    return run.task.labels + run.group.order * run.task.test_mask


@dataclass(frozen=True, eq=False, repr=False)
class LogitSummary(AnswerSums):
    """One pass over the logits: their sums over the pairs with each answer, and how much they vary in all.

    Attributes:
        run: The run.
        from_train: The logits summed over the training pairs with each answer, and divided by the order.
        from_test: The same over the test pairs.
        spread: Their variance, with and without what softmax ignores.

    Example:
        >>> run = mg.load("a5-mlp")
        >>> mg.analysis.LogitSummary.of(run).explained(mg.key_irreps(run)) > 0.25
        True
    """

    spread: Spread

    @classmethod
    @once
    def of(cls, run: Run, *edits: Edit) -> "LogitSummary":
        """The summary of a run's logits.

        Args:
            run: The run.
            *edits: Edits of its embeddings or its neurons.

        Returns:
            The summary.

        Example:
            >>> summary = mg.analysis.LogitSummary.of(mg.load("a5-mlp"))
            >>> summary.similarities().shape
            torch.Size([5])
        """
        order, coordinates = run.group.order, Coordinates.of(run)
        spread, bags = Spread(coordinates), _bags(run)
        sums = torch.zeros(2 * order, coordinates.count, dtype=torch.float64, device="cpu")

        def add(rows: slice, x: Tensor) -> None:
            spread.add(x)
            sums.add_(sum_by_element(x, bags[rows], 2 * order))

        coordinates.visit(add, *edits)
        if not math.isfinite(spread.centred):
            raise NotFinite(run.model)
        from_train, from_test = coordinates.logits(sums / order).split(order)
        return cls(run, from_train, from_test, spread)

    def similarities(self) -> Float[Tensor, " irrep"]:
        """Chughtai's logit similarity.

        Returns:
            For each irrep, the cosine between the centred logits and its character at a b c^-1.

        Example:
            >>> run = mg.load("a5-mlp")
            >>> summary, key = mg.analysis.LogitSummary.of(run), mg.key_irreps(run)
            >>> summary.similarities().shape
            torch.Size([5])
        """
        cosines = self.character_coefficients() / max(self.spread.centred, 1e-300) ** 0.5
        cosines[0] = 0  # Centring removes the trivial character.
        return cosines

    def explained(self, key: Subspace) -> float:
        """How much of the logits the key characters are, by Chughtai's measure.

        Args:
            key: The key irreps, as from `mg.key_irreps`.

        Returns:
            The share of the variance that they explain, once each pair's logits are centred.

        Example:
            >>> run = mg.load("a5-mlp")
            >>> summary, key = mg.analysis.LogitSummary.of(run), mg.key_irreps(run)
            >>> summary.explained(key) > 0.25
            True
        """
        return self.similarities()[self._indices(key)].square().sum().item()

    def cosine_fit(self, key: Subspace) -> float:
        """The same by Nanda's measure, which does not centre each pair's logits.

        Args:
            key: The key irreps, as from `mg.key_irreps`.

        Returns:
            The share of the variance that an intercept and the key characters explain.

        Example:
            >>> run = mg.load("a5-mlp")
            >>> summary, key = mg.analysis.LogitSummary.of(run), mg.key_irreps(run)
            >>> summary.cosine_fit(key) > 0.25
            True
        """
        coefficients = self.character_coefficients()[self._indices(key)]
        return coefficients.square().sum().item() / max(self.spread.variance, 1e-300)


def loss_without(run: Run, part: Float[Tensor, "answer output"], chosen: Bool[Tensor, " pair"]) -> float:
    """The loss on the chosen pairs, with a function of the answer taken from their logits."""
    single = part.float()

    def total(rows: Tensor, logits: Tensor) -> float:
        labels = run.task.labels[rows]
        removed = (part if logits.dtype == part.dtype else single).index_select(0, labels).to(logits.device)
        logits = logits.to(removed)
        logits[:, : len(part)].sub_(removed)
        return loss_and_margin(logits, labels.to(logits.device))[0].sum().item()

    return math.fsum(map_logits(run, total, chosen)) / int(chosen.sum())


def sample_of_pairs(
    run: Run, size: int | None, among: Bool[Tensor, " pair"] | None = None
) -> Bool[Tensor, " pair"]:
    """A random sample, which is the same every time. Without a size it is all of them."""
    if size is not None and (isinstance(size, bool) or not isinstance(size, Integral) or size < 1):
        raise ValueError(f"pairs is a number of pairs, 1 or more, or None for all of them; not {size!r}.")
    chosen = torch.ones_like(run.task.train_mask) if among is None else among.clone()
    places = torch.randperm(int(chosen.sum()), generator=torch.Generator().manual_seed(0), device="cpu")
    return chosen if size is None else chosen.masked_scatter(chosen, places < size)


@torch.no_grad()
def scores_on(run: Run, chosen: Bool[Tensor, " pair"], *edits: Edit) -> pd.DataFrame:
    """Each pair's loss and accuracy, by the plain forward pass. For a few pairs, and edits that do not pool them."""
    pieces = chosen.nonzero().flatten().split(max(PIECE_SIZE // run.group.order, 1))
    with run.edited(*edits), evaluating(run.model):
        scored = [
            score_piece(run.model(run.task.inputs[rows].to(device_of(run.model))), run.task.labels[rows])
            for rows in pieces
        ]
    loss, _, correct = map(torch.cat, zip(*scored))
    if not loss.isfinite().all():
        raise NotFinite(run.model)
    return pd.DataFrame({"accuracy": correct.double().numpy(), "loss": loss.numpy()})


def margins_of(run: Run, chosen: Bool[Tensor, " pair"]) -> Float[Tensor, " chosen"]:
    """The right answer's logit less the best wrong one's."""

    def margins(rows: Tensor, logits: Tensor) -> Tensor:
        return loss_and_margin(logits, run.task.labels[rows].to(logits.device))[1]

    return torch.cat(map_logits(run, margins, chosen))


def bi_equivariant_share(run: Run) -> float:
    """The share of the centred logits' variance that a function of x^-1 z y^-1 explains.

    Args:
        run: A run on the group's product.

    Returns:
        The share, which is 1 for an exact rho-set circuit.

    Example:
        >>> mg.analysis.bi_equivariant_share(mg.load("s5-memoriser")) < 0.05
        True
    """
    require_product(run.task)
    order, table = run.group.order, run.group.table
    by_y = table.T.contiguous()
    sums, total = (
        torch.zeros(order, dtype=torch.float64, device="cpu"),
        torch.zeros((), dtype=torch.float64, device="cpu"),
    )

    def add(rows: slice, logits: Tensor) -> None:
        logits = logits[:, :order].cpu().float()
        for x, of_x in enumerate(logits.unflatten(0, (-1, order)), start=rows.start // order):
            of_x = of_x - of_x.mean(1, keepdim=True)
            total.add_(torch.linalg.vector_norm(of_x, dim=1).double().square().sum())
            by_quotient = of_x.gather(1, by_y).sum(0)  # For each u, the sum over y of the logit of uy.
            sums.add_(by_quotient[table[x]])

    visit(run.model, run.task, add)
    return (sums.square().sum() / order**2 / total.clamp(min=1e-300)).item()


def variance_explained(run: Run, other: Run) -> float:
    """1 less the squared distance between two MLPs' logits, relative to the first's. A constant explains 0."""
    network, ideal = Additive.of(run), Additive.of(other)
    variance = LogitSummary.of(run).spread.varying
    if not (variance and ideal.readout.any()):
        return 0.0
    return 1 - LogitSummary.of(network.minus(ideal).trimmed().as_run(run)).spread.varying / variance
