"""The papers' settings, and our own."""

from collections.abc import Mapping
from typing import Any

from mechgroup.groups import Group
from mechgroup.run.config import MODELS, Config, validated
from mechgroup.training.fast import fast_settings

_CHUGHTAI = {"concat": True, "steps": 250_000, "log_every": 200, "snapshot_every": 1000}
PAPERS: dict[str, dict[str, Any]] = {
    "nanda": {"split": "python", "train_share": 0.3, "equals_output": True, "warmup": 10, "steps": 40_000},
    "chughtai": _CHUGHTAI,
    "stander": {**_CHUGHTAI, "bias": True, "init": "torch"},
    "wu": {
        "width": 128,
        "concat": True,
        "bias": True,
        "init": "torch",
        "optimizer": "adam",
        "lr": 1e-2,
        "weight_decay": 2e-4,
        "decay_bias": False,
        "steps": 25_000,
    },
}
PRESETS = ("fast", *PAPERS)


def resolve(group: Group, model: str | None, preset: str, seed: int, overrides: Mapping[str, Any]) -> Config:
    """The preset's settings, then the user's."""
    preset, model = str(preset).lower(), model and str(model).lower()
    if preset not in PRESETS:
        raise ValueError(f"No preset {preset!r}. There are: {', '.join(PRESETS)}.")
    own_model = "transformer" if preset == "nanda" else "mlp"
    model = model or own_model
    if model not in (*MODELS, "custom"):
        raise ValueError(f"No model {model!r}. Give 'mlp', 'transformer' or a HookedRootModule.")
    architecture = {key for _, keys in MODELS.values() for key in keys}
    usable = set(MODELS[model][1]) if model in MODELS else set()
    if stray := sorted(architecture.intersection(overrides) - usable):
        raise ValueError(f"The setting {stray[0]!r} does not apply to the {model} model.")
    if preset == "fast":
        settings = fast_settings(group, model)
    else:
        settings = {
            key: value
            for key, value in PAPERS[preset].items()
            if model == own_model or key not in architecture
        }
    shape = {"width": 128, "neurons": 512} if model == "transformer" else {}
    values = {
        "model": model,
        "preset": preset,
        "seed": seed,
        "split_seed": seed,
        **shape,
        **settings,
        **{key: value.lower() if isinstance(value, str) else value for key, value in overrides.items()},
    }
    return validated(Config, values)
