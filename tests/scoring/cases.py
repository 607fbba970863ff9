"""Seeded datasets and detections that are full of awkward cases, and the reference tools' scores for them."""

import contextlib
import io
import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from bench.data.coco_results import as_results
from bench.data.dataset import Boxes, Dataset, Sample


def sample(index, boxes, labels, ignored=None):
    ignored = np.zeros(len(labels), bool) if ignored is None else np.array(ignored, bool)
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Sample(index, f"image{index}", None, None, boxes, np.array(labels, np.int64), ignored)


def dataset(samples, metric="coco", classes="abcd"):
    return Dataset("set", None, tuple(classes), tuple(range(1, len(classes) + 1)), tuple(samples), metric)


def found(boxes=(), scores=(), labels=()):
    return Boxes(np.array(boxes, float).reshape(-1, 4), np.array(scores, float), np.array(labels, np.int64))


def random_case(seed, metric, *, ties):
    """Boxes lie on a coarse grid, so overlaps tie and fall on thresholds. Class d has detections but no truth.

    With a VOC metric, half of the seeds count inclusive pixels.
    """
    random = np.random.default_rng(seed)
    step = 1 if seed % 2 else 0.25

    def boxes(count):
        corner = random.integers(0, 6, (count, 2))
        return np.hstack([corner, corner + random.choice([0, 4, 5, 8, 9, 10, 19, 20], (count, 2))]).astype(float)

    samples, detections = [], []
    for index in range(random.integers(1, 9)):
        count = random.choice([0, 1, 3, 12]) if index else 5
        ignored = random.random(count) < 0.25
        ignored[:1] &= index > 0
        truth = sample(index, boxes(count), random.integers(0, 3, count), ignored)
        copied = random.integers(0, max(count, 1), random.choice([0, 1, 3]) * count)
        stray = random.choice([0, 2, 10, 220], p=[0.3, 0.3, 0.3, 0.1])
        near = truth.boxes[copied] + step * random.integers(0, 2 / step, (len(copied), 4)) * [-1, -1, 1, 1]
        labels = np.append(truth.labels[copied], random.choice(4, stray, p=[0.7, 0.1, 0.1, 0.1]))
        scores = random.random(len(labels))
        samples.append(replace(truth, inclusive_pixels=metric != "coco" and seed % 4 < 2))
        detections.append(found(np.vstack([near, boxes(stray)]), scores.round(1) if ties else scores, labels))
    return dataset(samples, metric), detections


def resampled(data, detections, weights):
    picks = np.repeat(np.arange(len(weights)), weights)
    samples = tuple(replace(data.samples[pick], id=index) for index, pick in enumerate(picks))
    return replace(data, samples=samples), [detections[pick] for pick in picks]


def reference(data, detections, sides=None):
    """Classes x (AP, AP50, AP75), by the tool that defines the dataset's metric, for boxes of these sizes."""
    return (by_pycocotools if data.metric == "coco" else by_eval_map)(data, detections, sides)


def _summary(ap):
    return 100 * np.stack([ap.mean(axis=0), ap[0], ap[5]], axis=1)


def run_cocoeval(truth, results, sides=None):
    with contextlib.redirect_stdout(io.StringIO()):
        tools = COCO(), COCO()
        rows = [{**row, "id": n + 1, "area": row["bbox"][2] * row["bbox"][3]} for n, row in enumerate(results)]
        for tool, content in zip(tools, (truth, {**truth, "annotations": rows}), strict=True):
            tool.dataset = content
            tool.createIndex()
        evaluation = COCOeval(*tools, "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[side**2 for side in sides or (0, 1e5)]], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]
    return _summary(np.where(precision < 0, np.nan, precision).mean(axis=1))


def by_pycocotools(data, detections, sides):
    rows = as_results(
        [sample.id for sample in data.samples],
        data.category_ids,
        [Boxes(s.boxes, s.ignored, s.labels) for s in data.samples],
    )
    truth = {
        "images": [{"id": s.id} for s in data.samples],
        "categories": [{"id": key} for key in data.category_ids],
        "annotations": [
            {**row, "id": n + 1, "area": row["bbox"][2] * row["bbox"][3], "iscrowd": row["score"]}
            for n, row in enumerate(rows)
        ],
    }
    return run_cocoeval(truth, as_results([sample.id for sample in data.samples], data.category_ids, detections), sides)


def by_eval_map(data, detections, sides=None):
    from bench.detectors.mmdet.operators import install_operators

    install_operators()
    from mmdet.evaluation.functional import mean_ap

    results = [
        [np.column_stack([d.boxes, d.scores])[d.labels == label] for label in range(len(data.classes))]
        for d in detections
    ]
    truth = [
        {
            "bboxes": s.boxes[~s.ignored],
            "labels": s.labels[~s.ignored],
            "bboxes_ignore": s.boxes[s.ignored],
            "labels_ignore": s.labels[s.ignored],
        }
        for s in data.samples
    ]
    options = {"use_legacy_coordinate": data.inclusive_pixels, "scale_ranges": sides and [sides]}
    options["eval_mode"] = "11points" if data.metric == "voc07" else "area"
    ap = []
    with mock.patch.object(mean_ap, "Pool", lambda _: mock.Mock(starmap=itertools.starmap)):
        for threshold in range(50, 100, 5):
            _, classes = mean_ap.eval_map(results, truth, iou_thr=threshold / 100, logger="silent", **options)
            ap.append([np.ravel(row["ap"])[0].item() if row["num_gts"] else np.nan for row in classes])
    return _summary(np.array(ap))
