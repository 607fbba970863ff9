"""Reads and writes detections in the COCO results format."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.data.classes import Spellings
from bench.data.dataset import Boxes, Dataset
from bench.data.fields import clean_name, id_column, number_column, plain_id, written_path
from bench.data.parsing import read_json, without_collection
from bench.errors import BenchError, listing

INCLUSIVE_PIXELS_KEY = "inclusive_pixels"
"""A row's key that asks for VOC XML to be scored as mmdet does."""


class ResultRows(NamedTuple):
    """The columns of a COCO results file."""

    path: Path
    image_ids: list[int | str]
    category_ids: list[int | str]
    boxes: NDArray[np.float64]
    """xyxy."""
    scores: NDArray[np.float64]
    file_names: list[str] | None
    """None unless every row has a 'file_name', as those of Ultralytics do."""
    inclusive_pixels: bool


@without_collection()
def read_result_rows(path: Path) -> ResultRows:
    rows = read_json(path)
    if not isinstance(rows, list):
        raise BenchError(
            f"{path} is not a COCO results file, which is a list of image_id, category_id, bbox and score."
        )

    def where(index: int) -> str:
        return f"{path}: row {index + 1}"

    image_ids, category_ids = id_column(rows, "image_id", where), id_column(rows, "category_id", where)
    boxes, scores = number_column(rows, "bbox", (4,), where), number_column(rows, "score", (), where)
    boxes[:, 2:] += boxes[:, :2]
    has_file_names = all(isinstance(row.get("file_name"), str) for row in rows)
    file_names = [row["file_name"] for row in rows] if has_file_names else None
    inclusive_pixels = bool(rows) and all(row.get(INCLUSIVE_PIXELS_KEY) is True for row in rows)
    return ResultRows(path, image_ids, category_ids, boxes, scores, file_names, inclusive_pixels)


def read_detections(path: str | Path, dataset: Dataset) -> tuple[list[Boxes], list[str]]:
    return group_detections(read_result_rows(Path(path)), dataset)


@without_collection()
def group_detections(rows: ResultRows, dataset: Dataset) -> tuple[list[Boxes], list[str]]:
    """One `Boxes` for each sample of `dataset`, and notes for the user."""
    boxes, scores, owners = rows.boxes, rows.scores, find_sample_indices(rows, dataset)
    labels, notes = _labels(rows.path, rows.category_ids, dataset)
    kept = np.flatnonzero(labels >= 0)
    if inverted := int((boxes[kept, 2:] < boxes[kept, :2]).any(axis=1).sum()):
        notes.append(f"Detections with a negative width or height count as false: {inverted} in {rows.path.name}.")

    kept = kept[np.argsort(owners[kept], kind="stable")]
    ends = np.bincount(owners[kept], minlength=len(dataset.samples)).cumsum()
    return [Boxes(boxes[own], scores[own], labels[own]) for own in np.split(kept, ends)[:-1]], notes


@without_collection()
def as_results(
    image_ids: Sequence[int | str], category_ids: Sequence[int | str], detections: Sequence[Boxes]
) -> list[dict[str, Any]]:
    """The rows of a COCO results file, with the dataset's own image and category ids."""
    return [
        {
            "image_id": image_id,
            "category_id": category_ids[label],
            "bbox": [x, y, x2 - x, y2 - y],
            "score": score,
        }
        for image_id, found in zip(image_ids, detections, strict=True)
        for (x, y, x2, y2), score, label in zip(*(array.tolist() for array in found), strict=True)
    ]


def _as_number(key: int | str) -> int | str:
    """Converters to COCO format turn the stem '000005' into 5, and '2008_000001' into 2008000001."""
    digits = str(key).replace("_", "")
    return int(digits) if digits.isdecimal() and len(digits) < 100 else clean_name(str(key))


def find_sample_indices(rows: ResultRows, dataset: Dataset) -> NDArray[np.int64]:
    """Each row's image: by 'file_name' if all of them name samples, since tools derive 'image_id' in many ways."""
    if rows.file_names:
        index_of = {sample.name: index for index, sample in enumerate(dataset.samples)}
        table = {name: index_of.get(clean_name(written_path(name).stem)) for name in set(rows.file_names)}
        if None not in table.values():
            return np.array([table[name] for name in rows.file_names], dtype=np.int64)
    return _owners(rows.path, rows.image_ids, dataset)


def _owners(path: Path, ids: list[int | str], dataset: Dataset) -> NDArray[np.int64]:
    exact = {plain_id(sample.id): index for index, sample in enumerate(dataset.samples)}
    counts = Counter(map(_as_number, exact))
    loose = {_as_number(key): index for key, index in exact.items() if counts[_as_number(key)] == 1}
    table = {key: exact.get(key, loose.get(_as_number(key))) for key in dict.fromkeys(ids)}
    if unknown := [key for key, index in table.items() if index is None]:
        split = f" ({dataset.split})" if dataset.split else ""
        raise BenchError(
            f"{path} has image ids that {dataset.name}{split} lacks, first in row {ids.index(unknown[0]) + 1}: "
            f"{listing([*map(repr, unknown)], 5)}. Its own are {listing([repr(s.id) for s in dataset.samples], 3)}. "
            "Is this the right split?"
        )
    return np.array([table[key] for key in ids], dtype=np.int64)


def _labels(path: Path, ids: list[int | str], dataset: Dataset) -> tuple[NDArray[np.int64], list[str]]:
    """Each row's label, or -1 to drop it."""
    label_of = {name: label for label, name in enumerate(dataset.classes)}
    table = {plain_id(key): -1 if name is None else label_of[name] for key, name in dataset.former_ids.items()}
    table |= {plain_id(key): label for label, key in enumerate(dataset.category_ids)}
    own = sorted(table, key=lambda key: (isinstance(key, str), key))
    counts = Counter(ids)
    spellings = Spellings(dataset.classes)
    for key in counts:
        if key not in table and isinstance(key, str) and len(names := spellings.find(key)) == 1:
            table[key] = label_of[names[0]]

    notes = []
    if unknown := [key for key in counts if key not in table]:
        shown = listing([repr(key) for key in sorted(unknown, key=lambda key: (isinstance(key, str), key))])
        # Labels from 0 or 1 hit most ids too, as other classes, and would give a believable but wrong score.
        if any(counts.keys() <= set(range(first, first + len(own))) for first in (0, 1)):
            raise BenchError(
                f"{path} seems to hold contiguous labels, not category ids: {dataset.name} has no id {shown}. "
                f"Write its own ids ({listing(own, 15)}) or class names as 'category_id'."
            )
        if dataset.metric != "coco" and any(isinstance(key, int) for key in unknown):
            raise BenchError(
                f"{path} numbers its classes in another way than {dataset.name}, which has no class {shown}. "
                "Write class names as 'category_id'."
            )
        dropped = sum(counts[key] for key in unknown)
        notes.append(f"Dropped {dropped} of {len(ids)} detections, of categories that {dataset.name} lacks: {shown}.")
    # Ultralytics numbers its labels from 0, but may write its detections' categories from 1.
    if counts and 0 not in counts and all(isinstance(key, int) for key in counts) and table.get(0, -1) >= 0:
        notes.append(
            f"No detection has category 0, which is '{dataset.classes[table[0]]}'. If {path.name} counts from 1, "
            "every class is shifted: write class names as 'category_id'."
        )
    return np.array([table.get(key, -1) for key in ids], dtype=np.int64), notes
