"""What a run learns: every pair's answer, and which pairs it trains on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from mechgroup.arrays import as_array
from mechgroup.groups import Group
from mechgroup.messages import alternatives
from mechgroup.provenance import ReadsAnswer

_SLOTS = {"left": 0, "a": 0, "right": 1, "b": 1}


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """The inputs, their answers and the split. Row `a * order + b` is the pair (a, b).

    Args:
        group: The group whose elements are the inputs and the answers.
        labels: Each pair's answer: a table of element indices, the same flattened, or a function of (a, b).
            The function takes and returns indices, unless it is wrapped in `mg.by_label`.
        train_mask: Which rows are training pairs.
        seen_before: Rows that the model trained on under an earlier split. They never count as test pairs.

    Example:
        >>> G = mg.group("C5")
        >>> mg.Task(G, lambda a, b: (a - b) % 5, torch.arange(25) < 20)
        Task(C5: 25 given answers, 20 for training)
    """

    group: Group
    labels: Int[Tensor, " pair"]
    train_mask: Bool[Tensor, " pair"]
    seen_before: Bool[Tensor, " pair"] | None = None

    def __post_init__(self) -> None:
        pairs = self.group.order**2
        for name, mask in (("train_mask", self.train_mask), ("seen_before", self.seen_before)):
            fits = isinstance(mask, Tensor) and mask.shape == (pairs,) and mask.dtype == torch.bool
            if not fits and (mask is not None or name == "train_mask"):
                raise ValueError(
                    f"{name} must be a tensor of {pairs:,} booleans, one for each pair of {self.group!r}."
                )
            object.__setattr__(self, name, None if mask is None else mask.cpu())
        object.__setattr__(self, "labels", _labels(self.group, self.labels))

    @cached_property
    def inputs(self) -> Int[Tensor, "pair 2"]:
        """Every pair, in order."""
        with torch.inference_mode(False):
            elements = torch.arange(self.group.order, device="cpu")
            return torch.cartesian_prod(elements, elements)

    @cached_property
    def true_labels(self) -> Int[Tensor, " pair"]:
        """Each pair's right answer. It is `labels`, unless the run trained with `label_noise`."""
        return self.labels

    @property
    def test_mask(self) -> Bool[Tensor, " pair"]:
        """The rows that the model never trained on."""
        return ~self.train_mask if self.seen_before is None else ~(self.train_mask | self.seen_before)

    @property
    def is_product(self) -> bool:
        """Whether each answer is the group's product ab."""
        return torch.equal(self.labels, self.group.table.flatten())

    @property
    def diagonal(self) -> Int[Tensor, "order 2"]:
        """The pairs (x, x), which show an activation of one input at every element."""
        return self.inputs[:: self.group.order + 1]

    def variable(self, name: str) -> Int[Tensor, " pair"]:
        """Each row's element under a name.

        Args:
            name: "a", "b", their product "ab", or the "answer", which is ab unless the task is another.

        Returns:
            An element's index for each row.

        Example:
            >>> mg.load("s5-mlp").task.variable("b")[:3]
            tensor([0, 1, 2])
        """
        a, b = self.inputs.T
        variables = {"a": a, "b": b, "ab": self.group.table.flatten(), "answer": self.labels}
        if name not in variables:
            raise ValueError(f"No variable {name!r}. There are: {', '.join(variables)}.")
        return variables[name]

    def rows(self, inputs: Int[Tensor, "batch 2"]) -> Int[Tensor, " batch"]:
        """Where some pairs lie in the table.

        Args:
            inputs: The pairs, as a metric or `inputs=` gets them.

        Returns:
            Indices into `inputs`, `labels` and `train_mask`.

        Example:
            >>> task = mg.load("s5-mlp").task
            >>> task.rows(torch.tensor([[1, 7]]))
            tensor([127])
        """
        return (inputs[:, 0] * self.group.order + inputs[:, 1]).cpu()

    def mixtures(self, others: Sequence[Int[Tensor, "pair 2"]]) -> Iterator[Int[Tensor, " pair"]]:
        """Where each row goes, for every way of taking a and b from its own pair or from one of the others."""
        for left, right in product([self.inputs, *others], repeat=2):
            yield self.rows(torch.stack([left[:, 0].cpu(), right[:, 1].cpu()], dim=1))

    def pieces(self, most: int) -> list[slice]:
        """The table in runs of about `most` pairs. Each run has every b for some values of a."""
        count = len(self.labels)
        step = max(most // self.group.order, 1) * self.group.order
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def checked_inputs(self, inputs: object, count: int, origin: str) -> Int[Tensor, "batch 2"]:
        """`count` pairs that a user's function made, or a refusal that names it."""
        if not isinstance(inputs, Tensor) or inputs.shape != (count, 2):
            got = f"shape {tuple(inputs.shape)}" if isinstance(inputs, Tensor) else type(inputs).__name__
            raise ValueError(
                f"{origin} must return a tensor of pairs, of shape ({count}, 2), and it returned {got}."
            )
        if inputs.is_floating_point() or inputs.dtype == torch.bool:
            raise ValueError(
                f"{origin} must return integers, the indices of elements, and not {inputs.dtype}."
            )
        if count and not 0 <= inputs.min() <= inputs.max() < self.group.order:
            raise ValueError(
                f"{origin} returned indices from {int(inputs.min())} to {int(inputs.max())}, and the elements of "
                f"{self.group!r} are numbered from 0 to {self.group.order - 1}."
            )
        return inputs.cpu().long()

    def counterfactuals(
        self, swap: str, count: int, seed: int
    ) -> tuple[Int[Tensor, "count 2"], Int[Tensor, "count 2"]]:
        """Random pairs, and the same with another element on the side named by `swap`."""
        if swap not in _SLOTS:
            raise ValueError(f"swap is 'left' or 'right', not {swap!r}.")
        order = self.group.order
        generator = torch.Generator().manual_seed(seed)
        pairs = torch.randint(order, (count, 2), generator=generator, device="cpu")
        others = pairs.clone()
        others[:, _SLOTS[swap]] += 1 + torch.randint(
            max(order - 1, 1), (count,), generator=generator, device="cpu"
        )
        return pairs, others % order

    def reads_answer(self, x: Tensor) -> bool:
        """Whether a tensor was computed from a projection on functions of the answer."""
        return isinstance(x, ReadsAnswer)

    def __deepcopy__(self, memo: object) -> "Task":
        return self

    def __repr__(self) -> str:
        answers = "products" if self.is_product else "given answers"
        return f"Task({self.group.name}: {len(self.labels):,} {answers}, {int(self.train_mask.sum()):,} for training)"


@dataclass(frozen=True)
class _ByLabel:
    function: Callable[[str, str], Any]

    def __call__(self, a: str, b: str) -> Any:
        return self.function(a, b)


def by_label(function: Callable[[str, str], Any]) -> Callable[[str, str], Any]:
    """Mark a function for `task=` or `train_pairs=` as one that takes the elements' labels, not their indices.

    The two differ in most groups: in U(7), the element at index 0 is the residue "1".

    Args:
        function: Takes the labels of a and b, which are strings. As a task, it returns the answer's label, or
            something that prints as it: the number 4 means the label "4". As `train_pairs`, it returns True or False.

    Returns:
        The marked function. So `by_label` also works as a decorator.

    Example:
        >>> G = mg.group("U(7)")
        >>> divide = mg.by_label(lambda a, b: int(a) * pow(int(b), -1, 7) % 7)
        >>> task = mg.Task(G, divide, torch.arange(36) < 30)
        >>> [G.labels[answer] for answer in task.labels[:6]]
        ['1', '4', '5', '2', '3', '6']
    """
    if not callable(function):
        raise ValueError(f"by_label takes a function of two labels, not {function!r}.")
    return _ByLabel(function)


def arguments_for(function: Callable[[Any, Any], Any], group: Group) -> Sequence[int | str]:
    """The elements, in the form that a user's function of (a, b) has asked for."""
    return group.labels if isinstance(function, _ByLabel) else range(group.order)


@torch.inference_mode(False)
def _labels(group: Group, answers: Any) -> Int[Tensor, " pair"]:
    order = group.order
    if isinstance(answers, _ByLabel):
        index = {label: k for k, label in enumerate(group.labels)}
        answers = [[_labelled_answer(answers, a, b, index) for b in group.labels] for a in group.labels]
    elif callable(answers):
        answers = [[_whole_answer(answers, a, b) for b in range(order)] for a in range(order)]
    table = as_array(answers)
    if table.shape not in ((order, order), (order**2,)):
        raise ValueError(f"The answers for {group!r} have shape ({order}, {order}), not {table.shape}.")
    if table.dtype.kind not in "iu" or table.min() < 0 or table.max() >= order:
        raise ValueError(f"The answers for {group!r} must be integers from 0 to {order - 1}.")
    return torch.from_numpy(table.astype(np.int64)).flatten()


def _labelled_answer(function: _ByLabel, a: str, b: str, index: dict[str, int]) -> int:
    answer = str(function(a, b))
    if answer not in index:
        raise ValueError(
            f"The task gives {answer!r} for the pair ({a!r}, {b!r}), which is no element's label. "
            + alternatives(answer, index, most=12)
        )
    return index[answer]


def _whole_answer(function: Any, a: int, b: int) -> int:
    answer = function(a, b)
    try:
        if int(answer) == answer:
            return int(answer)
    except TypeError, ValueError, OverflowError:
        pass
    raise ValueError(
        f"The task gives {answer!r} for the pair ({a}, {b}), and answers are integers: the indices of elements. "
        "To work with labels, wrap the function in mg.by_label."
    )
