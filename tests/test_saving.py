"""A saved run comes back as it was, or says what it lacks."""

import copy
import gc
import os
import pickle

import pytest
import torch
from networks import Bilinear, quiet_train
from saved_runs import TINY, Noisy, Swapped, assert_same

import mechgroup as mg

pytestmark = pytest.mark.filterwarnings("ignore::mechgroup.DidNotGeneralise")


@pytest.mark.parametrize("settings", [{}, {"model": "transformer", "task": "random", "equals_output": True}])
def test_a_saved_run_comes_back_whole(settings, tmp_path):
    run, folder = quiet_train(**TINY, **settings), tmp_path / "r\u00e9sultats de l'\u00e9t\u00e9" / "run 1"
    assert_same(mg.load(run.save(folder)), run)
    assert run.save(folder) == folder


def test_a_copy_of_a_run_keeps_its_snapshots():
    twin = copy.deepcopy(quiet_train(**TINY))
    gc.collect()
    assert twin.at(50).history.step.iloc[-1] == 50


def test_an_instance_of_our_own_model_trains_and_loads_as_any_run(tmp_path):
    run = quiet_train("S3", model=mg.MLP(mg.group("S3"), neurons=7, seed=5), steps=50, out=tmp_path)
    assert_same(mg.load(tmp_path), run)
    assert (run.config.model, run.config.neurons) == ("mlp", 7)


def test_a_model_whose_code_has_changed_is_refused(tmp_path):
    run = mg.train("S3", model=Noisy(), steps=5, out=tmp_path)
    assert_same(mg.train("S3", model=Noisy(), steps=5, out=tmp_path), run)
    assert_same(mg.load(tmp_path, model=Noisy()), run)
    for changed in (Swapped(6, 4), Noisy(rate=0.6)):
        with pytest.raises(ValueError, match="code has changed"):
            mg.train("S3", model=changed, steps=5, out=tmp_path)
    with pytest.raises(ValueError, match="does not compute what the saved one did"):
        mg.load(tmp_path, model=Swapped(6, 4))


def test_a_changed_model_is_saved_as_it_is_now(tmp_path):
    def doubled(model):
        model.add_perma_hook("hook_post", lambda x, hook: 2 * x)
        return model

    run = mg.load("a5-mlp")
    run.model.activation = "tanh"
    loaded = mg.load(run.save(tmp_path / "tanh"))
    assert loaded.evaluate().equals(run.evaluate()) and loaded.config.activation == "tanh"
    assert "did not generalise" in repr(loaded)
    doubled(run.model)
    folder, fresh = run.save(tmp_path / "hooked"), mg.MLP(run.group, activation="tanh")
    for model, message in ((None, "model=YourModel"), (fresh, "does not compute")):
        with pytest.raises(ValueError, match=message):
            mg.load(folder, model=model)
    assert mg.load(folder, model=doubled(fresh)).evaluate().equals(run.evaluate())


@pytest.mark.parametrize("known_split", [False, True])
@pytest.mark.parametrize("custom", [False, True])
def test_a_run_without_a_history_saves_and_invents_nothing(custom, known_split, tmp_path):
    group = mg.group("C24")
    model = Bilinear(24).train() if custom else mg.MLP(group, neurons=7).train()
    before = set(vars(model))
    run = mg.Run(model, mg.Task(group, group.table, torch.arange(576) < 144) if known_split else group)
    assert model.training and set(vars(model)) == before
    loaded = mg.load(run.save(tmp_path), model=Bilinear(24) if custom else None)
    assert_same(loaded, run)
    config = loaded.config
    assert (config.lr, config.steps, config.seed, config.init, config.preset) == (None,) * 5
    assert (config.neurons, config.train_share) == (None if custom else 7, 0.25 if known_split else None)
    assert ("test" in loaded.evaluate().index) == known_split == ("unknown" not in loaded.outcome)
    assert "Raise" not in loaded.outcome and "steps" not in repr(config)
    assert torch.equal(loaded.train(steps=2).task.train_mask, run.task.train_mask)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_snapshots_outlive_pickling_forking_and_the_temporary_folder(tmp_path):
    run, expected = mg.train(**TINY), mg.train(**TINY)
    if (child := os.fork()) == 0:
        del run
        gc.collect()
        os._exit(0)
    os.waitpid(child, 0)
    temporary, pickled = run.snapshots.folder.path, pickle.dumps(run)
    run.save(tmp_path / "first")
    assert not temporary.exists()
    assert_same(run, expected)
    assert_same(mg.load(pickle.loads(pickled).save(tmp_path / "second")), expected)


def test_edits_that_are_data_are_saved_and_others_are_asked_for(tmp_path):
    other, group = mg.train(**TINY), mg.group("S3")
    edits = [
        mg.ablate("W_L", group.irreps["sign"]),
        mg.keep("W_U", group.subspace(random=4)),
        mg.ablate("hook_post", ~group.subspace("sign").of("a"), neurons=[1, 2]),
        mg.ablate("hook_embed_right", other.directions("hook_embed_right", group.subspace("sign"))),
        mg.patch("W_right", source=other.model.W_right),
    ]
    run = mg.train(**{**TINY, "steps": 3}, edits=edits, out=tmp_path / "data")
    loaded = mg.load(tmp_path / "data")
    assert repr(loaded) == repr(run) and loaded.evaluate().equals(run.evaluate())
    assert pickle.loads(pickle.dumps(run)).evaluate().equals(run.evaluate())
    with pytest.raises(ValueError, match="another run"):
        mg.train(**{**TINY, "steps": 3}, edits=edits[1:], out=tmp_path / "data")

    edits = [edits[0], mg.transform("hook_post", lambda x: 2 * x)]
    run = mg.train(**TINY, edits=edits, out=tmp_path / "code")
    with pytest.raises(ValueError, match=r"transform\('hook_post'.*edits="):
        mg.load(tmp_path / "code")
    assert mg.load(tmp_path / "code", edits=edits).evaluate().equals(run.evaluate())
    edits[1] = mg.transform("hook_post", lambda x: 3 * x)
    with pytest.raises(ValueError, match="does not compute"):
        mg.load(tmp_path / "code", edits=edits)
    with pytest.raises(ValueError, match="code has changed"):
        mg.train(**TINY, edits=edits, out=tmp_path / "code")
