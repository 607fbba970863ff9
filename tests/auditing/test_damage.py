"""The rule that picks an image's most damaging result."""

import numpy as np
import pytest

from bench.auditing.damage import Judge
from bench.data.dataset import Boxes, Sample

CAT, DOG, ELSEWHERE = [0, 0, 100, 100], [200, 0, 300, 100], [0, 200, 100, 300]


def image(boxes, labels, ignored=None):
    ignored = np.array(ignored or [False] * len(labels), bool)
    return Sample(1, "1", None, None, np.array(boxes, float).reshape(-1, 4), np.array(labels, np.int64), ignored)


def found(*rows):
    boxes, scores, labels = zip(*rows, strict=True) if rows else ([], [], [])
    return Boxes(np.array(boxes, np.float32).reshape(-1, 4), np.array(scores), np.array(labels, np.int64))


@pytest.mark.parametrize("metric", ["coco", "voc07"])
def test_the_standing_is_worked_by_hand(metric):
    judge = Judge(image([DOG, CAT], [1, 0]), metric)
    # A false alarm; the cat, exactly; the dog at IoU 0.62, which is true at three thresholds of ten.
    standing = judge(found(([200, 0, 262, 100], 0.5, 1), (ELSEWHERE, 0.9, 0), (CAT, 0.8, 0)))
    assert standing == pytest.approx((10 * 0.8 / 2 + 3 * 0.5 * 2 / 3, -(10 * 0.9 + 7 * 0.5)))
    assert not judge.is_broken(standing)


@pytest.mark.parametrize("metric", ["coco", "voc07"])
def test_each_kind_of_harm_lowers_it(metric):
    judge = Judge(image([CAT], [0]), metric)
    intact = judge(found((CAT, 0.8, 0)))
    for harmed, broken in [
        (found((CAT, 0.3, 0)), False),
        (found(([0, 0, 100, 70], 0.8, 0)), False),
        (found((CAT, 0.8, 0), (ELSEWHERE, 0.1, 0)), False),
        (found((CAT, 0.8, 1)), True),
        (found(([0, 0, 100, 40], 0.8, 0)), True),
        (found(), True),
    ]:
        assert judge(harmed) < intact and judge.is_broken(judge(harmed)) == broken


@pytest.mark.parametrize("metric", ["coco", "voc07"])
def test_an_image_without_objects_is_judged_by_its_false_alarms_and_never_broken(metric):
    for judge in (Judge(image([], []), metric), Judge(image([DOG], [0], [True]), metric)):
        quiet, loud = judge(found()), judge(found((CAT, 0.9, 0)))
        assert loud < quiet and not judge.is_broken(loud)
    assert judge(found((DOG, 0.9, 0))) == quiet  # a detection of an ignored box is neither true nor false
