import json

import pytest

from bench.data.loading import load_dataset
from tests.data.exports import objects, rectangle, result, task
from tests.data.layouts import refusal, write_image, write_json

BOX = (16, 16, 48, 32)
CAT = rectangle("cat", BOX)
BARE = {key: value for key, value in CAT.items() if key != "rectanglelabels"}


@pytest.fixture
def read(tmp_path):
    return lambda *tasks: load_dataset(write_json(tmp_path / "export.json", tasks))


@pytest.mark.parametrize(
    "results",
    [
        [result(CAT), {"type": "choices", "value": {"choices": ["night"]}}, {"type": "relation", "from_id": "x"}],
        [result(BARE, id="x"), result(BARE | {"labels": ["cat"]}, id="x")],
        [result(CAT, id="x"), result(BARE | {"text": ["Tom"]}, id="x")],
        [result({"points": [[12.5, 25], [37.5, 30], [20, 50]], "polygonlabels": ["cat"]})],
        [result({"x": 25, "y": 37.5, "radiusX": 12.5, "radiusY": 12.5, "rotation": 0, "ellipselabels": ["cat"]})],
        [result(rectangle("cat", (48, 16, 64, 48)) | {"rotation": 90})],  # clockwise, about its first corner
    ],
)
def test_each_region_gives_its_upright_box(read, results):
    assert read(task("a.jpg", results)).samples[0].boxes.tolist() == [pytest.approx(BOX)]


def test_regions_that_merely_share_an_id_are_both_kept(read):
    other = rectangle("cat", (0, 16, 32, 32))
    assert len(objects(read(task("a.jpg", [result(CAT, id="x"), result(other, id="x")])))["a"]) == 2


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/1a2b3c4d-my%20cat.jpg",
        "/data/local-files/?d=Users%5Cme%5Cmy%20cat.jpg",
        "https://example.org/pets/my cat.jpg?signature=a/b",
    ],
)
def test_the_image_is_found_by_its_base_name(read, tmp_path, address):
    image = write_image(tmp_path / "photos/my cat.jpg")
    assert read(task(address, [result(CAT)])).samples[0].path == image


def test_only_finished_annotations_are_truth(read):
    wrong = {"result": [result(rectangle("dog", BOX))]}
    agreed = task("a.jpg", [], annotations=[wrong, {"result": [result(CAT)], "ground_truth": True}])
    skipped = task("b.jpg", [], annotations=[wrong | {"was_cancelled": True}])
    data = read(agreed, skipped, task("c.jpg", [], annotations=[], predictions=[wrong]), task("d.jpg", []))
    assert objects(data) == {"a": [("cat", BOX)], "d": []} and "left out: 2" in data.notes[0]


def test_keypoints_of_their_own_label_are_left_out_with_a_note(read):
    data = read(task("a.jpg", [result(CAT), result({"x": 1, "y": 1, "width": 0.2, "keypointlabels": ["nose"]})]))
    assert data.classes == ("cat",) and "nose (1 keypoint)" in data.notes[0]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (task("a.jpg", [], annotations=[{"result": [result(CAT)]}, {"result": []}]), "task 1 has 2 annotations"),
        (task("a.jpg", [result(BARE)]), "region 1 has the labels []"),
        (task("a.jpg", [result(CAT | {"rectanglelabels": ["cat", "dog"]})]), "expected exactly one"),
        (task("a.jpg", [result(CAT | {"height": -1})]), "negative"),
        (task("a.jpg", [result(CAT, original_width=None)]), "needs an original_width"),
        (task("a.jpg", [result({"sequence": [], "labels": ["cat"]})]), "video track"),
        (task("a.jpg", [result(CAT), result({"rle": [0], "brushlabels": ["cat"]})]), "drawn as brush"),
        (task("a.jpg", [result(CAT)], data={"left": "a.jpg", "right": "b.jpg"}), "names 2 images"),
    ],
)
def test_what_cannot_be_scored_is_named(read, faulty, message):
    line = refusal(read, faulty)
    assert message in line and "export.json" in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_tool_named_segmentation_is_not_taken_for_a_coco_mask(tmp_path, encoding):
    region = CAT | {"original_width": 128, "original_height": 64}
    tasks = [{"image": "a.jpg", "annotation_id": 1, "label": [region], "segmentation": [region]}]
    (file := tmp_path / "export.json").write_text(json.dumps(tasks), encoding)
    assert load_dataset(file).box_counts() == {"cat": 2}
