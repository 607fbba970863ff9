"""Reads a split of a YOLO set: its images, and the label file of each."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from bench.data.assembly import Drawing, assemble
from bench.data.dataset import Dataset
from bench.data.fields import clean_name, number, written_path
from bench.data.files import IMAGE_SUFFIXES, file_key, files_in, folders_in
from bench.data.images import check_images, read_image_size
from bench.data.orientation import ExifOrientation, OrientationPolicy
from bench.data.parsing import head_of, read_lines
from bench.data.shapes import Box, polygon_box
from bench.data.splits import choose_split, split_kind, usual_splits
from bench.data.yolo_layout import Layout, label_folders, places_for
from bench.errors import BenchError, listing

_LARGEST_FRACTION = 2  # a box may stick out of the frame, but larger values are pixels
_LOOKS_LIKE_LABELS = re.compile(rb"\W*(\Z|\d[\d.]*([ \t]+[-+\d.eE]+){4})")
_Image = tuple[PurePosixPath, Path | None]  # as the set names it, and where it is


def read_yolo(layout: Layout, split: str | None, *, for_training: bool, exif_orientation: ExifOrientation) -> Dataset:
    # Ultralytics applies EXIF. Darknet and the labelling tools differ, and the format states no sizes as evidence.
    policy = OrientationPolicy(exif_orientation, tool_applies_exif=layout.source.suffix.lower() in (".yaml", ".yml"))
    split, notes = _choose_split(layout, split, for_training)
    images = dict(image for place in layout.splits[split] for image in _images(layout.root, place))
    if not images:
        raise BenchError(f"{listing(layout.splits[split])} holds no images, though {layout.source} leads there.")

    @cache
    def labels_for(folder: Path) -> list[dict[str, Path]]:
        return [_by_name(files_in(place, ".txt"), stems=True) for place in label_folders(folder)]

    drawings, unlabelled = [], 0
    for file_name, path in images.items():
        drawing = Drawing(file_name, read_image_size(path, policy) if path else None, path, orientation_policy=policy)
        if path and drawing.size:
            if labels := next(filter(None, (_look_up(files, path.stem) for files in labels_for(path.parent))), None):
                drawing.objects = _read_labels(labels, layout, drawing.size)
            unlabelled += labels is None
        drawings.append(drawing)
    if unlabelled:
        notes.append(f"Images with no label file are read as background: {unlabelled} of {len(drawings)}.")

    ids = {name: key for key, name in sorted(layout.names.items(), reverse=True)}
    dataset = assemble(layout.source, layout.root.name, split, drawings, ids, notes)
    if not all(drawing.size for drawing in drawings):
        check_images(dataset)  # boxes are fractions of their images, so not even scoring can do without one
    return replace(dataset, former_ids={key: name for key, name in layout.names.items() if key != ids[name]})


def _choose_split(layout: Layout, asked: str | None, for_training: bool) -> tuple[str, list[str]]:
    """Roboflow describes three splits, whichever of them it exports."""
    lost = listing(f"{name} ({path})" for name, path in layout.lost.items())
    wanted = asked and any(split_kind(name) == split_kind(asked) for name in layout.lost)
    if not layout.splits or (wanted and asked not in layout.splits):
        raise BenchError(f"{layout.source} leads to images that are neither there nor beside it: {lost}.")
    split = choose_split(
        layout.source, layout.splits, asked, usual_splits(for_training, layout.splits.keys() | layout.lost.keys())
    )
    return split, [f"{layout.source.name} names splits that were not found: {lost}."] if lost and not asked else []


def _by_name(files: list[Path], *, stems: bool = False) -> dict[str, Path]:
    exact = {clean_name(file.stem if stems else file.name): file for file in files}
    # No name holds a slash, so the keys that ignore case cannot collide with the exact ones.
    return exact | {f"/{file_key(name)}": file for name, file in exact.items()}


def _look_up(files: dict[str, Path], name: str) -> Path | None:
    return files.get(clean_name(name)) or files.get(f"/{file_key(name)}")


def _images(root: Path, place: Path) -> Iterator[_Image]:
    def relative(path: Path) -> PurePosixPath:
        return written_path(os.path.relpath(path, root) if path.is_relative_to(root) else str(path))

    if place.is_dir():
        yield from ((relative(path), path if found else None) for path, found in _images_below(place, set()))
        return

    @cache
    def candidates(folder: PurePosixPath) -> list[dict[str, Path]]:
        places = dict.fromkeys(each for base in (place.parent, root) for each in places_for(base, folder))
        return [_by_name(files) for each in places if (files := files_in(each, *IMAGE_SUFFIXES))]

    sources: dict[Path, PurePosixPath] = {}
    for written in map(written_path, filter(None, read_lines(place))):
        path = next(filter(None, (_look_up(files, written.name) for files in candidates(written.parent))), None)
        if path and sources.setdefault(path, written) != written:
            raise BenchError(f"{place} lists both {sources[path]} and {written}, and both lead to {path}.")
        yield relative(path) if path else written, path


def _images_below(folder: Path, seen: set[Path]) -> Iterator[tuple[Path, bool]]:
    """Each image with True, and with False each label file whose image is gone."""
    if folder.resolve() in seen:  # links can lead in a circle
        return
    seen.add(folder.resolve())
    images = files_in(folder, *IMAGE_SUFFIXES)
    yield from ((path, True) for path in images)
    stems = {file_key(path.stem) for path in images}
    # A labels/ folder inside may belong to an images/ folder beside it.
    places = [place for place in label_folders(folder) if images or place.parent != folder]
    for place in places if folder.name.lower() != "labels" else ():
        for file in files_in(place, ".txt"):
            if file_key(file.stem) not in stems and _LOOKS_LIKE_LABELS.match(head_of(file, 256)):
                yield file, False
    for inner in folders_in(folder):
        yield from _images_below(inner, seen)


def _read_labels(file: Path, layout: Layout, size: tuple[int, int]) -> list[tuple[str, Box, bool]]:
    objects = []
    for count, line in enumerate(read_lines(file), start=1):
        if not line or line.startswith("#"):
            continue
        where = f"{file}, line {count},"
        key, *values = (number(word, f"{where} has a value that") for word in line.split())
        if not key.is_integer() or int(key) not in layout.names:
            known = f"{min(layout.names)} to {max(layout.names)}"
            raise BenchError(f"{where} has class {key:g}, which {layout.source} does not name: it has {known}.")
        left, top, right, bottom = _box(values, layout.keypoint_values, where)
        box = left * size[0], top * size[1], right * size[0], bottom * size[1]
        objects.append((layout.names[int(key)], box, False))
    return objects


def _box(values: list[float], keypoint_values: int, where: str) -> Box:
    if len(values) == 4 + keypoint_values:
        values = values[:4]
    if len(values) != 4 and (keypoint_values or len(values) < 6 or len(values) % 2):
        rest = f"{keypoint_values} for its keypoints" if keypoint_values else "no score; or a polygon's x y pairs"
        raise BenchError(f"{where} has {len(values)} numbers after the class; expected x y width height, and {rest}.")
    if abs(largest := max(values, key=abs)) > _LARGEST_FRACTION:
        raise BenchError(f"{where} has the coordinate {largest:g}; expected fractions of the image, from 0 to 1.")
    if len(values) > 4:
        return polygon_box(values[::2], values[1::2])
    x, y, width, height = values
    if width < 0 or height < 0:
        raise BenchError(f"{where} has a negative width or height.")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
