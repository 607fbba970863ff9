"""A score and its resamples, as result.json holds them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import Dataset
from bench.scoring import METRICS
from bench.scoring.intervals import interval
from bench.scoring.replicates import FEWEST_TO_JUDGE, unpack
from bench.scoring.scorer import Scores

Figure = NDArray[np.float64]
"""The first row holds AP, AP50 and AP75; each further row, the same on one resample of the images."""


def figure_of(scores: Scores) -> Figure:
    return np.vstack([scores.mean, scores.replicates])


def summarised(figure: Figure | None, images_with_objects: int, highest: float = 100) -> dict[str, Any] | None:
    if figure is None or not np.isfinite(figure[0]).any():
        return None
    replicates = {metric: [*map(_number, values)] for metric, values in zip(METRICS, figure[1:].T, strict=True)}
    return with_interval(figure, images_with_objects, highest) | {"replicates": replicates}


def with_interval(figure: Figure, images_with_objects: int, highest: float = 100) -> dict[str, Any]:
    """The scores, each with its interval or None."""

    def span(values: NDArray[np.float64]) -> list[float] | None:
        bounds = interval(values[0], values[1:], highest) if images_with_objects >= FEWEST_TO_JUDGE else None
        return None if bounds is None else list(bounds)

    return _by_metric(figure[0]) | {"interval": dict(zip(METRICS, map(span, figure.T), strict=True))}


def count_images_with_objects(dataset: Dataset) -> int:
    return sum(not sample.ignored.all() for sample in dataset.samples)


def read_replicates(figure: Mapping[str, Any], metric: str) -> NDArray[np.float64]:
    """A stored figure's replicates, with NaN for null. Empty if it has none."""
    if "replicates" in figure:
        return np.array(figure["replicates"][metric], dtype=float)
    return unpack(figure.get("packed_replicates", ""))[:, METRICS.index(metric)]


def by_name(names: Sequence[str], rows: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(names, map(_by_metric, rows), strict=True))


def _by_metric(values: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(METRICS, map(_number, values), strict=True))


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
