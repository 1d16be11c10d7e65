"""One output of a read-out, as its bias plus a term for each anchor and each linear input."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from geolip_data import Batch
from geolip_data.core import listing
from geolip_data.inputs import locator
from geolip_experiments.errors import UserError
from geolip_experiments.tasks._evidence import Evidence, Explanation, Token, evidence_of
from geolip_experiments.tasks._fitting import Calibration
from geolip_experiments.tasks._supervised.features import FieldFeatures, Words
from geolip_experiments.tasks._supervised.naming import in_text
from geolip_experiments.tasks._supervised.network import FixedLinear, Network
from geolip_experiments.tasks._supervised.targets import Target, offsets_in
from geolip_model.analysis import watch


def explanation(
    network: Network,
    target: Target,
    calibration: Calibration,
    batch: Batch,
    tokens: list[Token],
    label: str | None,
) -> Explanation:
    """For a batch of one row. The default `label` is the first that the model gives."""
    if label is not None and label not in target.names:
        known = f"It has {listing(target.names)}." if target.names else "It predicts a number."
        raise UserError(f"The model has no label {label!r}. {known}")
    with watch(network) as layers:
        (outputs,) = network(batch).double()
    mean = target.info.get("target_mean", 0)
    std: float = target.info.get("target_std") or calibration.get("scale", 1)
    first = (std * outputs.cpu() + offsets_in(calibration)).argmax()
    index = int(first) if label is None else target.names.index(label)
    own = std * (float(network.share) if network.is_mean else 1)
    evidence = evidence_of(layers[-1], 0, tokens, own * network.head.weight[index].double())
    bias = own * network.head.bias[index].item()
    if network.linear is None:
        bias += std * network.prior.expand(len(outputs))[index].item()
    else:
        rest = std - own if network.is_mean else std
        bias += rest * network.linear.bias[index].item()
        terms = _linear_terms(network.linear, index, batch, tokens, target.info)
        evidence += [Evidence(None, token, rest * float(term)) for token, term in terms]
    name = target.names[index] if target.names else None
    return Explanation(name, mean + std * outputs[index].item(), mean + bias, evidence)


def _linear_terms(
    linear: FixedLinear, index: int, batch: Batch, tokens: list[Token], info: dict[str, Any]
) -> Iterator[tuple[Token, Tensor]]:
    """A term for each field and each word, and one for all the columns of each other kind."""
    parts: list[Any] = list(linear.features)
    blocks = linear.weight[index].split([part.width for part in parts])
    for kind, part, weights in zip(info["linear"], parts, blocks, strict=True):
        terms = part(batch)[0].double() * weights
        if isinstance(part, FieldFeatures):  # whose tokens are the row's last
            sums, numbers = terms[len(part.mean) + part.numbered(batch)[0]], len(part.mean)
            sums[:numbers] += terms[:numbers]
            yield from zip(tokens[-len(sums) :], sums, strict=True)
        elif isinstance(part, Words):
            yield from _word_terms(part, terms, batch, tokens)
        else:
            yield Token(f"(all of {' and '.join(info['inputs'][kind])})"), terms.sum()


def _word_terms(
    part: Words, terms: Tensor, batch: Batch, tokens: list[Token]
) -> Iterator[tuple[Token, Tensor]]:
    """A token that occurs several times shares its term among them."""
    columns, size = part.info["inputs"]["tokens"], len(part.rarity)
    locate, texts = locator(part.info), {token.column: token.text or "" for token in tokens}
    for column, slot, own in zip(columns, part.slots, terms.split(size), strict=False):
        ids = (padded := batch[f"tokens{slot}"][0].long())[padded > 0]
        words = in_text(column, texts[column], locate(texts[column]))
        yield from zip(words, (own / ids.bincount(minlength=size))[ids], strict=True)
    if part.is_pair:
        yield Token(f"(how {' and '.join(columns)} compare)"), terms[2 * size :].sum()
