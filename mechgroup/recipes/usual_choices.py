"""How usual a network's choice of irreps is for its group, by the bundled study `atlas`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import mechgroup_checkpoints
from mechgroup.analysis.circuit_finding import Circuitry
from mechgroup.analysis.likeness import group_fingerprint, irrep_type
from mechgroup.groups import Group, Irrep
from mechgroup.recipes.circuit_sentences import counted, listing
from mechgroup.run.files import read_record
from mechgroup.run.outcome import SOLVED


@cache
def _entries_by_order() -> dict[str, dict[str, Any]]:
    return read_record(mechgroup_checkpoints.atlas_choices())["orders"]


def atlas_entry(group: Group) -> dict[str, Any] | None:
    """The atlas has every group of its orders, each with a fingerprint of its own, so a match is isomorphic."""
    entries = _entries_by_order().get(str(group.order))
    return entries[group_fingerprint(group)] if entries else None


def how_usual(circuitry: Circuitry) -> Iterator[str]:
    """Nothing, unless the network has learned the product of a group on which runs of the atlas did so too."""
    run = circuitry.run
    has_learned = run.task.is_product and circuitry.accuracy[circuitry.split] >= SOLVED
    entry = atlas_entry(run.group) if has_learned and circuitry.accounts_for_most else None
    if entry is None or not entry["choices"]:
        return
    choices, own = [set(choice) for choice in entry["choices"]], _one_of_each_type(circuitry.irreps)
    yield (
        f"In the atlas, {len(choices)} of {entry['runs']} MLPs on this group generalised ({entry['neurons']} neurons, "
        f"a train share of {entry['train_share']:g}, lr {entry['lr']:g}, L2 {entry['weight_decay']:g}, "
        f"{entry['steps']:,} steps), and "
        f"{choices.count(set(own)) or 'none'} of those chose the same types of irrep as this network."
        + "".join(_differences(run.group, own, choices))
    )


def _differences(group: Group, own: dict[str, Irrep], choices: list[set[str]]) -> Iterator[str]:
    runs_with, half = Counter(key for choice in choices for key in choice), len(choices) / 2

    def listed(irreps: dict[str, Irrep]) -> str:
        return listing([f"{irrep.name} ({counted(runs_with[key], 'run')})" for key, irrep in irreps.items()])

    if rare := {key: irrep for key, irrep in own.items() if runs_with[key] < half}:
        yield f" Under half have a circuit in an irrep like {listed(rare)}."
    others = {key: irrep for key, irrep in _one_of_each_type(group.irreps).items() if key not in own}
    if common := {key: irrep for key, irrep in others.items() if runs_with[key] > half}:
        yield f" Most have one in an irrep like {listed(common)}, which this network lacks."


def _one_of_each_type(irreps: Iterable[Irrep]) -> dict[str, Irrep]:
    found: dict[str, Irrep] = {}
    for irrep in irreps:
        found.setdefault(irrep_type(irrep), irrep)
    return found
