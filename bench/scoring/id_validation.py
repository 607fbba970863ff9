"""Rejects a detections file whose ids are valid, but whose boxes show that it numbers classes or images otherwise.

Nothing is renumbered: the overlaps are evidence enough for an error, not for a score.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from bench.data.coco_results import ResultRows, find_sample_indices
from bench.data.dataset import Dataset
from bench.data.fields import plain_id
from bench.errors import BenchError, listing
from bench.scoring.matching import Ints, Truth, close_pairs

_CATEGORY_IOU = 0.5
_IMAGE_IOU = 0.75  # at 0.5, large boxes often overlap another image's objects by chance
_SIGNIFICANT_DEVIATIONS = 3
_MIN_GAIN = 2  # one more object found can be a single misclassification


def validate_ids(rows: ResultRows, dataset: Dataset) -> None:
    """`dataset` is the whole split, before any `class_map`."""
    if not len(rows.scores):
        return
    images = find_sample_indices(rows, dataset)
    # As many detections as their images have objects: those of lower score overlap objects of any class.
    count = max(1, sum(len(dataset.samples[index].labels) for index in np.unique(images)))
    confident = np.flatnonzero(rows.scores >= np.sort(rows.scores)[-count:][0])
    dataset = replace(dataset, samples=tuple(sample.select_objects(~sample.ignored) for sample in dataset.samples))
    _validate_image_ids(rows, dataset, confident, images)
    _validate_category_ids(rows, dataset, confident, images)


def _count_findable_objects(dataset: Dataset, confident: Ints, images: Ints) -> int:
    """What the `confident` rows would find if they were perfect. The file may cover only some images or classes."""
    return min(len(confident), sum(len(dataset.samples[index].labels) for index in np.unique(images)))


def _find_overlaps(
    rows: ResultRows, dataset: Dataset, selected: Ints, images: Ints, minimum_iou: float
) -> tuple[Ints, Ints]:
    """Pairs of a selected row and an object of its image, whatever their classes."""
    owners = np.repeat(np.arange(len(dataset.samples)), [len(sample.labels) for sample in dataset.samples])
    boxes = np.concatenate([sample.boxes for sample in dataset.samples])
    truth = Truth(owners, boxes, np.zeros(len(boxes), bool), dataset.inclusive_pixels)
    pairs = close_pairs(truth, images[selected], rows.boxes[selected], dataset.metric, minimum_iou)
    return selected[pairs.detections], pairs.targets


def _is_significant(given_count: int, other_count: int) -> bool:
    """A sign test on the numbers of objects that two numberings find."""
    return other_count - given_count > _SIGNIFICANT_DEVIATIONS * math.sqrt(other_count + given_count)


def _is_decisive(given_count: int, other_count: int, object_count: int) -> bool:
    """For sets too small for a significant difference: the other numbering finds all objects, or most of them."""
    finds_most = (
        2 * other_count >= object_count and other_count > 2 * given_count and other_count >= given_count + _MIN_GAIN
    )
    return finds_most or other_count >= max(object_count, given_count + 1, 2)


def _validate_image_ids(rows: ResultRows, dataset: Dataset, confident: Ints, images: Ints) -> None:
    def count_found(indices: Ints) -> int:
        return len(np.unique(_find_overlaps(rows, dataset, confident, indices, _IMAGE_IOU)[1]))

    ids = set(rows.image_ids)
    for description, table in _list_image_numberings(dataset):
        if not ids <= table.keys():
            continue
        others = np.array([table[key] for key in rows.image_ids], dtype=np.int64)
        if np.array_equal(others, images):
            continue
        given_count, other_count = count_found(images), count_found(others)
        object_count = _count_findable_objects(dataset, confident, others)
        # An attack can push the given count below chance, so a significant difference must also be a large one.
        is_large = 4 * other_count >= object_count and _is_significant(given_count, other_count)
        if is_large or _is_decisive(given_count, int(other_count), object_count):
            raise BenchError(
                f"{rows.path} numbers its images in another way than {dataset.name}: its boxes find {given_count} "
                f"objects, but {other_count} if 'image_id' is {description}. "
                "Write the dataset's own image ids, or add each image's 'file_name' to its rows."
            )


def _list_image_numberings(dataset: Dataset) -> Iterator[tuple[str, dict[int | str, int]]]:
    names = [sample.name for sample in dataset.samples]
    stems: dict[int | str, int] = {int(name): index for index, name in enumerate(names) if name.isdecimal()}
    yield "the file's stem", stems
    orders = {
        "the order of names": sorted(range(len(names)), key=names.__getitem__),
        "the numeric order of names": sorted(range(len(names)), key=lambda index: (len(names[index]), names[index])),
        "the order of ids": list(range(len(names))),
    }
    for description, order in orders.items():
        for start in (0, 1):
            yield f"the index from {start} in {description}", dict(enumerate(order, start))


def _validate_category_ids(rows: ResultRows, dataset: Dataset, confident: Ints, images: Ints) -> None:
    given = {plain_id(key): label for label, key in enumerate(dataset.category_ids)}
    given |= {plain_id(key): dataset.classes.index(name) for key, name in dataset.former_ids.items() if name}
    ids = sorted(key for key in set(rows.category_ids) if isinstance(key, int))
    if not ids:
        return
    index_of: dict[int | str, int] = {key: index for index, key in enumerate(ids)}
    id_indices = np.array([index_of.get(key, -1) for key in rows.category_ids], dtype=np.int64)
    detections, objects = _find_overlaps(rows, dataset, confident[id_indices[confident] >= 0], images, _CATEGORY_IOU)
    finders, objects = np.unique([id_indices[detections], objects], axis=1)
    labels = np.concatenate([sample.labels for sample in dataset.samples])
    object_count = _count_findable_objects(dataset, confident, images)
    # Ids x classes: the objects that each id finds. The last column stands for no class.
    counts = np.zeros((len(ids), len(dataset.classes) + 1), dtype=np.int64)
    np.add.at(counts, (finders, labels[objects]), 1)

    given_labels = np.array([given.get(key, -1) for key in ids])
    given_counts = counts[np.arange(len(ids)), given_labels]
    for other_labels in _list_category_numberings(dataset, ids, given, counts[:, :-1]):
        other_counts, is_moved = counts[np.arange(len(ids)), other_labels], other_labels != given_labels
        given_count, other_count = given_counts.sum(), other_counts.sum()
        if (
            # Without declared ids, alphabetical order is only an assumption, so weak evidence suffices.
            (not dataset.declares_category_ids and other_count >= given_count + _MIN_GAIN)
            or _is_significant(given_counts[is_moved].sum(), other_counts[is_moved].sum())
            or _is_decisive(given_count, int(other_count), object_count)
        ):
            examples = [
                f"id {key} is {repr(dataset.classes[given[key]]) if key in given else 'no class'} "
                f"but its boxes are on {dataset.classes[label]!r}"
                for key, label, gain in zip(ids, other_labels, other_counts - given_counts, strict=True)
                if gain > 0
            ]
            order = "" if dataset.declares_category_ids else ", whose category ids are 1..K in alphabetical order"
            raise BenchError(
                f"{rows.path} numbers its classes in another way than {dataset.name}{order}: "
                f"{listing(examples, 3, '; ')}. Write class names as 'category_id'."
            )


def _list_category_numberings(
    dataset: Dataset, ids: Sequence[int], given: dict[int | str, int], counts: Ints
) -> Iterator[Ints]:
    """Other labels that `ids` may stand for."""
    if not dataset.declares_category_ids:  # the file's writer may have used any order
        labels = np.full(len(ids), -1)
        id_indices, best_labels = linear_sum_assignment(counts, maximize=True)
        labels[id_indices] = best_labels
        yield labels
        return
    # Declared ids have no other order. An attacked detector may well swap classes, so only indices are suspected.
    ordered = np.array([given[key] for key in sorted(given, key=lambda key: (isinstance(key, str), key))])
    for start in (0, 1):
        if start <= ids[0] and ids[-1] < start + len(ordered):
            yield ordered[np.array(ids) - start]
