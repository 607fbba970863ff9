"""Loads the split that a model is trained on, and hashes it for the training record."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.data.classes import ClassMatch
from bench.data.dataset import Dataset
from bench.data.loading import load_dataset
from bench.data.orientation import ExifOrientation
from bench.errors import BenchError

VOC_YEARS = ("VOC2007", "VOC2012")
BOTH_VOC_YEARS_NAME = "VOC07+12"


def find_voc_devkit(path: Path) -> Path | None:
    """The directory at or just under `path` that holds both of `VOC_YEARS`."""
    devkit = path / "VOCdevkit" if (path / "VOCdevkit").is_dir() else path
    return devkit if all((devkit / year).is_dir() for year in VOC_YEARS) else None


def load_training_split(path: Path, split: str | None, exif_orientation: ExifOrientation) -> Dataset:
    """A VOC devkit with both years gives 07+12. VOC XML boxes are as mmdet reads them, since its models are trained."""

    def load_split(root: Path, name: str | None) -> Dataset:
        return load_dataset(root, name, for_training=True, exif_orientation=exif_orientation).with_mmdet_voc_boxes()

    if (devkit := find_voc_devkit(path)) is None:
        return load_split(path, split)
    first = load_split(devkit / VOC_YEARS[0], split)
    # Alone, VOC2012 defaults to train, since it is evaluated on val. 07+12 is evaluated on VOC2007.
    second = load_split(devkit / VOC_YEARS[1], split or first.split)
    if first.classes != second.classes:
        raise BenchError(f"The two years in {devkit} have different classes. Give one of them.")
    return replace(first, name=BOTH_VOC_YEARS_NAME, samples=first.samples + second.samples)


def hash_training_data(dataset: Dataset, image_hashes: Sequence[tuple[str, str]], match: ClassMatch) -> str:
    """The record's `data_sha256`. `image_hashes` holds the name and file hash of each image."""
    # Only where it changes the pixels, so that other records keep their hashes.
    orientation = [change for change in dataset.score_changes if change == "exif-orientation"]
    return hash_json([hash_json(sorted(image_hashes)), dataset.annotations_sha256(), match.renamed, *orientation])


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
