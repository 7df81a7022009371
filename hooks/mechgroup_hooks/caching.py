"""Caches that own their tensors, and that are refused before they would exhaust memory."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor, nn
from transformer_lens import ActivationCache

from mechgroup_hooks.edits import Edit
from mechgroup_hooks.memory import check_fits
from mechgroup_hooks.passes import visit
from mechgroup_hooks.scoring import reads_answer
from mechgroup_hooks.session import clean_copy, device_of, edited
from mechgroup_hooks.sites import find_site, sites

NamesFilter = str | Iterable[str] | Callable[[str], bool] | None


class Cache(ActivationCache):
    """An ActivationCache that also takes a site's short name, and names what it holds when a key is wrong."""

    def __init__(self, tensors: dict[str, Tensor], model: nn.Module, has_batch_dim: bool = True) -> None:
        super().__init__(tensors, _as_edited(model), has_batch_dim)
        self.reads_answer = reads_answer(model)

    def __getitem__(self, key: Any) -> Tensor:
        try:
            return super().__getitem__(key)
        except KeyError:
            found = [name for name in self.cache_dict if f".{name}".endswith((f".{key}", f".hook_{key}"))]
            if len(found) != 1:
                raise KeyError(
                    f"No activation {key!r} in this cache of {', '.join(self.cache_dict)}."
                ) from None
            return self.cache_dict[found[0]]

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.cache_dict)


def _as_edited(model: nn.Module) -> nn.Module:
    """The stack methods read weights later, when the edits that made this cache may have ended."""
    edited_weights = {
        name: now
        for name, weight in model.named_parameters()
        if (now := attrgetter(name)(model)) is not weight
    }
    if not edited_weights or (twin := clean_copy(model)) is None:
        return model
    twin.load_state_dict(edited_weights, strict=False)
    return twin


def activation_names(model: nn.Module, names_filter: NamesFilter) -> list[str]:
    every = [name for name, site in sites(model).items() if not site.is_weight]
    if names_filter is None or callable(names_filter):
        names = list(filter(names_filter, every))
    else:
        wanted = [names_filter] if isinstance(names_filter, str) else names_filter
        names = [find_site(model, name).name for name in wanted]
    if not names or not set(names) <= set(every):
        raise ValueError(f"names_filter must pick some of the activations: {', '.join(every)}.")
    return names


@torch.no_grad()
def cache(model: Any, inputs: Int[Tensor, "pair 2"], *edits: Edit, names_filter: NamesFilter = None) -> Cache:
    """Activations over the whole table, under edits."""
    names = activation_names(model, names_filter)
    tensors: dict[str, Tensor] = {}

    def allocate(shapes: dict[str, Tensor]) -> None:
        size = len(inputs) * sum(x[0].nbytes for x in shapes.values())
        check_fits(
            size,
            device_of(model),
            f"Caching {len(shapes)} activations for {len(inputs):,} pairs",
            "Pass names_filter=, or cache fewer pairs with model.run_with_cache(pairs). "
            "evaluate, spectrum and sweep work in pieces and need no cache.",
        )
        tensors.update({name: x.new_empty(len(inputs), *x.shape[1:]) for name, x in shapes.items()})

    piece: dict[str, Tensor] = {}

    def keep(name: str, x: Tensor) -> None:
        piece[name] = x.clone()

    def store(rows: slice, _logits: Tensor) -> None:
        if rows.stop - rows.start == len(inputs):
            tensors.update(piece)
            return
        if not tensors:
            allocate(piece)
        for name, x in piece.items():
            tensors[name][rows] = x

    with edited(model, *edits):
        visit(model, inputs, store, observers=dict.fromkeys(names, keep))
        return Cache(tensors, model)
