"""Timelines thinned for display."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from memtrace._analysis.curves import rows_to_keep


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 99)), min_size=1), st.integers(1, 50))
def test_thinning_keeps_every_buckets_extremes(rows, bucket):
    time, size = np.cumsum([gap for gap, _ in rows]), np.array([size for _, size in rows])
    kept = rows_to_keep(time, size, bucket)
    for number in set(time // bucket):
        before, after = size[time // bucket == number], size[kept][time[kept] // bucket == number]
        assert (after.max(), after.min(), after[-1]) == (before.max(), before.min(), before[-1])
        assert len(after) <= 3
