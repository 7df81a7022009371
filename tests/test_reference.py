"""Against the authors' released checkpoints and their own stored results."""

import json
import shutil

import pytest
import torch

import mechgroup as mg

MLPS = [
    "A5_MLP_seed1",
    "C113_MLP_seed1",
    "C118_MLP_seed2",
    "D59_MLP_seed2",
    "S5_MLP_hidden_dim_64_seed1",
    "S5_MLP_seed1",
    "S5_MLP_seed2",
    "S6_MLP_seed2",
]
THEIR_NAMES = {
    "s5_5d_a": "(2,2,1)", "s5_5d_b": "(3,2)", "s5_6d": "(3,1,1)", "s6_5d_a": "(3,3)", "s6_5d_b": "(2,2,2)",
    "a5_5d_a": "5d", "a5_3d_a": "3d_a", "a5_3d_b": "3d_b",
}  # fmt: skip
SHARES = {
    "left": "percent_x_embed", "right": "percent_y_embed", "readout": "percent_unembed",
    "hidden_a": "percent_hidden_x", "hidden_b": "percent_hidden_y", "hidden_ab": "percent_hidden_xy",
}  # fmt: skip


@pytest.mark.parametrize("name", [*MLPS, "C113_T_seed1", "S5_T_seed1"])
def test_chughtais_stored_results(name, reference):
    folder = reference / "chughtai" / name
    run, stored = mg.load(folder), json.loads((folder / "summary_metrics.json").read_text())
    for split, loss in run.evaluate().loss.items():
        assert loss == pytest.approx(stored[f"{split}_loss"], rel=1e-3)
    table = mg.analysis.irrep_table(run)
    key = run.group.subspace(table.index[table.key])
    assert (
        key.irreps
        == run.group.subspace(
            THEIR_NAMES.get(x, x) for x in (folder / "key_reps.txt").read_text().split()
        ).irreps
    )

    theirs = [
        entry[len("logit_") : -len("_rep_trace_similarity")]
        for entry in stored
        if entry.endswith("similarity")
    ]
    # Their matrices for A5's 3-dimensional irreps are not quite orthogonal.
    inexact = {"a5_3d_a", "a5_3d_b"} & set(theirs)
    # A rotation matrix has 4 entries of rank 2, and their QR of those adds two directions of rounding noise.
    # Their shares of the hidden layer in functions of a then add up to more than all such functions hold.
    inflated = name.startswith("C")
    if inflated:
        assert sum(stored[f"percent_hidden_x_{irrep}_rep"] for irrep in theirs) > table.hidden_a.sum() + 0.02
    for irrep in set(theirs) - inexact:
        ours = table.loc[run.group.irreps[THEIR_NAMES.get(irrep, irrep)].name]
        assert ours.similarity == pytest.approx(stored[f"logit_{irrep}_rep_trace_similarity"], abs=1e-4)
        for column, entry in SHARES.items():
            if inflated and column.startswith("hidden"):
                assert ours[column] <= stored[f"{entry}_{irrep}_rep"] + 1e-4
            else:
                assert ours[column] == pytest.approx(stored[f"{entry}_{irrep}_rep"], abs=1e-4), (
                    irrep,
                    column,
                )
    # For transformers they also drop the path round the MLP, which an edit of the neurons does not.
    if name in MLPS and not inflated and not inexact:
        assert mg.analysis.restricted_loss(run, key) == pytest.approx(
            stored["total_hidden_restricted_loss"], rel=1e-3
        )
        assert mg.analysis.excluded_loss(run, key) == pytest.approx(
            stored["total_hidden_excluded_loss"], rel=1e-3
        )


def test_nandas_transformer(reference):
    run = mg.load(reference / "nanda/wd_10-1_mod_addition_loss_curve.pth")
    assert run.evaluate().loss.tolist() == pytest.approx([9.20e-9, 4.99e-7, 3.520e-7], rel=1e-3)
    key = mg.key_irreps(run, "norm")
    assert key.irreps == run.group.subspace(freq=[6, 23, 37, 39, 41]).irreps
    assert mg.analysis.LogitSummary.of(run).restricted_loss(key) == pytest.approx(2.201e-9, rel=1e-3)
    assert run.evaluate(mg.ablate("hook_logits", key.of("ab"))).loss["train"] == pytest.approx(
        8.385, rel=1e-3
    )


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("S5_MLP_seed2", {24: 108, 12: 11, 60: 7}),
        ("S5_MLP_seed1", {12: 55, 24: 31, 20: 31, 60: 3, "smaller": 4, 0: 4}),
        ("S5_MLP_hidden_dim_64_seed1", {0: 64}),
    ],
)
def test_coset_counts(name, counts, reference):
    orders = mg.analysis.cosets(mg.load(reference / "chughtai" / name)).table().query("live").left_order
    assert orders.map(lambda order: "smaller" if 0 < order < 12 else order).value_counts().to_dict() == counts


def test_interventions_and_bi_equivariance(reference):
    run = mg.load(reference / "chughtai/S5_MLP_seed2")
    table = mg.analysis.interventions(run)
    exact = {
        "swap l and r": (0.0583, 21.7),
        "negate both": (1, 2.39e-6),
        "negate one side": (0, 31.8),
        "abs for ReLU": (1, 4.9e-13),
    }
    for name, expected in exact.items():
        assert tuple(table.loc[name]) == pytest.approx(expected, rel=2e-3, abs=0)
    # Another draw of the noise.
    assert table.loss.filter(like="noise").tolist() == pytest.approx([3.6e-6, 0.003, 0.07, 0.004], rel=0.15)
    assert mg.analysis.bi_equivariant_share(run) == pytest.approx(0.993, abs=5e-4)
    assert mg.analysis.bi_equivariant_share(mg.load(reference / "chughtai/S5_MLP_seed1")) == pytest.approx(
        0.654, abs=5e-4
    )
    assert mg.analysis.rho_sets(run).a_bad


def test_recipes_tell_the_mainline_from_the_memoriser(reference):
    good, bad = (
        mg.load(reference / "chughtai" / name) for name in ("S5_MLP_seed2", "S5_MLP_hidden_dim_64_seed1")
    )
    for recipe in (mg.recipes.chughtai, mg.recipes.stander):
        assert "fails" not in set(recipe(good).verdict)
    for recipe in mg.recipes.RECIPES.values():
        assert "holds" not in set(recipe(bad).verdict)


@pytest.mark.parametrize("name", [name for name in MLPS if "S6" not in name])
def test_no_certified_pair_is_wrong(name, reference):
    run = mg.load(reference / "chughtai" / name)
    right = run.model(run.task.inputs).argmax(1) == run.task.labels
    for method in ("irrep", "rho_set", "character", "brute", *["coset"] * ("C113" not in name)):
        assert right[mg.verify(run, method).certified].all()


def test_damaged_or_mismatched_checkpoints(reference, tmp_path):
    for name in ("cfg.json", "model.pt"):
        shutil.copyfile(reference / "chughtai/S5_MLP_seed2" / name, tmp_path / name)
    cfg = json.loads((tmp_path / "cfg.json").read_text())
    (tmp_path / "cfg.json").write_text(json.dumps({**cfg, "group_parameter": 4}))
    with pytest.raises(mg.DamagedFile, match="do not fit its group"):
        mg.load(tmp_path)
    torch.save({}, tmp_path / "model.pt")
    with pytest.raises(mg.DamagedFile, match="lacks 'W_x'"):
        mg.load(tmp_path)
    (tmp_path / "model.pt").write_bytes((tmp_path / "model.pt").read_bytes()[:100])
    with pytest.raises(mg.DamagedFile, match="cut short"):
        mg.load(tmp_path)
