"""The suite `circuits`, and what the bundled atlas makes of it."""

from itertools import combinations

import pytest
import torch
from networks import simplex_circuit
from test_study_metrics import measured

import mechgroup as mg
import mechgroup_checkpoints
from mechgroup.analysis.likeness import group_fingerprint, irrep_type
from mechgroup.analysis.quotients import Quotient
from mechgroup.recipes.usual_choices import atlas_entry
from mechgroup.run.files import read_record
from mechgroup.study.circuit_metrics import could_serve


def shuffled(group):
    """An isomorphic copy, with its elements renumbered and no name."""
    new = torch.randperm(group.order, generator=torch.Generator().manual_seed(0))
    old = new.argsort()
    return mg.Group(new[group.table[old][:, old]].numpy())


def test_the_suite_on_a_hand_built_circuit():
    found = measured(simplex_circuit(gain=30), "circuits")
    expected = {
        "circuits": 1, "faithful": 1, "spare_circuits": 0, "real_coset_share": 1, "beyond_kernel_share": 1,
        "coset_gap": None, "characters_hold": 1, "cosets_hold": 1, "rho_sets_hold": 1,
        # The other faithful irreps have rho-sets of 6, 10, 10 and 20 points, and `sign` could not serve.
        "rho_set_gap": 46 / 4 - 5,
    }  # fmt: skip
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("steps", [0, 150])
def test_the_suite_on_an_untrained_and_a_memorising_network(steps):
    with pytest.warns(mg.DidNotGeneralise) if steps else torch.enable_grad():
        run = mg.train("S4", steps=steps, weight_decay=0, train_share=0.4, neurons=128, width=64)
    found = measured(run, "circuits")
    assert run.evaluate().accuracy["train"] > 0.99 or not steps
    assert [
        found[name] for name in ("circuits", "faithful", "characters_hold", "cosets_hold", "rho_sets_hold")
    ] == [0] * 5


@pytest.mark.parametrize("name", ["C12", "S4", "Dic3", "C2xC4", "C3xS3"])
def test_irreps_that_could_serve_are_those_in_a_faithful_set_with_none_to_spare(name):
    group = mg.group(name)
    subsets = [set(some) for size in (1, 2, 3) for some in combinations(group.irreps, size)]
    faithful = [some for some in subsets if Quotient.of(some).is_whole]
    least = [some for some in faithful if not any(other < some for other in faithful)]
    assert set(could_serve(group)) == set().union(*least)


def test_likeness_does_not_depend_on_the_numbering():
    group = mg.group("C2xS4")
    copy = shuffled(group)
    assert group_fingerprint(group) == group_fingerprint(copy) != group_fingerprint(mg.group("C4xA4"))
    assert sorted(map(irrep_type, group.irreps)) == sorted(map(irrep_type, copy.irreps))
    assert len(set(map(irrep_type, mg.group("S4").irreps))) == 5
    assert len(set(map(irrep_type, mg.group("C25").irreps))) == 3


def test_the_atlas_knows_every_group_of_its_orders_under_any_numbering():
    study = mg.study.load("atlas")
    index = read_record(mechgroup_checkpoints.atlas_choices())["orders"]
    # No two of an order share a fingerprint.
    assert {
        int(order): len(entries) for order, entries in index.items()
    } == study.groups.order.value_counts().to_dict()
    assert len(study.groups) == 260 and (len(index["32"]), len(index["48"])) == (51, 52)
    for name, number in [("S4", "24,12"), ("A5", "60,5"), ("Q8xC4", "32,26"), ("C59", "59,1")]:
        copy, circuits = shuffled(mg.group(name)), study.circuits.query(f"group == 'SmallGroup({number})'")
        choices = [sorted(set(types)) for _, types in circuits.groupby("seed").irrep_type]
        assert atlas_entry(copy)["choices"] == choices
        assert set(circuits.irrep_type) <= set(map(irrep_type, copy.irreps))


def usual(run):
    return [sentence for sentence in mg.describe(run).sentences if "atlas" in sentence]


def test_describe_says_how_usual_a_choice_is(monkeypatch):
    run = mg.load("c53-mlp")
    [sentence] = usual(run)
    assert "5 of 5 MLPs on this group generalised (128 neurons, a train share of 0.75, lr 0.09," in sentence
    assert sentence.endswith("5 of those chose the same types of irrep as this network.")

    trivial, frequency = (irrep_type(run.group.irreps[name]) for name in ("trivial", "freq_1"))
    monkeypatch.setitem(atlas_entry(run.group), "choices", [[frequency], [trivial], [trivial]])
    [sentence] = usual(run)
    assert "3 of 5 MLPs" in sentence and "1 of those chose the same" in sentence
    assert "Under half have a circuit in an irrep like freq_" in sentence and "(1 run)" in sentence
    assert "Most have one in an irrep like trivial (2 runs), which this network lacks" in sentence


def test_describe_leaves_the_atlas_out_where_it_does_not_apply():
    subtraction = mg.train("C29", task=lambda a, b: (a - b) % 29)
    assert subtraction.generalised and not usual(subtraction)
    assert not usual(mg.train("C29", steps=0))
    assert atlas_entry(mg.group("C23")) is atlas_entry(mg.group("C64")) is None
