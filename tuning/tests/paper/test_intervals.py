"""Intervals, on planted models whose true scores are known."""

import numpy as np
import pytest
from scipy import stats

from geolip_tuning.paper.intervals import Score, deal, estimate, jackknife

ROWS, REPEATS = 400, 200
BLOCKS = deal(np.arange(ROWS))


def planted(rng, seeds, seed_luck, row_luck, shift=0.0):
    """Two methods, each right where a normal variable is positive. Rows differ in difficulty, suit
    one method more than the other, and differ from seed to seed."""
    difficulty = rng.normal(size=ROWS)

    def method(own_seeds, lead):
        suits = lead + difficulty + row_luck * rng.normal(size=ROWS)
        draws = (suits + seed_luck * rng.normal() + 0.3 * rng.normal(size=ROWS) for _ in own_seeds)
        scores = [jackknife(lambda at, d=d: np.mean(d[at] > 0), BLOCKS) for d in draws]
        return dict(zip(own_seeds, scores, strict=True))

    return method(seeds[0], 1 + shift), method(seeds[1], 1)


@pytest.mark.parametrize("seeds", [(range(5), range(5)), (range(3), range(3, 7))])
@pytest.mark.parametrize(("seed_luck", "row_luck"), [(0, 0), (0.2, 0), (0, 0.7), (0.1, 0.5)])
@pytest.mark.slow
def test_with_no_true_difference_zero_is_rarely_excluded(seeds, seed_luck, row_luck):
    rng = np.random.default_rng(0)
    truth = stats.norm.cdf(1 / np.sqrt(1 + seed_luck**2 + row_luck**2 + 0.3**2))
    excluded = missed = 0
    for _ in range(REPEATS):
        ours, control = planted(rng, seeds, seed_luck, row_luck)
        gap, own = estimate(ours, control), estimate(ours)
        excluded += not gap.low <= 0 <= gap.high
        missed += not own.low <= truth <= own.high
    assert excluded <= 0.08 * REPEATS and missed <= 0.08 * REPEATS


def test_rows_that_share_a_patient_widen_the_interval_until_it_covers():
    rng, missed = np.random.default_rng(0), {"by row": 0, "by patient": 0}
    for _ in range(REPEATS):
        patients = rng.integers(15, size=ROWS)
        right = rng.normal(size=15)[patients] + rng.normal(size=ROWS) > 0
        for name, blocks in zip(missed, (BLOCKS, deal(patients)), strict=True):
            found = estimate({0: jackknife(lambda at, r=right: r[at].mean(), blocks)})
            missed[name] += not found.low <= 0.5 <= found.high
    assert missed["by patient"] <= 0.08 * REPEATS < missed["by row"] / 3


def test_pairing_finds_a_difference_that_the_separate_intervals_hide():
    rng, found, apart = np.random.default_rng(0), 0, 0
    for _ in range(50):
        ours, control = planted(rng, (range(5), range(5)), 0, 0, shift=0.15)
        found += estimate(ours, control).low > 0
        apart += estimate(ours).low > estimate(control).high
    assert found >= 45 and apart <= 5


def test_one_seed_gives_the_t_interval_of_its_blocks_and_equal_models_a_point():
    blocks = np.random.default_rng(0).normal(size=40)
    one = {0: Score(blocks.mean(), blocks)}
    assert estimate(one)[1:] == pytest.approx(stats.ttest_1samp(blocks, 0).confidence_interval())
    assert estimate(one, one) == (0, 0, 0)
