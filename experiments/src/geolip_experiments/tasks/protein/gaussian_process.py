"""A Gaussian process over the substitutions of one protein, after Kermut (Groth et al., 2024).

Two substitutions are alike if their sites are, by the encoder's states, its guesses and their
distance in the sequence, and more so if the new residues are. A multiple mutant is the sum of its
parts. The fit is kept as one effect for each substitution, so prediction needs no encoder.
"""

import math

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from geolip_data import Batch, DataError
from geolip_data.protein import AMINO_ACIDS, RESIDUES, Encoding
from geolip_experiments.archive import Tensors

SAMPLE, STEPS = 800, 25  # variants and steps, for the kernel's own settings
MOST = 20_000  # different substitutions
KNOTS = 41  # of the map from a rank back to a score
WILD_TYPE = 0.85  # the quantile of the scores at which the unchanged protein is taken to lie
# In the order of AMINO_ACIDS: Kyte and Doolittle's hydropathy in tenths, Zamyatnin's volumes, and
# Pace and Scholtz's cost in a helix.
HYDROPATHY = "18 25 -35 -35 28 -4 -32 45 -39 38 19 -35 -16 -35 -45 -8 -7 42 -9 -13"
VOLUME = "89 109 111 138 190 60 153 167 169 167 163 114 113 144 173 89 116 140 228 194"
HELIX = "0 .68 .69 .4 .54 1 .61 .41 .26 .21 .24 .65 3.16 .39 .21 .5 .66 .61 .49 .53"
FAMILIES = ("DE", "KR", "FWYH", "VIT", "G")


class EffectTable(nn.Module):
    """From the `places` of a batch's variants to their standard scores."""

    effects: Tensor
    knots: Tensor

    def __init__(self, weights: Tensors) -> None:
        super().__init__()
        for name, tensor in weights.items():
            self.register_buffer(name, tensor)

    def forward(self, batch: Batch) -> Tensor:
        """The sum of effects is a rank, which the knots map to a score. Their ends are extended."""
        (ranks, scores), total = self.knots, _summed(self.effects, batch["places"])
        right = torch.searchsorted(ranks, total).clamp(1, len(ranks) - 1)
        share = (total - ranks[right - 1]) / (ranks[right] - ranks[right - 1])
        return scores[right - 1].lerp(scores[right], share)

    def zero_shot(self, batch: Batch) -> Tensor:
        return _summed(self.get_buffer("ratios"), batch["places"])


class Kernel(nn.Module):
    """Its parameters are logarithms, and start where their prior is centred."""

    def __init__(self, encoding: Encoding, sequence: str) -> None:
        super().__init__()
        wild = torch.tensor([max(0, AMINO_ACIDS.find(residue)) for residue in sequence])
        logs, hidden = encoding.unmasked, _standard(encoding.hidden.float())
        own, entropy = logs.gather(1, wild[:, None]), -(logs.exp() * logs).sum(1, keepdim=True)
        self.ratios, self.traits = logs - own, _traits()
        nearby = (_smoothed(each, n) for each in (entropy, own) for n in (5, 15))
        site = _standard(torch.cat([entropy, own, logs.mean(1, keepdim=True), *nearby], 1))
        change = (self.traits[None, :, :2] - self.traits[wild][:, None, :2]).abs()
        parts = logs[..., None], change, site[:, None].expand(-1, RESIDUES, -1)
        self.features = _standard(torch.cat(parts, -1).flatten(0, 1))
        views = hidden, _standard(_smoothed(hidden, 7)), logs.exp().sqrt(), site, self.traits[wild]
        self.distances = torch.stack([(d := torch.cdist(v, v)) / d.mean() for v in views]).square()
        self.rates = nn.Parameter(torch.zeros(len(views) + 2))
        self.relevance = nn.Parameter(torch.zeros(self.traits.shape[1]))
        self.sizes = nn.Parameter(torch.zeros(2, len(views) + 4))
        self.slopes = nn.Parameter(torch.zeros(self.features.shape[1]))
        self.noise = nn.Parameter(torch.zeros(()))

    def parts(self, sites: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Among `sites`, the covariances (2, S, S) of what holds for any residue and of what holds
        for like ones; the likeness of the residues; and the features of a linear part."""
        *rates, near, turn = self.rates.exp()
        distances, gap = self.distances[:, sites][:, :, sites], (sites[:, None] - sites).abs()
        alike = [(-rate * each).exp() for rate, each in zip(rates, distances, strict=True)]
        helix = (-turn * gap / 8).exp() * (2 * math.pi * gap / 3.6).cos()
        alike += [(-near * gap / 5).exp(), helix, (gap == 0).float(), torch.ones(gap.shape)]
        traits = self.traits * (self.relevance.exp() / 16).sqrt()
        residues = (-(traits[:, None] - traits).square().sum(-1)).exp()
        covariances = torch.tensordot(0.06 * self.sizes.exp(), torch.stack(alike), 1)
        return covariances, residues, self.features * (0.02 * self.slopes.exp()).sqrt()

    def forward(self, places: Tensor) -> Tensor:
        sites, site = (places // RESIDUES).unique(return_inverse=True)
        (any_residue, like_ones), residues, features = self.parts(sites)
        new, own = places % RESIDUES, features[places]
        covariance = like_ones[site][:, site] * residues[new][:, new]
        return covariance.add_(any_residue[site][:, site]).addmm_(own, own.T)

    @property
    def variance(self) -> Tensor:
        return 0.01 + 0.25 * self.noise.exp()


def fit_effects(encoding: Encoding, sequence: str, places: Tensor, scores: Tensor) -> Tensors:
    """The weights of an `EffectTable`, from variants' `places` (N, depth) and standard scores."""
    ordered, levels = scores.sort().values, torch.linspace(0, 1, KNOTS)
    ranks = torch.searchsorted(ordered, scores) + torch.searchsorted(ordered, scores, right=True)
    ranks = (ranks / (2 * len(scores)) - WILD_TYPE) * 12**0.5
    kernel = Kernel(encoding, sequence)
    sample = torch.randperm(len(scores), generator=torch.Generator().manual_seed(0))[:SAMPLE]
    _tune(kernel, places[sample], ranks[sample])
    with torch.no_grad():
        seen, uses = _uses(places)
        covariance = torch.from_numpy((uses.T @ uses) @ kernel(seen).numpy())
        covariance.diagonal().add_(kernel.variance)
        duals = torch.zeros(len(sequence) * RESIDUES)
        duals[seen] = torch.linalg.solve(covariance, torch.from_numpy(uses.T @ ranks.numpy()))
        (any_residue, like_ones), residues, features = kernel.parts(torch.arange(len(sequence)))
        grid = duals.view(-1, RESIDUES)
        effects = (any_residue @ grid.sum(1, keepdim=True) + like_ones @ grid @ residues).flatten()
        effects += features @ (features.T @ duals)
    knots = (levels - WILD_TYPE) * 12**0.5, ordered.quantile(levels) + 1e-3 * levels  # no ties
    return {"effects": effects, "knots": torch.stack(knots), "ratios": kernel.ratios.flatten()}


@torch.enable_grad()
def _tune(kernel: Kernel, places: Tensor, ranks: Tensor) -> None:
    """By the marginal likelihood."""
    seen, uses = _uses(places)
    by = torch.from_numpy(uses.toarray()).to_sparse()
    optimizer = torch.optim.Adam(kernel.parameters(), 0.2, betas=(0.7, 0.9))
    for _ in range(STEPS):
        covariance = by @ (by @ kernel(seen)).T.contiguous() + kernel.variance * torch.eye(len(by))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.detach()))
        duals = inverse @ ranks
        # It has the gradient of the negative log-likelihood, with no need to differentiate a solve.
        surrogate = (covariance * (inverse - duals.outer(duals))).sum() / 2
        optimizer.zero_grad()
        (surrogate + sum(each.square().sum() for each in kernel.parameters()) / 4).backward()
        optimizer.step()


def _uses(places: Tensor) -> tuple[Tensor, sparse.csr_array]:
    """The different substitutions, and a 1 for each variant that has each."""
    seen, columns = places[places >= 0].unique(return_inverse=True)
    if len(seen) > MOST:
        raise DataError(f"The assay has {len(seen):,} substitutions, and the limit is {MOST:,}.")
    entries = torch.ones(len(columns)).numpy(), ((places >= 0).nonzero()[:, 0], columns)
    return seen, sparse.csr_array(entries, (len(places), len(seen)))


def _traits() -> Tensor:
    scales = [list(map(float, each.split())) for each in (HYDROPATHY, VOLUME, HELIX)]
    members = [[float(residue in family) for residue in AMINO_ACIDS] for family in FAMILIES]
    return _standard(torch.tensor(scales + members).T)


def _summed(table: Tensor, places: Tensor) -> Tensor:
    return table[places].where(places >= 0, 0).sum(-1)


def _smoothed(columns: Tensor, width: int) -> Tensor:
    return F.avg_pool1d(columns.T, width, 1, width // 2, count_include_pad=False).T


def _standard(columns: Tensor) -> Tensor:
    return (columns - columns.mean(0)) / columns.std(0, correction=0).clamp(min=1e-6)
