"""Many edits at once: sweeps, and counterfactual patching with its controls."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from mechgroup_hooks.edits import Edit, patch
from mechgroup_hooks.feature_space import Directions, directions
from mechgroup_hooks.protocols import Task
from mechgroup_hooks.scoring import NotFinite, score
from mechgroup_hooks.session import capture, device_of, edited
from mechgroup_hooks.sites import Site, find_site

Verb = Callable[..., Edit]
_SIDES = {"left": 0, "a": 0, "right": 1, "b": 1}


def sweep(
    model: nn.Module,
    task: Task,
    verbs: Verb | Iterable[Verb],
    sites: str | Iterable[str],
    subspaces: Any,
    of: str | None,
    **options: Any,
) -> pd.DataFrame:
    group = task.group
    spaces = [
        space if hasattr(space, "domain") else group.subspace(space)
        for space in _listed(group.irreps if subspaces is None else subspaces)
    ]
    found = [find_site(model, site) for site in _listed(sites)]
    where = {name: _listed(options.pop(name)) for name in ("pos", "head") if name in options}
    rows = []
    for verb, site, choices, space in product(_listed(verbs), found, product(*where.values()), spaces):
        place = dict(zip(where, choices))
        argument = None if site.is_weight or space.domain != "element" else of or _default_argument(site)
        edit = verb(site.name, space.of(argument) if argument else space, **place, **options)
        for split, values in score(model, task, edit).by_split(task.train_mask).items():
            rows.append((edit.verb, site.name, *choices, space.name, argument or "", split, *values))
    return pd.DataFrame(rows, columns=["verb", "site", *where, "subspace", "of", "split", "loss", "accuracy"])


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _default_argument(site: Site) -> str | None:
    return None if site.inputs or "element" in site.axes else "ab"


@torch.no_grad()
def counterfactual(
    model: nn.Module,
    task: Task,
    site: str,
    space: Any,
    swap: str,
    triples: int,
    seed: int,
    pos: int | None,
    head: int | None,
) -> pd.DataFrame:
    found, order = find_site(model, site), task.group.order
    if found.is_weight:
        raise ValueError(f"{found.name!r} is a weight, and is the same for every input. Give an activation.")
    if swap not in _SIDES:
        raise ValueError(f"swap is 'left' or 'right', not {swap!r}.")
    if not isinstance(space, Directions):
        space = directions(model, task, site, space, pos, head)

    generator = torch.Generator().manual_seed(seed)
    pairs = torch.randint(order, (triples, 2), generator=generator)
    others = pairs.clone()
    others[:, _SIDES[swap]] += 1 + torch.randint(max(order - 1, 1), (triples,), generator=generator)
    others %= order
    answers = torch.stack(
        [task.labels[batch[:, 0] * order + batch[:, 1]] for batch in (pairs, others)], dim=1
    )
    pairs, others, answers = (x.to(device_of(model)) for x in (pairs, others, answers))

    def difference(batch: Tensor, *edits: Edit) -> float:
        """The other answer's logit less the original's."""
        with edited(model, *edits):
            return model(batch).gather(1, answers).double().diff().mean().item()

    source = capture(model, found, lambda: model(others))
    before, after = difference(pairs), difference(others)
    if not torch.tensor(after - before).isfinite():
        raise NotFinite(model)
    if after == before:
        raise ValueError(
            f"Swapping the {swap} input does not change this model's answer, so there is nothing to recover."
        )
    spaces = {"subspace": space, "complement": ~space, "random": space.random(seed)}
    rows = [
        (
            (difference(pairs, patch(site, chosen, source, pos=pos, head=head)) - before) / (after - before),
            chosen.rank,
        )
        for chosen in spaces.values()
    ]
    return pd.DataFrame(rows, pd.Index(list(spaces), name="patched"), ["recovered", "rank"])
