"""Every tool's export is read from its folder as it is."""

import json
import re
from collections import Counter

import pytest

import bench
from bench.data.images import check_images
from bench.data.loading import load_dataset
from tests.data import exports
from tests.data.exports import EXPORTS, SCENE, VOC, objects
from tests.data.layouts import refusal, voc_object, voc_xml, write, write_image
from tests.support.toys import LookupDetector


@pytest.mark.parametrize("for_training", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_boxes(tmp_path, export, for_training):
    export(tmp_path / "pets")
    data = load_dataset(tmp_path / "pets", for_training=for_training)
    assert (objects(data), data.classes, data.notes) == (SCENE, ("cat", "stop sign"), ())
    assert (data.name, data.metric) == ("pets", "voc" if export in VOC else "coco")
    check_images(data)
    folders = {part.lower() for sample in data.samples for part in sample.path.relative_to(tmp_path).parts}
    if for_training:
        assert folders.isdisjoint({"val", "valid", "validation"})
    elif export is not exports.cvat_ultralytics:  # it has no other split
        assert "train" not in folders


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_as_windows_leaves_it(tmp_path, export):
    export(root := tmp_path / "données 猫" / "unzipped")
    for file in [file for file in root.rglob("*") if file.is_file()]:
        if file.suffix != ".jpg":
            text = file.read_text().replace("cat<", "chât<").replace('"cat"', '"chât"')
            text = re.sub(r"\bcat\b", "chât", text)
            write(file, "\ufeff" + (text + "\n\n").replace("\n", "\r\n"))
        if file.suffix in (".jpg", ".xml", ".json") or file.stem in SCENE:
            file.rename(file.with_suffix(file.suffix.upper()))
    data = load_dataset(root.parent)
    assert objects(data) == {s: [(n.replace("cat", "chât"), box) for n, box in boxes] for s, boxes in SCENE.items()}
    check_images(data)


@pytest.mark.parametrize("export", EXPORTS)
def test_missing_truncated_and_tiny_images_are_named_together(tmp_path, export):
    export(tmp_path)
    for file in tmp_path.rglob("*.jpg"):
        if file.stem == "a":
            file.unlink()
        elif file.stem == "b":
            write(file, file.read_bytes()[:-30])
        else:
            write_image(file, (128, 31))
    message = refusal(lambda: check_images(load_dataset(tmp_path)))
    assert all(part in message for part in ("3 of the 3", "'a' was not found", "b.jpg", "empty.jpg"))


def test_an_image_without_xml_is_left_out_with_a_note(tmp_path):
    exports.labelimg_voc(tmp_path)
    write_image(tmp_path / "later.jpg")
    data = load_dataset(tmp_path)
    assert objects(data) == SCENE and "later.jpg" in data.notes[0]


def test_a_voc_split_has_the_classes_of_all_and_no_image_of_another(tmp_path):
    exports.roboflow_voc(tmp_path)
    write(tmp_path / "train/a.xml", voc_xml(voc_object("dog")))
    (tmp_path / "valid/b.jpg").unlink()
    data = load_dataset(tmp_path)
    assert (data.split, data.classes, data.samples[1].path) == ("valid", ("cat", "dog", "stop sign"), None)


def test_two_folders_of_xml_are_a_choice(tmp_path):
    exports.two_flat_folders(tmp_path)
    write(tmp_path / "old/a.xml", voc_xml(""))
    assert "--split: boxes, old" in refusal(load_dataset, tmp_path)
    assert objects(load_dataset(tmp_path, "boxes")) == SCENE


@pytest.mark.parametrize(("export", "name"), [(exports.ultralytics, "data.yaml"), (exports.cvat, "annotations.xml")])
def test_an_empty_file_from_a_failed_export_is_named(tmp_path, export, name):
    export(tmp_path)
    assert refusal(load_dataset, write(tmp_path / name, "").parent).startswith(str(tmp_path / name))


def hardhat_counts(root):
    rows = [row for file in root.glob("valid/labels/*.txt") for row in file.read_text().splitlines()]
    return 20, Counter(["head", "helmet", "person"][int(row[0])] for row in rows)


def chess_counts(root):
    content = json.loads((root / "test/_annotations.coco.json").read_text())
    names = {category["id"]: category["name"] for category in content["categories"]}
    return 29, Counter(names[annotation["category_id"]] for annotation in content["annotations"])


def voc2012_counts(root):
    text = "".join(file.read_text() for file in root.glob("*/*.xml"))
    return 10, Counter(re.findall(r"<object>\s*<name>(\w+)", text))


REAL = {
    "roboflow_yolo_hardhat": hardhat_counts,
    "roboflow_coco_chess": chess_counts,
    "voc2012_original_xml": voc2012_counts,
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_export_has_every_box_and_its_truth_scores_100(shared, tmp_path, name):
    data = load_dataset(root := shared / "data/exports" / name)
    found = objects(data)
    assert (len(found), Counter(label for boxes in found.values() for label, _ in boxes)) == REAL[name](root)
    rows = [
        {"image_id": sample.id, "category_id": label, "bbox": [x, y, u - x, v - y], "score": 1}
        for sample in data.samples
        for label, (x, y, u, v) in found[sample.name]
    ]
    detections = write(tmp_path / "truth.json", json.dumps(rows))
    clean = bench.score(root, detections, out=tmp_path / "out", quiet=True).cells["clean"]
    assert [clean["AP"], clean["AP50"], clean["AP75"]] == pytest.approx([100] * 3)


@pytest.mark.parametrize("name", REAL)
def test_a_real_export_trains_a_model_and_runs_it(shared, tmp_path, name):
    """The model overfits one image, so it finds that image's objects only if training got their boxes and labels."""
    root = shared / "data/exports" / name
    training = {"pretrained": False, "input": [192, 192], "batch_size": 1, "rate": 0.002}
    options = {"split": load_dataset(root, for_training=True).split, "limit": 1, "quiet": True}
    options["config"] = {"allow_overlap": True, "train": training}
    path = bench.train("std", root, model="gflv2-slim", epochs=80, out=tmp_path, **options)
    result = bench.run(path, only="clean,pgd-1,fog-1", out=tmp_path / "run", **options)
    assert (result.dataset["name"], result.dataset["images"]) == (name, 1)
    assert result.checkpoint["classes"] == list(load_dataset(root).classes)
    assert set(result.cells) == {"clean", "pgd-1", "fog-1"}
    assert result.cells["clean"]["AP50"] > 80
    assert result.cells["clean"]["AP"] > 50


@pytest.mark.parametrize("name", REAL)
def test_run_real_export_with_perfect_detector_scores_100(shared, tmp_path, name):
    dataset = load_dataset(root := shared / "data/exports" / name).limited(3, 0)
    detector = LookupDetector(dataset.classes, [(s.path, s.boxes, s.labels) for s in dataset.samples])
    result = bench.run(detector, root, only="clean", limit=3, out=tmp_path, quiet=True)
    assert result.cells["clean"]["AP"] == pytest.approx(100)
