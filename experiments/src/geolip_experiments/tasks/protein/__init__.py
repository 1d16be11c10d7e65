"""Variant effect prediction: a head on frozen ESM-2, trained on ranks within each assay."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_data.protein import (
    FASTA_SUFFIXES,
    Encoder,
    Variant,
    clean_sequence,
    is_assay,
    load_proteins,
    parse_mutant,
    stack_rows,
    variant_rows,
)
from geolip_experiments.console import say
from geolip_experiments.device import device_or_best
from geolip_experiments.schema import Config, Role
from geolip_experiments.tasks import Chart, Explanation, Finding, Task, Token
from geolip_experiments.tasks._shared import (
    TABLE_LIBRARIES,
    TELLING,
    TableData,
    reading_of,
    spearman,
    tables_among,
)
from geolip_experiments.tasks.protein.evidence import explanation, residues
from geolip_experiments.tasks.protein.inputs import named_variants
from geolip_experiments.tasks.protein.network import VariantScorer
from geolip_experiments.tasks.protein.ridge import fit_ridge, ridge_effects, variant_values
from geolip_experiments.tasks.protein.substitutions import heat_maps

ESM = "facebook/esm2_t6_8M_UR50D"


class VariantEffects(Task):
    """Predicts the effects of a protein's mutations."""

    metrics = MappingProxyType({"spearman": True, "loss": False, "zero_shot_spearman": True})
    columns: ClassVar = {"sequence": "string", "mutant": "string"}
    requirements = (*TABLE_LIBRARIES, "transformers")
    architectures = ("geometric", "plain", "readout")
    autotune_preset = "protein"
    caches_encoding = True
    predictions_page = "substitutions.html"

    class Data(TableData):
        """How assays are read and encoded."""

        encoder: Annotated[str | None, Role.PATH, Role.PREPARES] = ESM
        """The ESM-2 that reads proteins: a folder, or OWNER/NAME[@REVISION] on huggingface.co."""
        marginals: Annotated[Literal["masked", "unmasked"], Role.PREPARES] = "masked"
        """Score each site with it masked, or all sites from one pass, which is far quicker."""
        fasta: Annotated[str | None, Role.PATH, Role.READS] = None
        """The wild type, for a protein assay that has no FASTA of the same name beside it."""
        offset: Annotated[int, Role.READS] = 0
        """An assay's number for the first residue of the wild type, less one."""

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        data = config.data
        encoder = data.encoder or ESM
        if data.folds:
            raise DataError("data.folds does not suit proteins, whose rows are whole assays.")
        if like is None:
            say(f"Reading assays. {encoder} takes minutes over proteins that it has not seen.")
        dataset = _load(
            config,
            cache=cache,
            encoder=encoder,
            masked=data.marginals == "masked",
            device=str(device_or_best(config.train.device)),
            like=like,
        )
        if like is not None:
            return dataset
        assert dataset.train
        return replace(dataset, info=dataset.info | {"ridge": fit_ridge(dataset.train)})

    @classmethod
    def preview(cls, config: Config, cache: Path) -> Dataset:
        return _load(config, encoder=None)

    def network(self) -> nn.Module:
        return VariantScorer(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        real = batch["index"] >= 0
        assay = batch["assay"][:, None].expand_as(real)[real]
        return {"loss": _rank_loss(network(batch)[real], batch["rank"][real], assay)}

    def score(self, network: nn.Module, batches: Iterable[Batch]) -> dict[str, float]:
        assays = score_assays(network, batches)
        return {name: _defined_mean([assay[name] for assay in assays]) for name in self.metrics}

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        answers = {}
        for places, row in self._rows(network, inputs):
            columns = places, network(row)[0].tolist(), row["zero_shot"][0].tolist()
            for place, value, zero_shot in zip(*columns, strict=True):
                answers[place] = {"value": value, "zero_shot": zero_shot}
        return [answers[place] for place in range(len(inputs))]

    def embeddings(self, network: nn.Module, inputs: Sequence[Any]) -> Tensor:
        assert isinstance(network, VariantScorer)
        vectors: dict[int, Tensor] = {}
        for places, row in self._rows(network, inputs):
            vectors.update(zip(places, network.embeddings(row)[0], strict=True))
        return torch.stack([vectors[place] for place in range(len(inputs))])

    def name_positions(self, network: nn.Module, batch: Batch, cells: Any) -> list[list[Token]]:
        assert isinstance(network, VariantScorer)
        return residues(network, batch)

    def trace_evidence(self, network: nn.Module, raw: Any, label: str | None) -> Explanation:
        assert isinstance(network, VariantScorer)
        if label is not None:
            raise DataError(f"The model has no label {label!r}. It predicts a number.")
        ((sequence, variants),) = _by_protein([raw]).items()
        ((_, batch),) = self._rows(network, [raw])
        return explanation(network, batch, sequence, variants[0])

    def baselines(self, data: Dataset, cache: Path) -> dict[str, dict[str, float]]:
        ridge = torch.tensor(self.info["ridge"])
        scorers: dict[str, Any] = {
            "ridge on the encoder": lambda b: variant_values(ridge_effects(b, ridge), b["cells"]),
            "the encoder, zero-shot": lambda batch: batch["zero_shot"],
        }
        splits = {name: split for name in ("val", "test") if (split := getattr(data, name))}
        return {
            baseline: {
                f"{name}/spearman": self.score(scorer, split.batches(1))["spearman"]
                for name, split in splits.items()
            }
            for baseline, scorer in scorers.items()
        }

    def example(self) -> tuple[str, str]:
        return "MQIFVKTLTGKTITLEVEPS", "I3A"

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if isinstance(argument, str | os.PathLike):
            return list(named_variants(os.fspath(argument), _settings(self.config, self.info)))
        return [(None, argument)]

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        tables = tables_among(files)
        fasta = any(file.suffix.lower() in FASTA_SUFFIXES for file in files)
        return TELLING * len(tables) if tables and (fasta or is_assay(tables[0])) else 0

    def profile_points(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A vector for each site."""
        real = batch["wild"] >= 0
        return batch["hidden"][real].float(), real.flatten(1).sum(1)

    @classmethod
    def doctor_findings(
        cls, config: Config, history: Any, findings: list[Finding]
    ) -> list[Finding]:
        """The network starts at the ridge's loss, so a small fall from there is no fault."""
        return [finding for finding in findings if finding.rule != "underfitting"]

    def prediction_charts(self, predictions: Sequence[dict[str, Any]]) -> Iterable[Chart]:
        return heat_maps(predictions)

    def _rows(self, network: nn.Module, inputs: Sequence[Any]) -> Iterator[tuple[list[int], Batch]]:
        """Batches of one row, each with its variants' places in `inputs`."""
        device = next(network.parameters()).device
        for sequence, by_place in _by_protein(inputs).items():
            places = list(by_place)
            for row in variant_rows(self._encoder, sequence, list(by_place.values())):
                batch = {name: tensor.to(device) for name, tensor in stack_rows([row]).items()}
                yield [places[index] for index in row["index"].tolist()], batch

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.of(self.info, str(device_or_best(self.config.train.device)), None)


def _load(config: Config, **encoding: Any) -> Dataset:
    data = config.data
    if data.source == "digits" and not Path(data.source).exists():
        raise DataError("The protein task needs assays: set data.source=path/to/proteins.")
    return load_proteins(data.source, **_settings(config, None) | encoding)


def _settings(config: Config, like: dict[str, Any] | None) -> dict[str, Any]:
    return reading_of(config, like) | config.data.model_dump(include={"fasta", "offset"})


def score_assays(
    scorer: Callable[[Batch], Tensor], batches: Iterable[Batch]
) -> list[dict[str, float]]:
    """The task's metrics for each assay of a split."""
    parts = defaultdict(list)
    for batch in batches:
        columns = torch.stack([scorer(batch), batch["rank"], batch["zero_shot"]], -1).cpu()
        real = batch["index"].cpu() >= 0
        for row, assay in enumerate(batch["assay"].tolist()):
            parts[assay].append(columns[row, real[row]].double())
    return [
        {
            "spearman": spearman(value, rank),
            "loss": (value - rank).var(correction=0).item(),
            "zero_shot_spearman": spearman(zero_shot, rank),
        }
        for value, rank, zero_shot in (torch.cat(parts[assay]).T for assay in sorted(parts))
    ]


def _rank_loss(value: Tensor, rank: Tensor, assay: Tensor) -> Tensor:
    """Squared error, but for a shift of each assay: half the mean, over pairs of its variants, of
    the squared error in their difference of rank."""
    error = value - rank
    member = assay == assay.unique()[:, None]
    means = (error * member).sum(1) / member.sum(1)
    return (error - (means[:, None] * member).sum(0)).square().mean()


def _defined_mean(values: list[float]) -> float:
    return statistics.fmean([value for value in values if not math.isnan(value)] or [math.nan])


def _by_protein(inputs: Sequence[Any]) -> dict[str, dict[int, Variant]]:
    """Each sequence's variants, by their place in `inputs`."""
    proteins: dict[str, dict[int, Variant]] = defaultdict(dict)
    cleaned: dict[str, str] = {}
    for place, raw in enumerate(inputs):
        pair = isinstance(raw, tuple | list) and len(raw) == 2
        if not (pair and all(isinstance(part, str) for part in raw)):
            raise DataError(f"Input {place} should be two strings: a sequence and a mutant.")
        text, mutant = raw
        try:
            if text not in cleaned:
                cleaned[text] = clean_sequence(text, "the sequence")
            proteins[cleaned[text]][place] = parse_mutant(mutant, cleaned[text])
        except DataError as error:
            raise DataError(f"Input {place}: {error}") from None
    return proteins


TASK = VariantEffects
