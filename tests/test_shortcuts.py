"""Each fast way to a number gives what its definition gives."""

import numpy as np
import pandas as pd
import pytest
import torch
from networks import from_weights
from sympy.combinatorics import Permutation

import mechgroup as mg
from mechgroup.analysis import block_ablations, blocks, clock_pizza, logits, readout
from mechgroup.analysis.readout import Coordinates, Readout
from mechgroup.groups.theory import lattice
from mechgroup.groups.theory.cayley import Cayley
from mechgroup.groups.theory.characters import real_characters
from mechgroup.recipes import coset_claims
from mechgroup.routes.shards import map_side_by_side


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("name", ["S4", "C2^4", "C3xC9", "Q8xC3", "C2xD6", "F20"])
def test_a_solvable_groups_subgroups_are_those_that_a_full_search_finds(name):
    quick, full = (Cayley(mg.group(name).cayley.table) for _ in range(2))
    full.is_solvable = False
    assert quick.is_solvable
    found, expected = ([rows.tolist() for rows in lattice.subgroup_classes(each)] for each in (quick, full))
    assert found == expected


@pytest.mark.parametrize("name", ["C1", "C12", "C2xC4xC6", "(1,2,3,4)(5,6,7,8,9,10), (1,3)(2,4)"])
def test_an_abelian_groups_characters_are_those_of_the_class_algebra(name):
    table, order = mg.group(name).cayley.table, mg.group(name).order
    shuffle = torch.randperm(order, generator=generator()).numpy()
    quick, general = (Cayley(shuffle.argsort()[table[np.ix_(shuffle, shuffle)]]) for _ in range(2))
    general.is_abelian = False
    for found, expected in zip(real_characters(quick), real_characters(general), strict=True):
        assert found[0] == expected[0]
        assert found[1] == pytest.approx(expected[1], abs=1e-9)


def test_labels_are_the_cycles_that_sympy_gives():
    images = torch.randperm(12, generator=generator(3)).tolist()
    powers = [(Permutation(images) ** k).cyclic_form for k in range(1, Permutation(images).order())]
    texts = ["".join(f"({','.join(str(point**3) for point in cycle)})" for cycle in form) for form in powers]
    assert mg.group(texts[0]).labels == ["()", *texts]


@pytest.mark.parametrize("side", ["left", "right"])
def test_concentration_is_the_variance_within_cosets(side):
    group = mg.group("S4")
    functions = torch.randn(24, 3, generator=generator()).double()
    blocks = [functions[subgroup.cosets(side)] for subgroup in group.subgroups()[1:-1]]
    wu = torch.stack([block.var(1, correction=0).mean(0) for block in blocks]) / functions.var(
        0, correction=0
    )
    stander = torch.stack([block.var(1).sum(0) for block in blocks]) / functions.var(0)
    torch.testing.assert_close(mg.analysis.concentration(group, functions, side), wu)
    torch.testing.assert_close(mg.analysis.concentration(group, functions, side, "stander"), stander)


class Plain(mg.MLP):
    """A subclass gets no fast route and no shortcut."""


def narrow(name, irreps, noise=0.02):
    """Few enough neurons for the shortcuts: a noisy pizza of eight for each irrep, and a bias."""
    group, draws = mg.group(name), generator()
    angles = torch.arange(8).double().expand(2, -1) * torch.pi / 4
    phases = [torch.stack([t.cos(), t.sin()]) for t in (*angles, angles.sum(0))]
    weights = [
        torch.cat([group.irreps[k].matrices[:, :, 0] @ phase for k in irreps], dim=1) for phase in phases
    ]
    weights = [weight + noise * torch.randn(weight.shape, generator=draws) for weight in weights]
    model = from_weights(group, *weights, bias=0.1 * torch.randn(group.order, generator=draws)).model
    plain = Plain(group, **model.settings)
    plain.load_state_dict(model.state_dict())
    task = mg.Task(group, group.table, torch.rand(group.order**2, generator=draws) < 0.6)
    return mg.Run(model, task), mg.Run(plain, task)


@pytest.fixture(scope="module")
def twins():
    fast, plain = narrow("C36", ["freq_5", "freq_9"])
    assert Coordinates.of(fast).basis is not None and Readout.of(plain) is None
    return fast, plain


def key(run):
    return run.group.subspace(freq=[5, 9])


def by_distance(run):
    found = clock_pizza.ByDistance.of(run, key(run).irreps, mg.keep("W_L", run.group.subspace(freq=5)))
    return [*found.coefficients(key(run).irreps[0]).tolist(), found.spread.varying]


MEASURES = {
    "similarities": lambda run: mg.analysis.LogitSummary.of(run).similarities().tolist(),
    "cosine fit": lambda run: mg.analysis.LogitSummary.of(run).cosine_fit(key(run)),
    "carried to test": lambda run: mg.analysis.LogitSummary.of(run).carried_to_test(key(run)),
    "restricted": lambda run: mg.analysis.restricted_loss(run, key(run)),
    "excluded": lambda run: [mg.analysis.excluded_loss(run, key(run), split) for split in ("train", "all")],
    "irrelevance": clock_pizza.distance_irrelevance,
    "by distance": by_distance,
    "neurons": lambda run: mg.neuron_table(run).loss_increase.tolist(),
    "margins": lambda run: logits.margins_of(run, logits.sample_of_pairs(run, 50)).tolist(),
}


@pytest.mark.parametrize("name", MEASURES)
def test_a_shortcut_through_the_readout_gives_the_plain_figure(twins, name):
    fast, plain = map(MEASURES[name], twins)
    assert fast == pytest.approx(plain, rel=1e-4, abs=1e-5)


def test_circuits_in_one_pass_are_those_of_plain_ablations(twins):
    fast, plain = map(mg.circuits, twins)
    assert len(fast) == 2
    pd.testing.assert_frame_equal(fast, plain, atol=0.003)


def test_variance_explained_is_that_of_the_logits(twins):
    run, other = twins[0], narrow("C36", ["freq_5"])[0]
    own, theirs = (each.model(run.task.inputs).detach().double() for each in (run, other))
    own, left_over = (x - x.mean(0) - x.mean(1, keepdim=True) + x.mean() for x in (own, own - theirs))
    assert logits.variance_explained(run, other) == pytest.approx(
        1 - float(left_over.var() / own.var()), abs=1e-5
    )


def swept_ratios(run):
    swept = run.sweep(mg.ablate, "hook_logits", run.group.irreps[1:], of="a,b").query("split == 'all'")
    return swept.loss.to_numpy() / run.evaluate().loss["all"]


@pytest.mark.parametrize("model", [mg.MLP, mg.Transformer])
def test_ablation_ratios_are_those_of_a_sweep(model, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_WAITING", 1)
    monkeypatch.setattr("mechgroup_hooks.passes.PIECE_SIZE", 2**14)
    run = mg.Run(model(mg.group("S4"), neurons=6), "S4").to(torch.float64)
    assert mg.analysis.ablation_ratios(run).to_numpy() - 1 == pytest.approx(swept_ratios(run) - 1, rel=1e-6)


def test_ablation_ratios_survive_logits_too_large_for_exp():
    run = narrow("C12", ["freq_5", "freq_3"], noise=0.3)[0]
    run.model.W_U.data *= 300
    assert mg.analysis.ablation_ratios(run).to_numpy() == pytest.approx(swept_ratios(run), rel=1e-4)


@pytest.mark.parametrize("twin", [0, 1], ids=["fast", "plain"])
def test_first_order_ratios_keep_to_their_tolerance(twin, monkeypatch):
    monkeypatch.setattr(block_ablations, "MOST_LOGITS", 0)
    monkeypatch.setattr(block_ablations, "TOLERANCE", 0.1)
    run = narrow("C37", ["freq_5", "freq_9"], noise=0.003)[twin]
    ratios, expected = mg.analysis.ablation_ratios(run), swept_ratios(run)
    slight = ratios.index.isin(ratios.attrs["first_order"])
    assert slight.any() and not slight[[4, 8]].any()
    assert ratios[~slight].to_numpy() == pytest.approx(expected[~slight], rel=1e-4)
    # The loss is convex, so its tangent lies below it.
    assert (expected - ratios)[slight].between(-1e-6, 0.1).all()
    whole = run.model(run.task.inputs).detach().double().requires_grad_()
    loss = mg.cross_entropy(whole, run.task.labels).mean()
    [gradient] = torch.autograd.grad(loss, whole)
    parts = [run.group.subspace(name).of("a,b").project(whole.detach()) for name in ratios.index[slight]]
    slopes = [((gradient * part).sum() / loss).item() for part in parts]
    assert (1 - ratios[slight]).tolist() == pytest.approx(slopes, rel=0.01, abs=1e-8)


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(readout, "_ORDER_WORTH_THREADS", 1)
    monkeypatch.setattr(readout, "CACHED_LOGITS", 2**12)
    monkeypatch.setattr(block_ablations, "CACHED_LOGITS", 2**12)
    monkeypatch.setattr("mechgroup_hooks.passes.PIECE_SIZE", 2**13)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


def test_work_that_threads_share_gives_the_plain_figures(twins, two_threads):
    for name in ("excluded", "neurons", "margins"):
        fast, plain = map(MEASURES[name], twins)
        assert fast == pytest.approx(plain, rel=1e-4, abs=1e-5)
    pd.testing.assert_frame_equal(*map(mg.circuits, twins), atol=0.003)
    with torch.inference_mode():
        ratios = mg.analysis.ablation_ratios(twins[0])
    assert ratios.to_numpy() == pytest.approx(swept_ratios(twins[1]), rel=1e-4)


def test_a_threads_error_reaches_the_caller(two_threads):
    assert map_side_by_side(lambda k: k * k, range(20)) == [k * k for k in range(20)]
    with pytest.raises(ZeroDivisionError):
        map_side_by_side(lambda k: 1 / (k - 3), range(20))


@pytest.mark.parametrize(("name", "scale"), [("C12", 0.1), ("D6", 1), ("S4", 3), ("Dic3", 10)])
def test_the_loss_is_never_further_from_its_tangent_than_the_bound(name, scale):
    run = mg.Run(mg.MLP(mg.group(name), neurons=8), name).to(torch.float64)
    run.model.W_U.data *= scale
    shortcut, loss = Readout.of(run), run.evaluate().loss["all"]
    gradient = block_ablations._gradient(run, shortcut)
    for (irrep, block), ratio in zip(blocks.site_blocks(run, shortcut.site).items(), swept_ratios(run)):
        gap = ratio * loss - (loss - (block * gradient.blocks[irrep]).sum().item())
        assert 0 < gap <= block_ablations._Ablation(irrep, block, shortcut).gap_to_tangent(gradient.sizes)


def test_a_sample_of_interventions_is_within_its_errors(twins):
    exact, sampled = (mg.analysis.interventions(twins[0], pairs=pairs) for pairs in (None, 600))
    assert (exact.attrs["pairs"], sampled.attrs["pairs"]) == (1296, 600) and "errors" not in exact.attrs
    errors = pd.DataFrame(sampled.attrs["errors"])
    assert ((sampled - exact).abs().loss <= 4 * errors.loss).all() and (errors.loss < 0.1 * exact.loss).all()
    with pytest.raises(ValueError, match="pairs is a number of pairs"):
        mg.analysis.interventions(twins[0], pairs=0.5)


def test_s8_measures_on_all_pairs_what_a_sample_leaves_open(monkeypatch):
    run = mg.load("a5-mlp")
    exact = coset_claims._interventions(run)
    monkeypatch.setattr(coset_claims, "SAMPLE", 100)
    sampled = coset_claims._interventions(run)
    assert [check.met for check in sampled.checks] == [check.met for check in exact.checks]
    is_exact = sampled.evidence.loss == exact.evidence.loss
    assert is_exact["swap l and r"] and not is_exact["negate one side"]
    assert "100 random pairs" in sampled.detail and "random" not in exact.detail


def test_a_sample_of_training_pairs_changes_excluded_loss_alone():
    run = mg.load("s5-mlp-chughtai")
    sign = run.group.subspace("sign")
    exact, sampled = (mg.progress(run, sign, most=2, pairs=pairs) for pairs in (None, 2000))
    assert (exact.attrs["pairs"], sampled.attrs["pairs"]) == (5760, 2000)
    pd.testing.assert_frame_equal(*(table.drop(columns="excluded_loss") for table in (exact, sampled)))
    assert 0 < abs(sampled.excluded_loss[0] / exact.excluded_loss[0] - 1) < 0.01
