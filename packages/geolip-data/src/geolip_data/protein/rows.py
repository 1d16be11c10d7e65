"""A protein's features, packed with its variants into rows of tensors.

A row holds up to `VARIANTS` variants of one protein, and the windows of `WINDOW` sites that they
touch. The windows lie on a fixed grid, so a site's context never depends on the variants.

| Name | Shape | Content |
|---|---|---|
| `wild` | windows, sites | Index of the wild-type residue: 20 for a rare one, -1 for padding |
| `hidden` | windows, sites, D | The encoder's last hidden state |
| `profile` | windows, sites, 3 | Unmasked entropy, alone and smoothed over 5 and 11 sites |
| `marginals` | windows, sites, 20, 4 | Both residues' log-probabilities, their ratio, entropy |
| `cells` | variants, depth | Each substitution's flat index into (windows, sites, 20), or -1 |
| `zero_shot` | variants | The sum of the substitutions' log-probability ratios |
| `index` | variants | The variant's place in the list that was packed |
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_data.core.split import Batch
from geolip_data.protein.encoder import Encoder, Encoding
from geolip_data.protein.variants import AMINO_ACIDS, Variant

WINDOW = 64
WINDOWS = 4  # in a row, unless one variant alone touches more
VARIANTS = 1024
RESIDUES = len(AMINO_ACIDS)
PADDING = {"wild": -1, "cells": -1, "places": -1, "index": -1}

# Only some sites are masked, so masked values cannot be standardised over their protein. These
# are round figures for their usual mean and spread.
MARGINAL_MEAN = torch.tensor([-2.0, -4.0, -2.0, 2.0])
MARGINAL_SPREAD = torch.tensor([1.0, 1.5, 2.0, 0.5])


def variant_rows(encoder: Encoder, sequence: str, variants: Sequence[Variant]) -> Iterator[Batch]:
    encoding = encoder.encode(sequence, {site for variant in variants for site, _ in variant})
    wild = torch.tensor([AMINO_ACIDS.find(residue) % (RESIDUES + 1) for residue in sequence])
    marginals = _marginals(encoding.marginals, wild)
    ratios = marginals[..., 2].tolist()
    features = {
        "wild": wild,
        "hidden": encoding.hidden,
        "profile": _profile(encoding),
        "marginals": (marginals - MARGINAL_MEAN) / MARGINAL_SPREAD,
    }
    count = -(-len(sequence) // WINDOW)
    windows = {
        name: _pad(name, t, (count * WINDOW, *t.shape[1:])).unflatten(0, (count, WINDOW))
        for name, t in features.items()
    }
    for members, touched in _groups(variants):
        first = {window: place * WINDOW for place, window in enumerate(touched)}
        chosen = [variants[index] for index in members]
        depth = max(1, *map(len, chosen))
        cells = [
            [(first[site // WINDOW] + site % WINDOW) * RESIDUES + new for site, new in variant]
            + [-1] * (depth - len(variant))
            for variant in chosen
        ]
        yield {name: t[touched] for name, t in windows.items()} | {
            "cells": torch.tensor(cells, dtype=torch.int32),
            "zero_shot": torch.tensor([sum((ratios[s][n] for s, n in v), 0.0) for v in chosen]),
            "index": torch.tensor(members),
        }


def substitution_places(variants: Sequence[Variant]) -> Tensor:
    """(variants, depth): each substitution's flat index into the protein's (sites, 20), or -1."""
    depth = max(1, *map(len, variants))
    rows = [[site * RESIDUES + new for site, new in variant] for variant in variants]
    return torch.tensor([row + [-1] * (depth - len(row)) for row in rows])


def stack_rows(rows: Sequence[Batch]) -> Batch:
    stacked = {}
    for name in rows[0]:
        shape = [max(sizes) for sizes in zip(*(row[name].shape for row in rows), strict=True)]
        stacked[name] = torch.stack([_pad(name, row[name], shape) for row in rows])
    return stacked


def _pad(name: str, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    padded = tensor.new_full(tuple(shape), PADDING.get(name, 0))
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded


def _groups(variants: Sequence[Variant]) -> Iterator[tuple[list[int], list[int]]]:
    """The variants of each row, and its windows. The wild type is given the first window."""
    size = len(variants) / -(-len(variants) // VARIANTS)
    members: list[int] = []
    touched: set[int] = set()
    for index in sorted(range(len(variants)), key=variants.__getitem__):
        own = {site // WINDOW for site, _ in variants[index]} or {0}
        if members and (len(members) >= size or len(touched | own) > max(WINDOWS, len(touched))):
            yield members, sorted(touched)
            members, touched = [], set()
        members.append(index)
        touched |= own
    yield members, sorted(touched)


def _marginals(log_probs: Tensor, wild: Tensor) -> Tensor:
    own = log_probs.gather(1, wild[:, None].clamp(max=RESIDUES - 1))
    parts = own, log_probs, log_probs - own, _entropy(log_probs)[:, None]
    return torch.stack(torch.broadcast_tensors(*parts), -1)


def _profile(encoding: Encoding) -> Tensor:
    entropy = _entropy(encoding.unmasked)[None]
    smoothed = [F.avg_pool1d(entropy, n, 1, n // 2, count_include_pad=False) for n in (1, 5, 11)]
    profile = torch.cat(smoothed).T
    return (profile - profile.mean(0)) / profile.std(0, correction=0).clamp(min=1e-6)


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)
