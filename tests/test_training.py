import copy
from types import SimpleNamespace

import pytest
import torch
from networks import quiet_train

import mechgroup as mg
from mechgroup.routes import gradient as gradients
from mechgroup.routes import products
from mechgroup.run.splits import make_task
from mechgroup.training.api import train_together
from mechgroup.training.job import Job
from mechgroup.training.presets import resolve
from mechgroup.training.trainer import Trainer

GROUP = mg.group("S4")


def assert_gradients_match_autograd(runs, tolerance):
    twins = [copy.deepcopy(run.model).double() for run in runs]
    trainer = Trainer([Job(run.config, run.task, run.model) for run in runs])
    trainer.backward()
    for k, (run, twin) in enumerate(zip(runs, twins)):
        extra = {"training_outputs": True} if run.config.model == "transformer" else {}
        logits = twin(run.task.inputs[run.task.train_mask], **extra)
        loss = torch.nn.functional.cross_entropy(logits, run.task.labels[run.task.train_mask])
        loss.backward()
        for name, weight in twin.named_parameters():
            ours = (
                trainer.stack.weights[name].grad[k] if trainer.stack else run.model.get_parameter(name).grad
            )
            assert (ours - weight.grad).norm() <= tolerance * weight.grad.norm(), name
    return loss.item()


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("piece", [2**21, 4000])
@pytest.mark.parametrize(
    ("preset", "settings"), [("fast", {}), ("wu", {"activation": "gelu"}), ("nanda", {})]
)
def test_the_folded_gradient_is_autograds(preset, settings, piece, stack, monkeypatch):
    monkeypatch.setattr(gradients, "PIECE_SIZE", piece)
    runs = [
        mg.train(GROUP, preset=preset, seed=seed, steps=0, train_share=0.8, **settings)
        for seed in range(stack)
    ]
    assert_gradients_match_autograd([run.to(torch.float64) for run in runs], 1e-10)
    # In float32 a pre-activation next to zero can round to the other side of the ReLU.
    assert_gradients_match_autograd(runs, 1e-2)


@pytest.mark.parametrize(("name", "scale"), [("s5-mlp-chughtai", 1.45), ("c113-transformer", 1.15)])
def test_the_gradient_is_still_right_when_the_loss_is_1e_8(name, scale):
    run = mg.load(name)
    for key, weight in run.model.named_parameters():
        weight.data *= scale if "W_U" in key else 1
    # A few pairs make most of this gradient, so one ReLU that rounds to its other side would move it by percents.
    site = run.model.roles.neurons.replace("hook_post", "hook_pre")
    before = run.model.run_with_cache(run.task.inputs, names_filter=site)[1][site]
    sizes = (before[:, -1] if before.ndim == 3 else before).abs()
    is_clear = (sizes >= 1e-6 * sizes.amax(0)).all(1)
    assert is_clear.float().mean() > 0.5
    task = mg.Task(run.group, run.task.labels, run.task.train_mask & is_clear)
    clear = SimpleNamespace(config=run.config, model=run.model, task=task)
    assert assert_gradients_match_autograd([clear], 1e-3) < 3e-8


def test_shards_add_up_to_the_same_gradient(monkeypatch):
    run = mg.train("S5", steps=0, sampling="full").to(torch.float64)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert Trainer([Job(run.config, run.task, copy.deepcopy(run.model))]).gradient.shards.count == 2
    assert_gradients_match_autograd([run], 1e-10)


def test_the_fast_preset_generalises_and_is_repeatable():
    before = torch.random.get_rng_state()
    first, second = (mg.train("S4", steps=500) for _ in range(2))
    assert first.generalised
    assert torch.equal(first.model.W_U, second.model.W_U)
    assert torch.equal(before, torch.random.get_rng_state())
    assert first.history.step.tolist() == list(first.snapshots) == list(range(0, 501, 50))
    assert first.at(100).evaluate().loss["test"] == pytest.approx(first.history.test_loss[2])
    assert "train share 0.9" in repr(first)


def test_the_fast_preset_reads_structure_and_not_names():
    easy, hard = (
        resolve(mg.Group(mg.group(name).table), None, "fast", 0, {}) for name in ("C110", "Aff(11)")
    )
    assert (easy.neurons, easy.train_share, hard.neurons, hard.train_share) == (128, 0.5, 512, 0.9)


def test_the_papers_presets_draw_the_papers_weights():
    torch.manual_seed(2)
    left, _, W_in = torch.randn(24, 256) / 16, torch.randn(24, 256), torch.randn(512, 128) / 512**0.5
    model = mg.train(GROUP, preset="chughtai", seed=2, steps=0).model
    torch.testing.assert_close((model.W_left, model.W_in), (left, W_in))
    start = mg.train("C113", preset="nanda", steps=0).model.state_dict()
    torch.testing.assert_close(start, mg.load("c113-transformer").snapshots[0])


def test_the_bias_is_exempt_from_decay_only_under_wu():
    for decay_bias in (False, True):
        runs = [
            quiet_train(GROUP, preset="wu", steps=1, weight_decay=decay, decay_bias=decay_bias)
            for decay in (0, 100)
        ]
        assert torch.equal(runs[0].model.b_U, runs[1].model.b_U) != decay_bias


def test_stacked_seeds_train_as_they_would_alone():
    configs = [resolve(GROUP, "transformer", "nanda", seed, {"steps": 8}) for seed in range(3)]
    stacked = train_together([(config, make_task(GROUP, config), None) for config in configs])
    for seed, run in enumerate(stacked):
        assert run.history.train_loss.tolist() == pytest.approx(
            quiet_train(GROUP, preset="nanda", seed=seed, steps=8).history.train_loss.tolist(), rel=1e-4
        )


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("settings", [{}, {"batch_size": 20, "concat": True, "hidden_bias": True}])
def test_stacked_mlps_end_as_they_would_alone_to_the_bit_on_any_groups_of_one_order(
    settings, onednn, monkeypatch
):
    monkeypatch.setattr(products, "_ONEDNN", onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(products, "_WORTH_A_CALL", 1)
    settings = {"steps": 12, "log_every": 5, "width": 16, "neurons": 32, **settings}
    groups = [mg.group(name) for name in ("D5", "C10", "D5")]
    configs = [resolve(group, None, "fast", seed, settings) for seed, group in enumerate(groups)]
    stacked = train_together([(c, make_task(group, c), None) for c, group in zip(configs, groups)])
    for seed, run in enumerate(stacked):
        alone = quiet_train(groups[seed], seed=seed, **settings)
        assert run.history.equals(alone.history)
        torch.testing.assert_close(run.optimizer_state, alone.optimizer_state, rtol=0, atol=0)


def test_other_answer_tables():
    run = mg.train("C29", task=lambda a, b: (a - b) % 29, steps=600)
    assert run.generalised
    assert run.model(torch.tensor([[3, 5]])).argmax() == 27
    assert mg.verify(run).accuracy_bound < 0.1
    first, second = (mg.train(GROUP, task="random", seed=seed, steps=0).task.labels for seed in range(2))
    assert (first == second).double().mean() < 0.1


def test_a_run_that_does_not_generalise_says_what_to_change():
    with pytest.warns(mg.DidNotGeneralise, match="Raise train_share"):
        run = mg.train(GROUP, train_share=0.1, steps=100)
    assert "did not generalise" in repr(run)
    with pytest.warns(mg.DidNotGeneralise, match="too small"):
        mg.train("S3", steps=100)


@pytest.mark.parametrize("model", ["mlp", "transformer"])
@pytest.mark.parametrize("name", ["C1", "C2"])
def test_the_smallest_groups_train_and_explain(name, model, tmp_path):
    run = quiet_train(name, model=model, steps=60, train_share=1)
    assert run.evaluate().index.tolist() == ["train", "all"]
    assert not run.generalised
    assert "no test pairs" in mg.explain(run, tmp_path).verdict[0]


def test_a_setting_may_be_typed_in_any_letter_case():
    typed = quiet_train("C5", preset="Fast", activation="GELU", task="Random", steps=5)
    plain = quiet_train("C5", preset="fast", activation="gelu", task="random", steps=5)
    assert typed.config == plain.config
    assert torch.equal(typed.model.W_U, plain.model.W_U)


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("Did you mean 'neurons'", {"nuerons": 3}),
        ("train_share = 0", {"train_share": 0}),
        ("none of the 576 pairs", {"train_share": 1e-4}),
        ("lr = nan", {"lr": float("nan")}),
        ("No preset", {"preset": "quick"}),
        ("does not apply to the mlp", {"heads": 2}),
        ("integers from 0 to 23", {"task": torch.full((24, 24), 24)}),
        ("Cannot use device", {"device": "abacus"}),
        ("diverged.*Lower lr", {"lr": 1e30, "steps": 60}),
    ],
)
def test_refusals(message, arguments):
    with pytest.raises(ValueError, match=message):
        mg.train(GROUP, **arguments)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
@pytest.mark.parametrize("name", ["s5-mlp", "c113-transformer"])
def test_other_precisions_give_the_same_answers(name, dtype, tmp_path):
    run = mg.load(name)
    run.snapshots = run.snapshots.only([])
    other = mg.load(run.to(dtype).save(tmp_path))
    assert other.model.W_U.dtype == dtype
    edit = mg.ablate("hook_post", mg.key_irreps(run).of("ab"))
    assert other.evaluate(edit).loss["all"] == pytest.approx(run.evaluate(edit).loss["all"], rel=0.01)
    assert mg.key_irreps(other).name == mg.key_irreps(run).name


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("preset", ["fast", "nanda"])
def test_a_gpu_agrees_with_the_cpu(preset):
    cpu, gpu = (quiet_train(GROUP, preset=preset, steps=8, device=device) for device in ("cpu", "cuda"))
    edit = mg.ablate("hook_post", GROUP.subspace("standard").of("ab"))
    assert gpu.evaluate(edit).loss.tolist() == pytest.approx(cpu.evaluate(edit).loss.tolist(), rel=1e-3)
