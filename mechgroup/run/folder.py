"""A run's folder. docs/formats.md describes its files."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from mechgroup.groups import Group
from mechgroup.run.config import Config, validated
from mechgroup.run.files import checksum, read_record, read_tensors, write_record, write_tensors
from mechgroup.run.task import Task

RECORD = "run.json"
# Ours, and what marks a study or one of the papers' checkpoints.
_TAKEN = (
    "task.safetensors", "weights.safetensors", "history.safetensors", "resume.safetensors", "snapshots",
    "plan.json", "model.pt",
)  # fmt: skip


def identify(config: Config, task: Task, weights: Mapping[str, Tensor] | None = None) -> str:
    """Tells runs apart. Weights count where the configuration does not determine them."""
    settings = config.model_dump(mode="json", exclude_defaults=True)
    tensors = {"labels": task.labels, "train_mask": task.train_mask, **(weights or {})}
    return checksum([settings, task.group.digest, task.group.labels], tensors)


class RunFolder:
    """The record is written first, to claim the folder, and again last, to say that the run is whole."""

    def __init__(self, path: Path, identity: str) -> None:
        self.path, self.identity = path.absolute(), identity

    @classmethod
    def temporary(cls, identity: str) -> "RunFolder":
        """Deleted once nothing refers to it."""
        folder = cls(Path(tempfile.mkdtemp(prefix="mechgroup-")), identity)
        weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
        return folder

    def __deepcopy__(self, memo: object) -> "RunFolder":
        return self  # A copy of a run must keep a temporary folder alive too.

    def write(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        path = self.path / f"{name}.safetensors"
        path.parent.mkdir(exist_ok=True)
        write_tensors(path, tensors, self.identity)

    def read(self, name: str) -> dict[str, Tensor]:
        return read_tensors(self.path / f"{name}.safetensors", self.identity)

    def claim(self, config: Config, task: Task) -> bool:
        """Take the folder for this run, unless it holds another. Returns whether the run is finished."""
        if (self.path / RECORD).exists():
            record = read_record(self.path / RECORD)
            if record["id"] == self.identity:
                return record["finished"]
            ours = config.model_dump(mode="json")
            changed = [
                f"{key}={value!r}" for key, value in record["config"].items() if ours.get(key) != value
            ]
            how = f" with {', '.join(changed[:4])}" if changed else ""
            raise ValueError(
                f"{self.path} already holds another run ({record['group']['name']}{how}), "
                "and is never overwritten. Choose another folder."
            )
        for name in _TAKEN:
            if (self.path / name).exists():
                raise ValueError(
                    f"{self.path} already holds {name}, and is never overwritten. Choose another folder."
                )
        self._write_record(config, task, finished=False)
        return False

    def finish(
        self,
        config: Config,
        task: Task,
        weights: Mapping[str, Tensor],
        history: pd.DataFrame,
        snapshots: list[int],
    ) -> None:
        table = task.group.table.to(torch.int16)
        answers = {} if task.is_product else {"labels": task.labels.to(torch.int16)}
        self.write("task", {"table": table, "train_mask": task.train_mask, **answers})
        self.write("weights", weights)
        self.write("history", {column: torch.tensor(values.to_numpy()) for column, values in history.items()})
        self._write_record(config, task, finished=True, history=list(history), snapshots=snapshots)
        (self.path / "resume.safetensors").unlink(missing_ok=True)

    def _write_record(self, config: Config, task: Task, **rest: Any) -> None:
        group = {"name": task.group.name, "labels": task.group.labels}
        record = {"id": self.identity, **rest, "config": config.model_dump(mode="json"), "group": group}
        write_record(self.path / RECORD, record)


class Snapshots(Mapping[int, dict[str, Tensor]]):
    """Weights by step. They stay on disk, so memory does not grow with their number."""

    def __init__(self, folder: RunFolder | None = None, steps: Iterable[int] = ()) -> None:
        self.folder, self.steps = folder, list(steps)

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        if self.folder is None or step not in self:
            raise KeyError(step)
        return self.folder.read(f"snapshots/{step}")

    def __contains__(self, step: object) -> bool:
        return step in self.steps

    def __iter__(self) -> Iterator[int]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def only(self, steps: Iterable[int]) -> "Snapshots":
        return Snapshots(self.folder, sorted(set(steps) & set(self.steps)))

    def __repr__(self) -> str:
        return (
            f"Snapshots({len(self)}, steps {self.steps[0]:,} to {self.steps[-1]:,})"
            if self
            else "Snapshots(none)"
        )


def read_folder(path: Path) -> tuple[Config, Task, dict[str, Tensor], pd.DataFrame, Snapshots]:
    record = read_record(path / RECORD)
    if not record["finished"]:
        raise ValueError(
            f"The run in {path} is not finished. Repeat the command that started it, and it carries on."
        )
    folder = RunFolder(path, record["id"])
    stored, columns = folder.read("task"), folder.read("history")
    group = Group(stored["table"], record["group"]["labels"], record["group"]["name"])
    task = Task(group, stored.get("labels", group.table).flatten().long(), stored["train_mask"])
    history = pd.DataFrame({name: columns[name].numpy() for name in record["history"]})
    return (
        validated(Config, record["config"]),
        task,
        folder.read("weights"),
        history,
        Snapshots(folder, record["snapshots"]),
    )
