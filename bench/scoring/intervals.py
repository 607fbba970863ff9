"""The bootstrap over images: its resamples, and the interval that they give."""

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import Dataset
from bench.scoring.replicates import PercentileMethod, compute_percentiles, select_usable_replicates

_SEED = 0


def resampling_weights(dataset: Dataset, replicates: int) -> NDArray[np.int32]:
    """Replicates x samples: how often each resample holds each image. Every run on a dataset draws the same."""
    samples = dataset.samples
    by_name = np.array(sorted(range(len(samples)), key=lambda index: samples[index].name))
    has_truth = np.array([not sample.ignored.all() for sample in samples])
    random = np.random.RandomState(_SEED)  # unlike Generator's, its stream is the same in every NumPy release
    weights = np.empty((replicates, len(samples)), dtype=np.int32)
    for row in weights:
        while True:
            drawn = by_name[random.randint(len(samples), size=len(samples), dtype=np.int32)]
            # A resample with no true box has no score, so it is drawn again.
            if has_truth[drawn].any() or not has_truth.any():
                break
        row[:] = np.bincount(drawn, minlength=len(samples))
    return weights


def interval(estimate: float, replicates: NDArray[np.floating], highest: float = np.inf) -> tuple[float, float] | None:
    """A 95% interval that contains `estimate` within 0..`highest`. None if `replicates` cannot support one."""
    finite = select_usable_replicates(replicates)
    if finite is None or not np.isfinite(estimate):
        return None
    return compute_bounds(estimate, finite, highest)


def compute_bounds(
    estimate: float, replicates: NDArray[np.floating], highest: float, method: PercentileMethod = "weibull"
) -> tuple[float, float]:
    """The bounds of `interval`, for one or more finite `replicates`."""
    # AP runs high on few images, and higher again on a resample, which holds fewer distinct ones. So centre the
    # percentiles on the estimate, then allow for the estimate's own bias, on the side where the true value lies.
    bias = replicates.mean() - estimate
    low, high = compute_percentiles(replicates, method) - bias - [max(bias, 0), min(bias, 0)]
    return float(max(0.0, min(low, estimate))), float(max(min(high, highest), estimate))
