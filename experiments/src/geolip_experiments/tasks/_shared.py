"""What several built-in tasks share: how tables are read, and how outputs are gathered."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from geolip_data import Batch
from geolip_data.core import TABLE_SUFFIXES
from geolip_data.reading import Reading
from geolip_experiments.schema import Config, Options, Role

TABLE_LIBRARIES = ("clevercsv", "fastexcel", "polars", "pyarrow")
PROSE = (".txt", ".md")
# Evidence, beside 1 for a file that a task could read: of columns that only it reads, and of prose.
TELLING, FAINT = 100, 0.001


class TableData(Options):
    """How a table is read."""

    label_column: Annotated[str | list[str] | None, Role.READS] = None
    """The column of labels or scores, by name or by number from 1. For several labels a row, it can
    be several columns of 0 and 1, as in `a,b,c`. By default, it is inferred from the table."""
    separator: Annotated[str | None, Role.READS] = None
    """The character between a table's columns, such as `;` or `tab`. By default, it is inferred
    from the file."""
    header: Annotated[int | None, Role.READS] = Field(None, ge=0)
    """The number of the line that names a table's columns, or 0 if there is none. By default, the
    lab looks for that line."""
    sheet: Annotated[str | None, Role.READS] = None
    """The sheet of a workbook to read, or `all` to read every sheet that has the same columns. The
    default is the largest sheet."""
    decimal: Annotated[Literal["point", "comma"] | None, Role.READS] = None
    """The decimal mark. It is needed only if no number in the table shows it."""
    max_skipped: Annotated[float, Role.READS] = Field(0.1, ge=0, le=1)
    """The largest share of the rows that may be left out as unreadable or unlabelled. A few
    rows of a small file always may, unless this is 0."""


def reading_of(config: Config, like: dict[str, Any] | None) -> dict[str, Any]:
    """The settings that the loaders of `geolip_data` take as keywords."""
    names = {field.name for field in fields(Reading)} - {"folds", "refit"}
    return config.data.model_dump(include=names) | {"like": like}


def tables_among(files: Sequence[Path]) -> list[Path]:
    """The most telling first, since a `.json` is often metadata."""
    tables = (file for file in files if file.suffix.lower() in set(TABLE_SUFFIXES) - set(PROSE))
    return sorted(tables, key=lambda file: file.suffix.lower() == ".json")


def prose_evidence(files: Sequence[Path]) -> float:
    return FAINT if any(file.suffix.lower() in PROSE for file in files) else 0


def outputs_and(key: str, network: nn.Module, batches: Iterable[Batch]) -> tuple[Tensor, Tensor]:
    """The network's outputs for a whole split, in float64, and the split's column `key`."""
    outputs, truth = zip(*((network(batch), batch[key]) for batch in batches), strict=True)
    return torch.cat(outputs).detach().cpu().double(), torch.cat(truth).cpu()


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


def spearman(a: Tensor, b: Tensor) -> float:
    """NaN where it is undefined: when either side is constant, or is not finite."""
    from scipy.stats import spearmanr

    is_defined = all(each.isfinite().all() and (each != each[0]).any() for each in (a, b))
    return float(spearmanr(a.detach(), b.detach()).statistic) if is_defined else math.nan


def as_floats(means: dict[str, Tensor]) -> dict[str, float]:
    return {name: mean.item() for name, mean in means.items()}
