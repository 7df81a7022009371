"""Where a bound from structure fails, work out the logits that it could not rule out."""

import warnings

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from mechgroup.analysis.verifiers.distinct import Distinct
from mechgroup.analysis.verifiers.proof import Bounds, row_ranges
from mechgroup.groups import Group

# A pair with more rivals than this share of the group is given up.
MOST_RIVALS = 1 / 2
_AT_ONCE = 2**20


def prices(
    network: Distinct, failed: Bool[Tensor, "pair band"], bands: list[Int[Tensor, " _size"]]
) -> Int[Tensor, " pair"]:
    """The multiply-adds that each pair's rivals take, with its hidden layer again and its right answer's logit."""
    sizes = torch.tensor([len(band) for band in bands], dtype=torch.float32, device="cpu")
    rivals = (failed.float() @ sizes).long()
    return (rivals + 2) * (len(network.neurons) + 2) * (rivals > 0)


def compute_rivals(
    group: Group,
    network: Distinct,
    bands: list[Int[Tensor, " _size"]],
    lower: Float[Tensor, "pair band"],
    log_odds: Float[Tensor, "pair band"],
    affordable: float,
) -> int:
    """Replace failed bands' bounds by their margins, cheapest pairs first. Returns the multiply-adds spent."""
    failed = lower <= 0
    price = prices(network, failed, bands)
    limit = (MOST_RIVALS * group.order + 2) * (len(network.neurons) + 2)
    candidates = ((price > 0) & (price <= limit)).nonzero().flatten()
    candidates = candidates[price[candidates].argsort(stable=True)]
    chosen = candidates[price[candidates].cumsum(0) <= affordable]
    for pairs in chosen.split(max(_AT_ONCE // group.order, 1)):
        x, y = pairs // group.order, pairs % group.order
        hidden = network.hidden(x, y)
        correct = _logits(network, hidden, x, y, group.table[x, y, None])
        for k, band in enumerate(bands):
            some = failed[pairs, k].nonzero().flatten()
            if len(some):
                rivals = group.table[group.table[x[some, None], band], y[some, None]]
                margins = (
                    correct[some] - _logits(network, hidden[some], x[some], y[some], rivals) - network.error
                )
                lower[pairs[some], k], log_odds[pairs[some], k] = margins.amin(1), (-margins).logsumexp(1)
    return int(price[chosen].sum())


def _logits(
    network: Distinct,
    hidden: Float[Tensor, "pair neuron"],
    x: Int[Tensor, " pair"],
    y: Int[Tensor, " pair"],
    outputs: Int[Tensor, "pair chosen"],
) -> Float[Tensor, "pair chosen"]:
    """Some logits of each pair, in the order of their outputs' numbers."""
    outputs = outputs.sort(1).values
    tabled = network.by_x[x[:, None], outputs] + network.by_y[y[:, None], outputs]
    starts = torch.arange(len(outputs) + 1, device="cpu") * outputs.shape[1]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR support is in beta"
        wanted = torch.sparse_csr_tensor(
            starts, outputs.flatten(), tabled.flatten(), (len(x), len(network.readout)), device="cpu"
        )
    return torch.sparse.sampled_addmm(wanted, hidden, network.readout.T).values().view(outputs.shape)


def cost_of_every_logit(group: Group, network: Distinct) -> int:
    neurons = len(network.neurons)
    return (neurons + (neurons + 1) * group.order) * group.order**2


def every_logit(group: Group, network: Distinct, spent: int) -> Bounds:
    """Every wrong answer is a rival. Only a network with few distinct neurons can afford that."""
    margin, log_odds = torch.empty(2, group.order, group.order, dtype=torch.float64, device="cpu")
    for x in row_ranges(group.order, group.order):
        hidden, answers = network.hidden(x, slice(None)), group.table[x, :, None]
        logits = torch.baddbmm(network.by_x[x, None], hidden, network.readout.T.expand(len(hidden), -1, -1))
        logits += network.by_y
        correct = logits.gather(2, answers)[..., 0] - network.error
        logits.scatter_(2, answers, -torch.inf)
        margin[x], log_odds[x] = correct - logits.amax(2), logits.logsumexp(2) - correct
    return Bounds(margin.flatten(), log_odds.flatten(), spent + cost_of_every_logit(group, network))
