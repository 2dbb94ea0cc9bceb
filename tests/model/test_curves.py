"""Timelines thinned for display."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from memtrace._model.curves import Buckets, rows_to_keep
from memtrace._report.charts.steps import Curve

ROWS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 99)), min_size=1)


def curve_of(rows):
    return Curve(np.cumsum([gap for gap, _ in rows]), np.array([size for _, size in rows]))


@given(ROWS, st.integers(1, 50))
def test_thinning_keeps_the_ends_and_extremes_of_each_bucket(rows, width):
    time, size = curve_of(rows)
    kept = rows_to_keep(time // width, size)
    for number in set(time // width):
        before, after = size[time // width == number], size[kept][time[kept] // width == number]
        assert [after[0], after.max(), after.min()] == [before[0], before.max(), before.min()]
        assert after[-1] == before[-1] and len(after) <= 4


def test_a_burst_in_a_long_calm_gets_half_of_the_buckets():
    time = np.concatenate([np.arange(10_000), np.arange(1, 101) * 10**7])
    buckets = Buckets(100, len(time), 10**9).of(time)
    assert (len(set(buckets[:10_000])), len(set(buckets[10_000:]))) == (50, 50)


@given(ROWS)
def test_a_band_reaches_the_peak_and_no_higher(rows):
    curve = curve_of(rows)
    band = curve.band((0, int(curve.time[-1]) + 1))
    assert band.highest.max() == curve.peak
    assert (band.steady <= band.highest).all()


def test_a_band_parts_what_stays_from_what_comes_and_goes():
    churn = Curve(np.arange(0, 50_000, 7), np.resize([10, 10, 10, 10, 30], 7143))
    curve = Curve.joined([churn, Curve(np.array([50_000]), np.array([20]))])
    band = curve.band((0, 100_000))
    assert set(zip(band.steady[:498], band.highest[:498], strict=True)) == {(10, 30)}
    assert set(zip(band.steady[500:], band.highest[500:], strict=True)) == {(20, 20)}
