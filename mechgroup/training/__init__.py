"""Training, along the folded path where the model allows."""

from mechgroup.training.api import train
from mechgroup.training.presets import PRESETS
from mechgroup.training.trainer import Diverged

__all__ = ["PRESETS", "Diverged", "train"]
