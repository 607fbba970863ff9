"""Finds the training set, and the recipe that goes with it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from bench.config import Config
from bench.data.classes import ClassMatch
from bench.data.coco_layout import root_of
from bench.data.dataset import Dataset, Sample
from bench.data.demo import is_demo
from bench.data.images import check_images
from bench.data.loading import load_dataset
from bench.data.orientation import ExifOrientation
from bench.data.overlap import describe_overlap, find_overlap, hash_image_files, hash_training_images
from bench.data.training_set import VOC_YEARS, find_voc_devkit, hash_json, hash_training_data, load_training_split
from bench.errors import BenchError, suggest
from bench.training import ranks


def load_training_set(
    path: Path, split: str | None, exif_orientation: ExifOrientation = "auto"
) -> tuple[Dataset, Path]:
    """The set, and where its test split is. A VOC devkit with both years gives 07+12, tested on 07."""
    dataset = load_training_split(path, split, exif_orientation)
    if devkit := find_voc_devkit(path):
        return dataset, devkit / VOC_YEARS[0]
    # An annotation file holds only the split that is trained on. The test split is elsewhere in its set.
    return dataset, root_of(path.absolute()) if path.suffix.lower() == ".json" else path


def reject_evaluation_overlap(
    dataset: Dataset, teacher_hashes: frozenset[bytes], test_path: Path, settings: Config
) -> None:
    """Raise if `dataset` or the teacher's training set shares an image with the split that `bench run` would score."""
    if settings.allow_overlap:
        return
    try:
        evaluation_set = load_dataset(test_path, settings.split, exif_orientation="apply")
    except BenchError:  # there is no evaluation split; `bench run` checks whichever data it is given
        return
    if settings.split is None and dataset.split == evaluation_set.split and _is_only_split(test_path, dataset.split):
        return  # the model is meant for other data, and `bench run` refuses this set
    for source, hashes in [
        ("The training set", hash_training_images(dataset, evaluation_set)),
        ("The teacher's training set", teacher_hashes),
    ]:
        if names := find_overlap(evaluation_set, hashes):
            raise BenchError(
                f"{source} contains {describe_overlap(evaluation_set, names)}, the evaluation split. Train on other "
                "images, or set allow_overlap: true in the config if the model is to be scored elsewhere."
            )


def _is_only_split(path: Path, evaluation_split: str | None) -> bool:
    try:
        return load_dataset(path, for_training=True, exif_orientation="apply").split == evaluation_split
    except BenchError:
        return False


def hash_sampled_split(match: ClassMatch, limit: int) -> str:
    """A `data_sha256` for `--limit` that no seed changes. It reads only `limit` images, and the others' file sizes."""
    whole = match.dataset
    sizes = {
        sample.name: sample.path.stat().st_size for sample in whole.samples if sample.path and sample.path.exists()
    }
    return hash_json([hash_training_data(whole, hash_image_files(whole.limited(limit, 0).samples), match), sizes])


def choose_recipe(settings: Config, path: Path, dataset: Dataset) -> str | None:
    named = settings.train.recipe
    if named not in (None, "none", *settings.recipes):
        raise BenchError(f"Unknown recipe '{named}'. {suggest(str(named), [*settings.recipes, 'auto', 'none'])}")
    if named is not None:
        return None if named == "none" else named
    if is_demo(path):
        return "demo"
    shape = (dataset.metric == "coco", len(dataset.classes))
    if shape == (True, 80) and len(dataset.samples) >= 20_000:
        return "coco" if len(dataset.samples) >= 100_000 else "minitrain"
    return "voc" if shape == (False, 20) and len(dataset.samples) >= 5000 else None


def image_hashes(dataset: Dataset, decode: bool) -> list[tuple[str, str]]:
    """Each image's name and its file's hash. The ranks share the work. `decode` also refuses unusable images."""

    def hashed(samples: list[Sample]) -> list[tuple[str, str]]:
        hashes = hash_image_files(samples)
        if decode or len(hashes) < len(samples):
            check_images(replace(dataset, samples=tuple(samples)))
        return hashes

    return sorted(pair for share in ranks.on_shares(hashed, dataset.samples) for pair in share)


def image_sizes(dataset: Dataset) -> list[tuple[int, int]]:
    """Each image's width and height: as annotated, else from its file's header."""
    sizes = []
    for sample in dataset.samples:
        if sample.size is None and sample.path is not None:
            with Image.open(sample.path) as image:
                sizes.append(image.size)
        else:
            sizes.append(sample.size or (1, 1))
    return sizes


def usual_size(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    """The median long side and short side."""
    short, long = np.median(np.sort(sizes, axis=1), axis=0)
    return round(long), round(short)
