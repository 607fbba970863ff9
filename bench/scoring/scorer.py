"""Scores detections against a dataset, and against bootstrap resamples of its images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import Boxes, Dataset
from bench.scoring import METRICS
from bench.scoring.intervals import resampling_weights
from bench.scoring.matching import (
    IOU_THRESHOLDS,
    Floats,
    Ints,
    Matches,
    Truth,
    close_pairs,
    match_coco,
    match_voc,
    rank_in_group,
    stable_order,
)
from bench.scoring.mistakes import Verdicts
from bench.scoring.precision import RECALL_POINTS, ClassCurves, plain_average_precision
from bench.scoring.sizes import SIZES, compute_box_areas, get_object_areas, outside_sizes

_AT_75 = int(np.searchsorted(IOU_THRESHOLDS, 0.75))
_WEIGHTINGS_AT_ONCE = 256  # bounds memory when many replicates are asked for


@dataclass(frozen=True, eq=False)
class Scores:
    """Points, 0..100. The last axis follows `METRICS`."""

    per_class: NDArray[np.float64]
    """K x 3; NaN for a class with no true box."""
    mean: NDArray[np.float64]
    """The mean over the classes that have a true box."""
    replicates: NDArray[np.float64]
    """R x 3: that mean on each resample of the images."""
    class_replicates: NDArray[np.float64]
    """K x R x 3; NaN where a resample has no true box of the class."""
    by_size: NDArray[np.float64]
    """3 x 3: the mean for each of `SIZES`; NaN for a size with no true box."""
    verdicts: Verdicts


class Scorer:
    """Holds a dataset's truth and resamples, ready to score any number of sets of detections."""

    def __init__(self, dataset: Dataset, replicates: int) -> None:
        self._dataset = dataset
        samples = dataset.samples
        images = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])
        labels = np.concatenate([sample.labels for sample in samples])
        boxes = np.concatenate([sample.boxes for sample in samples])
        ignored = np.concatenate([sample.ignored for sample in samples])
        groups = labels * len(samples) + images
        # The order within a group settles equal overlaps: pycocotools keeps the file's, mmdet puts difficult last.
        order = np.lexsort((ignored & (dataset.metric != "coco"), groups))
        self._truth = Truth(groups[order], boxes[order], ignored[order], dataset.inclusive_pixels)
        self._match = match_coco if dataset.metric == "coco" else match_voc
        self._other_sizes = outside_sizes(get_object_areas(dataset)[order], dataset.metric)
        counted = ~self._other_sizes & ~self._truth.ignored
        self._totals_by_size = np.array(
            [np.bincount(labels[order][each], minlength=len(dataset.classes)) for each in counted]
        )

        # The dataset itself is the first weighting, so the score and its replicates come from the same code.
        weights = np.vstack([np.ones(len(samples), dtype=np.int32), resampling_weights(dataset, replicates)])
        starts = range(0, len(weights), _WEIGHTINGS_AT_ONCE)
        blocks = [np.ascontiguousarray(weights[start : start + _WEIGHTINGS_AT_ONCE].T) for start in starts]
        self._curves = []
        for label in range(len(dataset.classes)):
            owners = images[(labels == label) & ~ignored]
            points = RECALL_POINTS[dataset.metric]
            self._curves.append([ClassCurves(block, block[owners].sum(axis=0), points) for block in blocks])
        self._weightings = len(weights)

    def score(self, detections: Sequence[Boxes]) -> Scores:
        """Score one `Boxes` for each sample, in the dataset's order."""
        metric = self._dataset.metric
        images, labels, boxes, scores = self._ranked(detections)
        groups = labels * len(detections) + images
        pairs = close_pairs(self._truth, groups, boxes, metric)
        matches = self._match(
            self._truth, groups, pairs, np.zeros_like(self._truth.ignored), np.zeros(len(boxes), bool)
        )
        starts = np.searchsorted(labels, np.arange(len(self._curves) + 1))

        points = np.empty((len(self._curves), self._weightings, len(METRICS)))
        for label, (own, own_matches) in enumerate(_by_class(starts, matches)):
            ap = np.hstack([curves.average_precision(images[own], own_matches) for curves in self._curves[label]])
            points[label] = _points(ap)

        sized = np.full((len(self._curves), len(SIZES), len(METRICS)), np.nan)
        for size, others in enumerate(outside_sizes(compute_box_areas(boxes, self._truth.inclusive_pixels), metric)):
            of_size = self._match(self._truth, groups, pairs, self._other_sizes[size], others)
            for label, (own, own_matches) in enumerate(_by_class(starts, of_size)):
                if total := self._totals_by_size[size, label]:
                    ap = plain_average_precision(own_matches, others[own], total, RECALL_POINTS[metric])
                    sized[label, size] = _points(ap)

        means = _mean_over_classes(points)
        verdicts = Verdicts(self._dataset, self._truth, images, Boxes(boxes, scores, labels), matches)
        return Scores(points[:, 0].copy(), means[0], means[1:], points[:, 1:], _mean_over_classes(sized), verdicts)

    def _ranked(self, detections: Sequence[Boxes]) -> tuple[Ints, Ints, Floats, Floats]:
        """Each detection's image, label, box and score: by class, then best first. Equal scores keep their order."""
        if len(detections) != len(self._dataset.samples):
            raise ValueError(f"Got detections for {len(detections)} images, not {len(self._dataset.samples)}.")
        counts = [len(found.scores) for found in detections]
        images = np.repeat(np.arange(len(detections)), counts)
        boxes = np.concatenate([found.boxes.reshape(-1, 4) for found in detections], dtype=np.float64)
        scores = np.concatenate([found.scores for found in detections], dtype=np.float64)
        labels = np.concatenate([found.labels for found in detections]).astype(np.int64)
        if not len(boxes) == len(scores) == len(labels):
            raise ValueError("Detections need one box and one label for each score.")
        if ((labels < 0) | (labels >= len(self._curves))).any():
            raise ValueError("Detections' labels must be indices into the dataset's classes.")

        order = np.argsort(-scores, kind="stable")
        order = order[stable_order(labels[order])]
        if self._dataset.metric == "coco" and max(counts) > (cap := self._dataset.detection_cap):
            order = order[rank_in_group((labels * len(detections) + images)[order]) < cap]
        return images[order], labels[order], boxes.take(order, axis=0), scores[order]


def _by_class(starts: Ints, matches: Matches) -> Iterator[tuple[slice, Matches]]:
    """Each class's stretch of the ranking, and its matches, numbered from the start of that stretch."""
    for (start, end), (first, last) in zip(
        pairwise(starts), pairwise(np.searchsorted(matches.rows, starts)), strict=True
    ):
        own = Matches._make(column[first:last] for column in matches)
        yield slice(start, end), own._replace(rows=own.rows - start)


def _points(ap: NDArray[np.float64]) -> NDArray[np.float64]:
    """From a first axis of IoU thresholds to a last one of `METRICS`."""
    return np.array([100 * ap.mean(axis=0), 100 * ap[0], 100 * ap[_AT_75]]).T


def _mean_over_classes(points: NDArray[np.float64]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):  # with no true box there is no score
        return np.asarray(np.nansum(points, axis=0) / np.isfinite(points).sum(axis=0))
