"""Splits and folds within one assay. Its folds are ProteinGym's modulo, contiguous and random."""

from collections.abc import Sequence

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.splitting import Fold
from geolip_data.protein.variants import Variant

MANY_SITES = 20
REGIONS = 10  # of which a validation or a test split takes whole ones


def usual_split(variants: Sequence[Variant]) -> str:
    """By position, so that a score holds for sites that were never measured. Few sites, or mostly
    multiple mutants, cannot be kept apart."""
    singles = [variant for variant in variants if len(variant) == 1]
    is_scan = 2 * len(singles) > len(variants) and len(set(first_sites(singles))) >= MANY_SITES
    return "position" if is_scan else "random"


def first_sites(variants: Sequence[Variant]) -> np.ndarray:
    """The wild type goes with the first site of all."""
    sites = np.array([variant[0][0] if variant else -1 for variant in variants])
    return sites.clip(sites[sites >= 0].min(initial=sites.max()))


def site_groups(variants: Sequence[Variant], split_by: str) -> np.ndarray:
    """Variants that agree in this stay in one split."""
    return first_sites(variants) if split_by == "position" else _dealt(variants, "region", REGIONS)


def site_folds(variants: Sequence[Variant], split_by: str, count: int) -> list[Fold]:
    if (sites := len(set(first_sites(variants)))) < count:
        raise DataError(
            f"data.folds={count} needs as many positions, and the assay has {sites} to train on. "
            "Set data.split_by=random."
        )
    dealt = _dealt(variants, split_by, count)
    held = [np.flatnonzero(dealt == fold) for fold in range(count)]
    return [(apart_from(variants, [variants[n] for n in each.tolist()]), each) for each in held]


def apart_from(variants: Sequence[Variant], held_out: Sequence[Variant]) -> np.ndarray:
    """The places of the variants that change none of the sites by which others were held out."""
    sites, others = set(first_sites(held_out).tolist()), set(held_out)
    kept = [v not in others and sites.isdisjoint(site for site, _ in v) for v in variants]
    if not any(kept):
        raise DataError("Every variant changes a held-out position. Set data.split_by=random.")
    return np.flatnonzero(kept)


def _dealt(variants: Sequence[Variant], split_by: str, count: int) -> np.ndarray:
    """By the rank of a variant's position among those that the assay changes."""
    sites, ranks = np.unique(first_sites(variants), return_inverse=True)
    if split_by == "position":
        return ranks % count
    sizes = [len(run) for run in np.array_split(sites, count)]
    return np.repeat(np.arange(count), sizes)[ranks]
