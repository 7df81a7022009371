"""`mg.load`."""

import copy
import os
from pathlib import Path

import torch
from torch import nn

import mechgroup_checkpoints
from mechgroup.messages import alternatives
from mechgroup.run.authors import load_authors
from mechgroup.run.files import DamagedFile
from mechgroup.run.folder import RECORD, read_folder
from mechgroup.run.run import Run
from mechgroup_hooks import NotFinite


def load(source: str | os.PathLike[str], *, model: nn.Module | None = None, device: str | None = None) -> Run:
    """A bundled run by name, a run's folder, or a checkpoint of the papers' authors. No code in it is run.

    A run of your own model needs `model=`, an instance whose copy receives the weights.

    >>> mg.load("s5-mlp").group
    Group(S5, order 120)
    """
    path = find_run(source)
    if path is None:
        bundled = alternatives(source, mechgroup_checkpoints.runs())
        raise ValueError(f"No run at {str(source)!r}, and none is bundled under that name. {bundled}")
    run = (
        _load_ours(path, model)
        if (path / RECORD).exists() or any(path.glob("*.safetensors"))
        else load_authors(path)
    )
    if not all(weight.isfinite().all() for weight in run.model.parameters()):
        raise DamagedFile(f"{path}: {NotFinite(run.model)}")
    run.model.to(checked_device(device))
    return run


def find_run(source: str | os.PathLike[str]) -> Path | None:
    """Where this run is, if it is one. A run on disk comes before a bundled one of the same name."""
    path = Path(source).expanduser()
    if os.path.isfile(path):
        if path.name in (RECORD, "weights.safetensors", "model.pt", "cfg.json"):
            return path.parent
        return path if path.suffix in (".pt", ".pth") else None
    if os.path.isdir(path):
        if any((path / name).exists() for name in (RECORD, "weights.safetensors", "model.pt", "cfg.json")):
            return path
        files = list(path.glob("*.pth"))
        if len(files) == 1:
            return files[0]
    return mechgroup_checkpoints.runs().get(source.lower()) if isinstance(source, str) else None


def checked_device(device: str | torch.device | None) -> torch.device:
    try:
        return torch.empty(0, device=device or "cpu").device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"Cannot use device {device!r}: {str(error).splitlines()[0]}. Try device='cpu'."
        ) from None


def _load_ours(path: Path, template: nn.Module | None) -> Run:
    config, task, weights, history, snapshots = read_folder(path)
    if template is None and config.model == "custom":
        raise ValueError(
            f"{path} holds the weights of your own model. Load it with mg.load(path, model=YourModel(...))."
        )
    model = config.build_model(task.group) if template is None else copy.deepcopy(template)
    try:
        model.to(next(x.dtype for x in weights.values() if x.is_floating_point())).load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"The weights in {path} do not fit this model: {' '.join(str(error).split())}"
        ) from None
    return Run(model, task, config, history, snapshots)
