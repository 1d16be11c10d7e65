"""What each anchor stands for: the tokens nearest to it, and the rows that use it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from geolip_data import Batch, Dataset
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Token
from geolip_model.analysis import LayerCall, closeness, geometric_layers, nearest_anchors, watch

MAX_ROWS = 2000
MAX_POSITIONS = 300_000  # in the rows that are read
BATCH = 16
EXAMPLES, CANDIDATES = 6, 40  # the first are the different tokens among the second
NEAR = 0.3  # of the nearest token's cosine, by which another example's may fall short
CLASSES = 3
FEWEST = 2  # rows, beyond those that chance would give, for a class to be common in an anchor's


class Anchor(NamedTuple):
    """A row uses an anchor if that is the nearest one, on its sphere, to any of its tokens."""

    layer: int
    anchor: int
    share: float
    """Of the rows that use it."""
    influence: float | None
    """In a read-out, its share of how much all anchors move the outputs."""
    classes: list[str]
    """Those that a read-out's anchor raises most, or else those common in the rows that use it."""
    examples: list[tuple[Token, float]]
    """The nearest tokens, with their cosines."""


class _Seen(NamedTuple):
    """By row and anchor."""

    cosine: Tensor
    place: Tensor
    is_used: Tensor
    feature: Tensor


@torch.no_grad()
def describe_anchors(model: Predictor, data: Dataset, split: str) -> list[Anchor]:
    """From a fixed sample of the split: the read-out's anchors, the most influential first, or else
    each layer's, the most used first."""
    if not (model.is_network and geometric_layers(model.network)):
        return []
    rows = data.splits[split].to(model.device)
    positions = _calls(model, rows.sample(1))[-1].state["embedding"].shape[:2].numel()
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    index = order[: min(MAX_ROWS, 1 + MAX_POSITIONS // positions)].sort().values
    sample, parts = rows.take(index), defaultdict(list)
    for batch in sample.batches(min(BATCH, model.config.train.batch_size)):
        for call in _calls(model, batch):
            parts[call.depth].append(_see(call))
    layers = {
        depth: _Seen(*map(torch.cat, zip(*each, strict=True))) for depth, each in parts.items()
    }
    cells = {name: each[index.numpy()] for name, each in data.cells.get(split, {}).items()}
    tokens = model.task.name_positions(model.network, whole := sample.sample(len(sample)), cells)
    truth = next((whole[key].cpu() for key in ("label", "labels") if key in whole), None)
    return [
        each for depth, seen in layers.items() for each in _layer(model, depth, seen, tokens, truth)
    ]


def _calls(model: Predictor, batch: Batch) -> list[LayerCall]:
    with watch(model.network) as layers:
        model.network(batch)
    return layers[-1:] if model.config.model.reads_out else layers


def _see(seen: LayerCall) -> _Seen:
    anchors = seen.layer.observer.anchors
    cos, nearest = closeness(seen.state, anchors), nearest_anchors(seen.state, anchors)
    if seen.padding is not None:
        cos[seen.padding], nearest[seen.padding] = -2, len(anchors)
    used = cos.new_zeros(len(cos), len(anchors) + 1, dtype=torch.bool).scatter(
        1, nearest.flatten(1), True
    )
    peak, place = cos.max(1)
    feature = seen.output if "peak" in seen.state else peak
    return _Seen(*(each.cpu() for each in (peak, place, used[:, :-1], feature)))


def _layer(
    model: Predictor, depth: int, seen: _Seen, tokens: list[list[Token]], truth: Tensor | None
) -> Iterator[Anchor]:
    is_real = seen.is_used.any(1)
    order = shares = seen.is_used[is_real].double().mean(0)
    names = model.info.get("classes") or model.info.get("labels") or []
    influence, votes = None, torch.zeros(len(shares), 0)
    if model.config.model.reads_out:
        names, votes = _weights(model, names)
        effects = seen.feature[is_real].std(0, correction=0) * votes.norm(dim=1)
        order = influence = effects / effects.sum().clamp(min=1e-12)
    elif names and truth is not None and len(truth) == len(is_real):
        votes = _excess(seen.is_used, truth, len(names))
    for k in order.argsort(descending=True, stable=True).tolist():
        top = votes[k].topk(min(CLASSES, votes.shape[1]))
        classes = [names[n] for n in top.indices[top.values > top.values[:1].clamp(min=0) / 2]]
        own = None if influence is None else influence[k].item()
        yield Anchor(depth, k, shares[k].item(), own, classes, _examples(seen, k, tokens))


def _weights(model: Predictor, names: list[str]) -> tuple[list[str], Tensor]:
    """What an anchor can speak for, and the head's (anchors, names) weights."""
    weights = model.network.get_parameter("head.weight").T.cpu()
    mean = weights.mean(1, keepdim=True)
    if not names:
        return ["higher", "lower"], torch.cat([mean, -mean], 1)
    return names, weights - mean if "classes" in model.info else weights  # as a softmax sees them


def _excess(is_used: Tensor, truth: Tensor, count: int) -> Tensor:
    """(anchors, classes): how many more of a class's rows use an anchor than chance would have, or
    0 if that is within three standard deviations."""
    member = (truth if truth.ndim == 2 else truth[:, None] == torch.arange(count)).double()
    shares, sizes = is_used.double().mean(0)[:, None], member.mean(0)
    excess = is_used.double().T @ member - len(member) * shares * sizes
    spread = (len(member) * shares * (1 - shares) * sizes * (1 - sizes)).sqrt()
    return excess.where(excess > (3 * spread).clamp(min=FEWEST), 0)


def _examples(seen: _Seen, anchor: int, tokens: list[list[Token]]) -> list[tuple[Token, float]]:
    """Each word once, and a patch from each of several pictures."""
    found: dict[object, tuple[Token, float]] = {}
    cosines, rows = seen.cosine[:, anchor].topk(min(CANDIDATES, len(seen.cosine)))
    nearest = cosines[0].item()
    for cosine, row, place in zip(
        cosines.tolist(), rows.tolist(), seen.place[rows, anchor].tolist(), strict=True
    ):
        if cosine >= nearest - NEAR * abs(nearest):
            token = tokens[row][place] if tokens else Token(f"position {place + 1}")
            found.setdefault(
                token.name.casefold() if token.picture is None else row, (token, cosine)
            )
    return list(found.values())[:EXAMPLES]
