"""The four losses of the slides, for all edges and all micro-graphs at once."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from gyrotrack.clustering.networks.gnn import EncodedGraph
from gyrotrack.clustering.roc import true_edges
from gyrotrack.clustering.search.micrographs import PivotedMicrographs
from gyrotrack.clustering.settings import LossSettings
from gyrotrack.clustering.training.batches import CloudBatch
from gyrotrack.core.events import NOISE
from gyrotrack.kernels.segments import owners

LOSSES = ("edge", "contrastive", "mask", "set_score")
BASE_WEIGHT = 0.5  # added to the score's weights: points that earn nothing must still be told apart
ATTENTION_SHARE = 0.5  # of the edge loss again, spread over the layers' attention logits
REAL_SHARE = 0.25  # of the mask loss, for whether a whole set is real: one answer against its members' many


def focal(logits: Tensor, is_true: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^γ log p for the probability p of the right answer, in logarithms so that saturation gives no NaN."""
    right = torch.where(is_true, logits, -logits)
    cross_entropy = -logsigmoid(right)
    if not gamma:
        return cross_entropy
    return cross_entropy * (gamma * logsigmoid(-right)).exp()


def _sums(values: Tensor, group: Tensor, groups: int) -> Tensor:
    return values.new_zeros(groups).index_add(0, group, values)


def edge_losses(encoded: EncodedGraph, batch: CloudBatch, settings: LossSettings) -> tuple[Tensor, Tensor]:
    """The focal loss per true edge, and the contrastive loss."""
    edges = batch.graph.edges
    is_true = true_edges(edges, batch.label)
    weight = BASE_WEIGHT + sum(batch.weight.index_select(0, end) for end in edges) / 2
    each = focal(encoded.logits, is_true, settings.gamma)
    if encoded.attention:
        each = each + ATTENTION_SHARE * focal(torch.stack(encoded.attention), is_true, 0).mean(0)
    edge = (each * weight).sum() / (weight * is_true).sum().clamp(min=1)
    return edge, contrastive(encoded.logits, edges, is_true, batch.label, batch.weight, settings.temperature)


def contrastive(
    logits: Tensor, edges: Tensor, is_true: Tensor, label: Tensor, weight: Tensor, temperature: float
) -> Tensor:
    """Each true edge in a softmax against all the false edges of its cluster.

    With s = exp(probability / temperature), a true edge's loss is -log(s / (s + Σ false s)). These are averaged
    within each cluster, and then over clusters by their weight.
    """
    similarity = (logits.sigmoid() / temperature).exp()
    cluster = label - NOISE  # from 0, which is noise
    clusters = len(label) + 1  # a bound that a GPU need not be asked for
    false_at_point = _sums(similarity.masked_fill(is_true, 0).repeat(2), edges.flatten(), len(label))
    false_at_cluster = _sums(false_at_point, cluster, clusters)

    true_rows = is_true.nonzero()[:, 0]
    edge_cluster = cluster[edges[0, true_rows]]
    each = (false_at_cluster.index_select(0, edge_cluster) / similarity.index_select(0, true_rows)).log1p()

    edge_counts = _sums(similarity.new_ones(len(true_rows)), edge_cluster, clusters)
    cluster_weight = _sums(weight, cluster, clusters).masked_fill(edge_counts == 0, 0)
    edge_weight = (cluster_weight / edge_counts.clamp(min=1))[edge_cluster]
    return (each * edge_weight).sum() / cluster_weight.sum().clamp(min=1e-9)


def majority(votes: Tensor) -> Tensor:
    """(sets,): the commonest of each row of (sets, k) labels, and the first of those in a tie."""
    agreeing = (votes[:, :, None] == votes[:, None]).sum(2)
    return votes.gather(1, agreeing.argmax(1, keepdim=True))[:, 0]


def set_losses(
    member_logits: Tensor,
    real_logits: Tensor,
    sets: PivotedMicrographs,
    batch: CloudBatch,
    settings: LossSettings,
) -> tuple[Tensor, Tensor]:
    """The mask's focal loss and the set score loss, against the cluster that each set's pivots vote for."""
    owner = owners(sets.starts).long()

    def sum_in_sets(values: Tensor) -> Tensor:
        return _sums(values, owner, len(real_logits))

    label = batch.label[sets.point]
    target = majority(label[sets.pivots])
    belongs = (label == target[owner]) & (label != NOISE)
    cluster_sizes = _sums(torch.ones_like(batch.weight), batch.label - NOISE, len(batch.label) + 1)
    target_size = cluster_sizes[target - NOISE].masked_fill(target == NOISE, 0)

    # A set is real if the members that it now chooses match its target by the double majority rule.
    chosen = (member_logits > 0).float()
    shared = sum_in_sets(chosen.masked_fill(~belongs, 0))
    is_real = (2 * shared > target_size) & (2 * shared > sum_in_sets(chosen))

    weight = BASE_WEIGHT + batch.weight[sets.point]
    member_loss = (focal(member_logits, belongs, settings.gamma) * weight).sum() / weight.sum()
    mask_loss = member_loss + REAL_SHARE * focal(real_logits, is_real, 0).mean()

    # The soft Dice score, with 1 added above and below so that an empty set for noise scores 1.
    probability = member_logits.sigmoid()
    overlap = sum_in_sets(probability.masked_fill(~belongs, 0))
    dice = (2 * overlap + 1) / (sum_in_sets(probability) + target_size + 1)
    return mask_loss, 1 - dice.mean()
