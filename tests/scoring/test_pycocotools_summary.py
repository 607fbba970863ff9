"""The detection cap and the object sizes, against an unmodified COCOeval."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from bench.data.coco_results import read_detections
from bench.data.loading import load_dataset
from bench.data.writing import annotation_files
from bench.scoring.scorer import Scorer
from bench.scoring.sizes import count_sizes
from tests.data.layouts import coco_content, write_json
from tests.scoring.cases import dataset, found, sample

GRID = [[10 * (index % 20), 10 * (index // 20), 10 * (index % 20) + 8, 10 * (index // 20) + 8] for index in range(150)]


def evaluate_with_pycocotools(truth_file, results_file, cap=100):
    truth = COCO(truth_file)
    evaluation = COCOeval(truth, truth.loadRes(str(results_file)), "bbox")
    evaluation.params.maxDets = [cap]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0]
    return 100 * np.nanmean(np.where(precision < 0, np.nan, precision), axis=(0, 1, 2))


@pytest.mark.parametrize(("seed", "object_count", "cap"), [(0, 20, 100), (1, 60, 100), (2, 300, 150)])
def test_scorer_with_mask_areas_equals_pycocotools(tmp_path, seed, object_count, cap):
    random, annotations, rows = np.random.default_rng(seed), [], []
    for index in range(3 * object_count):
        box = np.append(random.uniform(0, 400, 2), random.uniform(10, 200, 2))
        keys = {"image_id": (2, 10, 11)[index % 3], "category_id": (13, 90)[index % 2]}
        area, is_crowd = box[2] * box[3] * random.uniform(0.2, 1), int(random.random() < 0.05)
        annotations.append(keys | {"id": index + 1, "bbox": box.tolist(), "area": area, "iscrowd": is_crowd})
        rows += [keys | {"bbox": (box + random.normal(0, 2, 4)).tolist(), "score": random.random()} for _ in range(2)]
    truth_file = write_json(tmp_path / "truth.json", coco_content() | {"annotations": annotations})
    results_file, data = write_json(tmp_path / "results.json", rows), load_dataset(truth_file)
    scores = Scorer(data, 0).score(read_detections(results_file, data)[0])
    expected = evaluate_with_pycocotools(truth_file, results_file, cap)
    assert [scores.mean[0], *scores.by_size[:, 0]] == pytest.approx(expected, abs=1e-6)
    counts = np.histogram([each["area"] for each in annotations if not each["iscrowd"]], [0, 32**2, 96**2, 1e10])[0]
    assert list(count_sizes(data).values()) == counts.tolist()


@pytest.mark.parametrize(("area", "expected"), [(50, 50), ("50", 50), (0, 610), (-1, 610), (None, 610), ("", 610)])
def test_load_dataset_area_is_read_and_copied_but_not_hashed(tmp_path, area, expected):
    content = coco_content()
    original = load_dataset(write_json(tmp_path / "original.json", content))
    content["annotations"][0]["area"] = area
    data = load_dataset(write_json(tmp_path / "changed.json", content))
    assert (data.annotations_sha256(), data.score_changes) == (original.annotations_sha256(), ())
    assert data.regrouped({"toothbrush": None}).samples[0].areas.tolist() == [expected]
    (copy,) = annotation_files(data, [(64, 48)] * 3).values()
    assert json.loads(copy)["annotations"][0]["area"] == expected


@pytest.mark.parametrize("metric", ["coco", "voc"])
def test_scorer_150_detected_objects_of_a_class_score_100(metric):
    data = dataset([sample(0, GRID, [0] * 150)], metric)
    assert Scorer(data, 0).score([found(GRID, [0.9] * 150, [0] * 150)]).mean == pytest.approx([100] * 3)
    assert data.score_changes == (("detection-cap",) if metric == "coco" else ())


def test_detection_cap_is_the_whole_splits_after_classes_merge():
    data = dataset([sample(0, GRID, [0, 1] * 75), sample(1, GRID[:1], [0])])
    limited = next(each for seed in range(50) if (each := data.limited(1, seed)).samples[0].id == 1)
    assert (limited.max_objects_per_image, limited.detection_cap, limited.score_changes) == (150, 100, ())
    assert data.regrouped({"a": "b"}).detection_cap == limited.regrouped({"a": "b"}).detection_cap == 150
    assert limited.regrouped({"a": None}).max_objects_per_image == 75
