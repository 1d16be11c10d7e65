"""Labelled texts and plain corpora, as tokens."""

from geolip_data.text.corpus import IGNORED, encode_characters, load_corpus
from geolip_data.text.inputs import texts_in
from geolip_data.text.loading import load_text, read_texts
from geolip_data.text.tokenizer import PAD, UNKNOWN, encode, words

__all__ = [
    "IGNORED",
    "PAD",
    "UNKNOWN",
    "encode",
    "encode_characters",
    "load_corpus",
    "load_text",
    "read_texts",
    "texts_in",
    "words",
]
