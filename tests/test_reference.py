"""Real checkpoints on real photos, against scores that other tools gave.

The values are from stock mmdet 3.3.0, a textbook PGD, imagecorruptions, transformers and pycocotools. The images are
from PASCAL VOC 2007 (Everingham et al.) and COCO val2017 (Lin et al.).
"""

import json

import numpy as np
import pytest

import bench
from bench.data.loading import load_dataset
from bench.evaluation.journal import open_journal
from tests.scoring import cases

TOLERANCES = {"clean": 0.5, "pgd-1": 1.0, "pgd-2": 0.7, "pgd-4": 0.4}
MAX_RELATIVE_ERROR = 0.35  # an absolute tolerance alone would accept an AP of 0 under PGD-4
FIXED = {"defocus_blur": 28.4, "zoom_blur": 19.1, "brightness": 33.4, "contrast": 26.0, "pixelate": 33.7}
FIXED |= {"jpeg_compression": 34.2}
RANDOM = {"gaussian_noise": 24.4, "shot_noise": 26.7, "impulse_noise": 23.4, "glass_blur": 23.2, "motion_blur": 26.3}
RANDOM |= {"snow": 21.3, "frost": 26.0, "fog": 29.5, "elastic_transform": 33.1}


def run_teacher(shared, folder, images, only):
    """On the first images of test.txt."""
    source, data = shared / "data/voc5/VOC2007", folder / "VOC2007"
    (data / "ImageSets/Main").mkdir(parents=True)
    for name in ("Annotations", "JPEGImages"):
        (data / name).symlink_to(source / name)
    stems = (source / "ImageSets/Main/test.txt").read_text().split()[:images]
    (data / "ImageSets/Main/test.txt").write_text("\n".join(stems))
    dataset = load_dataset(data).with_mmdet_voc_boxes()
    return dataset, bench.run(shared / "checkpoints/gfl_r18_voc5.pth", data, only=only, out=folder / "run")


def saved_detections(result, dataset, cell):
    with open_journal(result.folder) as journal:
        return journal.detections(cell, [sample.name for sample in dataset.samples])


@pytest.mark.parametrize(
    ("images", "expected"),
    [(100, [36.98, 9.36, 2.32, 0.19]), pytest.param(500, [37.99, 9.17, 2.92, 0.17], marks=pytest.mark.slow)],
)
def test_the_teacher_clean_and_attacked(shared, tmp_path, images, expected):
    dataset, result = run_teacher(shared, tmp_path, images, "clean,pgd")
    for (cell, tolerance), value in zip(TOLERANCES.items(), expected, strict=True):
        print(cell, result.cells[cell]["AP"], result.cells[cell]["AP50"])
        assert result.cells[cell]["AP"] == pytest.approx(value, abs=min(tolerance, MAX_RELATIVE_ERROR * value))
        assert result.cells[cell].get("images_without_gradient", 0) == 0
        ours = [list(scores.values()) for scores in result.cells[cell]["per_class"].values()]
        assert np.allclose(ours, cases.by_eval_map(dataset, saved_detections(result, dataset, cell)), 0, 1e-4)


@pytest.mark.slow
def test_the_teacher_corrupted(shared, tmp_path):
    _, result = run_teacher(shared, tmp_path, 100, "corruptions")
    means = {name: np.mean([result.cells[f"{name}-{n}"]["AP"] for n in range(1, 6)]) for name in FIXED | RANDOM}
    print(result.summary["mPC"]["AP"], result.summary["mPC"]["AP50"], means)
    assert result.summary["mPC"]["AP"] == pytest.approx(27.25, abs=1)
    assert {name: means[name] for name in FIXED} == pytest.approx(FIXED, abs=0.5)
    assert {name: means[name] for name in RANDOM} == pytest.approx(RANDOM, abs=3)


@pytest.mark.slow
def test_detr_clean(shared, tmp_path):
    """Downloads the model."""
    data = shared / "data/coco206"
    result = bench.run("facebook/detr-resnet-50", data, only="clean", out=tmp_path)
    ours = [result.cells["clean"][metric] for metric in ("AP", "AP50", "AP75")]
    truth = json.loads((data / "annotations/instances_val2017.json").read_text())
    rows = json.loads(bench.export(tmp_path).read_text())
    first = sorted(image["id"] for image in truth["images"])[:20]
    few = truth | {"images": [image for image in truth["images"] if image["id"] in first]}
    few["annotations"] = [each for each in truth["annotations"] if each["image_id"] in first]
    on_few = np.nanmean(cases.run_cocoeval(few, [row for row in rows if row["image_id"] in first]), axis=0)
    print(ours, on_few)
    assert ours == pytest.approx([43.05, 62.98, 45.86], abs=1)
    assert on_few == pytest.approx([48.09, 69.40, 48.49], abs=1)
    assert ours == pytest.approx(np.nanmean(cases.run_cocoeval(truth, rows), axis=0), abs=1e-6)
