"""Everything that decides how a run is trained."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import nn

from mechgroup.groups import Group
from mechgroup.messages import alternatives
from mechgroup.models import MLP, GroupModel, Transformer
from mechgroup.routes import is_unchanged

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Beta = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(ge=1, le=2**16)]
_SHAPE = ("width", "neurons", "activation", "layers", "norm", "dropout")
MODELS: dict[str, tuple[type[GroupModel], tuple[str, ...]]] = {
    "mlp": (MLP, (*_SHAPE, "concat", "bias", "hidden_bias", "init")),
    "transformer": (Transformer, (*_SHAPE, "heads", "head_width", "equals_output")),
}
ARCHITECTURE = {key for _, keys in MODELS.values() for key in keys}


class Settings(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)


class Config(Settings):
    """Every setting of a run. In `run.config`, one that is not known is None.

    Args:
        model: "mlp", "transformer", or "custom" for any other module.
        preset: The preset that the other settings started from.
        seed: Draws the initial weights, the batches and dropout.
        task: "product", "random" answers, or "table" for answers that were given.
        train_share: The share of all pairs that are training pairs.
        split: Whose shuffle draws them, "torch" or "python"; or "given", by `train_pairs`.
        split_seed: Draws the split, random answers and label noise. It follows `seed` unless it is set.
        label_noise: The share of training pairs whose label is drawn uniformly at random.
        width: The size of the embedding. An MLP with 0 has none.
        neurons: The size of each hidden layer.
        activation: The neurons' activation function.
        layers: The MLP's hidden layers, or the transformer's blocks.
        norm: None, "layer" for LayerNorm, or "rms".
        dropout: The share of the neurons that each training step drops.
        hidden_bias: Whether the MLP's neurons have a bias.
        concat: Whether each input of the MLP has its own half of W_in.
        bias: Whether the MLP has an output bias.
        init: The MLP's initial weights: "normal" over the root of the fan-in, or "torch" for torch's own.
        heads: The transformer's number of attention heads.
        head_width: The size of each head.
        equals_output: Whether the transformer trains with one more output, for `=`.
        init_std: If set, every matrix starts normal with this standard deviation.
        init_scale: Multiplies every trainable weight before training.
        dtype: The weights' precision.
        loss: "cross_entropy", exact where float32 would round it; torch's own "cross_entropy_float32";
            "mse" against the one-hot answer; or "custom" for a function.
        optimizer: "adam" and "sgd" add L2 to the gradient, and "adamw" decays the weights; "custom" is a function.
        lr: The learning rate.
        weight_decay: The strength of L2 or of the decay.
        decay_bias: Whether that also applies to weights with one axis.
        betas: Adam's two rates of forgetting.
        eps: What Adam adds to its denominator.
        momentum: SGD's momentum.
        sampling: Each step takes the "full" training set, the next batch of a "shuffle", or a draw with "replacement".
        batch_size: The pairs in a batch. None is as many as there are training pairs.
        warmup: The steps over which the learning rate rises from zero.
        cooldown: The last share of the steps, over which it falls to zero.
        steps: The step at which training ends.
        log_every: The steps between rows of the history.
        snapshot_every: The steps between snapshots, or 0 for none. The preset's grows with a long run's steps.
        start_step: The step from which `run.train` carried on.
        optimizer_restarts: The steps at which it carried on without the optimiser's state.

    >>> mg.load("s5-mlp").config.train_share
    0.5
    """

    model: Literal["mlp", "transformer", "custom"] = "mlp"
    preset: str = "none"
    seed: Seed = 0

    task: Literal["product", "random", "table"] = "product"
    train_share: float = Field(default=0.4, gt=0, le=1)
    split: Literal["torch", "python", "given"] = "torch"
    split_seed: Seed = 0
    label_noise: float = Field(default=0.0, ge=0, le=1)

    width: int = Field(default=256, ge=0, le=2**16)
    neurons: Size = 128
    activation: Literal["relu", "gelu", "silu", "tanh", "abs", "square"] = "relu"
    layers: int = Field(default=1, ge=1, le=64)
    norm: Literal["layer", "rms"] | None = None
    dropout: float = Field(default=0.0, ge=0, lt=1)
    hidden_bias: bool = False
    concat: bool = False
    bias: bool = False
    init: Literal["normal", "torch"] = "normal"
    heads: Size = 4
    head_width: Size = 32
    equals_output: bool = False

    init_std: float | None = Field(default=None, gt=0)
    init_scale: float = Field(default=1.0, gt=0)
    dtype: Literal["float32", "float64", "bfloat16", "float16"] = "float32"

    loss: Literal["cross_entropy", "cross_entropy_float32", "mse", "custom"] = "cross_entropy"
    optimizer: Literal["adam", "adamw", "sgd", "custom"] = "adamw"
    lr: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=1.0, ge=0)
    decay_bias: bool = True
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    eps: float = Field(default=1e-8, gt=0)
    momentum: Beta = 0.0
    sampling: Literal["full", "shuffle", "replacement"] = "full"
    batch_size: int | None = Field(default=None, ge=1)
    warmup: int = Field(default=0, ge=0)
    cooldown: float = Field(default=0.0, ge=0, le=1)
    steps: int = Field(default=0, ge=0, le=10**8)
    log_every: int = Field(default=100, ge=1)
    snapshot_every: int = Field(default=100, ge=0)
    start_step: int = Field(default=0, ge=0)
    optimizer_restarts: tuple[int, ...] = ()

    @classmethod
    def of_known(cls, values: Mapping[str, Any]) -> "Config":
        """Just these settings. The others are unknown, and not their defaults."""
        known = {key: value for key, value in values.items() if value is not None}
        return validated(cls, known).model_copy(update=dict.fromkeys(cls.model_fields.keys() - known.keys()))

    def known(self) -> dict[str, Any]:
        """The settings that somebody stated."""
        return {key: value for key, value in self if key in self.model_fields_set and value is not None}

    def build_model(self, group: Group) -> GroupModel:
        """A built-in model with the weights that training starts from."""
        kind, keys = MODELS[self.model]
        model = kind(group, **{key: self[key] for key in (*keys, "seed") if self[key] is not None})
        if self.init_std is not None:
            generator = torch.Generator().manual_seed(self.seed)
            for matrix in (weight for weight in model.parameters() if weight.ndim > 1):
                matrix.detach().normal_(0, self.init_std, generator=generator)
        scale_weights(model.to(getattr(torch, self.dtype)), self.init_scale or 1)
        return model

    def schedule(self, step: int) -> float:
        """The share of the learning rate that applies at this step."""
        rise = min(step / self.warmup, 1) if self.warmup else 1
        fall = min((1 - step / self.steps) / self.cooldown, 1) if self.cooldown else 1
        return rise * fall

    def __repr__(self) -> str:
        unused = ARCHITECTURE - set(MODELS.get(self.model, (None, ()))[1])
        shown = [f"{key}={value!r}" for key, value in self if key not in unused and value is not None]
        return f"Config({', '.join(shown)})"

    __str__ = __repr__


def scale_weights(model: nn.Module, factor: float) -> None:
    for weight in model.parameters():
        if weight.requires_grad:
            weight.detach().mul_(factor)


def describe_model(model: nn.Module) -> dict[str, Any]:
    """The settings that rebuild a built-in model as it is now. Any other, or a changed one, is "custom"."""
    floats = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    dtype = str(next(floats, torch.float32)).removeprefix("torch.")
    for name, (kind, _) in MODELS.items():
        if isinstance(model, kind) and is_unchanged(model):
            return {"model": name, "dtype": dtype, **model.settings}
    return {"model": "custom", "dtype": dtype, **dict.fromkeys(ARCHITECTURE)}


def validated[S: Settings](kind: type[S], values: Mapping[str, Any], where: str = "") -> S:
    """Build settings, or raise a one-line error that names the key."""
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = ".".join(str(part) for part in (where, *error["loc"]) if part != "")
    if error["type"] == "extra_forbidden":
        raise ValueError(f"No setting {key!r}. {alternatives(error['loc'][-1], kind.model_fields)}")
    if error["type"] == "missing":
        raise ValueError(f"The setting {key!r} is missing.")
    raise ValueError(f"{key} = {error['input']!r}: {error['msg']}.")
