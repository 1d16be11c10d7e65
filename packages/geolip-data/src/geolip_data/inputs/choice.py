"""Which input reads which column."""

from typing import Any

from geolip_data.core.errors import DataError
from geolip_data.encoders import FrozenEncoder
from geolip_data.inputs.base import Cells, Input
from geolip_data.inputs.fields import Fields
from geolip_data.inputs.ngrams import NGrams
from geolip_data.inputs.pixels import Pixels
from geolip_data.inputs.states import ImageStates, TextStates
from geolip_data.inputs.tokens import Tokens
from geolip_data.inputs.vectors import Vectors
from geolip_data.reading import Reading

INPUTS: dict[str, type[Input]] = {
    "pixels": Pixels,
    "image states": ImageStates,
    "tokens": Tokens,
    "ngrams": NGrams,
    "text states": TextStates,
    "vectors": Vectors,
    "fields": Fields,
}
PLAIN = {"image": "pixels", "text": "tokens", "vector": "vectors"}
UNREAD = 0.2  # of a column's characters may be unknown to an encoder


def inputs_of(
    info: dict[str, Any], reading: Reading, encoder: FrozenEncoder | None = None
) -> list[Input]:
    """Those that `info` names."""
    if "encoder" in info and encoder is None:
        encoder = FrozenEncoder.of(info, reading.device)
    return [INPUTS[kind](names, info, reading, encoder) for kind, names in info["inputs"].items()]


def fit_inputs(
    info: dict[str, Any], train: Cells, reading: Reading, notes: list[str]
) -> list[Input]:
    """A text that an encoder reads gets tokens too, for a linear model on its words."""
    info |= reading.preparation
    encoder, chosen = None, {kind: list[str]() for kind in INPUTS}
    if reading.encoder:
        encoder = FrozenEncoder(reading.encoder, reading.device, "encoder_is_plain" in info)
        if not (kinds := {column["kind"] for column in info["columns"]}) & encoder.reads:
            wanted = "images" if "image" in kinds else "text" if "text" in kinds else "such columns"
            raise DataError(f"data.encoder: {encoder.name} is not a model of {wanted}.")
    for name, kind in ((column["name"], column["kind"]) for column in info["columns"]):
        is_encoded = encoder is not None and kind in encoder.reads
        if encoder and is_encoded and kind == "text" and not encoder.is_plain:
            share = encoder.unknown_share(train[name][:: -(-len(train[name]) // 500)])
            if not (is_encoded := share <= UNREAD):
                notes.append(
                    f"{encoder.name} cannot read {share:.0%} of {name!r}, so that column is learnt "
                    "from its own characters. For its script, set a multilingual data.encoder."
                )
        if is_encoded:
            chosen[f"{kind} states"].append(name)
        if not is_encoded or (kind == "text" and encoder and not encoder.is_plain):
            chosen[PLAIN.get(kind, "fields")].append(name)
    info["inputs"] = {kind: columns for kind, columns in chosen.items() if columns}
    if encoder and (chosen["image states"] or chosen["text states"]):
        info |= encoder.pin
    inputs = inputs_of(info, reading, encoder)
    notes += [note for each in inputs for note in each.fit(train)]
    return inputs
