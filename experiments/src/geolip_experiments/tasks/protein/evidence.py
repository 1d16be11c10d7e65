"""Which residues a protein's positions are, and the evidence for a variant's score."""

from collections.abc import Sequence

from geolip_data import Batch
from geolip_data.protein import AMINO_ACIDS, RESIDUES, WINDOW, Variant
from geolip_experiments.tasks import Evidence, Explanation, Token
from geolip_experiments.tasks._evidence import evidence_of
from geolip_experiments.tasks.protein.network import REACH, VariantScorer
from geolip_experiments.tasks.protein.ridge import ridge_effects, variant_values
from geolip_model.analysis import watch


def residues(network: VariantScorer, batch: Batch) -> list[list[Token]]:
    """Each window's residues or, for a read-out, each site's neighbours."""
    letters = f"{AMINO_ACIDS}X "  # padding is -1
    windows = batch["wild"][batch["wild"][..., 0] >= 0].tolist()
    texts = ["".join(letters[code] for code in window) for window in windows]
    rows = [
        [Token(c, None, text.rstrip(), (n, n + 1)) for n, c in enumerate(text)] for text in texts
    ]
    return [_around(row, n) for row in rows for n in range(WINDOW)] if network.readout else rows


def explanation(
    network: VariantScorer, batch: Batch, sequence: str, variant: Variant
) -> Explanation:
    """For a batch of that one variant."""
    with watch(network) as layers:
        value = network(batch).item()
    ridge = variant_values(ridge_effects(batch, network.ridge), batch["cells"]).item()
    evidence, bias = [Evidence(None, Token("(the ridge regression)"), ridge)], network.bias
    whole = [Token(f"{c}{n + 1}", None, sequence, (n, n + 1)) for n, c in enumerate(sequence)]
    for (site, new), cell in zip(variant, batch["cells"][0, 0].tolist(), strict=False):
        weights = network.head.weight[new].double()
        evidence += evidence_of(layers[-1], cell // RESIDUES, _around(whole, site), weights)
        bias += network.head.bias[new].item()
    return Explanation(None, value, bias, evidence)


def _around(tokens: Sequence[Token], site: int) -> list[Token]:
    """Past either end the read-out has padding, so what stands there is never shown."""
    return [tokens[place % len(tokens)] for place in range(site - REACH, site + REACH + 1)]
