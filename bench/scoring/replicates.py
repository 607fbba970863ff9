"""Bootstrap replicates as result.json keeps them, and what two runs' replicates say of their difference."""

import base64
from typing import Literal

import numpy as np
from numpy.typing import NDArray

FEWEST_TO_JUDGE = 10
"""With fewer images with objects, or fewer boxes of a class, the resamples are too similar to give an interval."""

PercentileMethod = Literal["weibull", "linear"]

# reports/static/paired.js does the same in the browser.
_STEPS_PER_POINT = 500
_NO_SCORE = 0xFFFF
_MIN_REPLICATE_COUNT = 39  # the range of n replicates covers (n - 1) / (n + 1), which reaches 95% here
_MAX_NON_FINITE_SHARE = 0.05
_MIN_WIDTH = 1e-9  # above rounding error

PACKING_ERROR = 0.5 / _STEPS_PER_POINT
"""The maximum absolute error of a replicate after `pack` and `unpack`."""


def pack(replicates: NDArray[np.float64]) -> str:
    """R x 3 points as base64 of little-endian uint16, to the nearest 0.002."""
    steps = np.where(np.isfinite(replicates), np.round(replicates * _STEPS_PER_POINT), _NO_SCORE)
    return base64.b64encode(steps.astype("<u2").tobytes()).decode()


def unpack(text: str) -> NDArray[np.float64]:
    steps = np.frombuffer(base64.b64decode(text, validate=True), "<u2").reshape(-1, 3)
    return np.where(steps == _NO_SCORE, np.nan, steps / _STEPS_PER_POINT)


def compute_percentiles(replicates: NDArray[np.floating], method: PercentileMethod = "weibull") -> NDArray[np.float64]:
    """The 2.5th and 97.5th percentiles. Weibull's ranks, p (n + 1), cover 95% for any n; linear ones cover less."""
    return np.asarray(np.percentile(replicates, [2.5, 97.5], method=method), dtype=np.float64)


def select_usable_replicates(replicates: NDArray[np.floating]) -> NDArray[np.floating] | None:
    """The finite replicates. None if they are too few for a 95% interval, or their distribution is degenerate."""
    finite = replicates[np.isfinite(replicates)]
    if len(finite) < _MIN_REPLICATE_COUNT or len(replicates) - len(finite) > _MAX_NON_FINITE_SHARE * len(replicates):
        return None
    low, high = compute_percentiles(finite)
    return finite if high - low > _MIN_WIDTH else None


def paired_interval(gain: float, base: NDArray[np.float64], other: NDArray[np.float64]) -> tuple[float, float] | None:
    """A 95% interval for `gain`, which is other less base, from their scores on the same resamples.

    None if the differences cannot support one: see `select_usable_replicates`.
    """
    shared = min(len(base), len(other))  # a run with more replicates begins with the same ones
    gains = select_usable_replicates(other[:shared] - base[:shared])
    if gains is None:
        return None
    # The percentile interval, stretched to hold its bias-corrected twin: either alone can invent a difference.
    bias = gains.mean() - gain
    low, high = compute_percentiles(gains) - [2 * max(bias, 0), 2 * min(bias, 0)]
    return float(min(low, gain)), float(max(high, gain))


def is_constant_gain(base: NDArray[np.float64], other: NDArray[np.float64]) -> bool:
    """Whether `other` exceeds `base` on each of enough shared resamples."""
    shared = min(len(base), len(other))
    return shared >= _MIN_REPLICATE_COUNT and bool((other[:shared] - base[:shared] > _MIN_WIDTH).all())
