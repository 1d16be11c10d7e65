"""Seeded properties of the one function that splits."""

from dataclasses import replace

import numpy as np
import pytest

from geolip_data.core.history import Assignments, History
from geolip_data.core.identity import combine, hash_numbers, hash_texts
from geolip_data.core.rows import TRAIN, Source
from geolip_data.core.splitting import SplitRule, find, split

SEEDS = range(25)
KINDS = ("class", "labels", "number", "groups")


def source(rows, kind):
    """A row is a whole number, which is its input and decides its label and its group."""
    labels, names = rows**2 % 7, list("abcdefg")
    if kind == "labels":
        labels = np.stack([rows % n == 0 for n in range(2, 9)], 1)
    if kind == "number":  # so copies differ in their targets
        labels, names = np.random.default_rng(0).normal(size=len(rows)), ()
    groups = hash_numbers(rows // 3) if kind == "groups" else None
    given = np.full(len(rows), TRAIN)
    return Source("rows", {"x": rows}, {"x": hash_numbers(rows)}, labels, given, names, groups)


def members(chosen):
    return {name: set(rows.columns["x"].tolist()) for name, rows in chosen.splits.items()}


def edited(rows, rng):
    """Shuffled, or with rows added, removed or repeated."""
    count = rng.integers(1, len(rows) // 3)
    return [
        rng.permutation(rows),
        np.insert(rows, rng.integers(len(rows), size=count), rng.integers(5000, size=count)),
        np.delete(rows, rng.choice(len(rows), count)),
        np.concatenate([rng.choice(rows, count), rows]),
    ][rng.integers(4)]


@pytest.mark.parametrize("kind", KINDS)
def test_no_edit_moves_an_old_row(kind, tmp_path):
    for seed in SEEDS:
        rng, history = np.random.default_rng(seed), History(tmp_path / str(seed), records=True)
        rows, rule, homes = rng.integers(5000, size=300), SplitRule(split_seed=seed), {}
        for _ in range(8):
            found = members(split(source(rows, kind), rule, history))
            assert sorted(found) == ["test", "train", "val"]
            for name, own in found.items():
                assert all(homes.setdefault(row, name) == name for row in own), seed
            rows = edited(rows, rng)


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_history_order_and_copies_make_no_difference(kind):
    for seed in SEEDS:
        rng, rule = np.random.default_rng(seed), SplitRule(split_seed=seed)
        rows = rng.integers(5000, size=200)
        other = rng.permutation(np.concatenate([rows, rng.choice(rows, 100)]))
        first, second = (members(split(source(r, kind), rule, History())) for r in (rows, other))
        assert first == second


@pytest.mark.parametrize("kind", KINDS)
def test_no_copy_and_no_group_crosses_splits_or_folds(kind):
    for seed in SEEDS[:10]:
        rng = np.random.default_rng(seed)
        rows, count = rng.integers(150, size=400), int(rng.integers(2, 6))
        chosen = split(source(rows, kind), SplitRule(split_seed=seed, folds=count), History())
        units = [set(each.units) for each in chosen.splits.values()]
        assert sum(map(len, units)) == len(set.union(*units))
        assert sum(map(len, chosen.splits.values())) == len(rows)
        train = chosen.splits["train"]
        for fitted, scored in chosen.folds:
            assert len(fitted) + len(scored) == len(train)
            assert set(train.units[fitted]).isdisjoint(train.units[scored])
        assert len(chosen.folds) == count
        assert sorted(np.concatenate([each for _, each in chosen.folds])) == [*range(len(train))]


@pytest.mark.parametrize("kind", KINDS)
def test_the_share_for_validation_does_not_move_the_test_rows(kind):
    found = source(np.arange(300), kind)
    rules = (SplitRule(val_fraction=share) for share in (0, 0.1, 0.4))
    first, *others = (members(split(found, rule, History()))["test"] for rule in rules)
    assert len(first) == 30 and others == [first, first]


@pytest.mark.parametrize("kind", KINDS)
def test_a_child_and_an_evaluation_hold_out_nothing_that_the_parent_saw(kind):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        rows = rng.integers(5000, size=300)
        parent = split(found := source(rows, kind), SplitRule(), History())
        lineage, had = [Assignments.of(found, parent.splits)], members(parent)
        later = source(edited(edited(rows, rng), rng), kind)
        child = members(split(later, SplitRule(split_seed=seed + 1), History(lineage=lineage)))
        assert child["val"].isdisjoint(had["train"])
        assert child["test"].isdisjoint(had["train"] | had["val"])
        scored = members(find(later, SplitRule(), History(lineage=lineage, wanted=["test"])))[
            "test"
        ]
        assert scored.isdisjoint(had["train"] | had["val"])
        assert scored >= had["test"] & set(later.columns["x"])


def test_new_rows_keep_the_splits_at_their_shares(tmp_path):
    history = History(tmp_path, records=True)
    for count in range(100, 1001, 50):
        chosen = split(source(np.arange(count), "class"), SplitRule(), history)
        assert len(chosen.splits["test"]) == len(chosen.splits["val"]) == count // 10


def test_rows_stay_in_their_splits_when_they_gain_a_column(tmp_path):
    history, rule = History(tmp_path, records=True), SplitRule()

    def cut(rows, **more):
        columns = {"x": rows} | more
        hashes = {name: hash_numbers(cells) for name, cells in columns.items()}
        found = Source("rows", columns, hashes, rows % 2, np.full(len(rows), TRAIN), "ab")
        return members(split(found, rule, history))

    before = cut(rows := np.arange(500))
    assert cut(rows, y=rows % 7) == cut(rows, y=rows % 7, z=-rows) == before
    longer = cut(rows := np.arange(600), w=rows % 3)
    assert all(before[name] < longer[name] for name in before)
    before = cut(rows := 1000 + np.arange(1000) % 700)  # with copies
    assert cut(rows, u=np.arange(1000)) == before
    other = cut(rows % 20, v=rows)  # another table, whose x does not tell its rows apart
    assert len(other["test"]) > 15


def dated(rows):
    found = replace(source(rows, "number"), times=rows * 1.0, is_dated=True)
    found.info["source_table"] = {"time_column": "x"}
    return found


@pytest.mark.parametrize("later", [0, 10])
def test_a_run_on_recent_rows_does_not_shrink_the_splits_of_the_whole(tmp_path, later):
    history, rows = History(tmp_path, records=True), np.arange(1000)
    before = members(split(dated(rows), SplitRule(), history))
    recent = split(dated(np.arange(800, 1000 + later)), SplitRule(), history)
    assert len(recent.splits["train"]) > 150
    assert members(split(dated(rows), SplitRule(), history)) == before


def test_a_child_learns_from_later_rows_and_resumes_on_the_same():
    old, new = dated(np.arange(500)), dated(np.arange(1000))
    history = History(lineage=[Assignments.of(old, split(old, SplitRule(), History()).splits)])
    child = split(new, SplitRule(), history)
    assert [len(rows) for rows in child.splits.values()] == [800, 100, 100]
    resumed = replace(history, begun=Assignments.of(new, child.splits))
    assert members(split(new, SplitRule(), resumed)) == members(child)


def test_the_splits_of_dated_rows_move_forward_as_later_rows_arrive(tmp_path):
    history, starts = History(tmp_path, records=True), []
    for size in range(500, 1000, 5):
        found, again = (members(split(dated(np.arange(size)), SplitRule(), history)) for _ in "ab")
        assert found == again
        assert max(found["train"]) < min(found["val"]) <= max(found["val"]) < min(found["test"])
        assert len(found["train"]) >= 0.7 * size
        starts.append(min(found["val"]))
    assert starts == sorted(starts) and 3 < len(set(starts)) < 15  # a few rows move nothing


def test_the_hashes_that_runs_store_never_change():
    columns = {"a": hash_numbers(np.array([1.5])), "b": hash_texts([" Two  Words"])}
    assert combine(columns).tolist() == [17840073886386554858]
