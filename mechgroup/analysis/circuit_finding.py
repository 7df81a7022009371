"""A network's circuits: the parts that each compute the answer in one irrep, checked by ablation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Bool, Int
from scipy import special
from torch import Tensor

from mechgroup.analysis.clock_pizza import ByDistance, is_cyclic
from mechgroup.analysis.coset_structure import Cosets, cosets
from mechgroup.analysis.logits import LogitSummary
from mechgroup.analysis.parts import EmbeddingParts, NeuronParts, Parts, divide, scores_with_only
from mechgroup.analysis.quotients import Quotient, subgroup_name
from mechgroup.analysis.readout import Ablated, Readout
from mechgroup.analysis.rho_circuits import Circuit
from mechgroup.analysis.rho_structure import RhoSets, rho_sets
from mechgroup.analysis.roles import NotApplicable, roles
from mechgroup.analysis.tasks import fair_tests, require_product, with_true_answers
from mechgroup.groups import Irrep
from mechgroup.run import Run
from mechgroup.run.memory import once, remembering
from mechgroup.run.outcome import SOLVED
from mechgroup.run.seen import by_guessing
from mechgroup_hooks import Edit, check_unedited, score, visit
from mechgroup_hooks.scoring import splits

# A formula names a circuit if it explains this share of its logits, and the other formula no more than this share
# of that. The two explain 81% of each other, so this is halfway from there to all.
_NAMED = 0.9
# A part counts as a circuit if guessing would do as well as it does alone with no more than this chance.
_BY_CHANCE = 1e-4


class Effect(NamedTuple):
    """What ablations show of some parts of a network.

    Attributes:
        accuracy_alone: With the rest removed.
        accuracy_without: With these removed.
        right_alone: With the rest removed, how often the answer's image in their irreps' quotient is right.
    """

    accuracy_alone: float
    accuracy_without: float
    right_alone: float


@dataclass(frozen=True, eq=False)
class FoundCircuit:
    """One circuit.

    Attributes:
        irrep: The irrep that it reads.
        members: Its neurons, or none if it was found in the embeddings.
        effect: What ablations show of it.
        kind: As in `mg.circuits`.
        subgroup: What the subgroup is isomorphic to on whose cosets its neurons are constant, if there is one.
        points: How many cosets that has.
        copies: Its rho-set circuits, strays aside.
        fits: On a cyclic group, with this frequency alone: the share of the logits' variance that each formula
            explains.
    """

    irrep: Irrep
    members: list[int]
    effect: Effect
    kind: str
    subgroup: str | None
    points: int
    copies: list[Circuit]
    fits: dict[str, float]

    @property
    def coverage(self) -> float | None:
        return max((copy.coverage for copy in self.copies), default=None)


class Circuitry:
    """Everything that is found out about a run's circuits. Each step is taken once, when it is needed."""

    def __init__(self, run: Run) -> None:
        self.run = with_true_answers(run)
        self.accuracy = self.run.evaluate().accuracy
        self._effects: dict[tuple[Irrep, ...], Effect] = {}
        self.has_noise = self.run is not run
        # Against the labels that it was trained on.
        self.fit = (run.evaluate().accuracy if self.has_noise else self.accuracy).get("train", 0.0)
        # Until a network generalises, what it gets right of its training pairs shows nothing.
        self.split = "test" if self.accuracy.get("test", 1) < SOLVED else "all"
        fair = fair_tests(self.run.task)
        if self.split == "test" and not fair.any() and "train" in self.accuracy:
            self.split = "train"
        self.memorises = self.split == "test" and self.fit >= max(0.5, 2 * self._accuracy_on(fair))

    def _accuracy_on(self, rows: Bool[Tensor, " pair"]) -> float:
        if torch.equal(rows, self.run.task.test_mask) or not rows.any():
            return self.accuracy["test"]
        return score(self.run.model, self.run.task).correct[rows].double().mean().item()

    @cached_property
    def logits(self) -> LogitSummary:
        return LogitSummary.of(self.run)

    @cached_property
    def parts(self) -> Parts:
        return divide(self.run)

    @property
    def _may_have_circuits(self) -> bool:
        return not self.memorises and self.run.group.order > 1

    @cached_property
    def obstacle(self) -> str | None:
        """Why the circuits cannot be located, if the network may have some and does not divide into parts."""
        try:
            if self._may_have_circuits:
                divide(self.run)
        except NotApplicable as error:
            return str(error)
        return None

    @cached_property
    def irreps(self) -> list[Irrep]:
        """Those whose part of the network is a circuit."""
        if not self._may_have_circuits or self.obstacle:
            return []
        self.effects([[irrep] for irrep in self.parts.irreps])  # In one pass.
        found = [irrep for irrep in self.parts.irreps if self._works_alone(irrep)]
        # On training pairs a memoriser's parts beat guessing too, so there they have to do the whole job.
        if (
            found
            and self.split == "train"
            and self.effect(found).accuracy_alone < SOLVED * self.accuracy["train"]
        ):
            return []
        return found

    @cached_property
    def circuits(self) -> list[FoundCircuit]:
        """The most needed first."""
        found = [self._identify(irrep, self.effect([irrep])) for irrep in self.irreps]
        return sorted(found, key=lambda circuit: (circuit.effect.accuracy_without, -len(circuit.members)))

    @cached_property
    def accuracy_together(self) -> float:
        """With the circuits and nothing else."""
        return float(scores_with_only(self.run, tuple(self.irreps)).accuracy[self.split])

    @property
    def accounts_for_most(self) -> bool:
        """Whether the circuits together give at least half of the network's accuracy."""
        return bool(self.irreps) and self.accuracy_together >= self.accuracy[self.split] / 2

    @cached_property
    def _rows(self) -> Bool[Tensor, " pair"]:
        return splits(self.run.model, self.run.task)[self.split]

    @cached_property
    def _answers(self) -> Int[Tensor, " row"]:
        return self.run.task.labels[self._rows]

    def effect(self, irreps: Sequence[Irrep]) -> Effect:
        return self.effects([irreps])[0]

    def effects(self, wanted: Sequence[Sequence[Irrep]]) -> list[Effect]:
        """For each of some sets of irreps. It is cheaper to ask for them together."""
        new = [tuple(irreps) for irreps in wanted if tuple(irreps) not in self._effects]
        for irreps, (guesses, right_without) in zip(new, self._ablations(new)):
            self._effects[irreps] = Effect(
                accuracy_alone=(guesses == self._answers).double().mean().item(),
                accuracy_without=right_without.double().mean().item(),
                right_alone=self._share_right(guesses, Quotient.of(irreps).image),
            )
        return [self._effects[tuple(irreps)] for irreps in wanted]

    def _ablations(self, wanted: list[tuple[Irrep, ...]]) -> Iterator[Ablated]:
        if not wanted:
            return
        parts, readout = self.parts, Readout.of(self.run)
        if readout and isinstance(parts, NeuronParts) and self.run.task.train_mask.any():
            yield from readout.ablations([parts.members(irreps) for irreps in wanted], self._rows)
            return
        for irreps in wanted:
            yield Ablated(
                self._guesses(parts.only(irreps)), self._guesses(parts.without(irreps)) == self._answers
            )

    def _guesses(self, edits: list[Edit]) -> Int[Tensor, " row"]:
        model, pieces = self.run.model, []
        with self.run.edited(*edits):
            visit(model, self.run.task, lambda _, logits: pieces.append(logits.argmax(1).cpu()))
        return torch.cat(pieces)[self._rows]

    def _share_right(self, guesses: Int[Tensor, " row"], image: Int[Tensor, " order"]) -> float:
        is_element = guesses < len(image)  # A model may have further outputs, such as "=".
        right = is_element & (image[guesses.long() * is_element] == image[self._answers])
        return right.double().mean().item()

    @cached_property
    def _guesses_without_neurons(self) -> Int[Tensor, " row"]:
        return self._guesses(self.parts.only([]))

    def _works_alone(self, irrep: Irrep) -> bool:
        image, baseline = Quotient.of([irrep]).image, 0.0
        if isinstance(self.parts, NeuronParts) and not roles(self.run).additive:
            # What goes round the neurons may get some answers right by itself.
            baseline = self._share_right(self._guesses_without_neurons, image)
        return self.beats_chance(self.effect([irrep]).right_alone, image, baseline)

    def beats_chance(self, right: float, image: Tensor, baseline: float = 0) -> bool:
        """Whether that share of right answers is more than always guessing the commonest image, or a baseline, gives."""
        answers = image[self._answers]
        chance = max(by_guessing(answers), baseline)
        tail = special.bdtrc(round(right * len(answers)) - 1, len(answers), chance)
        return bool(tail < _BY_CHANCE or (chance < right == 1 and self.split != "test"))

    def _identify(self, irrep: Irrep, effect: Effect) -> FoundCircuit:
        group, members = self.run.group, self.parts.members([irrep])
        copies, kernel = self._copies(irrep, members), Quotient.of([irrep]).kernel
        if copies:
            stabiliser = torch.from_numpy(group.cayley.closure(copies[0].stabiliser))
        else:
            stabiliser = self._commonest_subgroup(members, default=kernel)
        fits = self._fits(irrep)
        if irrep.dim == 1:
            kind = "sign"
        elif formula := _named_formula(fits):
            kind = formula
        elif fits and max(fits.values()) < 1 - _NAMED and self._is_double(irrep):
            kind = "accompanying"
        elif copies:
            kind = "rho-set"
        elif stabiliser.sum() > kernel.sum():
            kind = "coset"
        else:
            kind = "frequency" if irrep.dim == 2 else "irrep"
        subgroup = subgroup_name(group, stabiliser) if stabiliser.sum() > 1 else None
        points = group.order // int(stabiliser.sum())
        return FoundCircuit(irrep, members, effect, kind, subgroup, points, copies, fits)

    def _is_double(self, irrep: Irrep) -> bool:
        """Whether its frequency is twice another circuit's."""
        squares = self.run.group.table.diagonal()
        others = [other for other in self.irreps if other is not irrep]
        return any(torch.allclose(other.character[squares], irrep.character) for other in others)

    def _copies(self, irrep: Irrep, members: list[int]) -> list[Circuit]:
        """The irrep's rho-set circuits on sets of one size, fullest first, if they hold most of its neurons."""
        found = self._rho_sets.circuits if self._rho_sets else []
        circuits = [circuit for circuit in found if circuit.irrep is irrep and not circuit.is_stray]
        circuits.sort(key=lambda circuit: (-circuit.coverage, -len(circuit.neurons)))
        circuits = [circuit for circuit in circuits if len(circuit.points) == len(circuits[0].points)]
        inside = {neuron for circuit in circuits for neuron in circuit.neurons.tolist()}
        return circuits if 2 * len(inside.intersection(members)) > len(members) else []

    def _commonest_subgroup(self, members: list[int], default: Tensor) -> Tensor:
        if self._cosets is None or not members:
            return default
        subgroups = [self._cosets.left[neuron] for neuron in members]
        [(first, count)] = Counter(h and h.conjugates[0] for h in subgroups).most_common(1)
        if first is None or 2 * count <= len(members):
            return default
        return torch.isin(torch.arange(len(default), device="cpu"), first.elements)

    def _fits(self, irrep: Irrep) -> dict[str, float]:
        """With only this frequency in the embeddings, as Zhong does it.

        Its neurons would not do: in a pizza they also read twice the frequency, which hides the pizza's shape.
        """
        if irrep.dim == 1 or not (is_cyclic(self.run.group) and self.run.task.is_product):
            return {}
        try:
            logits = ByDistance.of(self.run, [irrep], *EmbeddingParts(self.run, [irrep]).only([irrep]))
        except NotApplicable:
            return {}
        return {name: max(r, 0) ** 2 for name, r in logits.correlations(irrep, logits.spread.varying).items()}

    @cached_property
    def _rho_sets(self) -> RhoSets | None:
        with suppress(NotApplicable):
            require_product(self.run.task)
            return rho_sets(self.run)
        return None

    @cached_property
    def _cosets(self) -> Cosets | None:
        with suppress(NotApplicable):
            return cosets(self.run)
        return None

    def table(self) -> pd.DataFrame:
        rows = [
            (
                circuit.irrep.name,
                circuit.kind,
                len(circuit.members) or None,
                circuit.subgroup,
                None if circuit.coverage is None else circuit.coverage == 1,
                circuit.effect.accuracy_alone,
                circuit.effect.accuracy_without,
                Quotient.of([circuit.irrep]).name,
                circuit.effect.right_alone,
                circuit.members,
            )
            for circuit in self.circuits
        ]
        table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS).rename_axis("circuit")
        table.attrs["pairs"] = self.split
        return table


def _named_formula(fits: dict[str, float]) -> str | None:
    for name, fit in fits.items():
        if fit >= _NAMED and min(fits.values()) <= _NAMED * fit:
            return name
    return None


_COLUMNS = {
    "irrep": object,
    "kind": object,
    "neurons": "Int64",
    "subgroup": object,
    "complete": "boolean",
    "accuracy_alone": float,
    "accuracy_without": float,
    "quotient": object,
    "quotient_accuracy": float,
    "members": object,
}


@once
def circuitry_of(run: Run) -> Circuitry:
    return Circuitry(run)


def circuits(run: Run) -> pd.DataFrame:
    """The network's circuits. A circuit is the neurons that read one irrep, if alone they do better than guessing.

    Where the neurons are unknown, or do not divide by irrep, it is what the embeddings hold of one irrep.
    A network that memorises, or is untrained, has none.

    Args:
        run: The run. With several hidden layers it is the last, or the one chosen by `run.with_roles`.

    Returns:
        A row for each, the most needed first. `kind` is "sign", "clock", "pizza", "accompanying", "rho-set" or
        "coset", and otherwise "frequency" or "irrep". `neurons` counts its neurons, and `members` lists them. They are
        constant on the cosets of `subgroup`. A rho-set circuit is `complete` if every pair of points has a neuron.
        `accuracy_alone` holds all other neurons at their means, and `accuracy_without` these. The irrep sees only
        the answer's image in `quotient`, which the circuit alone gets right with `quotient_accuracy`. Accuracies
        are over all pairs, or over test pairs if under 99% of those are right.

    Example:
        >>> mg.circuits(mg.load("s5-mlp-chughtai"))[["irrep", "kind", "subgroup", "complete"]]
                    irrep     kind subgroup  complete
        circuit
        0        standard  rho-set       S4      True
        1            sign     sign       A5      True
    """
    check_run(run, "circuits")
    with remembering(run):
        circuitry = circuitry_of(run)
        if circuitry.obstacle:
            raise NotApplicable(circuitry.obstacle)
        return circuitry.table()


def check_run(run: object, what: str) -> None:
    if not isinstance(run, Run):
        raise ValueError(f"{what} takes a Run, as mg.train and mg.load return, not {type(run).__name__}.")
    check_unedited(run.model, what)
