"""The hooked MLP and transformer."""

from mechgroup.models.base import GroupModel, Roles
from mechgroup.models.mlp import MLP
from mechgroup.models.transformer import Transformer

__all__ = ["MLP", "GroupModel", "Roles", "Transformer"]
