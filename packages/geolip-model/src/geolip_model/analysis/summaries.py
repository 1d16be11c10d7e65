"""Statistics of one layer's rows, one row for each real position."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_model.analysis.routing import nearest_anchors, slot_use, sphere_points
from geolip_model.geometry.numerics import unit, widen
from geolip_model.geometry.simplex import cm_validity, draw_pentachora, volume_cv

MERGED = 0.98  # the cosine above which two anchors are as good as one
_PENTACHORA = 512

# The CV of uniform points on the unit sphere, by dimension.
_UNIFORM_CV = {4: 0.925, 5: 0.626, 6: 0.494, 8: 0.362, 12: 0.255, 16: 0.204, 32: 0.126, 64: 0.085}
_UNIFORM_CV |= {128: 0.058, 256: 0.040, 4096: 0.010}


def summarise(
    rows: dict[str, Tensor], anchors: Tensor | None
) -> Iterator[tuple[str, Tensor | float]]:
    """Each statistic that the layer has the parts for.

    Under anchor attention, those of the anchors are of their use in routing.
    """
    embedding = widen(rows["embedding"])
    nearest = rows["nearest"] if anchors is None else nearest_anchors(rows, anchors).flatten()
    if "keys" in rows and anchors is not None:
        yield "slot_use", slot_use(rows["keys"], anchors.detach())
        yield "collisions", rows["collisions"].mean()
    counts = nearest.bincount()
    yield "anchor_entropy", torch.special.entr(counts / len(nearest)).sum()
    yield "active_anchors", counts.count_nonzero()
    if anchors is not None:
        yield "collapsed_anchors", merged_anchors(anchors, rows).sum()
    if "bridge" in rows:
        yield "bridge_agreement", (rows["bridge"].argmax(-1) == rows["nearest"]).float().mean()
        yield "gate_opening", widen(rows["gate"]).mean()

    if len(embedding) >= 5 and embedding.isfinite().all():
        yield "embedding_similarity", mean_cosine(embedding)
        if len(rows["output"]) > 1:
            yield "encoding_similarity", mean_cosine(rows["output"])
        yield "effective_rank", effective_rank(embedding)
        pentachora = draw_pentachora(embedding, _PENTACHORA, torch.Generator().manual_seed(0))
        yield "cm_validity", (validity := cm_validity(pentachora).mean())
        if validity > 1e-4:  # below this, the volumes are rounding error
            yield "cv", (cv := float(volume_cv(pentachora)))
            yield "cv_dimension", implied_dimension(cv)

    if "content" in rows:
        streams = widen(rows["content"]), widen(rows["geometric"])
        yield "stream_agreement", F.cosine_similarity(*streams, dim=-1).mean()
    if "arm_shares" in rows:
        yield from zip(
            ("arm_w", "arm_i", "arm_j", "arm_k"), rows["arm_shares"].mean(0), strict=True
        )
    if "film" in rows:
        yield "film_distance", rows["film"].mean()
    if "residual" in rows:
        yield "residual_contribution", rows["residual"].mean()


def merged_anchors(anchors: Tensor, state: dict[str, Tensor]) -> Tensor:
    """(A,): True for each anchor that repeats one with a lower index, on its own sphere.

    Anchors that route repeat one another by either sign.
    """
    points, index = unit(widen(anchors.detach())), torch.arange(len(anchors), device=anchors.device)
    cos, spheres = points @ points.T, sphere_points(state).shape[-2]
    cos = (cos.abs() if "keys" in state else cos).where((index[:, None] - index) % spheres == 0, 0)
    return (cos.tril(-1) > MERGED).any(-1)


def mean_cosine(rows: Tensor) -> Tensor:
    """Over all pairs of different rows: (|Σu|² − Σ|u|²) / n(n − 1) for unit rows u."""
    units, n = unit(widen(rows)), len(rows)
    return (units.sum(0).square().sum() - units.square().sum()) / (n * (n - 1))


def effective_rank(rows: Tensor) -> Tensor:
    """exp of the entropy of the centred rows' singular values (Roy and Vetterli); 0 for a point."""
    centred = rows - rows.mean(0)
    values = torch.linalg.eigvalsh((centred.T @ centred).cpu().double() / len(rows))
    values = values[values > max(1e-12, 1e-6 * values[-1])].sqrt()  # the rest is rounding
    if len(values) == 0:
        return values.new_zeros(())
    return torch.special.entr(values / values.sum()).sum().exp()


def implied_dimension(cv: float) -> float:
    """The dimension in which uniform points have this CV. It is 4 at the least."""
    dimensions, cvs = np.log(list(_UNIFORM_CV.items()))[::-1].T
    return float(np.exp(np.interp(np.log(max(cv, 1e-9)), cvs, dimensions)))


def cloud_similarity(first: Tensor, second: Tensor) -> float:
    """The cosine between the second moments of two clouds of embeddings (..., dim).

    It is 1 for clouds that fill the same directions alike, and 0 for clouds in orthogonal spaces.
    """
    a, b = (widen(cloud.detach()).flatten(0, -2) for cloud in (first, second))
    return float(F.cosine_similarity((a.T @ a).flatten(), (b.T @ b).flatten(), dim=0))
