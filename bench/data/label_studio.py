"""Reads Label Studio's own exports, JSON and JSON-MIN."""

import re
import reprlib
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from bench.data.assembly import Drawing, assemble, numbered
from bench.data.coco_layout import find_images
from bench.data.dataset import Dataset
from bench.data.fields import class_name, image_size, number, written_path
from bench.data.files import IMAGE_SUFFIXES
from bench.data.orientation import ExifOrientation
from bench.data.parsing import head_of, read_json
from bench.data.shapes import Box, ellipse_box, polygon_box, rotated_box
from bench.errors import BenchError

_OWN_KEYS = re.compile(rb'"(original_width|was_cancelled|annotation_id|total_annotations)"')
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_Entry = dict[str, Any]


def is_label_studio(file: Path) -> bool:
    head = head_of(file, 1 << 18)
    return b"[" in head.partition(b"{")[0] and bool(_OWN_KEYS.search(head))


def read_label_studio(file: Path, root: Path, split: str, exif_orientation: ExifOrientation) -> Dataset:
    """The annotated tasks of `file`. A model's predictions in it are not read."""
    tasks = _entries(read_json(file), str(file))
    drawings = []
    for position, task in enumerate(tasks, start=1):
        where = f"{file}: task {reprlib.repr(task.get('id', position))}"
        is_full = isinstance(task.get("data"), dict)
        regions = _regions(task, where) if is_full else _minimal_regions(task)
        if regions is not None:
            drawings.append(_drawing(_file_name(task["data"] if is_full else task, where), regions, where))
    if not drawings:
        raise BenchError(f"{file} has no annotated task.")
    _find_images(file, root, split, drawings)
    skipped = len(tasks) - len(drawings)
    notes = [f"Tasks that were skipped or never annotated are left out: {skipped} in {file.name}."] if skipped else []
    classes = numbered(name for drawing in drawings for name, _, _ in drawing.objects)
    dataset = replace(assemble(file, root.name, split, drawings, classes, notes), declares_category_ids=False)
    return dataset.with_orientation_policy(exif_orientation, tool_applies_exif=True)  # the browser displays the images


def _entries(value: Any, what: str) -> list[_Entry]:
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise BenchError(f"{what} should be a list of objects, not {reprlib.repr(value)}.")
    return value


def _regions(task: _Entry, where: str) -> list[_Entry] | None:
    """Each region's keys in one dict, as JSON-MIN has them. None if the task is not annotated."""
    annotations = _entries(task.get("annotations") or task.get("completions") or [], f"{where}: 'annotations'")
    finished = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    chosen = [annotation for annotation in finished if annotation.get("ground_truth")] or finished
    if not chosen:
        return None
    if len(chosen) > 1:
        raise BenchError(f"{where} has {len(chosen)} annotations. Mark one as ground truth, or delete the others.")
    regions: list[_Entry] = []
    latest: dict[str, _Entry] = {}
    for result in _entries(chosen[0].get("result"), f"{where}: 'result'"):
        if result.get("type") == "relation":
            continue
        if not isinstance(value := result.get("value"), dict):
            raise BenchError(f"{where} has a result with no 'value'.")
        keys = {key: result.get(key) for key in ("original_width", "original_height")} | value
        keys = {name: each for name, each in keys.items() if each is not None and (each or "labels" not in name)}
        # A shape and a label from separate controls are two results with one id. Imported ids may merely repeat.
        earlier = latest.get(key := repr(result.get("id")))
        if earlier is not None and result.get("id") and _same_region(earlier, keys):
            earlier.update(keys)
        else:
            regions.append(keys)
            latest[key] = keys
    return regions


def _same_region(first: _Entry, second: _Entry) -> bool:
    return all(first[key] == second[key] for key in first.keys() & second.keys())


def _minimal_regions(task: _Entry) -> list[_Entry] | None:
    lists = (value for value in task.values() if isinstance(value, list))
    regions = [entry for entries in lists for entry in entries if isinstance(entry, dict) and "original_width" in entry]
    return regions if regions or task.get("annotation_id") else None


def _file_name(data: _Entry, where: str) -> PurePosixPath:
    """From an upload's path, a URL, or /data/local-files/?d=PATH."""
    paths = {
        key: written_path(unquote(re.sub(r"^.*/local-files/?\?d=", "", value).partition("?")[0]))
        for key, value in data.items()
        if isinstance(value, str)
    }
    images = {path for path in paths.values() if path.suffix.lower() in IMAGE_SUFFIXES}
    if len(images) == 1 or (not images and "image" in paths):
        return images.pop() if images else paths["image"]
    raise BenchError(f"{where} names {len(images) or 'no'} images; expected one.")


def _drawing(file_name: PurePosixPath, regions: list[_Entry], where: str) -> Drawing:
    drawing = Drawing(file_name)
    for count, region in enumerate(regions, start=1):
        here = f"{where}, region {count}"
        if "sequence" in region:
            raise BenchError(f"{here} is a video track. Only regions on images are read.")
        given = [name for key, names in region.items() if key.endswith("labels") for name in _listed(names)]
        if region.keys().isdisjoint(("x", "y", "points", "rle", "vertices", "imageDataURL")) and not given:
            continue  # a choice or a caption for the whole image
        if len(given) != 1 or not isinstance(given[0], str | int) or not (name := class_name(str(given[0]))):
            raise BenchError(f"{here} has the labels {reprlib.repr(given)}; expected exactly one.")
        size = image_size(region.get("original_width"), region.get("original_height"), here)
        if size is None or drawing.size not in (None, size):
            raise BenchError(f"{here} needs an original_width and original_height, the same as its image's others.")
        drawing.size = size
        degrees = number(region.get("rotation") or 0, f"{here}: 'rotation'")
        if (box := _box(region, size, degrees, here)) is None:
            drawing.boxless.append((name, "keypoint" if "x" in region else "brush or vector"))
        else:
            drawing.objects.append((name, box, False))
            drawing.rotated += "height" in region and degrees % 360 != 0
    return drawing


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _box(region: _Entry, size: tuple[int, int], degrees: float, where: str) -> Box | None:
    def pixels(across: Any, down: Any, what: str) -> tuple[float, float]:
        return number(across, f"{where}: {what}") * size[0] / 100, number(down, f"{where}: {what}") * size[1] / 100

    def pair(first: str, second: str) -> tuple[float, float]:
        return pixels(region.get(first), region.get(second), f"'{first}' or '{second}'")

    if "points" in region:
        points = _listed(region["points"])
        if len(points) < 3 or not all(isinstance(point, list) and len(point) == 2 for point in points):
            raise BenchError(f"{where} should have three or more 'points', each [x, y].")
        xs, ys = zip(*(pixels(x, y, "a point") for x, y in points), strict=True)
        return polygon_box(xs, ys)
    if "radiusX" in region:
        return ellipse_box(*pair("x", "y"), *pair("radiusX", "radiusY"), degrees)
    if "height" not in region and "rectanglelabels" not in region:
        return None
    (x, y), (width, height) = pair("x", "y"), pair("width", "height")
    if width < 0 or height < 0:
        raise BenchError(f"{where} has a negative width or height.")
    return rotated_box((x, y, x + width, y + height), degrees, pivot=(x, y))


def _find_images(file: Path, root: Path, split: str, drawings: list[Drawing]) -> None:
    """The export holds no images, so the user's own copies may lack the prefix that each upload was given."""
    written = [drawing.file_name for drawing in drawings]
    paths = find_images(file, root, written, split)
    if not all(paths):
        plain = [PurePosixPath(_UPLOAD_PREFIX.sub("", name.name)) for name in written]
        counts = Counter(plain)
        copies = zip(paths, plain, find_images(file, root, plain, split), strict=True)
        paths = [path or (copy if counts[name] == 1 else None) for path, name, copy in copies]
    for drawing, path in zip(drawings, paths, strict=True):
        drawing.path = path
