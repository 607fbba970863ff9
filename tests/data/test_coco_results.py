import pytest

from bench.data.coco_results import as_results, read_detections
from bench.data.loading import load_dataset
from tests.data.layouts import coco_content, refusal, write_json, write_voc


def row(**changes):
    return {"image_id": 2, "category_id": 13, "bbox": [1, 2, 3, 4.5], "score": 0.5, **changes}


@pytest.fixture
def read(tmp_path):
    return lambda rows, data: read_detections(write_json(tmp_path / "found.json", rows), data)


def test_reading_and_writing_are_inverse(read, coco):
    rows = [row(), row(score=0.9, category_id=90), row(image_id=11)]
    detections, notes = read([rows[2], rows[0], rows[1]], coco)
    assert (detections[0].boxes[0].tolist(), detections[0].labels.tolist(), notes) == ([1, 2, 4, 6.5], [1, 2], [])
    assert as_results([sample.id for sample in coco.samples], coco.category_ids, detections) == rows


def test_an_empty_list_is_no_detections(read, coco):
    assert [found.boxes.shape for found in read([], coco)[0]] == [(0, 4)] * 3


def test_ids_as_strings_or_floats(read, coco):
    detections, _ = read([row(image_id="2", category_id="13"), row(image_id=2.0, category_id=13.0)], coco)
    assert as_results([sample.id for sample in coco.samples], coco.category_ids, detections) == [row(), row()]


def test_voc_images_by_stem_or_number_and_classes_by_name_or_rank(read, tmp_path):
    data = load_dataset(write_voc(tmp_path / "pets"))
    rows = [row(image_id=image, category_id=category) for image, category in [("000005", "dog"), (5, 2), ("5", "Cat")]]
    assert read(rows, data)[0][0].labels.tolist() == [1, 1, 0]


def test_unknown_categories_are_dropped_with_a_note(read, coco):
    detections, (note,) = read([row(), row(category_id=55), row(category_id=1)], coco)
    assert len(detections[0].scores) == 1 and "Dropped 2 of 3" in note and "1, 55" in note


@pytest.mark.parametrize("labels", [(0, 1, 2), (1, 3)])
def test_contiguous_labels_are_refused(read, coco, labels):
    assert "contiguous labels" in refusal(read, [row(category_id=label) for label in labels], coco)


def test_ids_of_merged_or_left_out_classes_are_still_known(read, load_coco):
    content = coco_content()
    content["categories"].append({"id": 91, "name": "toothbrush"})
    data = load_coco(content).regrouped({"stop sign": None})
    detections, notes = read([row(), row(category_id=90), row(category_id=91)], data)
    assert (detections[0].labels.tolist(), notes) == ([1, 1], [])


def test_inverted_boxes_are_noted(read, coco):
    assert "negative width" in read([row(bbox=[5, 5, -1, 2])], coco)[1][0]


@pytest.mark.parametrize(
    "faulty",
    [
        row(image_id=99),
        row(image_id=None),
        row(score=float("nan")),
        row(score="high"),
        row(score=[0.5]),
        row(bbox=[1, 2, 3]),
        row(bbox=[1, 2, 3, float("inf")]),
        {"image_id": 2},
        [2, 13],
    ],
)
def test_a_faulty_row_is_named(read, coco, faulty):
    message = refusal(read, [row(), faulty], coco)
    assert "found.json" in message and "row 2" in message


def test_a_file_that_is_not_results_is_named(read, coco, tmp_path):
    assert "found.json is not a COCO results file" in refusal(read, coco_content(), coco)
    assert "absent.json" in refusal(read_detections, tmp_path / "absent.json", coco)
