"""Reads a COCO annotation file."""

from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.coco_layout import find_images, split_name
from bench.data.dataset import Dataset, Sample
from bench.data.fields import (
    class_name,
    column,
    flag,
    id_column,
    image_size,
    number,
    number_column,
    sample_names,
    written_path,
)
from bench.data.parsing import read_json
from bench.data.shapes import rotated_box, rotation_notes
from bench.errors import BenchError


def read_coco(file: Path, root: Path, split: str | None) -> Dataset:
    """The set that `file` describes, with its images looked for under `root`."""
    content = read_json(file)
    if not isinstance(content, dict):
        raise BenchError(f"{file} is not a COCO annotation file, which is an object with 'images' and 'categories'.")
    images, categories = _section(file, content, "images"), _section(file, content, "categories")
    # Unlabelled sets have no 'annotations'. Annotation ids are never read, so they may repeat or be 0.
    annotations = _section(file, content, "annotations") if content.get("annotations") else []

    def where(index: int) -> str:
        return f"{file}: annotations[{index}]"

    images_by_id = _images_by_id(file, images)
    category_ids = id_column(annotations, "category_id", where)
    class_of, id_of = _classes(file, categories, set(category_ids))
    classes = tuple(sorted(id_of))
    label_of = {name: label for label, name in enumerate(classes)}
    labels = _look_up(category_ids, {key: label_of[name] for key, name in class_of.items()}, "categories", where)
    positions = {key: index for index, key in enumerate(images_by_id)}
    owners = _look_up(id_column(annotations, "image_id", where), positions, "images", where)

    boxes = number_column(annotations, "bbox", (4,), where)
    if len(negative := np.flatnonzero((boxes[:, 2:] < 0).any(axis=1))):
        index = int(negative[0])
        raise BenchError(f"{where(index)} has a negative width or height: 'bbox' is {boxes[index].tolist()}.")
    boxes[:, 2:] += boxes[:, :2]
    crowd, rotated = np.zeros(len(annotations), dtype=bool), 0
    for index, annotation in enumerate(annotations):
        if value := annotation.get("iscrowd"):
            crowd[index] = flag(value, f"{where(index)}: 'iscrowd'")
        # CVAT writes a rotated box as it was before turning, and its angle apart.
        if isinstance(attributes := annotation.get("attributes"), dict) and (angle := attributes.get("rotation")):
            degrees = number(angle, f"{where(index)}: 'rotation'")
            boxes[index] = rotated_box(boxes[index].tolist(), degrees)
            rotated += degrees % 360 != 0

    areas = _read_areas(annotations, boxes)

    images = list(images_by_id.values())
    file_names = [_file_name(image) for image in images]
    names = sample_names(file_names, list(images_by_id))
    paths = find_images(file, root, file_names, split_name(file))
    rows = np.split(np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(images)).cumsum()[:-1])
    samples = tuple(
        Sample(
            id=image["id"] if isinstance(image["id"], str) else int(image["id"]),
            name=name,
            path=path,
            size=image_size(image.get("width"), image.get("height"), f"{file}: image {image['id']!r}"),
            boxes=boxes[own],
            labels=labels[own],
            ignored=crowd[own],
            areas=areas[own],
        )
        for image, name, path, own in zip(images, names, paths, rows, strict=True)
    )
    ids = tuple(id_of[name] for name in classes)
    merged = {key: name for key, name in class_of.items() if key != id_of[name]}
    return Dataset(root.name, split, classes, ids, samples, "coco", former_ids=merged, notes=rotation_notes(rotated))


def _read_areas(annotations: list[Any], boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each `area`. Converters omit it or write a placeholder such as 0, and then it is the box's area."""

    def parse_area(value: Any) -> float:
        try:
            return number(value, "'area'")
        except BenchError:
            return 0

    areas = np.array([parse_area(annotation.get("area") or 0) for annotation in annotations], dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(areas > 0, areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def _section(file: Path, content: dict[str, Any], key: str) -> list[Any]:
    section = content.get(key)
    if not section or not isinstance(section, list):
        raise BenchError(f"{file} lists no '{key}'. A COCO annotation file holds a list of them.")
    return section


def _images_by_id(file: Path, images: list[Any]) -> dict[int | str, Any]:
    """The image entries in order of id, which decides between equal scores."""
    by_id: dict[int | str, Any] = {}
    for key, image in zip(id_column(images, "id", lambda index: f"{file}: images[{index}]"), images, strict=True):
        first = by_id.setdefault(key, image)
        if first.get("file_name") != image.get("file_name"):
            raise BenchError(
                f"{file} gives the id {key!r} to two images, {first.get('file_name')!r} and {image.get('file_name')!r}."
            )
    return {key: by_id[key] for key in sorted(by_id, key=lambda key: (isinstance(key, str), key))}


def _classes(
    file: Path, categories: list[Any], used: set[int | str]
) -> tuple[dict[int | str, str], dict[str, int | str]]:
    """The class of each category id, and the id of each class. Categories that share a name are one class."""

    def where(index: int) -> str:
        return f"{file}: categories[{index}]"

    ids, names = id_column(categories, "id", where), column(categories, "name", where)
    parents = [str(category.get("supercategory") or "none") for category in categories]
    class_of: dict[int | str, str] = {}
    for index, (key, given, parent) in enumerate(zip(ids, names, parents, strict=True)):
        if not isinstance(given, str | int) or not (name := class_name(str(given))):
            raise BenchError(f"{where(index)} has the name {given!r}; expected some text.")
        if key not in used and parent == "none" and given != "none" and given in parents:
            continue  # Roboflow lists the project itself as a category, the parent of all others
        if class_of.setdefault(key, name) != name:
            raise BenchError(f"{file} gives the id {key!r} to two categories, {class_of[key]!r} and {name!r}.")
    id_of: dict[str, int | str] = {}
    for key in sorted(class_of, key=lambda key: (key not in used, isinstance(key, str), key)):
        id_of.setdefault(class_of[key], key)
    return class_of, id_of


def _look_up(
    ids: list[int | str], table: Mapping[int | str, int], section: str, where: Callable[[int], str]
) -> NDArray[np.int64]:
    try:
        return np.array([table[key] for key in ids], dtype=np.int64)
    except KeyError as error:
        key = error.args[0]
        raise BenchError(f"{where(ids.index(key))} refers to the id {key!r}, which is not in '{section}'.") from None


def _file_name(image: dict[str, Any]) -> PurePosixPath:
    written = image.get("file_name") or image.get("coco_url") or image["id"]
    return written_path(str(written))
