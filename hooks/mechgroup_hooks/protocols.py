"""Everything that the engine asks of groups, spaces, tasks and models. It knows nothing else about them.

A model is a HookedRootModule from a batch of a task's inputs to logits. The protocols that start with `Has`
are optional: a model that meets one can do more.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, runtime_checkable

from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

if TYPE_CHECKING:
    from mechgroup_hooks.sites import FoldedWeight, Site

type Rows = Bool[Tensor, " row"]
type Inputs = Int[Tensor, "batch word"]
type Forward = Callable[[Inputs], Float[Tensor, "batch output"]]


class Irreps(Protocol):
    """A group's irreps, in order."""

    @property
    def names(self) -> list[str]: ...

    def energy(self, functions: Float[Tensor, "order count"]) -> Float[Tensor, "irrep count"]:
        """Each function's squared norm in each irrep."""


class Group(Protocol):
    """Groups are equal when their tables are."""

    @property
    def order(self) -> int: ...

    @property
    def irreps(self) -> Irreps: ...

    def subspace(self, *irreps: Any) -> "ElementSpace":
        """The span of irreps, given by name or as objects."""


class ElementSpace(Protocol):
    """Real functions of one element."""

    @property
    def domain(self) -> Literal["element"]: ...

    @property
    def name(self) -> str: ...

    @property
    def group(self) -> Group: ...

    @property
    def basis(self) -> Float[Tensor, "order rank"]: ...

    def project(self, x: Float[Tensor, "..."], dim: int = 0) -> Float[Tensor, "..."]: ...

    def of(self, argument: str) -> "TableSpace":
        """The same functions, of one of the task's variables."""

    def __invert__(self) -> "ElementSpace": ...


class TableSpace(Protocol):
    """Real functions of a whole input. A projection pools the table's rows, and has two halves."""

    @property
    def domain(self) -> Literal["table"]: ...

    @property
    def name(self) -> str: ...

    @property
    def group(self) -> Group: ...

    @property
    def arguments(self) -> tuple[str, ...]:
        """The variables that its functions take."""

    @property
    def reads_answer(self) -> bool:
        """Whether it pools each test row with the training rows that have the same answer."""

    def for_answers(self, labels: Int[Tensor, " row"] | None) -> Self:
        """The space once the task's answers are known. Without them, a space that needs them refuses."""

    def check_whole_table(self, inputs: Inputs | None, edit: str) -> None:
        """Refuse any batch but the whole table in order."""

    def summarise(self, x: Float[Tensor, "batch feature"], inputs: Inputs) -> Float[Tensor, "..."]:
        """The first half: sums over these rows, to be added up and divided by the number of rows."""

    def expand(
        self, summary: Float[Tensor, "..."], x: Float[Tensor, "batch feature"], inputs: Inputs
    ) -> Float[Tensor, "batch feature"]:
        """The second half: the projection at these rows."""

    def functions(self, inputs: Inputs) -> Float[Tensor, "batch count"]:
        """Functions that span the space, at these rows."""

    def __invert__(self) -> Self: ...


@runtime_checkable
class Space(Protocol):
    """What every space has: an `ElementSpace`, a `TableSpace` or `Directions`."""

    @property
    def domain(self) -> str: ...

    @property
    def name(self) -> str: ...


class Task(Protocol):
    """A table of inputs, with their answers and the split."""

    @property
    def group(self) -> Group: ...

    @property
    def inputs(self) -> Inputs: ...

    @property
    def labels(self) -> Int[Tensor, " row"]: ...

    @property
    def train_mask(self) -> Rows: ...

    @property
    def test_mask(self) -> Rows: ...

    @property
    def diagonal(self) -> Inputs:
        """Each element in every slot, which shows an activation of one input at all its values."""

    def variable(self, name: str) -> Int[Tensor, " row"]:
        """Each row's element under a name: "a", "b", "ab" or "answer"."""

    def rows(self, inputs: Inputs) -> Int[Tensor, " batch"]:
        """Where these inputs lie in the table."""

    def mixtures(self, others: Sequence[Inputs]) -> Iterator[Int[Tensor, " row"]]:
        """Where each row goes, for every way of filling each slot from its own input or from one of the others."""

    def pieces(self, most: int) -> list[slice]:
        """The table in runs of about `most` rows, cut where a `TableSpace` can take them."""

    def checked_inputs(self, inputs: object, count: int, origin: str) -> Inputs:
        """`count` inputs that a user's function made, or a refusal that names it."""

    def counterfactuals(self, swap: str, count: int, seed: int) -> tuple[Inputs, Inputs]:
        """Random inputs, and the same with another element in the slot named."""

    def reads_answer(self, x: Tensor) -> bool:
        """Whether a tensor was computed from a projection that reads the answer."""


class Route(Protocol):
    """A faster way to the logits of one model, whose forward pass is known exactly.

    It passes through the model's own hook points. `per_row` names the activations that have to be
    there for each row. `tabulate` calls its argument on the task's diagonal with the edits in force:
    what is computed there holds for every row, and is not computed again.
    """

    @property
    def width(self) -> int:
        """The numbers in the widest activation of one row."""

    @property
    def positions(self) -> int: ...

    @property
    def shortened(self) -> Set[str]:
        """The activations of which it computes the last position only."""

    @property
    def unread(self) -> Set[str]:
        """The weights that play no part in the logits."""

    @property
    def readout(self) -> tuple[str, str] | None:
        """An activation of neurons, and the weight by which the logits are linear in it."""

    def at_every_position(self) -> "Route":
        """The same route with nothing shortened."""

    def folds_around(self, per_row: Set[str], per_element: Set[str]) -> bool:
        """Whether `folded` passes all these activations."""

    def folded(self, weights: Mapping[str, Tensor], tabulate: "Tabulate") -> Forward:
        """The cheapest pass. It takes edited folded weights from `weights`."""

    def unfolded(self, per_row: Set[str], tabulate: "Tabulate") -> Forward:
        """A pass through every activation."""


type Tabulate = Callable[[Callable[[Inputs], Any]], Any]


@runtime_checkable
class HasHookPoints(Protocol):
    """What `HookedRootModule.setup` leaves on a model. Every model needs this."""

    hook_dict: dict[str, nn.Module]
    context_level: int


@runtime_checkable
class HasSiteAxes(Protocol):
    """Each site's axes as text, such as "pair(a) neuron". In a name, * stands for any layer's number."""

    site_axes: Mapping[str, str]


@runtime_checkable
class HasSiteList(Protocol):
    """For a model that works out its own sites."""

    def list_sites(self) -> dict[str, "Site"]: ...


@runtime_checkable
class HasFoldedWeights(Protocol):
    def folded_weights(self) -> Mapping[str, "FoldedWeight"]: ...


@runtime_checkable
class HasComponents(Protocol):
    """Attention and neuron layers, which a direct path goes round."""

    def components(self) -> Mapping[str, Sequence[str]]:
        """Each component's output, with the other activations that belong to it."""


@runtime_checkable
class HasOptionalSites(Protocol):
    """Activations that the forward pass computes only while something is hooked to them."""

    def optional_sites(self) -> Mapping[str, Callable[[Mapping[str, Tensor]], Tensor]]:
        """For each, how to work it out from a cache of the others."""


@runtime_checkable
class HasGroup(Protocol):
    """A model that is for one group only, or an irrep."""

    group: Group


@runtime_checkable
class HasTrainingTask(Protocol):
    """A model that remembers what it was trained on."""

    trained_on: Task | None


@runtime_checkable
class HoldsModel(Protocol):
    """A run, or a cache."""

    model: Any


def training_task(model: object) -> Task | None:
    return model.trained_on if isinstance(model, HasTrainingTask) else None
