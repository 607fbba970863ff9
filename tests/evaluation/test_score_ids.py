"""`bench.score` on files that number classes or images in their own way, and with a score threshold."""

import numpy as np
import pytest

import bench
from tests.data import exports
from tests.data.layouts import refusal, voc_object, write, write_image, write_json, write_voc

CLASSES = ["person", "car", "bus", "dog"]


def make_objects(image_count=12):
    """Each object's stem, class and xywh box. No image has a dog, the last class."""
    random = np.random.default_rng(0)
    return [
        (str(stem), CLASSES[(stem + index) % 3], [20 * index + int(random.integers(2, 10)), 3 * stem, 8, 8])
        for stem in range(1, image_count + 1)
        for index in range(2)
    ]


OBJECTS = make_objects()
STEMS = sorted({stem for stem, _, _ in OBJECTS})


def write_voc_set(root):
    bodies = dict.fromkeys(STEMS, "")
    for stem, name, (x, y, width, height) in OBJECTS:
        bodies[stem] += voc_object(name, (x + 1, y + 1, x + width, y + height))
    return write_voc(root, bodies)


def write_cvat_set(root):
    shapes = dict.fromkeys(STEMS, "")
    for stem, name, (x, y, width, height) in OBJECTS:
        shapes[stem] += f'<box label="{name}" xtl="{x}" ytl="{y}" xbr="{x + width}" ybr="{y + height}"/>'
    images = "".join(exports.cvat_image(f"{stem}.jpg", text) for stem, text in shapes.items())
    return write(root / "annotations.xml", f"<annotations>{images}</annotations>")


def write_label_studio_set(root):
    results = {stem: [] for stem in STEMS}
    for stem, name, (x, y, width, height) in OBJECTS:
        results[stem].append(exports.result(exports.rectangle(name, (x, y, x + width, y + height))))
    return write_json(root / "export.json", [exports.task(f"{stem}.jpg", each) for stem, each in results.items()])


def write_yolo_set(root):
    lines = dict.fromkeys(STEMS, "")
    for stem, name, (x, y, width, height) in OBJECTS:
        lines[stem] += (
            f"{CLASSES.index(name)} {(x + width / 2) / 64} {(y + height / 2) / 64} {width / 64} {height / 64}\n"
        )
    for stem, text in lines.items():
        write(write_image(root / f"{stem}.jpg", (64, 64)).with_suffix(".txt"), text)
    return write(root / "classes.txt", "\n".join(CLASSES)).parent


def write_coco_set(root):
    """Image ids count the file names in text order, and category 1 has no objects."""
    content = {
        "images": [{"id": index, "file_name": f"{stem}.jpg"} for index, stem in enumerate(STEMS, 1)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(["unused", *CLASSES[:3]], 1)],
        "annotations": [
            {"image_id": STEMS.index(stem) + 1, "category_id": CLASSES.index(name) + 2, "bbox": box}
            for stem, name, box in OBJECTS
        ],
    }
    return write_json(root / "annotations.json", content)


def make_rows(get_category_id=str, get_image_id=int, objects=OBJECTS):
    return [
        {"image_id": get_image_id(stem), "category_id": get_category_id(name), "bbox": box, "score": 0.9}
        for stem, name, box in objects
    ]


@pytest.fixture
def score(tmp_path):
    def score_rows(write_dataset, rows, **options):
        file = write_json(tmp_path / "rows.json", rows)
        return bench.score(write_dataset(tmp_path / "data"), file, out=tmp_path / "out", **options)

    return score_rows


@pytest.mark.parametrize("write_dataset", [write_voc_set, write_cvat_set, write_label_studio_set])
class TestFormatWithoutCategoryIds:
    def test_score_alphabetical_ids_gives_100(self, score, write_dataset):
        rows = make_rows({"bus": 1, "car": 2, "person": 3}.get)
        assert score(write_dataset, rows).cells["clean"]["AP"] == pytest.approx(100)

    def test_score_ids_in_another_order_raises(self, score, write_dataset):
        message = refusal(score, write_dataset, make_rows({"person": 1, "car": 2, "bus": 3}.get))
        assert "alphabetical order" in message and "id 1 is 'bus' but its boxes are on 'person'" in message

    @pytest.mark.parametrize("names", [["bus", "car", "person"], ["car", "person"]])
    def test_score_ids_from_zero_raises(self, score, write_dataset, names):
        objects = [each for each in OBJECTS if each[1] in names]
        rows = make_rows({"bus": 0, "car": 1, "person": 2}.get, objects=objects)
        assert "class names as 'category_id'" in refusal(score, write_dataset, rows)

    def test_score_indices_as_image_ids_raises(self, score, write_dataset):
        rows = make_rows(get_image_id=lambda stem: STEMS.index(stem) + 1)
        assert "24 if 'image_id' is the index from 1 in the order of names" in refusal(score, write_dataset, rows)


@pytest.mark.parametrize("is_reordered", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_score_noisy_detector_raises_only_if_reordered(score, seed, is_reordered):
    ids = {"bus": 2, "car": 3, "person": 1} if is_reordered else {"bus": 1, "car": 2, "person": 3}
    random, rows = np.random.default_rng(seed), make_rows(ids.get)
    for row in rows:
        row["score"] = random.uniform(0.3, 1)
        row["category_id"] = row["category_id"] if random.random() < 0.75 else int(random.integers(1, 4))
    rows += [row | {"category_id": key, "score": random.uniform(0, 0.3)} for row in rows for key in (1, 2, 3)]
    if is_reordered:
        assert "numbers its classes in another way" in refusal(score, write_voc_set, rows)
    else:
        assert score(write_voc_set, rows).cells["clean"]["AP"] > 50


@pytest.mark.parametrize("objects", [OBJECTS[:4], [each for each in OBJECTS if each[1] == "person"]])
def test_score_reordered_ids_on_few_images_or_one_class_raises(score, objects):
    rows = make_rows({"person": 1, "car": 2, "bus": 3}.get, objects=objects)
    assert "numbers its classes in another way" in refusal(score, write_voc_set, rows)


def test_score_reordered_ids_of_a_weak_detector_raises(score):
    rows = make_rows({"person": 1, "car": 2, "bus": 3}.get)
    rows[6:] = [row | {"bbox": [50, 0, 2, 2]} for row in rows[6:]]
    assert "numbers its classes in another way" in refusal(score, write_voc_set, rows)


def test_score_reordered_ids_with_class_map_raises(score):
    rows, config = make_rows({"person": 1, "car": 2, "bus": 3}.get), {"class_map": {"bus": "car"}}
    assert "numbers its classes in another way" in refusal(score, write_voc_set, rows, config=config)


def test_score_yolo_ids_from_one_raises(score):
    rows = make_rows(lambda name: CLASSES.index(name) + 1)
    assert "id 1 is 'car' but its boxes are on 'person'" in refusal(score, write_yolo_set, rows)
    assert score(write_yolo_set, make_rows(CLASSES.index)).cells["clean"]["AP"] == pytest.approx(100)


def test_score_coco_labels_from_zero_raises(score):
    rows = make_rows(lambda name: CLASSES.index(name) + 1, lambda stem: STEMS.index(stem) + 1)
    assert "id 1 is 'unused' but its boxes are on 'person'" in refusal(score, write_coco_set, rows)


def test_score_swapped_classes_with_declared_ids_are_false_detections(score):
    rows = make_rows({"person": 1, "car": 0, "bus": 2}.get)
    assert score(write_yolo_set, rows).cells["clean"]["AP"] == pytest.approx(100 / 3)


def test_score_stems_as_coco_image_ids_need_file_names(score):
    rows = make_rows()
    assert "'image_id' is the file's stem" in refusal(score, write_coco_set, rows)
    rows = [row | {"file_name": f"{row['image_id']}.jpg"} for row in rows]
    assert score(write_coco_set, rows).cells["clean"]["AP"] == pytest.approx(100)


@pytest.mark.parametrize("missing_count", [0, 1, 12])
def test_score_always_shows_the_count_of_images_without_detections(score, capsys, missing_count):
    result = score(write_voc_set, make_rows()[2 * missing_count :])
    expected = f"Images without detections: {missing_count} of 12."
    assert expected in result.dataset["notes"][-1] and expected in "".join(capsys.readouterr())


@pytest.mark.parametrize(("threshold", "expected_ap"), [(0.05, 100), (0.5, 200 / 3), (0.6, 100 / 3)])
def test_score_threshold_above_default_drops_detections(score, threshold, expected_ap):
    rows = [row | {"score": {"bus": 0.01, "car": 0.5, "person": 0.9}[row["category_id"]]} for row in make_rows()]
    result = score(write_cvat_set, rows, config={"score_threshold": threshold})
    assert result.cells["clean"]["AP"] == pytest.approx(expected_ap)
    expected = (threshold, ["score-threshold"]) if threshold > 0.05 else (None, None)
    assert (result.protocol.get("score_threshold"), result.protocol.get("changes")) == expected
