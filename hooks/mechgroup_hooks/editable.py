"""A HookedRootModule with `edited`, a safer `run_with_cache` and a repr that lists its sites."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

from torch import Tensor
from transformer_lens import HookedRootModule
from transformer_lens.utilities import Slice

from mechgroup_hooks.caching import Cache, NamesFilter, activation_names
from mechgroup_hooks.edits import Edit
from mechgroup_hooks.memory import check_fits
from mechgroup_hooks.session import clean_copy, device_of, edited
from mechgroup_hooks.sites import Site, sites

_LARGE_BATCH = 100_000


class EditableModel(HookedRootModule):
    """Subclass this in place of HookedRootModule to have these methods on a model of your own."""

    @property
    def sites(self) -> dict[str, Site]:
        return sites(self)

    def edited(self, *edits: Edit) -> AbstractContextManager[Self]:
        """Apply edits inside a `with` block, where plain TransformerLens calls also see them."""
        return edited(self, *edits)

    def run_with_cache(
        self,
        *args: Any,
        names_filter: NamesFilter = None,
        fwd_hooks: Sequence[Any] = (),
        device: Any = None,
        remove_batch_dim: bool = False,
        incl_bwd: bool = False,
        reset_hooks_end: bool = True,
        clear_contexts: bool = False,
        pos_slice: Any = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Cache]:
        """The output and an ActivationCache of copies, taken after `fwd_hooks` have run."""
        names, known = activation_names(self, names_filter), self.sites
        self._check_cache_fits(args[0] if args else (), names)
        positions, tensors = Slice.unwrap(pos_slice), {}

        def save(x: Tensor, hook: Any, suffix: str) -> None:
            axis = known[hook.name].axis("pos")
            kept = x.detach() if axis is None else positions.apply(x.detach(), dim=axis)
            tensors[hook.name + suffix] = kept.to(device, copy=True)

        forward = [*fwd_hooks, *((name, partial(save, suffix="")) for name in names)]
        backward = [(name, partial(save, suffix="_grad")) for name in names if incl_bwd]
        with self.hooks(forward, backward, reset_hooks_end, clear_contexts):
            output = self(*args, **kwargs)
            if incl_bwd:
                output.backward()
        cache = Cache(tensors, self)
        return output, cache.remove_batch_dim() if remove_batch_dim else cache

    def _check_cache_fits(self, batch: Any, names: list[str]) -> None:
        if isinstance(batch, Tensor) and batch.numel() > _LARGE_BATCH and (twin := clean_copy(self)):
            _, one = twin.run_with_cache(batch[:1])
            size = len(batch) * sum(x.nbytes * (1 + (name in names)) for name, x in one.items())
            check_fits(
                size,
                device_of(self),
                f"Caching {len(batch):,} pairs at once",
                "Pass fewer, or use run.cache(names_filter=...).",
            )

    def _enable_hook_with_name(self, name: str, hook: Any, dir: Any) -> None:
        super()._enable_hook_with_name(activation_names(self, name)[0], hook, dir)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}({self.extra_repr()})"]
        for title, is_weight in (("weights", True), ("activations", False)):
            lines += [
                f"  {title}",
                *(f"    {site!r}" for site in self.sites.values() if site.is_weight == is_weight),
            ]
        return "\n".join(lines)
