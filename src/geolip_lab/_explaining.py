"""What a model's anchors stand for, and the evidence for one prediction."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolip_experiments.console import say
from geolip_experiments.errors import UserError

if TYPE_CHECKING:
    from geolip_experiments.analysis.anchors import Anchor
    from geolip_experiments.predictor import Predictor
    from geolip_experiments.tasks import Evidence, Token

NO_EVIDENCE = "Only a model that ends in the anchor read-out can trace an answer to its tokens."
HOW = " Train it again with model.pooling=readout."
CONV = " Train it again with model.architecture=geometric model.pooling=readout."
ONNX = " An ONNX export only predicts, so name its run."
GEOMETRIC = " Autotune registers its best network under the alias geometric."

Drawn = tuple[dict[str, Any], str, str]  # a result, its title and its drawing


def anchors_of(model: "Predictor", number: int | None) -> Drawn:
    from geolip_dashboards.report import gallery
    from geolip_model.analysis import geometric_layers

    model.check_is_network("have anchors")
    if not geometric_layers(model.network):
        raise UserError("This model has no anchors to explain.")
    if number is not None and not 0 <= number < (count := model.config.model.n_anchors):
        raise UserError(f"The anchors are numbered from 0 to {count - 1}, so none is {number}.")
    anchors = [each for each in _described(model) if number in (None, each.anchor)]
    return {"anchors": list(map(_anchor, anchors))}, "What the anchors stand for", gallery(anchors)


def keep_anchors(model: "Predictor") -> None:
    """Note in the model what its anchors stand for, so that it can say so without its data."""
    from geolip_model.analysis import geometric_layers

    if model.is_network and geometric_layers(model.network):
        model.info["anchors"] = list(map(_anchor, _described(model)))
        for example in (e for anchor in model.info["anchors"] for e in anchor["examples"]):
            if "box" in example:
                example.pop("input", None)  # the path of its picture


def _described(model: "Predictor") -> "list[Anchor]":
    from geolip_experiments.analysis.anchors import Anchor, describe_anchors
    from geolip_experiments.held_out import own_rows
    from geolip_experiments.predictor import EXPORTED, PRIVATE
    from geolip_experiments.tasks import Token

    def token(kept: dict[str, Any]) -> tuple[Token, float]:
        span = tuple(kept["span"]) if "span" in kept else None
        return Token(kept["token"], kept.get("column"), kept.get("input"), span), kept["cosine"]

    if "anchors" in model.info:
        kept = model.info["anchors"]
        return [Anchor(**each | {"examples": list(map(token, each["examples"]))}) for each in kept]
    about = "The anchors are described by the model's training rows."
    if EXPORTED in model.info and model.config.data.source == PRIVATE:
        raise UserError(f"{about} To put some of those in an export, make it with --examples.")
    try:
        data = own_rows(model, "train")
    except UserError as error:
        raise UserError(f"{about} {error}") from None
    if not data.train:
        raise UserError(f"{model.config.data.source} no longer has any of the training rows.")
    say("Finding the training tokens that are nearest to each anchor.")
    return describe_anchors(model, data, "train")


def evidence_for(model: "Predictor", raw: Any, label: str | None) -> Drawn:
    from geolip_dashboards.report import evidence

    (prediction,) = model.predict([raw])
    if not (model.is_network and model.config.model.reads_out):
        again = CONV if model.config.model.architecture == "conv" else HOW
        how = again if model.is_network else ONNX if model.config.is_network else GEOMETRIC
        note = NO_EVIDENCE + how * ("readout" in model.task.architectures)
        if label is not None:
            raise UserError(note)
        return prediction | {"evidence": [], "note": note}, "No evidence", ""
    why = model.explain(raw, label)
    ranked = sorted(why.evidence, key=lambda each: -each.contribution)
    totals = _by_token(ranked)
    result = prediction | (
        {} if why.label is None else {"explains": why.label, "logit": why.output}
    )
    result |= {
        "bias": why.bias,
        "evidence": [{"anchor": k, **_token(t), "contribution": c} for k, t, c in ranked],
        "tokens": [{**_token(t), "contribution": c, "anchors": own} for t, c, own in totals],
    }
    return (
        result,
        f"The evidence for {why.label or format(why.output, '.4g')}",
        evidence(why, totals),
    )


def one_input(model: "Predictor", given: Any, row: int | None) -> tuple[str | int, Any]:
    from geolip_data.memory import is_frame

    is_listed = isinstance(given, list) and all(isinstance(v, str | Path | dict) for v in given)
    named = model.read_inputs(given if is_frame(given) or is_listed else [given])
    if not named:
        raise UserError("There is no input to explain.")
    index = 0 if row is None else row - 1
    if (row is None and len(named) > 1) or not 0 <= index < len(named):
        raise UserError(f"The input has {len(named):,} rows. Choose one, from 1, with --row.")
    name, raw = named[index]
    return index if name is None else name, raw


def _by_token(ranked: "list[Evidence]") -> "list[tuple[Token, float, list[int | None]]]":
    """Each word's or patch's whole contribution, with its anchors from the strongest down."""
    groups = defaultdict(list)
    for each in sorted(ranked, key=lambda each: -abs(each.contribution)):
        groups[each.token._replace(picture=None)].append(each)
    totals = [
        (own[0].token, sum(e.contribution for e in own), [each.anchor for each in own])
        for own in groups.values()
    ]
    return sorted(totals, key=lambda each: -each[1])


def _anchor(anchor: "Anchor") -> dict[str, Any]:
    examples = [
        _token(token) | _around(token) | {"cosine": cosine} for token, cosine in anchor.examples
    ]
    return anchor._asdict() | {"examples": examples}


def _token(token: "Token") -> dict[str, Any]:
    places = {key: list(place) for key in ("span", "box") if (place := getattr(token, key))}
    return {"token": token.name} | ({"column": token.column} if token.column else {}) | places


def _around(token: "Token") -> dict[str, Any]:
    """The sentence or the picture of an example. A long text is cut, and its span moved."""
    if token.text is None:
        return {"input": token.source} if token.source else {}
    start, end = token.span or (0, 0)
    cut = max(0, start - 100)
    span = {"span": [start - cut, end - cut]} if token.span else {}
    return {"input": token.text[cut : end + 100]} | span
