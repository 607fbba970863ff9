import errno
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import parse

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

import bench
from bench.data.loading import load_dataset
from bench.files import replacing
from tests.data import exports
from tests.data.commands import contents, run_command
from tests.data.layouts import voc_object, write, write_image, write_voc
from tests.support.toys import SquareFinder, edit_annotations


@pytest.fixture
def corrupt(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(run_command, capsys, "corrupt", "--out", "out")


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_copies_hold_the_bytes_that_a_run_sees(corrupt, squares, tmp_path, order):
    seen = set()

    class Watcher(SquareFinder):
        def resize(self, images):
            seen.update(image.permute(1, 2, 0).numpy().tobytes() for image in images)
            return super().resize(images)

    config = write(tmp_path / "config.yaml", f"corruptions: {{channel_order: {order}}}")
    bench.run(Watcher(), squares, only="clean,corruptions", limit=2, seed=5, config=config, out="run", quiet=True)
    assert corrupt(squares, "--only", "clean,corruptions", "--limit", 2, "--seed", 5, "--config", config)[0] == 0
    files = list(tmp_path.glob("out/*/images/*.png"))
    assert len(files) == 2 * 76 and {pixels(file).tobytes() for file in files} == seen


def test_a_copy_scores_as_its_cell_does(corrupt, squares):
    assert corrupt(squares, "--only", "contrast-5")[:2] == (0, "Wrote out/contrast-5\n")
    cell = bench.run(SquareFinder(), squares, only="clean,contrast-5", out="first", quiet=True).cells
    copied = bench.run(SquareFinder(), "out/contrast-5", only="clean", out="second", quiet=True).cells
    assert copied["clean"]["AP"] == cell["contrast-5"]["AP"] != cell["clean"]["AP"]


@pytest.mark.parametrize("export", [exports.roboflow_yolo, exports.roboflow_voc, exports.cvat, exports.label_studio])
def test_each_format_is_read_back_the_same(corrupt, tmp_path, export):
    export(tmp_path / "pets")
    assert corrupt("pets", "--only", "contrast-1")[0] == 0
    first, copy = load_dataset("pets"), load_dataset("out/contrast-1")
    assert (copy.annotations_sha256(), copy.metric) == (first.annotations_sha256(), first.metric)
    assert copy.category_ids == first.category_ids and all(sample.path for sample in copy.samples)


def test_pycocotools_reads_a_copy_with_the_sets_own_ids(corrupt, squares, tmp_path):
    edit_annotations(squares, lambda content: content["annotations"][0].update(iscrowd=1))
    corrupt(squares, "--only", "fog-1")
    first, copy = (COCO(root / "annotations/instances_val2017.json") for root in (squares, tmp_path / "out/fog-1"))
    assert (copy.anns, copy.imgs, copy.cats) == (first.anns, first.imgs, first.cats)


def test_a_voc2007_copy_keeps_its_metric_flags_and_coordinates(corrupt, tmp_path):
    body = voc_object("猫 &amp; co", (1, 2.5, 30, 40), "<difficult>1</difficult>")
    write_voc(tmp_path / "VOC2007", {"a": body}, {"test": "a", "train": "a"})
    corrupt("VOC2007", "--only", "fog-1", "--split", "train")
    copy = load_dataset("out/fog-1")
    assert (copy.metric, copy.split) == ("voc07", "train")
    parsed = VOCDetection.parse_voc_xml(parse("out/fog-1/Annotations/a.xml").getroot())["annotation"]["object"]
    corners = {"xmin": "1", "ymin": "2.5", "xmax": "30", "ymax": "40"}
    assert parsed == [{"name": "猫 & co", "difficult": "1", "bndbox": corners}]


def test_file_names_cannot_lead_out_of_the_folder(corrupt, squares, tmp_path):
    write(tmp_path / "other/0.png", (squares / "val2017/1.png").read_bytes())
    edit_annotations(squares, lambda content: content["images"][1].update(file_name="../../other/0.png"))
    before = contents(tmp_path)
    assert corrupt(squares, "--only", "fog-1")[0] == 0
    assert {name: data for name, data in contents(tmp_path).items() if not name.startswith("out/fog-1/")} == before
    assert len({sample.path for sample in load_dataset("out/fog-1").samples} - {None}) == 4


def test_an_image_or_a_folder_of_them(corrupt, squares, tmp_path):
    image = squares / "val2017/0.png"
    assert corrupt(image)[:2] == (0, "Wrote out/0-gaussian_noise-1.png and 74 more beside it\n")
    assert np.array_equal(pixels("out/0-snow-3.png"), bench.corrupt(pixels(image), "snow", 3))
    assert corrupt(image.parent, "--only", "fog-1")[0] == 0
    assert len(contents(tmp_path / "out")) == 75 + 3


@pytest.mark.parametrize("cell", ["gaussian_noise-1", "jpeg_compression-5"])
def test_a_failed_write_is_reported_and_leaves_no_dataset(corrupt, squares, tmp_path, monkeypatch, cell):
    def full_for_one_file(file):
        if file == Path("out", cell, "images/3.png"):
            raise OSError(errno.ENOSPC, "No space left on device", str(file))
        return replacing(file)

    monkeypatch.setattr("bench.copies.replacing", full_for_one_file)
    status, out, err = corrupt(squares, "--only", "noise,jpeg_compression")
    assert status != 0 and not out and "No space left" in err
    assert not list(tmp_path.glob("out/*/annotations"))


def test_it_resumes_and_extends(corrupt, squares, tmp_path):
    corrupt(squares, "--only", "fog-1")
    whole = contents(tmp_path / "out/fog-1")
    for name in ("images/2.png", "annotations/instances_val2017.json"):
        (tmp_path / "out/fog-1" / name).unlink()
    assert corrupt(squares, "--only", "fog-1,fog-2")[0] == 0
    assert contents(tmp_path / "out/fog-1") == whole and len(contents(tmp_path / "out/fog-2")) == len(whole)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("squares --only fog-1 --seed 1", "other settings"),
        ("squares --only fog-1 --limit 2", "other images"),
        ("squares --only fog", "fog-2 holds other files"),
        ("squares/val2017/0.png --only fog-1", "0-fog-1.png exists already"),
        ("squares --out squares/val2017/copies", "mixed up"),
        ("squares --out out/0-fog-1.png", "is a file"),
        ("squares --only pgd", "needs a model"),
        ("squares --only frog", "Did you mean"),
        ("squares --limit 0", "at least 1"),
        ("squares/val2017/0.png --split val", "no split"),
        ("tiny.png", "under 32 pixels"),
        ("gone.png", "no such file"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(corrupt, squares, tmp_path, line, message):
    corrupt(squares, "--only", "fog-1")
    write(tmp_path / "out/fog-2/mine.txt", "mine")
    write(tmp_path / "out/0-fog-1.png", "mine")
    write_image(tmp_path / "tiny.png", (16, 16))
    before = contents(tmp_path)
    status, out, err = corrupt(*line.split())
    assert (status, out, err.count("\n"), contents(tmp_path)) == (2, "", 1, before)
    assert message in err
