"""What earlier versions saved still opens and resumes."""

import json
import shutil

import pytest
import torch
from networks import Bilinear
from saved_runs import FIXTURES, TINY, Swapped, assert_same

import mechgroup as mg
from mechgroup.run.identity import BASELINE

pytestmark = pytest.mark.filterwarnings("ignore::mechgroup.DidNotGeneralise")


def test_format_1_still_opens():
    run = mg.load(FIXTURES / "format-1/run")
    assert (run.group.name, list(run.snapshots), len(run.history)) == ("S3", [0, 50, 100, 150], 4)
    for step in run.snapshots:
        assert run.at(step).evaluate().loss["test"] == pytest.approx(
            run.history.test_loss[step // 50], rel=1e-4
        )
    study = mg.study.load(FIXTURES / "format-1/study")
    assert (study.runs.finished.tolist(), study.hypotheses.passed.tolist(), study.exploratory) == (
        [True] * 3,
        [2],
        False,
    )
    assert study.run("decay", 1).evaluate().loss["test"] == pytest.approx(
        study.runs.test_loss.iloc[1], rel=1e-4
    )


def test_format_1_folders_resume_and_are_not_trained_again(tmp_path, monkeypatch):
    # The fixtures are of S3, for which the preset would otherwise pick what they began with anyway.
    monkeypatch.setattr("mechgroup.training.fast._stalls_when_hurried", lambda group, irreps: False)
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    settings = {**TINY, "steps": 20, "log_every": 10, "snapshot_every": 10}
    steps = []
    resumed = mg.train(**settings, out=folder / "unfinished", callback=lambda run: steps.append(run.step))
    assert steps == [20]
    began_with = {"lr": 0.03, "weight_decay": 2e-4, "betas": (0.9, 0.98), "warmup": 30}
    whole = mg.train(**settings, **began_with)
    assert resumed.config == whole.config != mg.train(**settings).config
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())
    with pytest.raises(ValueError, match="already holds another run"):
        mg.train(**settings, lr=0.05, out=folder / "unfinished")
    assert_same(mg.load(folder / "unfinished"), resumed)
    assert_same(mg.train(**TINY, out=folder / "run"), mg.load(FIXTURES / "format-1/run"))
    assert mg.load(folder / "run").train(steps=1).config.optimizer_restarts == (150,)

    custom = {"group": "S3", "steps": 20, "snapshot_every": 0, "out": folder / "custom"}
    assert_same(mg.train(model=Bilinear(6, 4), **custom), mg.load(folder / "custom", model=Bilinear(6, 4)))
    with pytest.raises(ValueError, match="code has changed"):
        mg.train(model=Swapped(6, 4), **custom)


def test_format_2_still_opens():
    run = mg.load(FIXTURES / "format-2/run")
    assert "under ablate('W_L', sign) and keep('hook_post', neurons=[0, 1, 2], to='mean')" in repr(run)
    assert (run.config.label_noise, run.config.start_step, int(run.task.seen_before.sum())) == (0.5, 10, 18)
    assert run.evaluate().loss["test"] == pytest.approx(run.history.test_loss.iloc[-1], rel=1e-4)
    assert not run.model.W_in.requires_grad and run.train(steps=1).config.optimizer_restarts == ()


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        mg.load(tmp_path)


def test_every_setting_has_a_baseline_that_a_new_default_cannot_move():
    assert BASELINE.keys() == mg.Config.model_fields.keys()
    assert mg.Config(**BASELINE).model_dump(mode="json") == BASELINE
