"""The default splits for training and evaluation share no image."""

import pytest

from bench.data.loading import load_dataset
from bench.data.training_set import load_training_split
from tests.data import exports
from tests.data.layouts import coco_content, refusal, voc_object, write, write_image, write_json, write_voc

STEMS = {"train": "a", "val": "b", "trainval": "a\nb", "test": "c"}


def write_voc_lists(root, splits):
    write_voc(root, dict.fromkeys("abc", voc_object()), {split: STEMS[split] for split in splits})


def write_voc_directories(root, splits):
    for split in splits:
        exports.write_voc_split(root / split, root / split)


def write_coco(root, splits):
    for split in splits:
        write_json(root / f"annotations/instances_{split}.json", coco_content())


def write_yolo(root, splits):
    for split in splits:
        exports.write_yolo_split(root / "images" / split, root / "labels" / split)
    write(root / "data.yaml", "".join(f"{split}: images/{split}\n" for split in splits) + "names: [cat, dog]\n")


WRITERS = [write_voc_lists, write_voc_directories, write_coco, write_yolo, exports.cvat]


def get_default_splits(root):
    return load_dataset(root, for_training=True).split, load_dataset(root).split


@pytest.mark.parametrize("write_dataset", WRITERS)
@pytest.mark.parametrize(
    ("splits", "expected"),
    [(["train", "val", "trainval"], ("train", "val")), (["trainval", "test"], ("trainval", "test"))],
)
def test_load_dataset_default_splits_are_disjoint(tmp_path, write_dataset, splits, expected):
    write_dataset(tmp_path, splits)
    assert get_default_splits(tmp_path) == expected


@pytest.mark.parametrize("write_dataset", WRITERS)
def test_load_dataset_trainval_beside_val_needs_an_explicit_split(tmp_path, write_dataset):
    write_dataset(tmp_path, ["trainval", "val"])
    assert "trainval contains the images of the default evaluation" in refusal(
        load_dataset, tmp_path, for_training=True
    )
    assert load_dataset(tmp_path, "trainval", for_training=True).split == "trainval"


@pytest.mark.parametrize(
    ("test_list", "expected"),
    [("c", ("trainval", "test")), ("withheld", ("train", "val")), ("", ("train", "val")), ("b", ("train", "test"))],
)
def test_load_dataset_voc_default_splits_follow_the_test_list(tmp_path, test_list, expected):
    write_voc_lists(tmp_path, STEMS)
    write(tmp_path / "ImageSets/Main/test.txt", test_list)
    write_image(tmp_path / "JPEGImages/withheld.jpg")
    assert get_default_splits(tmp_path) == expected


def test_load_training_split_both_voc_years_uses_both_trainvals(tmp_path):
    write_voc_lists(tmp_path / "VOC2007", STEMS)
    write_voc_lists(tmp_path / "VOC2012", ["train", "val", "trainval"])
    assert [sample.name for sample in load_training_split(tmp_path, None, "auto").samples] == [*"abab"]
