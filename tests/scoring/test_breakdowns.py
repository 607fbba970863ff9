"""AP by size against the reference tools, and error types against their definition, written out slowly."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench.scoring.mistakes import OUTCOMES, images_that_lost_most
from bench.scoring.scorer import Scorer
from bench.scoring.sizes import count_sizes
from tests.scoring.cases import dataset, found, random_case, reference, sample

BOX, FAR = [10, 10, 50, 50], [100, 100, 150, 150]


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("metric", ["coco", "voc07", "voc"])
@pytest.mark.parametrize("seed", range(12))
def test_ap_by_size_equals_the_reference_tool(metric, seed):
    data, detections = random_case(seed, metric, ties=metric == "coco")
    scale = [4, 8, 12][seed % 3]  # which puts many boxes exactly on a border
    edge = np.array([0, 0, 1, 1]) * (metric != "coco")
    data = replace(data, samples=tuple(replace(each, boxes=each.boxes * scale - edge) for each in data.samples))
    if metric != "coco":  # eval_map has no rule for a box of no width
        data = replace(
            data, samples=tuple(replace(s, boxes=np.maximum(s.boxes, s.boxes[:, [0, 1, 0, 1]])) for s in data.samples)
        )
    detections = [each._replace(boxes=each.boxes * scale) for each in detections]
    expected = [np.nanmean(reference(data, detections, sides), axis=0) for sides in [(0, 32), (32, 96), (96, 1e5)]]
    assert_allclose(
        Scorer(data, 0).score(detections).by_size, expected, rtol=0, atol=1e-6 if metric == "coco" else 1e-4
    )


def test_sizes_are_counted_without_crowds():
    boxes = [[0, 0, 10, 10], [0, 0, 40, 40], [0, 0, 50, 50], [0, 0, 200, 200]]
    assert count_sizes(dataset([sample(0, boxes, [0] * 4, [0, 0, 0, 1])])) == {"small": 1, "medium": 2, "large": 0}


def iou(a, b, edge, crowd=False):
    def area(box):
        return (box[2] - box[0] + edge) * (box[3] - box[1] + edge)

    overlap = max(min(a[2], b[2]) - max(a[0], b[0]) + edge, 0) * max(min(a[3], b[3]) - max(a[1], b[1]) + edge, 0)
    return overlap and overlap / (area(a) if crowd else area(a) + area(b) - overlap)


def slow_tally(truth, detections, threshold, coco):
    """One image's outcomes, and its number of false detections."""
    edge, taken, false, seen = int(truth.inclusive_pixels), set(), [], Counter()
    for box, score, label in sorted(zip(*(part.tolist() for part in detections), strict=True), key=lambda row: -row[1]):
        seen[label] += 1
        if score < threshold or (coco and seen[label] > 100):
            continue
        overlaps = {
            index: iou(box, truth.boxes[index], edge, coco and truth.ignored[index])
            for index in np.flatnonzero(truth.labels == label)
        }
        close = [index for index in overlaps if overlaps[index] >= 0.5 and not (coco and index in taken)]
        if coco:
            best = max(close, key=lambda index: (not truth.ignored[index], overlaps[index], index), default=None)
        else:
            best = max(close, key=lambda index: (overlaps[index], not truth.ignored[index], -index), default=None)
        if best is None or best in taken:
            false.append((box, label))
        elif not truth.ignored[best]:
            taken.add(best)
    counts, blamed = Counter(found=len(taken)), set()
    for index in set(np.flatnonzero(~truth.ignored)) - taken:
        near = [(iou(box, truth.boxes[index], edge), label == truth.labels[index]) for box, label in false]
        confused = {n for n, (overlap, same) in enumerate(near) if not same and overlap >= 0.5}
        loose = {n for n, (overlap, same) in enumerate(near) if same and overlap >= 0.1}
        counts["wrong_class" if confused else "badly_placed" if loose else "missed"] += 1
        blamed |= confused | loose
    counts["false_alarm"] = len(false) - len(blamed)
    return [counts[outcome] for outcome in OUTCOMES], len(false)


@pytest.mark.parametrize("metric", ["coco", "voc"])
@pytest.mark.parametrize("seed", range(15))
def test_error_types_and_their_threshold_follow_the_definition(metric, seed):
    data, detections = random_case(seed, metric, ties=True)
    verdicts, boxes, f1 = Scorer(data, 0).score(detections).verdicts, sum(data.box_counts().values()), {}
    for threshold in np.arange(10, -1, -1) / 10:
        rows = [slow_tally(*each, threshold, metric == "coco") for each in zip(data.samples, detections, strict=True)]
        counts, false = (np.array(column) for column in zip(*rows, strict=True))
        tally = verdicts.tally(threshold)
        assert tally.counts.T.tolist() == counts.tolist() and tally.false_detections.tolist() == false.tolist()
        assert counts[:, :4].sum() == boxes
        f1[threshold] = 2 * counts[:, 0].sum() / (boxes + counts[:, 0].sum() + false.sum())
    assert verdicts.best_threshold() == (max(f1, key=f1.get) if any(f1.values()) else None)


def test_each_type_of_error_and_the_images_that_lost_most():
    scorer = Scorer(dataset([sample(index, BOX, [0]) for index in range(5)]), 0)
    right = found(BOX, [0.9], [0])
    spoiled = [
        right,
        found([BOX, FAR], [0.9, 0.9], [0, 0]),
        found([30, 10, 70, 50], [0.9], [0]),
        found(BOX, [0.9], [1]),
        found(BOX, [0.1], [0]),
    ]
    clean, other = (scorer.score(each).verdicts.tally(0.5) for each in ([right] * 5, spoiled))
    assert other.totals() == {"found": 2, "badly_placed": 1, "wrong_class": 1, "missed": 1, "false_alarm": 1}
    assert images_that_lost_most(clean, other, 9) == [2, 3, 4, 1]
    assert images_that_lost_most(other, clean, 9) == []
