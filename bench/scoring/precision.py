"""The average precision of one class, under many weightings of the images at once.

An image drawn w times counts each of its boxes and detections w times, and no match changes. So a bootstrap
resample needs only weighted sums along the one ranking.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bench.scoring.matching import IOU_THRESHOLDS, Flags, Ints, Matches

# Written as pycocotools and mmdet write them: their rounding decides whether a recall of 3/10 reaches "0.3".
RECALL_POINTS = {"coco": np.linspace(0, 1, 101), "voc07": np.arange(0, 1.001, 0.1), "voc": None}

_WORTH_BLOCKS = 1 << 14

Counts = NDArray[np.int32]


class ClassCurves:
    """Scores one class. `weights` is images x weightings, and `totals` the class's true boxes under each weighting."""

    def __init__(self, weights: Counts, totals: Ints, points: NDArray[np.float64] | None) -> None:
        self._weights = weights
        self._totals = totals
        self._points = points
        if points is not None:
            # The number of recall points that n true positives reach, in a run for each distinct total.
            distinct, runs = np.unique(totals, return_inverse=True)
            recalls = np.concatenate([np.arange(total + 1) / max(total, 1) for total in distinct])
            self._reached = np.searchsorted(points, recalls, side="right").astype(np.uint8)
            self._offsets = ((distinct + 1).cumsum() - (distinct + 1))[runs]

    def average_precision(self, images: Ints, matches: Matches) -> NDArray[np.float64]:
        """Thresholds x weightings, on 0..1; NaN with no true box. `images` has each detection's image, best first."""
        result = np.zeros((len(IOU_THRESHOLDS), len(self._totals)))
        if matches.true.any():
            for threshold, (found, counted) in enumerate(self._peaks(images, matches)):
                result[threshold] = self._integrate(found, counted)
        result[:, self._totals == 0] = np.nan
        return result

    def _peaks(self, images: Ints, matches: Matches) -> Iterator[tuple[Counts, Counts]]:
        """For each threshold, the weight of the true and of all counted detections wherever precision can peak.

        Under any weights, that is only where a run of true positives ends. The first array starts with a row of zeros.
        """
        # All thresholds are summed together, with their matches laid end to end.
        owners = np.tile(images[matches.rows], len(IOU_THRESHOLDS))
        edges = np.arange(len(IOU_THRESHOLDS) + 1) * len(matches.rows)
        hits, excused = np.flatnonzero(matches.true.T), np.flatnonzero(matches.ignored.T)
        thresholds, rows = hits // len(matches.rows), matches.rows[hits % len(matches.rows)]
        false_before = rows - np.searchsorted(excused, hits) - np.arange(len(hits))
        peaks = np.flatnonzero(np.diff(false_before, append=0) | np.diff(thresholds, append=-1))

        found = self._running_count(owners[hits], np.append(0, peaks + 1))
        ends, end_of = np.unique(rows[peaks] + 1, return_inverse=True)
        ranked = self._running_count(images, ends)
        ends, skipped_at = np.unique(np.searchsorted(excused, np.append(hits[peaks], edges)), return_inverse=True)
        skipped = self._running_count(owners[excused], ends)
        for (start, end), origin in zip(
            pairwise(np.searchsorted(hits[peaks], edges)), skipped_at[len(peaks) : -1], strict=True
        ):
            counted = ranked.take(end_of[start:end], axis=0)
            if len(excused):
                counted -= skipped.take(skipped_at[start:end], axis=0)
                counted += skipped[origin]
            yield found[start : end + 1] - found[start], counted

    def _running_count(self, images: Ints, ends: Ints) -> Counts:
        """The weight of `images[:end]`, for each of the ascending `ends` and each weighting."""
        ones = np.ones(ends[-1], dtype=np.int32)
        segments = csr_array((ones, images[: ends[-1]], np.append(0, ends)), shape=(len(ends), len(self._weights)))
        counts: Counts = segments @ self._weights
        _accumulate(np.add, counts)
        return counts

    def _integrate(self, found: Counts, counted: Counts) -> NDArray[np.float64]:
        precision = found[1:] / np.maximum(counted, 1)
        _accumulate(np.maximum, precision[::-1])
        if self._points is None:
            gains, whole = found[1:] - found[:-1], np.maximum(self._totals, 1)
            return np.asarray(np.einsum("ij,ij->j", precision, gains) / whole)
        reached = self._reached.take(found + self._offsets)
        reached[0] = 0  # the point at a recall of 0 takes the best precision too
        return np.asarray(np.einsum("ij,ij->j", precision, reached[1:] - reached[:-1]) / len(self._points))


def _accumulate(operation: np.ufunc, values: NDArray[Any]) -> None:
    """`operation.accumulate` down the rows, in place. NumPy's takes one element at a time, where this takes rows."""
    side = math.isqrt(len(values)) if values.size > _WORTH_BLOCKS else 0
    blocks = values[: side * side].reshape(side, side, values.shape[1])
    for before, rows in pairwise(blocks.swapaxes(0, 1)):
        operation(before, rows, out=rows)
    for before, block in pairwise(blocks):
        operation(before[-1], block, out=block)
    rest = values[max(side * side - 1, 0) :]
    operation.accumulate(rest, axis=0, dtype=rest.dtype, out=rest)


def plain_average_precision(
    matches: Matches, excused: Flags, total: int, points: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """One class's AP at each threshold, with no resampling. An `excused` detection that matches nothing is skipped."""
    unmatched = ~excused
    unmatched[matches.rows] = False
    # Precision peaks only at true positives.
    ever_true = np.flatnonzero(matches.true.any(axis=1))
    found = matches.true.T.take(ever_true, axis=1).cumsum(axis=1)
    counted = (~matches.ignored.T).cumsum(axis=1).take(ever_true, axis=1) + unmatched.cumsum()[matches.rows[ever_true]]
    precision = np.maximum.accumulate((found / np.maximum(counted, 1))[:, ::-1], axis=1)[:, ::-1]
    recalls = np.arange(total + 1) / total
    reached = recalls if points is None else np.searchsorted(points, recalls, side="right") / len(points)
    return np.asarray((precision * np.diff(reached.take(found), prepend=0)).sum(axis=1))
