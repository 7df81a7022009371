"""Install edits on a model, and run one forward pass under them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mechgroup_hooks.bound import Action, Batch, BoundEdit
from mechgroup_hooks.devices import as_tensor
from mechgroup_hooks.folding import clash
from mechgroup_hooks.protocols import Route
from mechgroup_hooks.routing import route_of
from mechgroup_hooks.sites import Hook, hook_points, hooked
from mechgroup_hooks.torch_hooks import forward_hooks
from mechgroup_hooks.tracing import Uses
from mechgroup_hooks.weights import Shadows

_ATTRIBUTE = "_edit_session"
# What each edit does at each activation that it changes, during one pass.
Steps = dict[tuple[BoundEdit, str], Hook]


class Session:
    """A model's edits. It is on the model for as long as there are any."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.shadows = Shadows(model)
        self.edits: list[BoundEdit] = []
        # Those that belong to the model itself, and not to a `with` block.
        self.standing: list[BoundEdit] = []
        self.being_copied = False
        self._handles: dict[BoundEdit, list[Any]] = {}
        self._checked: set[BoundEdit] = set()
        self._steps: Steps | None = None
        self._calls: Counter[tuple[BoundEdit, str]] = Counter()
        # run_with_hooks calls forward directly, so a forward pre-hook would not see its batch.
        self.replaced_forward = vars(model).get("forward")
        self.wrapper = partial(self._forward, model.forward)
        vars(model).update({_ATTRIBUTE: self, "forward": self.wrapper})

    @property
    def temporary(self) -> list[BoundEdit]:
        return [edit for edit in self.edits if edit not in self.standing]

    def add(self, edits: Sequence[BoundEdit]) -> None:
        self.edits = [*self.edits, *edits]
        for edit in edits:
            # Plain torch hooks, which reset_hooks() inside the block cannot silently drop.
            self._handles[edit] = [
                hook_points(self.model)[name].register_forward_hook(partial(self._on_activation, edit, name))
                for name in edit.targets
            ]
        touched = {name for edit in self.edits for name in edit.touched}
        for edit in self.edits:
            if edit.folded and (between := touched.intersection(edit.folded.between)):
                raise clash(edit.site.name, min(between))
        self.refresh_weights()

    def remove(self, edits: Sequence[BoundEdit]) -> None:
        self.edits = [edit for edit in self.edits if edit not in edits]
        self.standing = [edit for edit in self.standing if edit not in edits]
        self._checked.difference_update(edits)
        for edit in edits:
            for handle in self._handles.pop(edit, ()):
                handle.remove()
        self.refresh_weights()
        if self.edits:
            return
        own = vars(self.model)
        del own[_ATTRIBUTE]
        if own.get("forward") is self.wrapper:
            del own["forward"]
            if self.replaced_forward:
                own["forward"] = self.replaced_forward

    def owns(self, hook: object) -> bool:
        return isinstance(hook, partial) and hook.func == self._on_activation

    def vouch(self, route: Route) -> None:
        """A model with a route is known to reach every site once, but for the weights that the route names."""
        self._refuse_unreached(edit for edit in self.edits if edit.site.name in route.unread)
        self._checked.update(self.edits)

    def refresh_weights(self) -> None:
        """The parameters may have moved, and a graph serves one backward pass only."""
        self.shadows.refresh(self.edits)

    def _forward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._steps is not None:
            return original(*args, **kwargs)
        inputs = args[0] if args else next(iter(kwargs.values()), None)
        self.refresh_weights()
        return self.run(partial(original, *args, **kwargs), Batch(_tensor_if_any(inputs)))

    def run(
        self,
        forward: Callable[[], Any],
        batch: Batch,
        actions: Mapping[BoundEdit, Action] | None = None,
        hooks: Iterable[tuple[str, Hook]] = (),
        folded: bool = False,
    ) -> Any:
        """One pass under the edits, and then `hooks`.

        An activation edit does what `actions` has for it, and by default takes the batch whole.
        `folded` says that `forward` has taken in the edits of folded weights already.
        """
        if actions is None:
            actions = {edit: Action(edit) for edit in self.edits if not edit.site.is_weight}
        steps: Steps = {
            (edit, edit.site.name): partial(action, batch=batch)
            for edit, action in actions.items()
            if edit.path is None
        }
        rerun = partial(self._pass, forward, batch, dict(steps), folded)  # Without the paths.
        for edit, action in actions.items():
            if edit.path is not None:
                changes = edit.path.changes(partial(action, batch=batch), rerun)
                steps |= {(edit, name): partial(torch.add, other=change) for name, change in changes.items()}

        edited_pass = partial(self._pass, forward, batch, steps, folded, hooks)
        unchecked = self._unchecked()
        if not unchecked:
            return edited_pass()
        for change in self.shadows.folded.values():
            change.check(self.model, batch.inputs, partial(self._pass, forward, batch, {}, True))
        return self._checking(edited_pass, steps, unchecked)

    def _unchecked(self) -> list[BoundEdit]:
        """The edits that no pass is yet known to reach."""
        if self._checked.issuperset(self.edits):
            return []
        if not self.model.training and (route := route_of(self.model)):
            self.vouch(route)
        return [edit for edit in self.edits if edit not in self._checked]

    def _checking(self, edited_pass: Callable[[], Any], steps: Steps, unchecked: list[BoundEdit]) -> Any:
        """Run the pass, and refuse any edit whose site it does not use."""
        weights = {
            edit: self.shadows.values[edit.site.attribute]
            for edit in unchecked
            if edit.site.is_weight and not edit.folded
        }
        uses = Uses(weights.values())
        with uses if weights else nullcontext():
            output = edited_pass()
        self._refuse_unreached(edit for edit, weight in weights.items() if weight not in uses)
        self._refuse_unreached(edit for edit, name in steps if not self._calls[edit, name])
        self._checked.update(unchecked)
        return output

    def _pass(
        self,
        forward: Callable[[], Any],
        batch: Batch,
        steps: Steps,
        folded: bool,
        hooks: Iterable[tuple[str, Hook]],
    ) -> Any:
        with ExitStack() as undo:
            undo.callback(setattr, self, "_steps", self._steps)
            self._steps = steps
            self._calls = Counter()
            undo.enter_context(hooked(self.model, hooks))
            for change in () if folded else self.shadows.folded.values():
                undo.enter_context(change.added(self.model, batch.inputs))
            return forward()

    def _on_activation(
        self, edit: BoundEdit, name: str, _module: nn.Module, _inputs: Any, x: Tensor
    ) -> Tensor | None:
        if self._steps is None:  # A part of the model was called by itself.
            if edit.path is not None:
                raise ValueError(f"{edit.edit!r} needs the whole forward pass: call the model itself.")
            return Action(edit)(x, Batch(None))
        self._calls[edit, name] += 1
        if self._calls[edit, name] > 1 and (edit.source or edit.pools_rows or edit.may_mix_rows):
            raise reached_twice(name)
        step = self._steps.get((edit, name))
        return None if step is None else step(x)

    @staticmethod
    def _refuse_unreached(edits: Iterable[BoundEdit]) -> None:
        for edit in edits:
            raise ValueError(
                f"The model's forward pass never reaches {edit.site.name!r}, so {edit.edit!r} could have no effect."
            )

    def __getstate__(self) -> dict[str, Any]:
        if self.temporary and not self.being_copied:
            raise ValueError(
                "A copy made inside an edited block would keep its hooks. Copy the model outside it."
            )
        return {**vars(self), "being_copied": False, "_steps": None}


def reached_twice(name: str) -> ValueError:
    return ValueError(
        f"The forward pass reaches {name!r} more than once, so it has no single value. "
        "Use mg.wrap(model, group), which gives each call a site of its own."
    )


def _tensor_if_any(inputs: Any) -> Tensor | None:
    try:
        return as_tensor(inputs)
    except TypeError, ValueError, RuntimeError:
        return None


def session_of(model: nn.Module) -> Session | None:
    return vars(model).get(_ATTRIBUTE)


def bound_edits(model: nn.Module) -> list[BoundEdit]:
    session = session_of(model)
    return session.edits if session else []


@contextmanager
def installed(model: nn.Module, edits: Sequence[BoundEdit]) -> Iterator[None]:
    if not edits:
        yield
        return
    session = session_of(model) or Session(model)
    try:
        session.add(edits)
        yield
    finally:
        session.remove(edits)


def forward_pass(
    model: nn.Module,
    forward: Callable[[], Any],
    batch: Batch,
    actions: Mapping[BoundEdit, Action] | None = None,
    hooks: Iterable[tuple[str, Hook]] = (),
    folded: bool = False,
) -> Any:
    """`Session.run`, for a model with or without edits."""
    if session := session_of(model):
        return session.run(forward, batch, actions, hooks, folded)
    with hooked(model, hooks):
        return forward()


def attributes_of_edits(model: nn.Module) -> set[int]:
    """The ids of what edits have put among the attributes of a model and its modules."""
    session = session_of(model)
    if session is None:
        return set()
    wrapper = [] if session.replaced_forward else [session.wrapper]
    return set(map(id, [session, *wrapper, *session.shadows.values.values()]))


def user_hooks(model: nn.Module, modules: Iterable[nn.Module]) -> int:
    """How many forward hooks on these modules, the hook points among them, are not edits."""
    count = sum(len(forward_hooks(module)) for module in modules)
    return count - sum(len(edit.targets) for edit in bound_edits(model))


def has_hooks(model: nn.Module) -> bool:
    """Whether the user has a hook of their own on any of the model's hook points."""
    return user_hooks(model, hook_points(model).values()) > 0
