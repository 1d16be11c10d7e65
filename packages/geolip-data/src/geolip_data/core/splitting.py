"""Which rows go in which split and fold, for every kind of data.

A row's lot is drawn from its hash, so the order of the rows has no effect. The first cut is
stratified, and later rows join it: a row with a history stays where it was.
"""

import warnings
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from geolip_data.core.errors import DataError, listing
from geolip_data.core.history import Assignments, History
from geolip_data.core.identity import among, distinct, mix
from geolip_data.core.names import fold
from geolip_data.core.rows import SPLITS, TEST, TRAIN, UNKNOWN, VAL, Rows, Source

DRIFT = 1.5  # times more or less than its share, at which a split of the latest rows is moved

Fold = tuple[np.ndarray, np.ndarray]  # places in the training split: to train on, and to score


@dataclass(frozen=True, kw_only=True)
class SplitRule:
    """Each field is the config key `data.NAME`."""

    val_fraction: float = 0.1
    test_fraction: float = 0.1
    split_seed: int = 0
    folds: int | None = None
    refit: bool = False
    limit: int | None = None
    group_column: str | None = None
    time_column: str | None = None

    def __post_init__(self) -> None:
        for name, fraction in (("test", self.test_fraction), ("val", self.val_fraction)):
            if not 0 <= fraction < 1:
                raise DataError(
                    f"data.{name}_fraction must be at least 0 and below 1, but is {fraction}."
                )
        if self.val_fraction + self.test_fraction >= 1:
            raise DataError("data.val_fraction and data.test_fraction must add up to less than 1.")
        if self.limit is not None and self.limit < 1:
            raise DataError(f"data.limit must be at least 1, but is {self.limit}.")


@dataclass
class Selection:
    """The rows of each split that has any."""

    splits: dict[str, Rows]
    folds: list[Fold] = field(default_factory=list)
    """With `refit`, the validation rows count as the last of the training rows."""
    repeated: int = 0
    """Rows that were left out because a later split has their input or their group."""
    left_out: int = 0
    """Rows that were left out because the model in question has seen them."""
    scored: Rows | None = None
    """The rows that the folds hold out."""


def split(source: Source, rule: SplitRule, history: History) -> Selection:
    """Keep the source's own splits, and cut the missing ones from its training rows."""
    for each in history.lineage[:1]:
        lacking = [name for name in each.columns if fold(name) not in map(fold, source.hashes)]
        if 0 < len(lacking) <= len(each.columns) / 2:
            raise DataError(
                f"{source.origin} lacks {listing(lacking)}, so the rows that train.init_from has "
                "seen cannot be found. Keep the column, and list it in data.ignore_columns."
            )
    rows, seen = source.rows, history.places(source)
    before = seen if history.begun is None else np.minimum(seen, history.begun.places(source))
    places = np.where(True if source.usable is None else source.usable, rows.given, UNKNOWN)
    repeated = _keep_apart(source, places)
    total = len(distinct(rows.units[places == TRAIN]))
    cut = f"seed {rule.split_seed}, groups {rule.group_column}, time {rule.time_column}"
    for place, fraction in ((TEST, rule.test_fraction), (VAL, rule.val_fraction)):
        name, pool = SPLITS[place], np.flatnonzero(places == TRAIN)
        cut += f", {name} {fraction}"
        if not (fraction and total) or (rows.given == place).any():
            continue
        fixed = np.where(before[pool] > place, UNKNOWN, before[pool] == place)
        known = np.where(fixed == UNKNOWN, history.recall(cut, source)[pool], fixed)
        if source.is_dated and history.begun is None:  # time may pass a parent's held-out rows too
            fixed[fixed == 1] = UNKNOWN
        count = max(1, round(fraction * total))
        held = first = _hold_out(source, rows[pool], known, count, rule.split_seed)
        afresh = cache(partial(_hold_out, source, rows[pool], fixed, count, rule.split_seed))
        is_recalled = (known != fixed).any()
        if is_recalled and not _is_sound(source, rows[pool], held, fraction):
            source.notes.append(f"The rows' earlier splits do not suit, so {name} is cut afresh.")
            held = afresh()
        elif is_recalled and source.is_dated and _has_drifted(held.sum(), afresh().sum()):
            source.notes.append(f"To keep its share, {name} now begins at another date.")
            held = afresh()
        moved = source.is_dated and held.sum() < first.sum() and (known[first] == UNKNOWN).any()
        if not held.any() and (fixed == UNKNOWN).all():
            raise DataError(
                f"{source.origin} has too few rows for data.{name}_fraction: {total:,} "
                f"{'that differ' if rows.groups is None else 'groups'}, and each class or the "
                "earliest date keeps one for training."
            )
        if not held.any():
            source.notes.append(f"There is no {name} split: train.init_from has seen every row.")
        free = fixed == UNKNOWN
        history.record(cut, source.key_columns, rows.keys[pool][free], held[free], moved)
        places[pool[held]] = place
    repeated += _keep_apart(source, places)
    if (known := (seen < places) & (places != UNKNOWN)).any():
        source.notes.append(f"Left out {known.sum():,} rows that train.init_from has seen.")
        places[known] = UNKNOWN
    _note_times(source, places)
    return select(source, places, rule, seen, repeated=repeated)


def find(source: Source, rule: SplitRule, history: History) -> Selection:
    """A trained model's rows of one split: its very own, or those that it could have had."""
    name, rows = history.wanted[0], source.rows
    place = SPLITS.index(name)
    usable = np.ones(len(rows), bool) if source.usable is None else source.usable.copy()
    own = history.lineage[0] if history.lineage else Assignments(["?"], False, {})
    mine, expected = own.places(source), len(own.ids.get(name, ()))
    is_given = (rows.given == place).any() and (place != TRAIN or not (mine == TRAIN).any())
    if history.is_own or not (is_given or place == TEST):
        for later in (VAL, TEST):  # a copy in an earlier split of the source was left out
            usable &= (rows.given >= later) | ~among(rows.ids, rows.ids[rows.given == later])
        chosen = (mine == place) & usable
        if expected and not chosen.any():
            raise DataError(f"The model's {expected:,} {name} rows are gone from {source.origin}.")
        found = {each: rows[(mine == SPLITS.index(each)) & usable] for each in history.wanted}
        return Selection({each: some for each, some in found.items() if len(some)})

    offered, seen = ((rows.given == place) | (not is_given)) & usable, history.places(source)
    if not rule.group_column and not (offered & (seen >= place)).any():
        seen = history.places(source, by_group=False)  # new variants of a protein that it knows
    if rule.group_column and rows.groups is None:
        source.notes.append(f"With no column {rule.group_column!r}, no known group is left out.")
    had, found = sum(len(own.ids.get(each, ())) for each in SPLITS), (mine != UNKNOWN).sum()
    if own.repeats and found < max(0.9 * min(had, len(rows)), had / 3):
        source.notes.append("These rows are taken for new ones, as they are unlike the model's.")
        seen[:] = UNKNOWN
    chosen = offered & (seen >= place)
    what = "trained or selected on" + ("" if rows.groups is None else ", or whose group it was")
    if not chosen.any():
        raise DataError(f"{source.origin} has only rows that the model was {what}.")
    if left_out := int((offered & ~chosen).sum()):
        source.notes.append(f"Left out {left_out:,} rows that the model was {what}.")
    return Selection({name: rows[chosen]}, left_out=left_out)


def select(
    source: Source, places: np.ndarray, rule: SplitRule, seen: np.ndarray, repeated: int = 0
) -> Selection:
    """The rows in these `places`, within the rule's limit, and with its folds."""
    if rule.limit:
        parts = 4 * (0 if source.limit_within is None else source.limit_within) + places.astype(int)
        places, sizes = places.copy(), np.bincount(parts[places != UNKNOWN])
        for at in (np.flatnonzero(parts == part) for part in np.flatnonzero(sizes > rule.limit)):
            places[at[~subset(source.rows[at], rule.limit, rule.split_seed)]] = UNKNOWN
        if sizes.max(initial=0) > rule.limit:
            source.notes.append(f"data.limit keeps {rule.limit:,} rows of up to {sizes.max():,}.")
    chosen = {name: np.flatnonzero(places == place) for place, name in enumerate(SPLITS)}
    splits = {name: source.rows[at] for name, at in chosen.items() if len(at)}
    pool = np.concatenate([chosen["train"], chosen["val"][: None if rule.refit else 0]])
    if rule.folds and "train" in splits:
        folds = _folds(source.rows[pool], seen[pool] > TRAIN, source.is_dated, rule)
    elif rule.refit and "train" in splits and "val" in splits:
        count = len(chosen["train"])
        folds = [(np.arange(count), np.arange(count, len(pool)))]
    else:
        return Selection(splits, [], repeated)
    scored = source.rows[pool[np.concatenate([held for _, held in folds])]]
    return Selection(splits, folds, repeated, scored=scored)


def subset(rows: Rows, count: int, seed: int) -> np.ndarray:
    """A mask of up to `count` rows, with all copies of each. Every class gets one first."""
    _, first, unit, sizes = np.unique(rows.ids, True, True, True)
    strata, lots = _lowest(unit, rows.strata), _lowest(unit, _lots(rows.keys, seed))
    order, rank, _ = interleave(strata, lots, np.zeros(len(first)))
    order = np.concatenate([order[rank == 0], order[rank > 0]])
    return np.isin(unit, order[: max(1, sizes[order].cumsum().searchsorted(count, "right"))])


def _hold_out(source: Source, rows: Rows, known: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A mask of about `count` units to set aside. Rows that are `known` as 1 or 0 stay so."""
    unit = np.unique(rows.units, return_inverse=True)[1]
    state, lots = _lowest(unit, known), _lowest(unit, _lots(rows.keys, seed))
    if rows.groups is not None:
        lots = _lowest(unit, _lots(rows.groups, seed))
    if rows.times is not None:
        lots = _lowest(unit, -rows.times)
    if source.is_dated:  # a whole day is on one side, and so is all that comes after it
        last = max(np.sort(lots)[:count].max(), lots[state == 1].max(initial=-np.inf))
        chosen = (lots <= last) & (lots < lots.max())
    else:
        turn = (state == 0) * 1 - (state == 1)  # those that are held already count first
        order, rank, size = interleave(_lowest(unit, rows.strata), lots, turn)
        free = order[(state[order] == UNKNOWN) & (rank < size - 1)]  # each class keeps a row
        chosen = np.isin(np.arange(len(state)), free[: max(0, count - (state == 1).sum())])
    return np.where(known == UNKNOWN, np.where(state == UNKNOWN, chosen, state)[unit], known) == 1


def _is_sound(source: Source, rows: Rows, held: np.ndarray, fraction: float) -> bool:
    """Whether there is something on both sides and, for dated rows, the past is in training."""
    if not held.any() or held.all():
        return False
    if rows.times is None or not source.is_dated:
        return len(distinct(rows.units[~held])) > (0.5 - fraction) * len(distinct(rows.units))
    unit = np.unique(rows.units, return_inverse=True)[1]
    times = -_lowest(unit, -rows.times)[unit]
    return times[~held].max() <= times[held].min()


def _has_drifted(size: int, share: int) -> bool:
    return max(size, share) > DRIFT * min(size, share)


def _keep_apart(source: Source, places: np.ndarray) -> int:
    """Only the last of train, val and test keeps an input or a group that they share."""
    before = places.copy()
    for what, values in (("input", source.rows.ids), ("group", source.rows.groups)):
        if values is None:
            continue
        for place in (VAL, TRAIN):
            later = values[(places > place) & (places != UNKNOWN)]
            if (shared := (places == place) & among(values, later)).any():
                places[shared] = UNKNOWN
                left = f"Left {shared.sum():,} rows out of {SPLITS[place]}"
                source.notes.append(f"{left}: a later split has their {what}.")
    if (before == TRAIN).any() and not (places == TRAIN).any():
        raise DataError(f"{source.origin}: a later split has every row of train, or its group.")
    return int((places != before).sum())


def _note_times(source: Source, places: np.ndarray) -> None:
    if source.is_dated and (source.rows.given != places).any():
        held = ((places == VAL) | (places == TEST)).mean()
        which = "latest rows" if source.groups is None else "whole groups that end last"
        source.notes.append(
            f"The {which} by {source.info['source_table']['time_column']!r} are held out, "
            f"{held:.0%} of all. data.time_column=none splits at random."
        )


def _folds(rows: Rows, is_new: np.ndarray, is_dated: bool, rule: SplitRule) -> list[Fold]:
    """Rows that are not new, since a parent model trained on them, are never scored."""
    from sklearn.model_selection import StratifiedGroupKFold, TimeSeriesSplit

    count, new = rule.folds or 0, np.flatnonzero(is_new)
    lots, unit = np.unique(_lots(rows.units[new], rule.split_seed), return_inverse=True)
    if is_dated and rows.times is not None and len(new):
        lots, unit = np.unique(-_lowest(unit, -rows.times[new])[unit], return_inverse=True)
    if len(lots) < 2 * count:
        unseen = "" if is_new.all() else " and that train.init_from was not trained on"
        raise DataError(
            f"data.folds={count} needs {2 * count} training rows or groups that differ{unseen}, "
            f"and has {len(lots)}. Add rows, or set data.folds=null."
        )
    _, strata, sizes = np.unique(rows.strata[new], return_inverse=True, return_counts=True)
    with warnings.catch_warnings(action="ignore"):  # that a class has fewer rows than folds
        if is_dated:  # each fold learns from the past alone
            dealt = TimeSeriesSplit(count).split(lots)
            parts = [(unit > held[-1], np.isin(unit, held)) for _, held in dealt]
        else:
            dealt = StratifiedGroupKFold(count).split(unit, strata * (sizes.max() >= count), unit)
            parts = [(unit < 0, np.isin(np.arange(len(new)), held)) for _, held in dealt]
    folds = []
    for later, held in parts:  # in groups, a copy may lie on the other side
        apart = np.isin(rows.ids, rows.ids[new[held]]) | np.isin(np.arange(len(rows)), new[later])
        folds.append((np.flatnonzero(~apart), new[held]))
    return folds


def interleave(
    strata: np.ndarray, lots: np.ndarray, turn: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order of which every prefix holds the classes in proportion.

    A class's members are ranked by `turn` and then by lot, and all are sorted by
    (rank + 1/2) / class size, which is Sainte-Laguë apportionment. Returns the order, and along
    it each one's rank and the size of its class.
    """
    _, classes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    by_lot, rank = np.argsort(lots), np.empty(len(lots), np.int64)
    by_class = by_lot[np.argsort((3 * classes + turn)[by_lot], kind="stable")]
    rank[by_class] = np.arange(len(lots)) - np.repeat(sizes.cumsum() - sizes, sizes)
    order = by_lot[np.argsort(((rank + 0.5) / sizes[classes])[by_lot], kind="stable")]
    return order, rank[order], sizes[classes[order]]


def _lots(hashes: np.ndarray, seed: int) -> np.ndarray:
    return mix(hashes + mix(np.array([seed], np.uint64)))


def _lowest(unit: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The least value in each unit."""
    lowest = np.empty(unit.max(initial=-1) + 1, values.dtype)
    lowest[unit] = values
    np.minimum.at(lowest, unit, values)
    return lowest
