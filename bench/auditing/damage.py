"""The rule that says which of an image's results is the most damaging."""

from typing import NamedTuple

import numpy as np

from bench.data.dataset import Boxes, Sample
from bench.scoring.matching import IOU_THRESHOLDS, Truth, close_pairs, match_coco, match_voc


class Standing(NamedTuple):
    """What an attack has left of an image. The lower of two, compared as tuples, is the more damaged."""

    credit: float
    """The sum of score x precision, over the true detections at each IoU threshold."""
    less_false_scores: float
    """Minus the sum of the false detections' scores."""


class Judge:
    """Weighs one image's results, by the metric's own matching and without regard to other images."""

    def __init__(self, sample: Sample, metric: str) -> None:
        order = np.lexsort((sample.ignored & (metric != "coco"), sample.labels))
        self._truth = Truth(sample.labels[order], sample.boxes[order], sample.ignored[order], sample.inclusive_pixels)
        self._metric = metric
        self._has_objects = not sample.ignored.all()

    def __call__(self, found: Boxes) -> Standing:
        order = np.argsort(-found.scores, kind="stable")
        scores, labels = found.scores[order].astype(np.float64), found.labels[order].astype(np.int64)
        pairs = close_pairs(self._truth, labels, found.boxes[order].astype(np.float64), self._metric)
        match = match_coco if self._metric == "coco" else match_voc
        matches = match(self._truth, labels, pairs, np.zeros_like(self._truth.ignored), np.zeros(len(order), bool))
        true, ignored = np.zeros((2, len(order), len(IOU_THRESHOLDS)), bool)
        true[matches.rows], ignored[matches.rows] = matches.true, matches.ignored
        precision = true.cumsum(axis=0) / np.maximum((~ignored).cumsum(axis=0), 1)
        # AP ranks all images' detections together, so a true detection with a low score is worth little.
        return Standing(float((scores @ (true * precision)).sum()), -float((scores @ ~(true | ignored)).sum()))

    def is_broken(self, standing: Standing) -> bool:
        """No object is found any more. An image without objects never is: false alarms are all that it can give."""
        return self._has_objects and standing.credit == 0
