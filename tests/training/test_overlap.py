"""Training images in the evaluation split, as `bench train` and `bench run` find them."""

import hashlib
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench import BenchError
from bench.config import load_config
from bench.data.loading import load_dataset
from bench.data.overlap import count_training_overlap
from tests.support.toys import COLOURS
from tests.training.runs import add_training_split

ALLOW_OVERLAP = {"allow_overlap": True}
BOX_XML = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>40</xmax><ymax>40</ymax></bndbox>"


def write_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(48, 64, 3), dtype=np.uint8)).save(path)


def write_voc(root, splits):
    """`splits` maps a split's name to the seeds of its images."""
    for directory in ("Annotations", "ImageSets/Main"):
        (root / directory).mkdir(parents=True)
    for split, seeds in splits.items():
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(map(str, seeds)))
        for seed in seeds:
            write_image(root / f"JPEGImages/{seed}.jpg", seed)
            objects = f"<object><name>red</name>{BOX_XML}</object>"
            (root / f"Annotations/{seed}.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


def write_yolo(root, splits):
    (root / "labels/all").mkdir(parents=True)
    for seed in range(3):
        write_image(root / f"images/all/{seed}.png", seed)
        (root / f"labels/all/{seed}.txt").write_text("0 0.5 0.5 0.5 0.5")
    (root / "data.yaml").write_text(f"names: {list(COLOURS)}\n" + "".join(f"{name}: images/all\n" for name in splits))
    return root


def remove_image_hashes(path):
    """Make the checkpoint one from before image hashes were stored."""
    content = torch.load(path, weights_only=True)
    del content["bench"]["image_hashes"]
    torch.save(content, path)


def count_overlap(checkpoint, data, split=None, limit=None):
    dataset = load_dataset(data, split).limited(limit, 0)
    return count_training_overlap(bench.load_detector(checkpoint), dataset, load_config(ALLOW_OVERLAP, data=data))


@pytest.fixture
def train_std(gfl_checkpoint, tmp_path):
    def train(data, out="run", **options):
        options = {"teacher": gfl_checkpoint, "epochs": 1, "quiet": True} | options
        return bench.train("std", data, out=tmp_path / out, **options)

    return train


@pytest.fixture
def voc(tmp_path):
    return write_voc(tmp_path / "voc", {"train": range(4), "val": range(4, 7), "trainval": range(7)})


def test_train_voc_without_test_split_is_disjoint_by_default(train_std, voc, tmp_path):
    result = bench.run(train_std(voc), only="clean", out=tmp_path / "scored", quiet=True)
    assert (result.dataset["split"], result.dataset["images"]) == ("val", 3)
    assert "training_overlap" not in result.dataset
    assert "image_hashes" not in (tmp_path / "scored/result.json").read_text()


def test_train_split_that_contains_the_evaluation_split_raises(train_std, voc, tmp_path):
    with pytest.raises(BenchError, match=r"3 of the 3 images of voc val \(4, 5, 6\).*allow_overlap: true"):
        train_std(voc, split="trainval")
    assert not (tmp_path / "run").exists()


def test_train_with_one_duplicate_under_another_name_raises(train_std, squares):
    add_training_split(squares)
    shutil.copy(squares / "val2017/2.png", squares / "train2017/0.png")
    with pytest.raises(BenchError, match=r"1 of the 4 images of squares val2017 \(2\)"):
        train_std(squares)


def test_train_configured_evaluation_split_is_the_one_compared(train_std, voc):
    with pytest.raises(BenchError, match="4 of the 7 images of voc trainval"):
        train_std(voc, config={"split": "trainval"})


def test_train_yolo_splits_on_one_directory_raises(train_std, tmp_path):
    with pytest.raises(BenchError, match="3 of the 3 images of yolo val"):
        train_std(write_yolo(tmp_path / "yolo", ["train", "val"]))


def test_train_dataset_without_splits_trains_but_is_not_scored_on_it(train_std, voc, tmp_path):
    shutil.rmtree(voc / "ImageSets")
    model = train_std(voc)
    with pytest.raises(BenchError, match="trained on 7 of the 7 images"):
        bench.run(model, only="clean", out=tmp_path / "scored")


def test_train_dataset_with_only_a_train_split_trains_but_is_not_scored_on_it(train_std, tmp_path):
    model = train_std(write_voc(tmp_path / "voc", {"train": range(2)}))
    with pytest.raises(BenchError, match="trained on 2 of the 2 images"):
        bench.run(model, split="train", only="clean", out=tmp_path / "scored")


def test_run_renamed_copy_of_training_images_raises_unless_allowed(train_std, voc, tmp_path):
    model = train_std(voc)
    copy = write_voc(tmp_path / "other", {"test": range(10, 15)})
    for index in range(2):
        shutil.copy(voc / f"JPEGImages/{index}.jpg", copy / f"JPEGImages/{10 + index}.jpg")
    shutil.rmtree(voc)
    for verb in (bench.run, bench.audit):
        with pytest.raises(BenchError, match=r"trained on 2 of the 5 images of other test \(10, 11\).*allow_overlap"):
            verb(model, copy, only="clean", out=tmp_path / "scored")
    result = bench.run(model, copy, only="clean", config=ALLOW_OVERLAP, out=tmp_path / "scored", quiet=True)
    assert result.dataset["training_overlap"] == 2


def test_student_inherits_the_image_hashes_of_its_teacher(train_std, voc, tmp_path):
    teacher = train_std(voc, "teacher")
    other = write_voc(tmp_path / "other", {"train": [10, 11], "test": [12]})
    files = [*(voc / f"JPEGImages/{seed}.jpg" for seed in range(4)), *other.glob("JPEGImages/1[01].jpg")]
    expected = {hashlib.sha256(file.read_bytes()).digest()[:8] for file in files}
    assert bench.load_detector(train_std(other, "first", teacher=teacher)).training_image_hashes == expected
    remove_image_hashes(teacher)
    assert bench.load_detector(train_std(other, "second", teacher=teacher)).training_image_hashes == expected
    with pytest.raises(BenchError, match=r"The teacher's training set contains 1 of the 2 images of third test \(0\)"):
        train_std(write_voc(tmp_path / "third", {"train": [10], "test": [0, 12]}), "third_run", teacher=teacher)


def test_checkpoint_without_image_hashes_is_checked_against_its_recorded_sample(train_std, voc, tmp_path):
    model = train_std(voc, limit=3, seed=5)
    remove_image_hashes(model)
    copy = shutil.copytree(voc, tmp_path / "copy")
    assert [count_overlap(model, copy, split) for split in ("val", "train", "trainval")] == [0, 3, 3]
    shutil.rmtree(voc)
    assert [count_overlap(model, copy, split) for split in ("val", "trainval")] == [0, 3]
    unrelated = write_voc(tmp_path / "unrelated", {"train": range(20, 24)})
    assert count_overlap(model, unrelated, "train") == 0


def test_checkpoint_without_image_hashes_is_checked_against_both_voc_years(train_std, tmp_path):
    write_voc(tmp_path / "devkit/VOC2007", {"trainval": [0], "test": [1]})
    second_year = write_voc(tmp_path / "devkit/VOC2012", {"trainval": [2, 3]})
    model = train_std(tmp_path / "devkit")
    remove_image_hashes(model)
    assert count_overlap(model, tmp_path / "devkit/VOC2007") == 0
    assert count_overlap(model, second_year, "trainval") == 2
