"""The `data.*` keys of labelled data."""

from typing import Annotated, Literal

from pydantic import Field

from geolip_experiments.schema import Role
from geolip_experiments.tasks._shared import TableData
from geolip_experiments.tasks._tokens import TokenData

Kind = Literal["number", "boolean", "category", "date", "text", "image", "vector"]


class LabelledData(TableData, TokenData):
    """How labelled rows are read, prepared and augmented."""

    target: Literal["class", "labels", "number"] | None = None
    """Whether a row has one class, several labels or a number. By default, this is inferred from
    the labels."""
    threshold: Annotated[float, Role.PREPARES, Role.READS] = Field(0.5, gt=0, lt=1)
    """Where a row can have several labels, a label is predicted if its probability is over this
    threshold."""
    missing_labels: Annotated[list[str | int] | None, Role.READS] = None
    """The values that mean that a row has no label. In a CSV file or a workbook, the default is
    `NA`, `null` and the like."""
    label_case: Literal["keep", "merge"] | None = None
    """Whether labels that differ only in letter case are merged. By default, this is inferred from
    the labels."""
    classes: Literal["top", "leaves"] | None = None
    """Whether the outermost or the innermost folders name the classes, where folders of images are
    nested."""
    split_column: Annotated[str | None, Role.READS] = None
    """The column that names each row's split, or `none`. By default, a column named `split` is
    used."""
    group_column: Annotated[str | None, Role.READS] = None
    """Rows that agree in this column, such as a patient's, stay in one split."""
    time_column: str | None = None
    """Hold out the latest rows by this column. With `none`, rows are split at random. The default
    is any column of dates by which the rows are sorted."""
    columns: dict[str, Kind] = Field({})
    """What a column is read as, as in `data.columns.zip=category`. That column is always used."""
    ignore_columns: Annotated[list[str | int], Role.READS] = Field([])
    """Columns that the model must not learn from, by name or by number from 1, as in
    `data.ignore_columns=id,notes`."""
    text_column: Annotated[str | None, Role.READS] = None
    """Learn from this column of text alone. The default is to use every column."""
    day_first: Annotated[bool | None, Role.READS] = None
    """Whether 01/02/2024 is in February. It is needed only if no date in the column shows it."""
    encoder: Annotated[str | None, Role.PATH, Role.PREPARES] = None
    """A frozen encoder of the texts or images: a folder, or OWNER/NAME[@REVISION] on
    huggingface.co."""
    state_layers: Annotated[int | None, Role.PREPARES] = Field(None, ge=1)
    """Average the states of this many of the encoder's top layers, and leave out the special
    tokens. The default is the last layer alone, with the special tokens."""
    encoder_layers: Annotated[int, Role.PREPARES] = Field(0, ge=0)
    """Fine-tune this many of the encoder's top layers, on cached states from the layers below.
    `data.state_layers` then has no effect."""
    vocab_size: Annotated[int, Role.PREPARES] = Field(20_000, ge=8)
    """The most tokens that the vocabulary of the texts may have."""
    image_size: Annotated[int | None, Role.PREPARES] = Field(None, ge=1, le=4096)
    """Fit images into a square of this side. The default is their usual size."""
    stream: bool | None = None
    """Read images from disk batch by batch. By default, a split streams when it needs more than a
    fifth of memory."""
    drop_tokens: Annotated[float, Role.AUGMENTS] = Field(0, ge=0, lt=1)
    """Hide this share of a training text's tokens."""
    shift: Annotated[int, Role.AUGMENTS] = Field(0, ge=0)
    """Shift training images at random by up to this many pixels."""
    flip: Annotated[bool, Role.AUGMENTS] = False
    """Mirror half of the training images."""
    cutout: Annotated[int, Role.AUGMENTS] = Field(0, ge=0)
    """Hide a square of this side, in pixels, at a random place in each training image."""
