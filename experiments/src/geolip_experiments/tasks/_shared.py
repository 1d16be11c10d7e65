"""What several built-in tasks share: how tables are read, and how outputs are gathered."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from geolip_data import Batch
from geolip_data.core import Reading
from geolip_data.tables import SUFFIXES
from geolip_experiments.config import Config, Options, Role

ESM = "facebook/esm2_t6_8M_UR50D"
PROSE = (".txt", ".md")
# Evidence, beside 1 for a file that a task could read: of columns that only it reads, and of prose.
TELLING, FAINT = 100, 0.001


class TableData(Options):
    """How a table is read."""

    label_column: Annotated[str | None, Role.READS] = None
    """The column of labels or scores, by name or by number from 1. The default is the one that
    fits."""
    separator: Annotated[str | None, Role.READS] = None
    """Between a table's columns, such as `;` or `tab`. The default is the only one that fits."""
    header: Annotated[int | None, Role.READS] = Field(None, ge=0)
    """The line of a table that names its columns, or 0 for none. The default is to look for it."""


class EncoderData(Options):
    """Which pretrained model reads the inputs first."""

    encoder: Annotated[str | None, Role.PATH, Role.PREPARES] = ESM
    """A frozen encoder: a folder, or OWNER/NAME[@REVISION] on huggingface.co. For text and images,
    `null` or an ESM-2 means none."""


class LabelledData(TableData):
    """How labels and splits are read."""

    target: Literal["class", "number"] | None = None
    """Whether the labels are classes or numbers. The default decides from them."""
    split_column: Annotated[str | None, Role.READS] = None
    """The column that names each row's split, or `none`. The default is any named `split`."""
    group_column: Annotated[str | None, Role.READS] = None
    """Rows that agree in this column, such as a patient's, stay in one split."""
    missing_labels: Annotated[list[str | int] | None, Role.READS] = None
    """Labels that stand for none. The default is `NA`, `null` and the like, in a CSV or a sheet."""


def reading_of(config: Config, like: dict[str, Any] | None) -> dict[str, Any]:
    """The fields of a `Reading`, which the loaders take as keywords."""
    names = {field.name for field in fields(Reading)}
    return config.data.model_dump(include=names) | {"like": like}


def tables_among(files: Sequence[Path]) -> list[Path]:
    """The most telling first, since a `.json` is often metadata."""
    tables = (file for file in files if file.suffix.lower() in set(SUFFIXES) - set(PROSE))
    return sorted(tables, key=lambda file: file.suffix.lower() == ".json")


def prose_evidence(files: Sequence[Path]) -> float:
    return FAINT if any(file.suffix.lower() in PROSE for file in files) else 0


def outputs_and(key: str, network: nn.Module, batches: Iterable[Batch]) -> tuple[Tensor, Tensor]:
    """The network's outputs for a whole split, in float64, and the split's column `key`."""
    outputs, truth = zip(*((network(batch), batch[key]) for batch in batches), strict=True)
    return torch.cat(outputs).cpu().double(), torch.cat(truth).cpu()


def accuracy_and_loss(
    logits: Tensor, labels: Tensor, smoothing: float = 0, weights: Tensor | None = None
) -> dict[str, Tensor]:
    correct = (logits.argmax(-1) == labels).to(torch.promote_types(logits.dtype, torch.float32))
    if weights is None:
        loss = F.cross_entropy(logits, labels, label_smoothing=smoothing)
    else:  # torch would divide by the batch's total weight, which makes it depend on the batch
        losses = F.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")
        loss = (losses * weights[labels]).mean()
    return {"accuracy": correct.mean(), "loss": loss}


def as_floats(means: dict[str, Tensor]) -> dict[str, float]:
    return {name: mean.item() for name, mean in means.items()}
