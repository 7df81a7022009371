"""The Run: a hooked model with its group, split, configuration and history."""

import copy
import html
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import mechgroup_hooks as hooks
from mechgroup.groups import Group, PairSubspace, Subspace, group
from mechgroup.run.config import Config, describe_model, validated
from mechgroup.run.files import checksum, locked
from mechgroup.run.folder import RECORD, RunFolder, Snapshots, identify, read_folder
from mechgroup.run.outcome import describe_outcome
from mechgroup.run.task import Task, make_task
from mechgroup_hooks import Directions, Edit


class Run:
    """What `train` and `load` return. To wrap a model of your own, give it with a group or a task.

    >>> mg.Run(mg.MLP(mg.group("S3")), "S3")
    Run(S3, mlp, not trained here)
    """

    def __init__(
        self,
        model: Any,
        task: Any,
        config: Config | None = None,
        history: pd.DataFrame | None = None,
        snapshots: Snapshots | None = None,
    ) -> None:
        hooks.sites(model)
        # Which pairs the model saw is unknown unless a task or a configuration says, so none is called a test pair.
        config = config or Config(train_share=1)
        self.config = validated(Config, {**dict(config), **describe_model(model)})
        self.task = task if isinstance(task, Task) else make_task(group(task), self.config)
        if getattr(model, "group", self.group) != self.group:
            raise ValueError(f"The model is for {model.group!r}, and cannot be paired with {self.group!r}.")
        model.group = self.group  # So that edits can refuse a subspace of another group.
        self.model = model.eval()
        self.history = pd.DataFrame({"step": pd.Series(dtype="int64")}) if history is None else history
        self.snapshots = Snapshots() if snapshots is None else snapshots

    @property
    def group(self) -> Group:
        return self.task.group

    def evaluate(self, *edits: Edit) -> pd.DataFrame:
        """Loss and accuracy by split, under edits. One that reads the answer leaves out the test row.

        >>> run = mg.load("s5-mlp")
        >>> run.evaluate().accuracy.round(2).to_dict()
        {'train': 1.0, 'test': 1.0, 'all': 1.0}
        """
        return hooks.evaluate(self.model, self.task, *edits)

    def cache(self, *edits: Edit, names_filter: Any = None) -> hooks.Cache:
        """An ActivationCache over the whole table, under edits.

        >>> mg.load("s5-mlp").cache(names_filter="hook_post")["hook_post"].shape[0]
        14400
        """
        return hooks.cache(self.model, self.task.inputs, *edits, names_filter=names_filter)

    def spectrum(
        self,
        site: str,
        of: str | None = None,
        *,
        centre: bool = False,
        pos: int | None = None,
        head: int | None = None,
    ) -> pd.DataFrame:
        """The share of a site's squared norm in each irrep, with the constant left out if `centre`.

        An activation of pairs also gets columns a, b and ab. Its `share` is their sum, or the one named by `of`.

        >>> round(float(mg.load("s5-mlp").spectrum("W_L").share.sum()), 6)
        1.0
        """
        return hooks.spectrum(self.model, self.task, site, of, centre, pos, head)

    def directions(
        self, site: str, subspace: Subspace | PairSubspace, *, pos: int | None = None, head: int | None = None
    ) -> Directions:
        """Where a site stores a subspace, fitted on the weights or on training pairs only.

        >>> run = mg.load("s5-mlp")
        >>> run.directions("hook_embed_left", run.group.subspace("standard"))
        Directions(standard in hook_embed_left, rank 16 of 256)
        """
        return hooks.directions(self.model, self.task, site, subspace, pos, head)

    def counterfactual(
        self,
        site: str,
        directions: Directions | Subspace | PairSubspace,
        *,
        swap: str = "left",
        triples: int = 1000,
        seed: int = 0,
        pos: int | None = None,
        head: int | None = None,
    ) -> pd.DataFrame:
        """How much of the effect of swapping an input comes from swapping just these directions.

        >>> run = mg.load("s5-mlp")
        >>> run.counterfactual("hook_embed_left", run.group.subspace("standard")).index.tolist()
        ['subspace', 'complement', 'random']
        """
        return hooks.counterfactual(self.model, self.task, site, directions, swap, triples, seed, pos, head)

    def sweep(
        self,
        verbs: Callable[..., Edit] | Iterable[Callable[..., Edit]],
        sites: str | Iterable[str],
        subspaces: Any = None,
        *,
        of: str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Evaluate each verb at each site on each subspace (every irrep, unless given): a row per split.

        An activation of both inputs is swept as a function of ab unless `of` says otherwise. Options go
        to the verb, and `pos` and `head` may be lists.

        >>> len(mg.load("s5-mlp").sweep(mg.ablate, "W_U").query("split == 'test'"))
        7
        """
        return hooks.sweep(self.model, self.task, verbs, sites, subspaces, of, **options)

    def at(self, step: int) -> "Run":
        """The run as it stood at a snapshot."""
        if step not in self.snapshots:
            nearest = min(self.snapshots, key=lambda other: abs(other - step), default=None)
            hint = "This run has none." if nearest is None else f"The nearest is at step {nearest}."
            raise ValueError(f"No snapshot at step {step}. {hint}")
        model = copy.deepcopy(self.model)
        model.load_state_dict(self.snapshots[step])
        history = self.history[self.history.step <= step]
        return Run(model, self.task, self.config, history, self.snapshots.only(range(step + 1)))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the run, with its snapshots. A folder that holds another run is refused."""
        path, weights = Path(folder).expanduser(), self.model.state_dict()
        history = self.history.select_dtypes(["number", "bool"])
        if len(history.columns) < len(self.history.columns):
            raise ValueError("Only numbers can be saved in a run's history.")
        target = RunFolder(path, identify(self.config, self.task, weights))
        with locked(path):
            if (path / RECORD).exists() and self._is_saved_in(path):
                return path
            if target.claim(self.config, self.task):
                raise ValueError(
                    f"{path} already holds this run with another history. Choose another folder."
                )
            for step, snapshot in self.snapshots.items():
                target.write(f"snapshots/{step}", snapshot)
            target.finish(self.config, self.task, weights, history, list(self.snapshots))
        return path

    def _is_saved_in(self, path: Path) -> bool:
        try:
            config, task, weights, history, snapshots = read_folder(path)
        except ValueError:
            return False
        return (
            identify(config, task) == identify(self.config, self.task)
            and checksum(None, weights) == checksum(None, self.model.state_dict())
            and history.equals(self.history)
            and set(self.snapshots.steps) <= set(snapshots.steps)
        )

    def to(self, *args: Any, **kwargs: Any) -> "Run":
        """A copy on another device or in another dtype; the arguments are those of torch's `to`."""
        return Run(
            copy.deepcopy(self.model).to(*args, **kwargs),
            self.task,
            self.config,
            self.history,
            self.snapshots,
        )

    @property
    def generalised(self) -> bool:
        """Whether at least 99% of the test pairs are right."""
        return bool(self.evaluate().accuracy.get("test", torch.nan) >= 0.99)

    @property
    def outcome(self) -> str:
        """How the run did, in words; and if it did not generalise, what to change."""
        return describe_outcome(self.evaluate().accuracy, self.config, self.task)

    def __repr__(self) -> str:
        what = f"{self.group.name}, {self.config.model}"
        if "test_accuracy" not in self.history or self.history.empty:
            return f"Run({what}, not trained here)"
        last = self.history.iloc[-1]
        size = "" if self.config.model == "custom" else f"{self.config.neurons} neurons, "
        result = "no test pairs" if self.task.train_mask.all() else f"test accuracy {last.test_accuracy:.1%}"
        if last.test_accuracy < 0.99:
            result += ", did not generalise: see .outcome"
        return (
            f"Run({what}, {self.config.preset}, seed {self.config.seed}, {size}"
            f"train share {self.config.train_share:g}, {int(last.step):,} steps, {result})"
        )

    def _repr_html_(self) -> str:
        return f"<p><code>{html.escape(repr(self))}</code></p>{self.history.tail(3).to_html(index=False)}"
