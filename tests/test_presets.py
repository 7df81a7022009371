"""What the presets choose, and what a saved run keeps when they change."""

import shutil
from types import SimpleNamespace

import pytest

import mechgroup as mg
from mechgroup.study.plan import PlannedRun
from mechgroup.study.stacks import in_stacks
from mechgroup.study.workers import Job
from mechgroup.training.presets import PRESETS, RECORDS, resolve

pytestmark = pytest.mark.filterwarnings("ignore::mechgroup.DidNotGeneralise")
S5 = mg.group("S5")


def chosen(group=S5, preset="fast", **overrides):
    return resolve(group, None, preset, 0, overrides)


def test_a_number_that_the_user_sets_moves_only_what_is_tied_to_it():
    def moved(**overrides):
        return {key for key, value in chosen(**overrides) if value != chosen()[key]} - overrides.keys()

    assert not moved(lr=0.5, weight_decay=0.1, neurons=7, steps=11, label_noise=0.2)
    assert moved(width=256) == {"lr"} and moved(train_share=0.9) == {"batch_size"}
    assert moved(train_share=0.4) == {"batch_size", "steps"}
    assert chosen(train_share=0.01).batch_size is None


@pytest.mark.parametrize("overrides", [{"batch_size": None}, {"sampling": "full"}])
def test_full_batches_can_be_asked_for(overrides):
    assert chosen().batch_size == 1801
    assert (chosen(**overrides).sampling, chosen(**overrides).batch_size) == ("full", None)


def test_what_the_quicker_settings_do_not_suit_gets_the_cautious_ones():
    others = [chosen(activation="gelu"), chosen(norm="rms"), chosen(layers=2), chosen(mg.group("Q8"))]
    assert {(config.lr, config.steps, config.sampling) for config in others} == {(0.03, 1000, "full")}


def test_groups_on_which_quick_runs_stall_get_the_cautious_settings():
    assert {chosen(mg.group(name)).steps for name in ("C13", "D13", "A5", "C31:C3", "SL(2,5)")} == {1000}
    assert all(chosen(mg.group(name)).steps < 1000 for name in ("S4", "C24", "C25", "D40", "S5"))


def test_the_presets_batches_follow_a_new_split_and_the_users_stay():
    ours = mg.train(S5, steps=1, width=4, neurons=4)
    assert ours.train(steps=1, optimizer="sgd").config.batch_size == ours.config.batch_size
    assert ours.train(steps=1, batch_size=None).config.sampling == "full"
    assert mg.train(S5, steps=0).train(steps=0, train_share=0.1).config.batch_size is None
    assert mg.train(S5, steps=0, batch_size=50).train(steps=0, train_share=0.1).config.batch_size == 50


def test_a_long_run_keeps_few_snapshots_unless_it_is_told_otherwise():
    assert chosen(steps=100_000).snapshot_every == 1000
    assert chosen(steps=100_000, snapshot_every=50).snapshot_every == 50
    assert [chosen(preset="nanda", steps=steps).snapshot_every for steps in (40_000, 400_000)] == [100, 1000]


def test_snapshots_that_would_fill_the_temporary_folder_are_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9))
    with pytest.raises(ValueError, match=r"100,000 snapshots would take.*Raise snapshot_every"):
        mg.train(S5, steps=100_000, snapshot_every=1)


def test_help_lists_every_preset_and_setting():
    for name in {*PRESETS, *mg.Config.model_fields} - set(RECORDS):
        assert f"- `{name}`: " in mg.train.__doc__ or f"    {name}: " in mg.train.__doc__


def test_small_runs_are_stacked_across_groups_and_long_or_large_ones_are_not():
    def sizes(names, **overrides):
        groups = [mg.group(name) for name in names]
        jobs = [Job(PlannedRun("", k, g, chosen(g, **overrides)), False, False) for k, g in enumerate(groups)]
        return [len(stack) for stack in in_stacks(jobs * 2, 2 * len(jobs), None, on_cpu=True)]

    assert sizes(["C24", "C25", "D12"]) == [4, 2]
    assert sizes(["C24"], steps=100_000) == sizes(["C24"], neurons=2048) == sizes(["C24"], width=9) == [1, 1]
