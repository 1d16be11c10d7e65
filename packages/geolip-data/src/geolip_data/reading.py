"""The settings and the rules by which all data is read."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from geolip_data.core.dataset import Dataset
from geolip_data.core.errors import DataError, listing
from geolip_data.core.history import History
from geolip_data.core.names import as_known, in_order, spellings
from geolip_data.core.rows import Source
from geolip_data.core.splitting import Fold, Selection, SplitRule, find, split
from geolip_data.portable.cells import Notation

if TYPE_CHECKING:  # they need polars, which training on a built-in source does not
    import polars as pl

    from geolip_data.tables import Table

Kinds = dict[int, tuple[str | None, str | None]]  # each column's kind, and why it is not used
LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment")
MUTANT_COLUMNS = ("mutant", "mutation", "variant", "mutants", "mutations", "hgvs_pro")
ALWAYS_SKIPPABLE = 3  # rows, if they are not half of all


@dataclass(frozen=True, kw_only=True)
class Reading(SplitRule):
    """Each field down to `encoder` is the config key `data.NAME`."""

    label_column: str | Sequence[str] | None = None
    text_column: str | None = None
    split_column: str | None = None
    ignore_columns: Sequence[str | int] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    separator: str | None = None
    header: int | None = None
    sheet: str | None = None
    decimal: Literal["point", "comma"] | None = None
    day_first: bool | None = None
    missing_labels: Sequence[str | int] | None = None
    label_case: Literal["keep", "merge"] | None = None
    max_skipped: float = 0.1
    target: Literal["class", "labels", "number"] | None = None
    classes: Literal["top", "leaves"] | None = None
    image_size: int | None = None
    stream: bool | None = None
    max_length: int = 128
    vocab_size: int = 20_000
    state_layers: int | None = None
    encoder_layers: int = 0
    split_by: Literal["position", "region", "random"] | None = None
    encoder: str | None = None

    kind: str = "table"
    """What arrays and folders are taken for: `images`, `sequences`, `table` or `text`."""
    cache: Path | None = None
    device: str = "cpu"
    like: dict[str, Any] | None = None
    """A trained model's `info`."""
    history: History = field(default_factory=History)

    averages: ClassVar[bool] = True
    """Whether the replicates of a variant in an assay become one row."""
    cuts_assays: ClassVar[bool] = True
    """Whether a source of one assay is split by its variants."""
    hashes_encodings: ClassVar[bool] = False
    """Whether a protein's fingerprint covers the encoder's outputs, which differ by device."""
    not_metadata: ClassVar[tuple[str, ...]] = (".json", ".txt")
    """The endings of files named `metadata` that list no images."""
    vague_labels: ClassVar[tuple[str, ...]] = ("category",)
    """Usual names of a label that are just as usual for an input."""
    preparation: ClassVar[Mapping[str, Any]] = {}
    """Choices that hold for every input, in the place of those that fitting it would make."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size is not None and self.image_size < 1:
            raise DataError(f"data.image_size must be at least 1, but is {self.image_size}.")

    def is_whole(self, source: str | Path) -> bool:
        """Whether a source of one file is all the data, whatever split a word in its name gives."""
        return self.like is None or self.like.get("whole") == Path(source).name

    def is_given(self, key: str) -> bool:
        """Whether the setting `key` was given for this source, and not for a model's training."""
        return self.like is None or f"data.{key}" in self.like.get("overridden", ())

    def remembered(self, role: str) -> Any:
        """The name of the column that a model read for the setting `role`."""
        return None if self.is_given(role) else (self.like or {}).get("source_table", {}).get(role)

    def check_skipped(self, origin: object, skipped: int, rows: int, notes: Sequence[str]) -> None:
        few = min(ALWAYS_SKIPPABLE, (rows - 1) // 2) if self.max_skipped else 0
        if skipped > max(self.max_skipped * rows, few):
            raise DataError(
                f"{skipped:,} of the {rows:,} rows of {origin} cannot be used. {' '.join(notes)} "
                f"To go on without them, set data.max_skipped={-(-100 * skipped // rows) / 100}."
            )

    def table(self, path: Path, *hints: str | None) -> "Table":
        """`hints` are names by which its header may be known."""
        from geolip_data.tables.formats import read_table

        found = read_table(path, self.separator, self.header, self.sheet, self.hints(*hints))
        return self.tidied(found)

    def hints(self, *usual: str | None) -> set[str]:
        labels = [self.label_column] if isinstance(self.label_column, str) else self.label_column
        known = (self.like or {}).get("source_table", {}).get("columns", ())
        roles = self.text_column, self.split_column, self.group_column, *(labels or ())
        return {each.lower() for each in (*usual, *known, *roles) if each and not each.isdecimal()}

    @property
    def notation(self) -> Notation:
        return Notation({"point": ".", "comma": ",", None: None}[self.decimal], self.day_first)

    def tidied(self, table: "Table") -> "Table":
        from geolip_data.tables.header import without_total

        return without_total(table)

    def choose_inputs(self, table: "Table", kinds: Kinds) -> Kinds:
        """From what the columns hold, to what is made of them."""
        chosen = dict(kinds)
        for name, kind in self.columns.items():
            if (index := table.find(f"data.columns.{name}", name)) not in kinds:
                raise DataError(f"data.columns.{name} is the label, the split or the group.")
            chosen[index] = kind, None
        for index in (table.find("data.ignore_columns", str(c)) for c in self.ignore_columns):
            if index in kinds and not kinds[index][1]:
                chosen[index] = kinds[index][0], "is in data.ignore_columns"
        if self.text_column:
            if (only := table.find("data.text_column", self.text_column)) not in kinds:
                raise DataError("data.text_column and data.label_column are the same column.")
            chosen = {i: (k, why or "is not data.text_column") for i, (k, why) in kinds.items()}
            chosen[only] = "text", None
        return chosen

    def missing(self, labels: Collection[str]) -> set[str]:
        """Which of the labels in a CSV or a sheet stand for none."""
        from geolip_data.tables.labels import missing_among

        return missing_among(labels) - set(self.known_labels)

    def choose_target(
        self, cells: "pl.Series", name: str, where: str, numbers: Sequence[np.ndarray]
    ) -> tuple[str, str]:
        from geolip_data.tables.labels import choose_target

        return choose_target(cells, name, where, numbers)

    @property
    def known_labels(self) -> list[str]:
        return (self.like or {}).get("classes") or (self.like or {}).get("labels") or []

    def name_classes(
        self, counts: Mapping[str, int], trained: Mapping[str, int], declared: list[str]
    ) -> tuple[dict[str, str], list[str]]:
        """Each label's class, and the classes. `trained` counts the labels of the training rows."""
        known = self.known_labels or declared
        free = {k: n for k, n in trained.items() if as_known(k, known) not in known}
        usual, unclear = spellings({} if self.like else free, self.label_case)
        if unclear:
            raise DataError(
                f"The labels {listing(dict.fromkeys(unclear))} differ only in letter case, and all "
                "are common. Set data.label_case=merge, or data.label_case=keep."
            )
        classes = list(dict.fromkeys([*known, *in_order(usual.values())]))
        return {label: usual.get(label) or as_known(label, classes) for label in counts}, classes

    def select(self, source: Source) -> Selection:
        return (find if self.history.wanted else split)(source, self, self.history)

    def folds_of(self, data: Dataset) -> Sequence[Fold]:
        return data.identity.folds if data.identity else ()

    def finished(self, data: Dataset, chosen: Selection) -> Dataset:
        return data


_maker: ContextVar[Callable[..., Reading]] = ContextVar("reading", default=Reading)


def reading_with(**settings: Any) -> Reading:
    """What a loader makes of its keywords."""
    return _maker.get()(**settings)


@contextmanager
def reading_by(maker: Callable[..., Reading]) -> Iterator[None]:
    """Within the block, loaders get their `Reading` from `maker`, which may add a history. So a
    user's task that calls a loader keeps its rows in their splits, as the built-in tasks do."""
    token = _maker.set(maker)
    try:
        yield
    finally:
        _maker.reset(token)
