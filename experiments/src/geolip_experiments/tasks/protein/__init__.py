"""Variant effect prediction: from frozen ESM-2, across proteins or within one assay."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geolip_data import Batch, DataError, Dataset
from geolip_data.portable import with_interval
from geolip_data.protein import (
    FASTA_SUFFIXES,
    RESIDUES,
    Encoder,
    Variant,
    clean_sequence,
    every_substitution,
    is_assay,
    load_proteins,
    name_variant,
    parse_mutant,
    stack_rows,
    substitution_places,
    variant_rows,
)
from geolip_experiments.archive import Tensors
from geolip_experiments.console import say
from geolip_experiments.device import device_or_best
from geolip_experiments.errors import UserError
from geolip_experiments.schema import Config, Role, Settings
from geolip_experiments.tasks import Chart, Evidence, Explanation, Finding, Token
from geolip_experiments.tasks._fitting import (
    Baseline,
    Calibration,
    Effort,
    Fit,
    HeldOut,
    PredictorTask,
    pooled,
)
from geolip_experiments.tasks._shared import (
    TABLE_LIBRARIES,
    TELLING,
    TableData,
    reading_of,
    tables_among,
)
from geolip_experiments.tasks.protein import scoring
from geolip_experiments.tasks.protein.evidence import explanation, residues
from geolip_experiments.tasks.protein.gaussian_process import EffectTable, fit_effects
from geolip_experiments.tasks.protein.inputs import named_variants
from geolip_experiments.tasks.protein.network import VariantScorer
from geolip_experiments.tasks.protein.ridge import Line, fit_lines
from geolip_experiments.tasks.protein.substitutions import heat_maps

ESM = "facebook/esm2_t6_8M_UR50D"


class VariantEffects(PredictorTask):
    """Predicts the effects of a protein's mutations."""

    metrics = MappingProxyType({"spearman": True, "loss": False, "zero_shot_spearman": True})
    columns: ClassVar = {"sequence": "string", "mutant": "string"}
    requirements = (*TABLE_LIBRARIES, "scipy", "transformers")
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
        """The difference between an assay's numbering of the residues and their positions in the
        wild type, counted from 1."""
        split_by: Literal["position", "region", "random"] | None = None
        """Whether positions, regions or random variants are held out of one assay. The default is
        `position`, or `random` if the assay has few positions or mostly multiple mutants."""

    def __init__(self, config: Config, info: dict[str, Any]) -> None:
        super().__init__(config, info)
        self.usual_predictor = "gaussian_process" if "assay" in info else "network"

    @staticmethod
    def load(config: Config, cache: Path, like: dict[str, Any] | None) -> Dataset:
        data = config.data
        encoder = data.encoder or ESM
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
        return dataset if like else VariantEffects.refit(dataset, cache)

    @classmethod
    def refit(cls, fold: Dataset, cache: Path) -> Dataset:
        assert fold.train
        return replace(fold, info=fold.info | fit_lines(fold.train))

    @classmethod
    def preview(cls, config: Config, cache: Path) -> Dataset:
        return _load(config, encoder=None)

    def network(self) -> nn.Module:
        return VariantScorer(self.config, self.info)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        real = batch["index"] >= 0
        if "assay" in self.info:  # whose scores have a unit, so no shift is free
            return {"loss": F.mse_loss(network(batch)[real], batch["rank"][real])}
        assay = batch["assay"][:, None].expand_as(real)[real]
        return {"loss": _rank_loss(network(batch)[real], batch["rank"][real], assay)}

    def predictors(self) -> dict[str, Baseline]:
        own = {"gaussian_process": Baseline("a Gaussian process")} if "assay" in self.info else {}
        ridge, zero_shot = Baseline("ridge on the encoder"), Baseline("the encoder, zero-shot")
        return own | {"linear": ridge, "zero_shot": zero_shot}

    def fit(self, kind: str, data: Dataset, cache: Path, effort: Effort) -> Fit:
        def weights(each: Dataset) -> Tensors:
            if kind != "gaussian_process":
                return {}
            assert each.train
            rows, sequence = each.train.tensors, each.info["assay"]["sequence"]
            encoding, real = self._encoder_with(cache).encode(sequence, ()), rows["index"] >= 0
            return fit_effects(encoding, sequence, rows["places"][real], rows["rank"][real])

        final = weights(data)
        fits = [(fold, weights(fold)) for fold in data.folds] or [(data, final)]
        parts = [
            scoring.hold_out(_predictor(kind, each.info, own), each.val.batches(1))
            for each, own in fits
            if each.val
        ]
        size = len(final.get("effects", data.info["ridge" if kind == "linear" else "zero_shot"]))
        info = data.info | {"predictor": {"parameters": size}}
        return Fit(info, final, pooled(parts) if parts else None)

    def restore(self, weights: Tensors) -> nn.Module:
        return _predictor(str(self.config.predictor), self.info, weights)

    def hold_out(self, network: nn.Module, batches: Iterable[Batch]) -> HeldOut:
        return scoring.hold_out(network, batches)

    def clusters(self, held_out: HeldOut, groups: np.ndarray | None) -> np.ndarray | None:
        return assays if len(np.unique(assays := held_out["assay"].numpy())) > 1 else None

    def calibrate(self, held_out: HeldOut) -> Calibration:
        return scoring.calibrate(held_out, self.info)

    def measure(self, held_out: HeldOut, calibration: Calibration) -> dict[str, float]:
        return scoring.measure(held_out, self.info, calibration)

    def predict(self, network: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        answers, (mean, std) = {}, self._units
        for places, row in self._rows(network, inputs):
            values = scoring.trusted(network(row), row["zero_shot"], self.info, self.calibration)
            columns = places, values[0].tolist(), row["zero_shot"][0].tolist()
            for place, value, zero_shot in zip(*columns, strict=True):
                answer = with_interval(mean + std * value, std, self.calibration)
                answers[place] = answer | {"zero_shot": zero_shot}
        return [answers[place] for place in range(len(inputs))]

    def unmeasured(self) -> list[tuple[str, tuple[str, str]]]:
        """The single substitutions that its assay lacks, named as the assay would name them."""
        if "measured" not in self.info["assay"]:
            raise UserError("This export does not say what was measured. Export with --examples.")
        sequence, measured = self.info["assay"]["sequence"], set(self.info["assay"]["measured"])
        variants = {name: parse_mutant(name, sequence) for name in every_substitution(sequence)}
        return [
            (name_variant(((site, new),), sequence, self.config.data.offset), (sequence, name))
            for name, ((site, new),) in variants.items()
            if site * RESIDUES + new not in measured
        ]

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
        why, (mean, std) = explanation(network, batch, sequence, variants[0]), self._units
        value = scoring.trusted(why.output, batch["zero_shot"].item(), self.info, self.calibration)
        trust = self.calibration.get("trust", 1)
        evidence = [e._replace(contribution=std * trust * e.contribution) for e in why.evidence]
        if trust < 1:
            rest = std * (value - trust * why.output)
            evidence.append(Evidence(None, Token("(the zero-shot score)"), rest))
        return Explanation(None, mean + std * value, mean + std * trust * why.bias, evidence)

    def example(self) -> tuple[str, str]:
        sequence = self.info.get("assay", {}).get("sequence", "MQIFVKTLTGKTITLEVEPS")
        return sequence, next(every_substitution(sequence))

    def read_inputs(self, argument: Any) -> list[tuple[str | None, Any]]:
        if isinstance(argument, str | os.PathLike):
            return list(named_variants(os.fspath(argument), _settings(self.config, self.info)))
        return [(None, argument)]

    @classmethod
    def recognise_files(cls, source: str, files: Sequence[Path]) -> float:
        tables = tables_among(files)
        fasta = any(file.suffix.lower() in FASTA_SUFFIXES for file in files)
        return TELLING * len(tables) if tables and (fasta or is_assay(tables[0])) else 0

    @classmethod
    def autotune_defaults(cls, config: Config, cache: Path) -> Settings:
        """One assay has too few positions to choose by a tenth of them."""
        return {"data.folds": 5} if Path(config.data.source).expanduser().is_file() else {}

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
        device, own = next(network.buffers()).device, self.info.get("assay")
        for sequence, by_place in _by_protein(inputs).items():
            places = list(by_place)
            if own and sequence != own["sequence"]:
                raise DataError(
                    f"Input {places[0]} has another wild type than {own['name']}, the one assay "
                    "that this model learnt from."
                )
            if isinstance(network, EffectTable):
                row = {"places": substitution_places(list(by_place.values()))[None].to(device)}
                yield places, row | {"zero_shot": network.zero_shot(row)}
                continue
            for row in variant_rows(self._encoder, sequence, list(by_place.values())):
                batch = {name: tensor.to(device) for name, tensor in stack_rows([row]).items()}
                yield [places[index] for index in row["index"].tolist()], batch

    @cached_property
    def _encoder(self) -> Encoder:
        return self._encoder_with(None)

    def _encoder_with(self, cache: Path | None) -> Encoder:
        return Encoder.of(self.info, str(device_or_best(self.config.train.device)), cache)

    @property
    def _units(self) -> tuple[float, float]:
        """The mean and the spread of the scores, within one assay."""
        own = self.info.get("assay", {})
        return own.get("mean", 0), own.get("std", 1)


def _predictor(kind: str, info: dict[str, Any], weights: Tensors) -> nn.Module:
    return EffectTable(weights) if kind == "gaussian_process" else Line(info, kind)


def _load(config: Config, **encoding: Any) -> Dataset:
    data = config.data
    if data.source == "digits" and not Path(data.source).exists():
        raise DataError("The protein task needs assays: set data.source=path/to/proteins.")
    return load_proteins(data.source, **_settings(config, None) | encoding)


def _settings(config: Config, like: dict[str, Any] | None) -> dict[str, Any]:
    return reading_of(config, like) | config.data.model_dump(include={"fasta", "offset"})


def _rank_loss(value: Tensor, rank: Tensor, assay: Tensor) -> Tensor:
    """Squared error, but for a shift of each assay: half the mean, over pairs of its variants, of
    the squared error in their difference of rank."""
    error = value - rank
    member = assay == assay.unique()[:, None]
    means = (error * member).sum(1) / member.sum(1)
    return (error - (means[:, None] * member).sum(0)).square().mean()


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
