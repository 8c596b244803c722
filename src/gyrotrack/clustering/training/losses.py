"""The four losses of the slides, for all edges and all micro-graphs at once."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from gyrotrack.clustering.networks.gnn import Encoded
from gyrotrack.clustering.roc import true_edges
from gyrotrack.clustering.search.walks import Micrographs
from gyrotrack.clustering.settings import LossSettings
from gyrotrack.clustering.training.batches import Batch
from gyrotrack.core.events import NOISE
from gyrotrack.kernels.segments import owners

LOSSES = ("edge", "contrastive", "mask", "set_score")
BASE_WEIGHT = 0.5  # added to the score's weights: points that earn nothing must still be told apart
ATTENTION_SHARE = 0.5  # of the edge loss again, spread over the layers' attention logits


def focal(logits: Tensor, true: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^γ log p for the chance p of the right answer, in logarithms so that saturation gives no NaN."""
    right = torch.where(true, logits, -logits)
    return -logsigmoid(right) * (gamma * logsigmoid(-right)).exp() if gamma else -logsigmoid(right)


def _sums(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add(0, index, values)


def edge_losses(encoded: Encoded, batch: Batch, settings: LossSettings) -> tuple[Tensor, Tensor]:
    """The focal loss per true edge, and the contrastive loss."""
    edges, true = batch.graph.edges, true_edges(batch.graph.edges, batch.label)
    weight = BASE_WEIGHT + sum(batch.weight.index_select(0, end) for end in edges) / 2
    each = focal(encoded.logits, true, settings.gamma)
    if encoded.attention:
        each = each + ATTENTION_SHARE * focal(torch.stack(encoded.attention), true, 0).mean(0)
    edge = (each * weight).sum() / (weight * true).sum().clamp(min=1)
    return edge, contrastive(encoded.logits, edges, true, batch.label, batch.weight, settings.temperature)


def contrastive(
    logits: Tensor, edges: Tensor, true: Tensor, label: Tensor, weight: Tensor, temperature: float
) -> Tensor:
    """Each true edge in a softmax against all false edges of its cluster; averaged by cluster, then by weight."""
    bid, cluster, size = (logits.sigmoid() / temperature).exp(), label - NOISE, len(label) + 1
    rivals = _sums(_sums((bid * ~true).repeat(2), edges.flatten(), len(label)), cluster, size)
    rows = true.nonzero()[:, 0]
    own = cluster[edges[0, rows]]
    counts = _sums(bid.new_ones(len(own)), own, size)
    worth = _sums(weight, cluster, size) * (counts > 0)
    each = (rivals.index_select(0, own) / bid.index_select(0, rows)).log1p()
    return (each * (worth / counts.clamp(min=1))[own]).sum() / worth.sum().clamp(min=1e-9)


def majority(votes: Tensor) -> Tensor:
    """(sets,): the commonest of each row of (sets, k) labels, and the first of those in a tie."""
    return votes.gather(1, (votes[:, :, None] == votes[:, None]).sum(2).argmax(1, keepdim=True))[:, 0]


def set_losses(
    member: Tensor, real: Tensor, sets: Micrographs, batch: Batch, settings: LossSettings
) -> tuple[Tensor, Tensor]:
    """The mask's focal loss and the set score loss, against the cluster that the pivots vote for."""
    owner, count, label = owners(sets.starts).long(), len(real), batch.label[sets.point]
    target = majority(label[sets.pivots])
    true = (label == target[owner]) & (label != NOISE)
    size = _sums(torch.ones_like(batch.weight), batch.label - NOISE, len(batch.label) + 1)[target - NOISE]
    size, chance, chosen = size * (target != NOISE), member.sigmoid(), (member > 0).float()
    shared = _sums(chosen * true, owner, count)
    matched = (2 * shared > size) & (2 * shared > _sums(chosen, owner, count))
    weight = BASE_WEIGHT + batch.weight[sets.point]
    mask = (focal(member, true, settings.gamma) * weight).sum() / weight.sum() + focal(
        real, matched, 0
    ).mean() / 4
    dice = (2 * _sums(chance * true, owner, count) + 1) / (_sums(chance, owner, count) + size + 1)
    return mask, 1 - dice.mean()
