"""np.unique and np.isin, without their import of numpy.ma, for which a job's exit would wait."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from memtrace._read.events import Integers, Mask


def unique(values: Integers) -> Integers:
    return np.unique(values, return_counts=True)[0]


def is_among(values: Integers, others: ArrayLike) -> Mask:
    ordered = np.sort(np.asarray(others, np.int64))
    return np.searchsorted(ordered, values) < np.searchsorted(ordered, values, side="right")
