"""The default irrep verifier, which works in the coordinates of the irreps that the readout uses.

It starts from the network's distinct neurons, less their means. With each assigned to an irrep,

    logit(z) = sum over irreps of <C(x, y), rho(z)> + rest(z),

where the small matrix C is affine in that irrep's neurons. Split C into rho(x) F rho(y) and an error E. With
w = x^-1 z y^-1, the correct logit then beats z's by at least

    sum over irreps of ( <F, 1 - rho(w)> + <E, rho(xy) - rho(z)> )  -  a bound on rest(z) - rest(xy).

The term in E is bounded from its parts along rho(xy) and across it, and from the character of w. That holds for
any assignment and any F. The w are sorted by the first term into a few bands, and each band is bounded as a whole.
"""

from dataclasses import dataclass

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import embedding

from mechgroup.analysis.rho_structure import fourier_matrices
from mechgroup.analysis.roles import Additive
from mechgroup.analysis.verifiers import rivals
from mechgroup.analysis.verifiers.distinct import Distinct
from mechgroup.analysis.verifiers.proof import Bounds, centred, others, row_ranges
from mechgroup.groups import Group, Irrep
from mechgroup.routes.shards import map_side_by_side

BANDS = 16
# Computing rivals stops at this share of brute force's multiply-adds.
BUDGET = 1 / 3
# The pairs on which F is fitted, and about as many on which the bound is tried out.
_SAMPLE = 512
# Added under a square root, so that rounding cannot make the root too small.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _IrrepTerm:
    """One irrep's neurons. C is their activations times `coefficients` plus `offset`, and `fit` is F."""

    irrep: Irrep
    neurons: slice
    coefficients: Float[Tensor, "count entry"]
    offset: Float[Tensor, " entry"]
    fit: Float[Tensor, "dim dim"]

    @property
    def gaps(self) -> Float[Tensor, " order"]:
        """<F, 1 - rho(w)> for each w."""
        return self.fit.trace() - self.irrep.matrices.flatten(1) @ self.fit.flatten()

    def error_parts(self, hidden: Float[Tensor, "pair neuron"], x: slice) -> Float[Tensor, "3 pair"]:
        """With E = t rho(xy) + E' and E' orthogonal to rho(xy): max(t, 0), max(-t, 0) and the norm of E'."""
        rho, dim = self.irrep.matrices, self.irrep.dim
        # Pairs go last, since sums along a short last axis are slow.
        entries = rearrange(rho, "z i j -> (i j) z").contiguous()
        left = rearrange(rho[x] @ self.fit, "x i j -> i 1 x j")
        fitted = (left @ rearrange(entries, "(j k) y -> k j y", j=dim)).view(dim**2, -1)
        error = torch.addmm(fitted, self.coefficients.T, hidden[:, self.neurons].T, beta=-1)
        error += self.offset[:, None]
        products = self.irrep.group.table[x].flatten().expand(dim**2, -1)
        along = entries.gather(1, products).mul_(error).sum(0) / dim
        across = (error.square_().sum(0) * (1 + _ROUNDING) - dim * along.square()).clamp(min=0).sqrt()
        return torch.stack([along.clamp(min=0), -along.clamp(max=0), across])

    @property
    def error_weights(self) -> Float[Tensor, "3 order"]:
        """For each w, the least that a unit of each of those parts adds to <E, rho(xy) - rho(z)>."""
        character, dim = self.irrep.character, self.irrep.dim
        sideways = (dim * (1 + _ROUNDING) - character.square() / dim).sqrt()
        return torch.stack([dim - character, character - dim, -sideways])


class _Structure:
    """The bound for each pair and each band of wrong answers. The neurons come in the order of their irreps."""

    def __init__(
        self, group: Group, network: Distinct, assignment: Int[Tensor, " neuron"], characters_only: bool
    ) -> None:
        self._group, self._network = group, network
        generator = torch.Generator().manual_seed(0)
        size = min(_SAMPLE, group.order**2)
        self._sampled = torch.randint(group.order, (2, size), generator=generator, device="cpu")
        sample = network.hidden(*self._sampled)
        self._mean = sample.mean(0)
        self._sample = sample - self._mean

        # Each irrep in use takes its part from the readout, and from what all pairs' logits have in common.
        self._rest = network.readout.clone()
        self._constant = network.readout @ self._mean + network.by_x.mean(0) + network.by_y.mean(0)
        ends = assignment.bincount().cumsum(0).tolist()
        self._terms = [
            self._take_term(irrep, slice(start, stop), characters_only)
            for irrep, start, stop in zip(group.irreps[1:], ends, ends[1:])
            if start < stop
        ]
        self._make_bands()
        self._bound_the_rest()

    def _take_term(self, irrep: Irrep, members: slice, characters_only: bool) -> _IrrepTerm:
        rho, (x, y) = irrep.matrices, self._sampled
        coefficients = fourier_matrices(irrep, self._network.readout[:, members]).mT.flatten(1)
        offset = fourier_matrices(irrep, self._constant[:, None]).mT.flatten()
        self._rest[:, members] -= rho.flatten(1) @ coefficients.T
        self._constant -= rho.flatten(1) @ offset
        sampled = (self._sample[:, members] @ coefficients + offset).view(-1, irrep.dim, irrep.dim)
        fit = (rho[x].mT @ sampled @ rho[y].mT).mean(0)
        if characters_only:
            fit = fit.diagonal().mean().expand(irrep.dim).diag()
        return _IrrepTerm(irrep, members, coefficients, offset, fit)

    def _make_bands(self) -> None:
        gaps = sum((term.gaps for term in self._terms), torch.zeros_like(self._constant))
        weights = torch.cat([gaps[None], *(term.error_weights for term in self._terms)])
        self.bands = _bands(gaps, self._group.identity)
        least = torch.stack([weights[:, band].amin(1) for band in self.bands], dim=1)
        self._band_gaps, self._band_weights = least[0], least[1:]
        # log sum exp(-margin) over a band is at most this, less the bound on its margins.
        self.band_mass = torch.stack([(gaps[band].min() - gaps[band]).logsumexp(0) for band in self.bands])

    def _bound_the_rest(self) -> None:
        # Cauchy-Schwarz covers the readout, with each neuron rescaled so that its two factors are of one size.
        # Any positive scales are sound, and the small constants only keep them finite.
        spread = self._sample.std(0) + 1e-3 * self._sample.std() + 1e-30
        self._balance = ((self._rest.norm(dim=0) + 1e-30) / spread).sqrt()
        self._rest_norm = (self._rest / self._balance).norm(dim=1).max()
        # Each of the two tables is bounded by its largest entry.
        by_x = self._network.by_x - self._network.by_x.mean(0) + self._constant
        by_y = self._network.by_y - self._network.by_y.mean(0)
        self._behind_x = by_x.amax(1, keepdim=True) - by_x
        self._behind_y = by_y.amax(1, keepdim=True) - by_y

    @property
    def cost_per_pair(self) -> int:
        """In multiply-adds."""
        return 5 * len(self._mean) + self._cost_of_terms + self._band_weights.numel() + 2 * len(self.bands)

    @property
    def setup_cost(self) -> int:
        """In multiply-adds, with the search for each neuron's irrep."""
        order, neurons = self._rest.shape
        sampling = 4 * neurons + self._cost_of_terms + sum(term.irrep.dim**3 for term in self._terms)
        return (neurons + 4) * order**2 + 2 * self._cost_of_terms * order + sampling * len(self._sample)

    @property
    def _cost_of_terms(self) -> int:
        return sum((len(term.coefficients) + term.irrep.dim + 3) * term.irrep.dim**2 for term in self._terms)

    def lower_bounds(self, x: slice) -> Float[Tensor, "pair band"]:
        """On the margins of the pairs with these x."""
        z = self._group.table[x]
        hidden = self._network.hidden(x, slice(None)).sub_(self._mean)
        slack = torch.linalg.vecdot(hidden, embedding(z, self._rest)) - self._network.error
        slack -= self._rest_norm * (hidden * self._balance).norm(dim=2)
        slack -= self._behind_x[x].gather(1, z) + self._behind_y.gather(1, z.T).T
        parts = [term.error_parts(hidden.flatten(0, 1), x) for term in self._terms]
        errors = torch.cat([slack.new_zeros(0, z.numel()), *parts])
        return (errors.T @ self._band_weights).add_(self._band_gaps).add_(slack.reshape(-1, 1))


def coordinate_bounds(
    group: Group,
    network: Additive,
    assignment: Int[Tensor, " neuron"] | None = None,
    characters_only: bool = False,
    with_rivals: bool = True,
) -> Bounds:
    """`assignment` is each neuron's irrep, or 0 for none. By default it is the main one in its readout."""
    distinct, order = Distinct.of(centred(network)), group.order
    budget = BUDGET * network.left.shape[1] * order**3
    main = group.irreps.energy(distinct.readout).argmax(0)
    chosen = main if assignment is None else assignment[distinct.neurons]
    chosen, by_irrep = chosen.sort(stable=True)
    distinct = distinct.reordered(by_irrep)
    structure = _Structure(group, distinct, chosen, characters_only)
    spent = distinct.multiply_adds + structure.setup_cost

    # The first rows show whether the structure is worth following.
    first = min(max(_SAMPLE // order, 1), order)
    pieces = [structure.lower_bounds(slice(0, first))]
    spent += structure.cost_per_pair * len(pieces[0])
    to_come = structure.cost_per_pair * (order - first) * order
    if with_rivals and not characters_only:
        for_rivals = rivals.prices(distinct, pieces[0] <= 0, structure.bands).sum() * order / first
        whole = rivals.cost_of_every_logit(group, distinct)
        if for_rivals and whole < to_come + for_rivals and spent + whole <= budget:
            return rivals.every_logit(group, distinct, spent)

    pieces += map_side_by_side(structure.lower_bounds, row_ranges(order, len(distinct.neurons), first))
    spent += to_come
    lower = torch.cat(pieces)
    log_odds = structure.band_mass - lower
    if with_rivals:
        spent += rivals.compute_rivals(group, distinct, structure.bands, lower, log_odds, budget - spent)
    return Bounds(lower.amin(1), log_odds.logsumexp(1), spent)


def _bands(gaps: Float[Tensor, " order"], identity: int) -> list[Int[Tensor, " _size"]]:
    """The wrong answers from closest to farthest, in bands that grow geometrically."""
    ranked = gaps.argsort(stable=True)
    ranked = ranked[others(len(gaps), identity)[ranked]]
    ends = (len(ranked) ** torch.linspace(0, 1, BANDS + 1, device="cpu")[:-1]).round().long().unique()
    return [band for band in ranked.tensor_split(ends.tolist()) if len(band)]
