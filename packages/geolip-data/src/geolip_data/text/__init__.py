"""Labelled texts and plain corpora, as tokens."""

from geolip_data.text.columns import LABEL_NAMES, TEXT_NAMES, choose_text
from geolip_data.text.corpus import IGNORED, encode_characters, load_corpus
from geolip_data.text.loading import TextSettings, load_text
from geolip_data.text.tokenizer import PAD, UNKNOWN, encode

__all__ = [
    "IGNORED",
    "LABEL_NAMES",
    "PAD",
    "TEXT_NAMES",
    "UNKNOWN",
    "TextSettings",
    "choose_text",
    "encode",
    "encode_characters",
    "load_corpus",
    "load_text",
]
