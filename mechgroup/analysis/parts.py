"""Divide a network among the irreps that it reads, so that each part can be kept alone or removed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import torch
from scipy import special

from mechgroup.analysis.fourier import block_shares
from mechgroup.analysis.representations import main_irrep, neuron_irreps
from mechgroup.analysis.roles import NotApplicable, above_chance, last_position, roles, site_moments, weight
from mechgroup.analysis.tasks import keeps_irreps
from mechgroup.groups import Irrep
from mechgroup.run import Run
from mechgroup.run.memory import once
from mechgroup.run.seen import by_guessing
from mechgroup_hooks import Edit, ablate, keep

# Random weights put a neuron in an irrep no more often than this.
_BY_CHANCE = 1e-3
# Whatever a neuron reads, it is dead if its output varies by less than this share of the most active one's.
_SILENT = 1e-3


@dataclass(frozen=True, eq=False)
class NeuronParts:
    """A part is the neurons that lie mostly in one irrep. A removed neuron is held at its mean."""

    run: Run
    # By neuron: whether it is live, its largest irrep as `main`, and that again as `irrep` if it lies there.
    neurons: pd.DataFrame

    @classmethod
    @once
    def of(cls, run: Run) -> "NeuronParts":
        table = neuron_irreps(run)
        if not keeps_irreps(run.task) and roles(run).linear_readout:
            # The inputs' irreps are not the answer's here, so a neuron goes by the irrep that it writes.
            index, share, _ = main_irrep(run.group, run.group.irreps.energy(weight(run, roles(run).readout)))
            table["irrep"], table["share"] = [run.group.irreps[k].name for k in index.tolist()], share.numpy()
        elif not roles(run).additive:  # Such neurons also read functions of a b^-1, which blocks include.
            table[["irrep", "share"]] = block_shares(run, roles(run).pre)
        site = roles(run).neurons
        spread = site_moments(run, site).variance.clamp(min=0).sqrt()
        table["live"] &= (spread > _SILENT * spread.max()).numpy()
        least = {irrep.name: _least_share(irrep) for irrep in run.group.irreps[1:]}
        belongs = table.live & (table.share >= table.irrep.map(least))
        # A few of a memoriser's neurons fall in a large irrep, among many that only lean towards it.
        belongs &= table.irrep.map(belongs[table.live].groupby(table.irrep).mean()) >= 0.5
        return cls(
            run, pd.DataFrame({"live": table.live, "main": table.irrep, "irrep": table.irrep.where(belongs)})
        )

    @property
    def irreps(self) -> list[Irrep]:
        names = set(self.neurons.irrep)
        return [irrep for irrep in self.run.group.irreps if irrep.name in names]

    def members(self, irreps: Iterable[Irrep]) -> list[int]:
        return self.neurons.index[self.neurons.irrep.isin([irrep.name for irrep in irreps])].tolist()

    def only(self, irreps: Iterable[Irrep]) -> list[Edit]:
        return self._removing(self.neurons.index.difference(self.members(irreps)).tolist())

    def without(self, irreps: Iterable[Irrep]) -> list[Edit]:
        return self._removing(self.members(irreps))

    def _removing(self, neurons: list[int]) -> list[Edit]:
        site = roles(self.run).neurons
        return (
            [ablate(site, neurons=neurons, to="mean", pos=last_position(self.run, site))] if neurons else []
        )


def _least_share(irrep: Irrep) -> float:
    """Over half the way from chance to 1, and more than a random function has in this irrep."""
    rest = irrep.group.order - 1 - irrep.rank
    halfway = (1 + irrep.rank / irrep.group.order) / 2
    # Each side has `rank` coordinates in the irrep and `rest` outside it, so the share has a beta distribution.
    return max(halfway, special.betainccinv(irrep.rank, rest, _BY_CHANCE)) if rest else halfway


@dataclass(frozen=True, eq=False)
class EmbeddingParts:
    """A part is what the embeddings hold of one irrep: for models whose neurons are unknown, or do not divide."""

    run: Run
    irreps: list[Irrep]

    @classmethod
    @once
    def of(cls, run: Run) -> "EmbeddingParts":
        """It has no parts unless the embeddings lie in few irreps, by the measure of Chughtai's claim C2."""
        irreps = run.group.irreps
        energy = sum(irreps.energy(weight(run, site)).sum(1)[1:] for site in embeddings(run))
        assert isinstance(energy, torch.Tensor)
        shares = energy / energy.sum().clamp(min=1e-300)
        even = torch.tensor([irrep.rank for irrep in irreps[1:]], device="cpu") / (run.group.order - 1)
        used = shares >= even / 2
        is_sparse = not used.all() and above_chance(shares[used].sum(), even[used].sum()) >= 0.8
        return cls(run, [irrep for irrep, chosen in zip(irreps[1:], used) if chosen and is_sparse])

    def members(self, irreps: Iterable[Irrep]) -> list[int]:
        return []

    def only(self, irreps: Iterable[Irrep]) -> list[Edit]:
        space = self.run.group.subspace([self.run.group.irreps[0], *irreps])
        return [keep(site, space) for site in embeddings(self.run)]

    def without(self, irreps: Iterable[Irrep]) -> list[Edit]:
        space = self.run.group.subspace(list(irreps))
        return [ablate(site, space) for site in embeddings(self.run)]


Parts = NeuronParts | EmbeddingParts


def embeddings(run: Run) -> list[str]:
    """The weights that hold the two inputs: one, if they share it."""
    return list(dict.fromkeys([roles(run).left, roles(run).right]))


@once
def divide(run: Run) -> Parts:
    """By neurons, unless their parts together lose half of the lead over guessing and the embeddings' do better."""
    try:
        by_neuron = NeuronParts.of(run)
    except NotApplicable:
        return EmbeddingParts.of(run)
    with suppress(NotApplicable):
        guessing = by_guessing(run.task.labels)
        if (kept := _accuracy(by_neuron)) < (run.evaluate().accuracy["all"] + guessing) / 2:
            by_embedding = EmbeddingParts.of(run)
            if by_embedding.irreps and _accuracy(by_embedding) > kept:
                return by_embedding
    return by_neuron


def _accuracy(parts: Parts) -> float:
    return float(_scores_with_only(parts.run, type(parts), tuple(parts.irreps)).accuracy["all"])


def scores_with_only(run: Run, irreps: tuple[Irrep, ...]) -> pd.DataFrame:
    """Loss and accuracy with these irreps' parts of the network, and nothing else."""
    return _scores_with_only(run, type(divide(run)), irreps)


@once
def _scores_with_only(run: Run, kind: type[Parts], irreps: tuple[Irrep, ...]) -> pd.DataFrame:
    return run.evaluate(*kind.of(run).only(irreps))
