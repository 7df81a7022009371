"""The gradient of the training loss: explicit along the folded path, or by autograd for any model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from mechgroup.models import GroupModel
from mechgroup.models.folded import ACTIVATIONS, Tables, stacked_product
from mechgroup.run.task import Task

# The numbers in one piece of the hidden layer or the logits, for each run.
PIECE_SIZE = 2**21
# Table rows that should stay in a core's cache while the pairs that use them go by.
_CACHED_NUMBERS = 2**17


def loss_gradient(
    logits: Float[Tensor, "example output"], labels: Int[Tensor, "example 1"], count: int
) -> Float[Tensor, "example output"]:
    """The gradient of the mean cross-entropy over `count` examples.

    The correct class gets minus the sum of the others. Its own probability less 1 would round to
    zero in float32, long before training is over.
    """
    gradient = logits.softmax(1).scatter_(1, labels, 0)
    torch.threshold_(gradient, 1e-25, 0)  # Far below Adam's epsilon, and denormals are slow.
    return gradient.scatter_(1, labels, -gradient.sum(1, keepdim=True)).div_(count)


class AutogradGradient:
    """For a model that cannot fold. `weights` are its parameters, with a leading axis of length 1."""

    def __init__(self, model: nn.Module, weights: dict[str, Tensor], task: Task) -> None:
        self.model, self.weights = model, weights
        device = next(iter(weights.values())).device
        self.pairs, self.labels = (x[task.train_mask].to(device) for x in (task.inputs, task.labels[:, None]))
        self.step = max(PIECE_SIZE // max(task.group.order, 256), 1)

    def backward(self) -> None:
        self.model.train()
        for pairs, labels in zip(self.pairs.split(self.step), self.labels.split(self.step)):
            weights = {name: stack.squeeze(0) for name, stack in self.weights.items()}
            logits = torch.func.functional_call(self.model, weights, (pairs,))
            logits.backward(loss_gradient(logits.detach(), labels, len(self.pairs)))
        self.model.eval()


class FoldedGradient:
    """For one model or a stack of them. `weights` have a leading axis over the runs."""

    def __init__(self, model: GroupModel, weights: dict[str, Tensor], tasks: Sequence[Task]) -> None:
        self.model, self.weights = model, weights
        with torch.no_grad():
            tables = self.tables()
        _, heads, inputs, neurons = tables.rows.shape
        block = max(_CACHED_NUMBERS // (heads * neurons), 1)
        rows = torch.stack([_in_cache_order(task, block) for task in tasks])
        pairs = torch.stack([task.inputs[chosen] for task, chosen in zip(tasks, rows)]).to(tables.rows.device)
        labels = torch.stack([task.labels[chosen] for task, chosen in zip(tasks, rows)]).to(
            tables.rows.device
        )
        self.count = rows.shape[1]
        # Each piece yields a gradient for the whole table, so it should not be shorter than that.
        size = max(PIECE_SIZE // max(tables.readout.shape[1:]), heads * inputs)
        pieces = -(-self.count // size)
        self.pieces = [
            _Piece(tables.row_index(some_pairs), some_labels.reshape(-1, 1), tables.rows.shape[:3])
            for some_pairs, some_labels in zip(pairs.tensor_split(pieces, 1), labels.tensor_split(pieces, 1))
        ]

    def tables(self) -> Tables:
        if len(next(iter(self.weights.values()))) > 1:
            fold = partial(self.model.fold, matmul=torch.matmul, training=True)
            return Tables(**torch.vmap(fold)(self.weights))
        folded = self.model.fold(
            {name: stack.squeeze(0) for name, stack in self.weights.items()}, training=True
        )
        return Tables(**{name: table[None] for name, table in folded.items()})

    def backward(self) -> None:
        tables = self.tables()
        totals: dict[str, Tensor] = {}
        outputs, gradients = [], []
        for piece in self.pieces:
            attention = tables.attention(piece.index)
            with torch.no_grad():
                found = self._piece_gradients(tables, piece, attention)
                if attention is not None:
                    outputs.append(attention)
                    gradients.append(found.pop("attention"))
                for name, gradient in found.items():
                    totals[name] = totals[name].add_(gradient) if name in totals else gradient
        # Autograd carries the gradient from the small tables to the weights.
        torch.autograd.backward(
            [*outputs, *(getattr(tables, name) for name in totals)], [*gradients, *totals.values()]
        )

    def _piece_gradients(
        self, tables: Tables, piece: "_Piece", attention: Tensor | None
    ) -> dict[str, Tensor]:
        def by_run(x: Tensor) -> Tensor:
            return x.unflatten(0, (len(tables.rows), -1))

        post, through_activation = _activate(
            self.model.activation, tables.pre_activation(piece.index, attention)
        )
        d_logits = loss_gradient(tables.logits(post, piece.index, attention), piece.labels, self.count)
        found = {"readout": stacked_product(by_run(d_logits).mT, by_run(post)).mT}
        d_pre = through_activation(stacked_product(by_run(d_logits), tables.readout.mT).flatten(0, 1))
        weights = None if attention is None else attention.flatten().index_select(0, piece.by_row)
        for table, bias, gradient in (("rows", "neuron_bias", d_pre), ("direct", "output_bias", d_logits)):
            if getattr(tables, bias) is not None:
                found[bias] = by_run(gradient).sum(1)
            if getattr(tables, table) is not None:
                found[table] = piece.sum_over_examples(gradient, weights)
                if attention is not None:
                    found["attention"] = found.get("attention", 0) + piece.dot_rows(
                        gradient, getattr(tables, table)
                    )
        return found


def _activate(name: str, pre: Tensor) -> tuple[Tensor, Any]:
    """The activation, and the map that carries a gradient back through it."""
    if name == "relu":
        post = pre.relu_()
        return post, lambda grad: torch.ops.aten.threshold_backward.grad_input(grad, post, 0, grad_input=grad)
    post, pull_back = torch.func.vjp(ACTIVATIONS[name], pre)[:2]
    return post, lambda grad: pull_back(grad)[0]


def _in_cache_order(task: Task, block: int) -> Int[Tensor, " example"]:
    rows = task.train_mask.nonzero().flatten()
    return rows[(rows % task.group.order // block).argsort(stable=True)]


@dataclass
class _Piece:
    """Some examples, indexed both ways: the rows that each sums, and the examples that use each row."""

    index: Int[Tensor, "example term"]
    labels: Int[Tensor, "example 1"]
    table_shape: torch.Size

    def __post_init__(self) -> None:
        runs, heads, inputs = self.table_shape
        run, head, element = torch.unravel_index(self.index.flatten(), self.table_shape)
        # An input's heads go side by side, since they read the same examples.
        bags = (run * inputs + element) * heads + head
        counts = bags.bincount(minlength=runs * heads * inputs)
        self.by_row = bags.argsort(stable=True)
        self.examples, self.offsets = self.by_row // self.index.shape[1], counts.cumsum(0) - counts

    def sum_over_examples(
        self, gradient: Tensor, weights: Tensor | None
    ) -> Float[Tensor, "run head input width"]:
        runs, heads, inputs = self.table_shape
        sums = embedding_bag(self.examples, gradient, self.offsets, per_sample_weights=weights, mode="sum")
        return sums.view(runs, inputs, heads, -1).transpose(1, 2)

    @cached_property
    def _starts(self) -> Tensor:
        return torch.arange(0, self.index.numel() + 1, self.index.shape[1], device=self.index.device)

    def dot_rows(self, gradient: Tensor, table: Tensor) -> Float[Tensor, "example term"]:
        """Each example's gradient, dotted with each of its own rows."""
        rows = table.flatten(0, 2)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR support is in beta"
            pattern = torch.sparse_csr_tensor(
                self._starts, self.index.flatten(), rows.new_zeros(self.index.numel()), (len(gradient), len(rows)),
                check_invariants=False,
            )  # fmt: skip
        return (
            torch.sparse.sampled_addmm(pattern, gradient, rows.T, out=pattern).values().view(self.index.shape)
        )
