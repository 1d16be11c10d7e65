"""Measuring a task's profile, on its training split alone."""

import math

import torch
from torch import Tensor

from geolip_data import Dataset
from geolip_experiments.tasks import Task
from geolip_tuning.profile.fields import Profile

POINTS = 1000
MAX_BYTES = 2**28  # of the examples drawn
NEIGHBOURS = 10
CLUSTERS = (2, 4, 8, 16, 32)


def measure_profile(task: Task, data: Dataset) -> Profile:
    assert data.train
    row_bytes = sum(tensor.nbytes for tensor in data.train.sample(1).values())
    batch = data.train.sample(max(2, min(POINTS, MAX_BYTES // row_bytes)))
    points, lengths = task.profile_points(batch)
    points = points[:: -(-len(points) // POINTS)].double().unique(dim=0)
    labelled = "label" in batch and not batch["label"].is_floating_point()
    classes = (labelled and len(data.info.get("classes", ()))) or None
    clusters, silhouette = cluster_structure(points)
    return Profile(
        task.config.task,
        len(data.train),
        classes,
        classes and round(_balance(data.train.labels(), classes), 3),
        int(lengths.median()),
        round(intrinsic_dimension(points), 1),
        round(effective_rank(points), 1),
        clusters,
        round(silhouette, 2),
    )


def intrinsic_dimension(points: Tensor) -> float:
    """Levina and Bickel's estimate from distinct points, pooled as MacKay and Ghahramani advise.

    In d dimensions, the log of the ratio of the k-th neighbour's distance to that of a nearer one
    has mean 1/d. It reads low once d is above about 10, as any sample is then mostly boundary.
    """
    if (k := min(NEIGHBOURS, len(points) - 1)) < 2:
        return 0.0
    centred = points - points.mean(0)
    distances = torch.cdist(centred, centred).fill_diagonal_(math.inf)
    nearest = distances.topk(k, largest=False).values.clamp_min(1e-12)
    spread = (nearest[:, -1:] / nearest[:, :-1]).log().mean().item()
    return 1 / max(spread, 1 / points.shape[1])


def effective_rank(points: Tensor) -> float:
    """The exponential of the entropy of the variance's shares among the principal directions."""
    centred = points - points.mean(0)
    variances = torch.linalg.eigvalsh(centred @ centred.T).clamp_min(0)
    return _entropy(variances).exp().item() if variances.any() else 0.0


def cluster_structure(points: Tensor) -> tuple[int, float]:
    """The number of k-means clusters with the best silhouette, and that silhouette."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.metrics import silhouette_score

    if not (counts := [count for count in CLUSTERS if 4 * count <= len(points)]):
        return 1, 0.0
    leading = PCA(min(32, *points.shape), random_state=0).fit_transform(points.numpy())
    scores = {
        count: silhouette_score(leading, KMeans(count, random_state=0).fit_predict(leading))
        for count in counts
    }
    best = max(scores, key=scores.__getitem__)
    return best, float(scores[best])


def _balance(labels: Tensor, classes: int) -> float:
    return _entropy(labels.unique(return_counts=True)[1].double()).item() / math.log(
        max(2, classes)
    )


def _entropy(amounts: Tensor) -> Tensor:
    return torch.special.entr(amounts / amounts.sum()).sum()
