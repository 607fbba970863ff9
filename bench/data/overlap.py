"""Finds evaluation images that a model was trained on, by the hashes of their files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.config import Config
from bench.data.classes import match_classes
from bench.data.dataset import Dataset, Sample
from bench.data.training_set import BOTH_VOC_YEARS_NAME, hash_training_data, load_training_split
from bench.detectors.contract import Detector
from bench.detectors.training_record import truncate_image_hash
from bench.errors import BenchError, listing
from bench.files import file_sha256

_READER_COUNT = 8
_EXAMPLE_COUNT = 5


def count_training_overlap(detector: Detector, dataset: Dataset, settings: Config) -> int:
    """The number of images of `dataset` that `detector` was trained on. Any is an error, unless `allow_overlap`."""
    hashes = get_training_hashes(detector, settings, dataset)
    names = find_overlap(dataset, hashes)
    if names and not settings.allow_overlap:
        raise BenchError(
            f"The model was trained on {describe_overlap(dataset, names)}, so its scores would be too high. Choose "
            "another --data or --split, or set allow_overlap: true in the config for a flagged, unranked result."
        )
    return len(names)


def find_overlap(dataset: Dataset, training_hashes: frozenset[bytes]) -> list[str]:
    """The names of the images of `dataset` whose truncated hash is in `training_hashes`."""
    hashes = hash_image_files(dataset.samples) if training_hashes else []
    return [name for name, sha256 in hashes if truncate_image_hash(sha256) in training_hashes]


def describe_overlap(dataset: Dataset, names: Sequence[str]) -> str:
    title = " ".join(filter(None, [dataset.name, dataset.split]))
    return f"{len(names)} of the {len(dataset.samples)} images of {title} ({listing(names, _EXAMPLE_COUNT)})"


def hash_image_files(samples: Iterable[Sample]) -> list[tuple[str, str]]:
    """The name and sha256 of each image that exists. `check_images` reports the others."""
    files = list(_list_image_files(samples))
    with ThreadPoolExecutor(_READER_COUNT) as pool:
        hashes = pool.map(file_sha256, [path for _, path in files])
        return [(sample.name, sha256) for (sample, _), sha256 in zip(files, hashes, strict=True)]


def hash_training_images(training_set: Dataset, evaluation_set: Dataset | None = None) -> frozenset[bytes]:
    """Truncated hashes. With `evaluation_set`, only of files that could be in it: most differ in size from all its."""
    samples: Iterable[Sample] = training_set.samples
    if evaluation_set is not None:
        sizes = {path.stat().st_size for _, path in _list_image_files(evaluation_set.samples)}
        samples = [sample for sample, path in _list_image_files(samples) if path.stat().st_size in sizes]
    return frozenset(truncate_image_hash(sha256) for _, sha256 in hash_image_files(samples))


def get_training_hashes(
    detector: Detector, settings: Config, evaluation_set: Dataset | None = None
) -> frozenset[bytes]:
    """The checkpoint's own image hashes; if it stores none, those of the training set that its record describes."""
    record = detector.details.get("training")
    if detector.training_image_hashes or detector.trained_on is None or not record:
        return detector.training_image_hashes
    for candidate in _load_candidate_sets(detector.trained_on, record, settings, evaluation_set):
        with suppress(BenchError, KeyError, TypeError):  # other classes, or an incomplete record
            sample = candidate.limited(record["data"]["images"], record["seed"])
            if _is_recorded_set(sample, record, detector.classes):
                return hash_training_images(sample, evaluation_set)
    return frozenset()


def _load_candidate_sets(
    recorded_path: Path, record: Mapping[str, Any], settings: Config, evaluation_set: Dataset | None
) -> Iterator[Dataset]:
    """The recorded split at the recorded path; then, since either may have moved, at this command's data."""
    data = record.get("data") or {}
    for path in filter(None, [recorded_path, settings.data and settings.data.expanduser()]):
        root = path.parent if data.get("name") == BOTH_VOC_YEARS_NAME and path.name == "VOC2007" else path
        with suppress(BenchError):
            yield load_training_split(root, data.get("split"), "apply")
    if evaluation_set is not None:
        yield evaluation_set


def _is_recorded_set(dataset: Dataset, record: Mapping[str, Any], classes: Sequence[str]) -> bool:
    data = record["data"]
    if (dataset.name, dataset.split) == (data["name"], data["split"]):
        return True
    if len(dataset.samples) != data["images"]:
        return False
    match = match_classes(classes, dataset, record["class_map"])
    return bool(hash_training_data(match.dataset, hash_image_files(dataset.samples), match) == record["data_sha256"])


def _list_image_files(samples: Iterable[Sample]) -> Iterator[tuple[Sample, Path]]:
    return ((sample, sample.path) for sample in samples if sample.path is not None and sample.path.is_file())
