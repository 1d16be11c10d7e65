import numpy as np

from geolip_data.core.stratify import hold_out, subset


def cases():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        sizes = rng.integers(1, rng.choice([4, 60]), rng.integers(1, 12))
        labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        yield seed, labels, sizes, int(rng.integers(1, len(labels) + 1))


def test_chosen_rows_never_change():
    labels = np.arange(30) % 3
    assert np.flatnonzero(hold_out(labels, 6, 0)).tolist() == [0, 4, 7, 15, 23, 26]
    assert np.flatnonzero(subset(labels, 4, 1)).tolist() == [8, 21, 25, 29]


def test_hold_out_is_exact_and_leaves_a_row_of_every_class():
    for seed, labels, sizes, count in cases():
        held = hold_out(labels, count, seed)
        assert held.sum() == min(count, len(labels) - len(sizes))
        assert set(labels[~held]) == set(labels)


def test_hold_out_keeps_proportions():
    for seed, labels, sizes, _ in cases():
        if sizes.min() > 1:
            count = len(labels) // 5
            held = np.bincount(labels[hold_out(labels, count, seed)], minlength=len(sizes))
            assert np.abs(held - sizes * count / len(labels)).max() < 1.5


def test_subset_is_exact_and_covers_as_many_classes_as_it_can():
    for seed, labels, sizes, count in cases():
        kept = subset(labels, count, seed)
        assert kept.sum() == count
        assert len(set(labels[kept])) == min(count, len(sizes))


def test_renaming_classes_moves_no_row():
    for seed, labels, _, count in cases():
        assert np.array_equal(hold_out(labels, count, seed), hold_out(-labels, count, seed))
