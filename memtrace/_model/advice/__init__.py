"""Advice: each rule is a small function from the result to its sentences.

The thresholds are high on purpose: a healthy program should get none.
"""

from itertools import islice

from memtrace._model.advice import copies, cupy, driver, pools
from memtrace._model.model import Advice, Model

_MOST_OF_A_RULE = 3
_RULES = (
    pools.caches,
    cupy.fft_plans,
    cupy.pinned_staging,
    cupy.pinned_rounding,
    driver.pages,
    driver.kernel_stacks,
    driver.jax_arena,
    driver.ping_pong,
    copies.round_trips,
    copies.pageable_copies,
    copies.tiny_reads,
)


def advice_for(result: Model) -> list[Advice]:
    if result.recording.from_kokkos:
        return []
    found = (advice for rule in _RULES for advice in islice(rule(result), _MOST_OF_A_RULE))
    return sorted(found, key=lambda advice: -advice.bytes)
