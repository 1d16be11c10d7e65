"""A model that was exported to ONNX, from raw input to predictions."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from geolip_data.core.errors import DataError
from geolip_data.core.vectors import encode_vectors, padded
from geolip_data.portable import states
from geolip_data.portable.cells import Notation, cells_of, lone_kind
from geolip_data.portable.fields import encode_fields, unfamiliar
from geolip_data.portable.ngrams import TfIdf, ngrams
from geolip_data.portable.pixels import decoded
from geolip_data.portable.predictions import Answer, answers
from geolip_data.portable.words import speller

FORMAT = 1
BATCH = 32

Arrays = dict[str, np.ndarray]
Cells = Mapping[str, np.ndarray]


class Model:
    """The folder that `geolip export --format onnx` wrote."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.about = about = json.loads((self.folder / "model.json").read_bytes())
        if about["format"] > FORMAT:
            raise DataError(f"{folder} has the format {about['format']}. Upgrade GeoLIP Lab.")
        self.info, self.slots, self.reads = about["info"], about["slots"], about["reads"]
        self.columns = [column["name"] for column in self.info["columns"]]

    def predict(
        self, inputs: Sequence[Any], top_k: int | None = None, notation: Notation | None = None
    ) -> list[Answer]:
        """A prediction for each of `inputs`: texts, images or sequences, or rows as dicts.

        An image is a path, a file's bytes, a PIL image or an array. With `top_k`, a classifier also
        gives its likeliest labels as `top`.
        """
        if isinstance(inputs, str | bytes | Mapping) or hasattr(inputs, "columns"):
            raise DataError("Give a list of inputs. A row of a table is a dict.")
        if not len(inputs):
            return []
        cells, results = self._cells(inputs, notation or self.notation()), []
        for first in range(0, len(inputs), BATCH):
            some = {name: each[first : first + BATCH] for name, each in cells.items()}
            results.append(self._network.run(None, self._arrays(some, first)))
        outputs, novelty = map(np.concatenate, zip(*results, strict=True))
        if not (finite := np.isfinite(outputs).all(1)).all():
            raise DataError(f"input {finite.argmin()} is too far from the training data's scale.")
        return answers(outputs, novelty + unfamiliar(self.info, cells), self.info, top_k)

    def notation(self, separator: str = "") -> Notation:
        return Notation(self.about["decimal"], self.about["day_first"], separator)

    def _cells(self, inputs: Sequence[Any], notation: Notation) -> Cells:
        if lone_kind(self.info):  # a row of its table will do too
            (name,) = self.columns
            inputs = [raw.get(name) if isinstance(raw, Mapping) else raw for raw in inputs]
        return cells_of(inputs, self.info, notation)

    def _arrays(self, cells: Cells, first: int) -> Arrays:
        info, arrays = self.info, Arrays()
        for kind, columns in info["inputs"].items():
            if kind == "fields":
                arrays |= encode_fields(info["features"], cells)
            elif kind == "ngrams":
                arrays |= self._terms([cells[column] for column in columns])
            else:
                for column in columns:
                    own = self._column(kind, cells[column], slot := self.slots[column], first)
                    arrays |= {key + slot: array for key, array in own.items()}
        return {name: arrays[name] for name in self.reads}

    def _column(self, kind: str, cells: np.ndarray, slot: str, first: int) -> Arrays:
        if kind == "tokens":
            return {"tokens": padded([np.array(self._speller(text), np.int64) for text in cells])}
        if kind == "pixels":
            return {"image": np.stack([*decoded(cells, self.info, first)])}
        if kind == "vectors":
            return encode_vectors(cells, len(self.info[f"mean{slot}"]), first)
        session, alone = self._encoders[kind], bool(self.info.get("state_layers"))

        def encode(given: np.ndarray) -> list[np.ndarray]:
            return session.run(None, {"input": given})

        if kind == "image states":
            images = np.stack([*decoded(cells, self.info, first)])
            found = states.image_states(images, encode, alone)
        else:
            prompt, windows = self.info["encoder_prompt"], states.Windows(**self.about["windows"])
            texts = (prompt + text.encode(errors="replace").decode() for text in cells)
            ids = [self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
            found = states.text_states(ids, windows, encode, self.info["max_length"], alone)
        kept, summaries = map(list, zip(*found, strict=True))
        lengths = np.array(list(map(len, kept)))
        return {"states": padded(kept), "length": lengths, "summary": padded(summaries)}

    def _terms(self, columns: list[np.ndarray]) -> Arrays:
        rows, arrays = [list(map(ngrams, texts)) for texts in zip(*columns, strict=True)], Arrays()
        for number, tf_idf in self._tf_idfs.items():
            terms, weights = map(list, zip(*map(tf_idf, rows), strict=True))
            arrays |= {f"terms.{number}": padded(terms), f"weights.{number}": padded(weights)}
        return arrays

    @cached_property
    def _network(self) -> Any:
        """Only convolutions give one row enough work to share among threads."""
        return session(self.folder / "model.onnx", 0 if "pixels" in self.info["inputs"] else 1)

    @cached_property
    def _encoders(self) -> dict[str, Any]:
        kinds = (kind for kind in self.info["inputs"] if kind.endswith("states"))
        return {kind: session(self.folder / encoder_file(kind), 0) for kind in kinds}

    @cached_property
    def _speller(self) -> Any:
        return speller(self.info)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    @cached_property
    def _tf_idfs(self) -> dict[str, TfIdf]:
        """By the number of the member that reads each."""
        texts = len(self.info["inputs"]["ngrams"])
        with np.load(self.folder / "ngrams.npz", allow_pickle=False) as file:
            numbers = {name.partition(".")[2] for name in file}
            return {n: TfIdf(file[f"known.{n}"], file[f"rarity.{n}"], texts) for n in numbers}


def encoder_file(kind: str) -> str:
    return f"{kind.removesuffix(' states')}-encoder.onnx"


def session(path: Path, threads: int) -> Any:
    """With 0 `threads`, it uses all cores."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
