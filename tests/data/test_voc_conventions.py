"""VOC XML of each writer is read as the same continuous boxes."""

import hashlib
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bench
from bench.copies import write_copies
from bench.data.loading import load_dataset
from tests.data.layouts import refusal, voc_object, write_json, write_voc
from tests.support.toys import LookupDetector

BOXES = np.array([[4, 6, 9, 12], [20, 30, 26, 34], [58, 40, 64, 48]])
DEVKIT, ZERO_BASED, ONE_BASED = (1, 1, 0, 0), (0, 0, 0, 0), (1, 1, 1, 1)
CVAT = "<source><database>Unknown</database><annotation>Unknown</annotation><image>Unknown</image></source>"
ROBOFLOW = "<source><database>roboflow.com</database></source>"
WRITERS = {
    "devkit": ("<folder>VOC2007</folder>", DEVKIT),
    "labelImg": ("<source><database>Unknown</database></source>", DEVKIT),
    "CVAT": (CVAT, ZERO_BASED),
    "Label Studio": ("<owner><flickrid>NULL</flickrid><name>Label Studio</name></owner>", ZERO_BASED),
    "Roboflow": (ROBOFLOW, ONE_BASED),
    "declares it": (f"{CVAT}<pixel_convention>1-based</pixel_convention>", ONE_BASED),
}


def format_objects(boxes, header=""):
    return header + "".join(voc_object("cat", box) for box in np.asarray(boxes).tolist())


@pytest.fixture(params=WRITERS)
def writer(request):
    return request.param


@pytest.fixture
def root(writer, tmp_path):
    header, shift = WRITERS[writer]
    return write_voc(tmp_path / "pets", {"a": format_objects(BOXES + shift, header)})


def test_load_dataset_each_writer_gives_continuous_boxes(writer, root):
    dataset = load_dataset(root)
    assert_array_equal(dataset.samples[0].boxes, BOXES)
    assert (dataset.score_changes, dataset.export_offset) == (("voc-pixels",), (0, 0, 0, 0))
    assert [writer in note for note in dataset.notes] == ([] if WRITERS[writer][1] == DEVKIT else [True])


def test_with_mmdet_voc_boxes_each_writer_subtracts_one_and_keeps_the_hash(writer, root):
    dataset, expected = load_dataset(root), BOXES + WRITERS[writer][1] - 1.0
    view = dataset.with_mmdet_voc_boxes()
    assert_array_equal(view.samples[0].boxes, expected)
    assert_array_equal(view.samples[0].boxes + view.export_offset, BOXES)
    digest = hashlib.sha256(json.dumps(["a", [["cat", box, False] for box in expected.tolist()]]).encode())
    assert dataset.annotations_sha256() == view.annotations_sha256() == digest.hexdigest()
    assert (view.inclusive_pixels, view.score_changes) == (True, ())


def test_with_mmdet_voc_boxes_after_regrouping_keeps_decimals_exact(tmp_path):
    box = [0.1, 2.3, 30.7, 40.9]
    dataset = load_dataset(write_voc(tmp_path, {"a": voc_object("dog") + voc_object("cat", box)}))
    assert dataset.regrouped({"dog": None}).with_mmdet_voc_boxes().samples[0].boxes.tolist() == [[v - 1 for v in box]]


def test_with_mmdet_voc_boxes_on_coco_is_the_identity(coco):
    assert coco.with_mmdet_voc_boxes() is coco


def test_run_and_score_perfect_detector_give_100(root, tmp_path):
    detector = LookupDetector(["cat"], [(root / "JPEGImages/a.jpg", BOXES, [0] * 3)])
    run = bench.run(detector, root, only="clean", out=tmp_path / "run")
    rows = [
        {"image_id": "a", "category_id": "cat", "bbox": [x, y, x2 - x, y2 - y], "score": 0.9}
        for x, y, x2, y2 in BOXES.tolist()
    ]
    scored = bench.score(root, write_json(tmp_path / "rows.json", rows), out=tmp_path / "scored")
    assert [run.cells["clean"]["AP"], scored.cells["clean"]["AP"]] == pytest.approx([100, 100])


@pytest.mark.parametrize("uses_mmdet_voc_boxes", [False, True])
def test_export_then_score_reproduces_the_run(writer, root, tmp_path, uses_mmdet_voc_boxes):
    truth = BOXES + WRITERS[writer][1] - 1 if uses_mmdet_voc_boxes else BOXES
    detector = LookupDetector(["cat"], [(root / "JPEGImages/a.jpg", truth + np.array([0.3, 0, 0.8, 0.45]), [0] * 3)])
    detector.uses_mmdet_voc_boxes = uses_mmdet_voc_boxes
    run = bench.run(detector, root, only="clean", out=tmp_path / "run")
    scored = bench.score(root, bench.export(run.folder), out=tmp_path / "scored")
    assert 30 < run.cells["clean"]["AP"] < 90
    assert scored.cells["clean"]["AP"] == run.cells["clean"]["AP"]


def test_write_copies_each_writer_keeps_boxes_and_hash(root, tmp_path):
    (directory,) = write_copies(root, tmp_path / "copies", only="clean")
    copy = load_dataset(directory)
    assert_array_equal(copy.samples[0].boxes, BOXES)
    assert copy.annotations_sha256() == load_dataset(root).annotations_sha256()


@pytest.mark.parametrize("header", ["", ROBOFLOW])
def test_load_dataset_zero_in_another_split_makes_every_split_zero_based(tmp_path, header):
    bodies = {"a": format_objects(BOXES, header), "b": format_objects([[0, 3, 9, 9]], header)}
    dataset = load_dataset(write_voc(tmp_path, bodies, {"test": "a", "train": "b"}))
    assert_array_equal(dataset.samples[0].boxes, BOXES)
    assert "below 1 in 1 of 4 boxes" in dataset.notes[0]


def test_load_dataset_fractional_coordinates_are_zero_based(tmp_path):
    dataset = load_dataset(write_voc(tmp_path, {"a": format_objects(BOXES + 0.25)}))
    assert_array_equal(dataset.samples[0].boxes, BOXES + 0.25)


def test_load_dataset_one_zero_among_many_ones_stays_devkit_in_a_limited_copy(tmp_path):
    bodies = {"a": format_objects([[1, 3, 9, 9]] * 20), "b": format_objects([[0, 3, 9, 9]])}
    dataset = load_dataset(root := write_voc(tmp_path / "pets", bodies))
    assert (dataset.samples[0].boxes[0].tolist(), dataset.notes) == ([0, 2, 9, 9], ())
    seed = next(seed for seed in range(50) if dataset.limited(1, seed).samples[0].name == "b")
    (directory,) = write_copies(root, tmp_path / "copies", only="clean", limit=1, seed=seed)
    assert load_dataset(directory).samples[0].boxes.tolist() == [[-1, 2, 9, 9]]


def test_load_dataset_unknown_declared_convention_raises(tmp_path):
    write_voc(tmp_path, {"a": format_objects(BOXES, "<pixel_convention>zero</pixel_convention>")})
    assert "'zero'; expected one of devkit, 0-based, 1-based" in refusal(load_dataset, tmp_path)


@pytest.mark.parametrize("name", ["voc5", "bccd", "exports/voc2012_original_xml"])
def test_load_dataset_real_sets_are_devkit(shared, name):
    assert load_dataset(shared / "data" / name).xml_offset == (-1, -1, 0, 0)
