"""A frozen ESM-2, and a cache of its outputs that is keyed by weights and sequence."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from geolip_data.core.errors import DataError
from geolip_data.encoders.files import EncoderFiles
from geolip_data.protein.variants import AMINO_ACIDS

CONTEXT = 1024  # tokens, as in ESM-2's training and ProteinGym's scoring
TOKENS_PER_PASS = 2048


@dataclass(frozen=True)
class Encoding:
    """What the encoder makes of one sequence."""

    hidden: Tensor
    """(L, D): the last hidden states, with nothing masked, in float16."""
    unmasked: Tensor
    """(L, 20): log-probabilities from that same pass."""
    marginals: Tensor
    """(L, 20): the log-probabilities to score with. They hold only at the sites asked for."""


class Encoder(EncoderFiles):
    """A frozen ESM-2, whose weights are loaded only when something is missing from the cache."""

    def __init__(
        self,
        name: str,
        *,
        masked: bool = True,
        cache: Path | None = None,
        device: str = "cpu",
        is_plain: bool = False,
    ) -> None:
        super().__init__(name, device, is_plain)
        self.masked, self.cache = masked, cache
        if not (self.folder / "vocab.txt").is_file():
            raise DataError(f"data.encoder: {name} should hold an ESM-2 model's vocab.txt.")

    @classmethod
    def of(cls, info: Mapping[str, Any], device: str = "cpu", cache: Path | None = None) -> Self:
        encoder = super().of(info, device)
        encoder.masked, encoder.cache = info["masked"], cache
        return encoder

    def encode(self, sequence: str, sites: Iterable[int]) -> Encoding:
        """Encode `sequence` for scoring substitutions at `sites`, which count from 0."""
        saved = self._read(sequence)
        if fresh := not saved:
            saved = self._read_through(sequence)
            saved["masked"] = torch.full_like(saved["unmasked"], torch.nan)
        unknown = saved["masked"][:, 0].isnan().tolist()
        wanted = sorted(set(sites)) if self.masked else []
        if missing := [site for site in wanted if unknown[site]]:
            saved["masked"][missing] = self._mask_each(sequence, missing)
        if fresh or missing:
            self._write(sequence, saved)
        marginals = saved["unmasked"].clone()
        marginals[wanted] = saved["masked"][wanted]
        return Encoding(saved["hidden"], saved["unmasked"], marginals)

    def _read_through(self, sequence: str) -> dict[str, Tensor]:
        """A long protein is read in overlapping windows, of which the middles are kept."""
        tokens = self._tokens(sequence)
        step = CONTEXT if len(tokens) <= CONTEXT else CONTEXT // 2
        hidden, log_probs = [], []
        for first in range(0, len(tokens), step):
            start = _window_start(first + step // 2, len(tokens))
            states = self._states(tokens[None, start : start + CONTEXT])[0, first - start :][:step]
            hidden.append(states.half().cpu())
            log_probs.append(self._log_probs(states))
        return {"hidden": torch.cat(hidden)[1:-1], "unmasked": torch.cat(log_probs)[1:-1]}

    def _mask_each(self, sequence: str, sites: list[int]) -> Tensor:
        tokens, results = self._tokens(sequence), []
        for chunk in (torch.tensor(sites) + 1).split(TOKENS_PER_PASS // min(len(tokens), CONTEXT)):
            starts = [_window_start(position, len(tokens)) for position in chunk.tolist()]
            windows = torch.stack([tokens[start : start + CONTEXT] for start in starts])
            masked = torch.arange(len(chunk)), chunk - torch.tensor(starts)
            windows[masked] = self._vocabulary["<mask>"]
            results.append(self._log_probs(self._states(windows)[masked]))
        return torch.cat(results)

    def _tokens(self, sequence: str) -> Tensor:
        return torch.tensor([self._vocabulary[token] for token in ("<cls>", *sequence, "<eos>")])

    @torch.no_grad()
    def _states(self, tokens: Tensor) -> Tensor:
        tokens = tokens.to(self.device)
        return self._model.esm(tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state

    @torch.no_grad()
    def _log_probs(self, states: Tensor) -> Tensor:
        residues = [self._vocabulary[residue] for residue in AMINO_ACIDS]
        return self._model.lm_head(states)[:, residues].log_softmax(-1).cpu()

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        tokens = (self.folder / "vocab.txt").read_text(encoding="utf-8").split()
        if not {"<cls>", "<eos>", "<mask>", *AMINO_ACIDS} <= set(tokens):
            raise DataError(f"data.encoder: {self.name} is not an ESM-2 model.")
        return {token: index for index, token in enumerate(tokens)}

    @cached_property
    def _model(self) -> Any:
        model = self.pretrained("EsmForMaskedLM", "contact_head")
        return model.to(self.device, torch.float32).eval()

    def _path(self, sequence: str) -> Path:
        assert self.cache
        name = hashlib.sha256(sequence.encode()).hexdigest()[:32]
        return self.cache / f"esm-{self.digest}" / f"{name}.safetensors"

    def _read(self, sequence: str) -> dict[str, Tensor]:
        try:
            return safetensors.torch.load(self._path(sequence).read_bytes()) if self.cache else {}
        except (OSError, SafetensorError):
            return {}

    def _write(self, sequence: str, tensors: dict[str, Tensor]) -> None:
        if not self.cache:
            return
        path = self._path(sequence)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=path.parent) as scratch:
                (draft := Path(scratch, path.name)).write_bytes(safetensors.torch.save(tensors))
                draft.replace(path)
        except OSError as error:
            raise DataError(f"Cannot write the cache {path.parent} ({error.strerror}).") from error


def _window_start(position: int, length: int) -> int:
    return max(0, min(position - CONTEXT // 2, length - CONTEXT))
