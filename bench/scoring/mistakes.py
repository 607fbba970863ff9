"""Sorts a detector's mistakes into types, at IoU 0.5 and one score threshold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import Boxes, Dataset
from bench.scoring.matching import IOU_THRESHOLDS, Ints, Matches, Truth, close_pairs

OUTCOMES = ("found", "badly_placed", "wrong_class", "missed", "false_alarm")
"""Each true box has exactly one of the first four. The last counts detections."""

_LEAST_OVERLAP = 0.1  # as in TIDE (Bolya et al., 2020)


class Tally(NamedTuple):
    threshold: float
    counts: Ints
    """`OUTCOMES` x images."""
    false_detections: Ints
    """On each image: false alarms, and the detections behind a badly placed box or a wrong class."""

    def totals(self) -> dict[str, int]:
        return dict(zip(OUTCOMES, self.counts.sum(axis=1).tolist(), strict=True))

    def f1(self) -> NDArray[np.float64]:
        found, boxes = self.counts[0], self.counts[:4].sum(axis=0)
        return np.asarray(2 * found / np.maximum(boxes + found + self.false_detections, 1))


@dataclass(frozen=True, eq=False)
class Verdicts:
    """One cell's detections, each with its image, and how they matched."""

    dataset: Dataset
    truth: Truth
    images: Ints
    detections: Boxes
    matches: Matches

    def best_threshold(self) -> float | None:
        """The score threshold with the best F1 over all classes, the highest of equals. None if nothing is found."""
        rows, scores = self.matches.rows, self.detections.scores
        true = np.sort(scores[rows[self.matches.true[:, 0]]])
        if not len(true):
            return None
        counted = np.sort(np.delete(scores, rows[self.matches.ignored[:, 0]]))
        choices = np.unique(true)[::-1]
        found, kept = (len(each) - np.searchsorted(each, choices) for each in (true, counted))
        return float(choices[np.argmax(found / (kept + (~self.truth.ignored).sum()))])

    def tally(self, threshold: float) -> Tally:
        """Boxes are claimed best first, so dropping the detections under the threshold changes no other match."""
        count, (rows, true, ignored, targets) = len(self.dataset.samples), self.matches
        confident = self.detections.scores >= threshold
        hits = true[:, 0] & confident[rows]
        false = np.flatnonzero(confident)
        false = false[~np.isin(false, rows[hits | ignored[:, 0]])]
        labels, owners = np.divmod(self.truth.groups, count)
        lost = np.setdiff1d(np.flatnonzero(~self.truth.ignored), targets[hits])
        lost = lost[np.argsort(owners[lost], kind="stable")]

        by_image = Truth(owners[lost], self.truth.boxes[lost], self.truth.ignored[lost], self.truth.inclusive_pixels)
        near = close_pairs(
            by_image, self.images[false], self.detections.boxes[false], self.dataset.metric, _LEAST_OVERLAP
        )
        culprits, victims = false[near.detections], lost[near.targets]
        own_class = self.detections.labels[culprits] == labels[victims]
        confused = ~own_class & (near.ious >= IOU_THRESHOLDS[0])
        wrong_class = np.unique(victims[confused])
        outcomes = [
            owners[targets[hits]],
            owners[np.setdiff1d(victims[own_class], wrong_class)],
            owners[wrong_class],
            owners[np.setdiff1d(lost, victims[own_class | confused])],
            self.images[np.setdiff1d(false, culprits[own_class | confused])],
        ]
        counts = np.array([np.bincount(each, minlength=count) for each in outcomes])
        return Tally(threshold, counts, np.bincount(self.images[false], minlength=count))


def images_that_lost_most(clean: Tally, other: Tally, most: int) -> list[int]:
    """By the fall in the image's own F1, then by the number of boxes lost. An image that lost nothing is left out."""
    fall = clean.f1() - other.f1()
    order = np.lexsort((other.counts[0] - clean.counts[0], -fall))[:most]
    return [int(index) for index in order if fall[index] > 0]
