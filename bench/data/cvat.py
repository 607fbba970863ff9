"""Reads CVAT's own export, "CVAT for images 1.1"."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from bench.data.assembly import Drawing, assemble, numbered
from bench.data.coco_layout import find_images
from bench.data.dataset import Dataset
from bench.data.fields import class_name, flag, image_size, number, written_path
from bench.data.orientation import ExifOrientation
from bench.data.parsing import read_xml, xml_root_tag
from bench.data.shapes import Box, ellipse_box, polygon_box, rotated_box
from bench.data.splits import choose_split, usual_splits
from bench.errors import BenchError

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_LABEL_TYPES_WITH_AREA = ("", "any", "bbox", "rectangle", "polygon", "ellipse", "mask")
_IGNORING_ATTRIBUTES = ("is_crowd", "iscrowd", "difficult")
_EXIF_SUPPORT_DATE = "2022-05"  # CVAT applies EXIF orientation in tasks created with version 2.1 or later


def is_cvat(file: Path) -> bool:
    return xml_root_tag(file) == "annotations"


def read_cvat(
    file: Path, root: Path, file_split: str, split: str | None, *, for_training: bool, exif_orientation: ExifOrientation
) -> Dataset:
    """One subset of `file`. Where it has none, its images are the split `file_split`."""
    content = read_xml(file)
    if content.find("track") is not None:
        raise BenchError(f"{file} holds video tracks. Export it as 'CVAT for images 1.1', which splits them by frame.")
    subsets: defaultdict[str, list[Drawing]] = defaultdict(list)
    for image in content.iterfind("image"):
        subsets[image.get("subset", "").strip() or file_split].append(_drawing(file, image))
    if not subsets:
        raise BenchError(f"{file} lists no <image>. Export it as 'CVAT for images 1.1'.")
    split = choose_split(file, subsets, split, usual_splits(for_training, subsets))
    drawings = subsets[split]
    for drawing, path in zip(drawings, find_images(file, root, [d.file_name for d in drawings], split), strict=True):
        drawing.path = path

    everything = [drawing for subset in subsets.values() for drawing in subset]
    declared = {
        class_name(label.findtext("name", ""))
        for label in content.iterfind("meta/*/labels/label")
        if label.findtext("type", "").strip() in _LABEL_TYPES_WITH_AREA
    }
    declared -= {"", *(name for drawing in everything for name, _ in drawing.boxless)}
    classes = declared | {name for drawing in everything for name, _, _ in drawing.objects}
    dataset = replace(assemble(file, root.name, split, drawings, numbered(classes)), declares_category_ids=False)
    is_recent = all(date.text.strip() >= _EXIF_SUPPORT_DATE for date in content.iterfind("meta//created") if date.text)
    return dataset.with_orientation_policy(exif_orientation, tool_applies_exif=is_recent)


def _drawing(file: Path, image: Element) -> Drawing:
    if not (file_name := image.get("name", "").strip()):
        raise BenchError(f"{file} has an <image> with no name.")
    size = image_size(image.get("width"), image.get("height"), f"{file}: image {file_name!r}")
    drawing = Drawing(written_path(file_name), size)
    groups: defaultdict[tuple[str, str | int], list[tuple[str, Box, bool]]] = defaultdict(list)
    for count, shape in enumerate(image, start=1):
        where = f"{file}: image {file_name!r}, shape {count}"
        if shape.tag == "tag":  # a label for the whole image
            continue
        if not (name := class_name(shape.get("label", ""))):
            raise BenchError(f"{where} has no label.")
        if shape.tag not in _WITH_AREA:
            drawing.boxless.append((name, shape.tag))
            continue
        degrees = number(shape.get("rotation") or 0, f"{where}: rotation")
        drawing.rotated += shape.tag == "box" and degrees % 360 != 0
        ignored = any(
            flag(attribute.text, f"{where}: {attribute.get('name')}")
            for attribute in shape.iterfind("attribute")
            if attribute.get("name") in _IGNORING_ATTRIBUTES
        )
        group = shape.get("group_id", "").strip().lstrip("0") or count
        groups[name, group].append((shape.tag, _box(shape, degrees, where), ignored))
    for (name, _), parts in groups.items():
        drawing.objects += [(name, box, ignored) for box, ignored in _objects(parts)]
    return drawing


def _objects(parts: list[tuple[str, Box, bool]]) -> list[tuple[Box, bool]]:
    """Grouped outlines of one label are pieces of one object, or of the boxes grouped with them."""
    if boxes := [(box, ignored) for kind, box, ignored in parts if kind == "box"]:
        return boxes
    xs, ys = ([value for _, box, _ in parts for value in box[axis::2]] for axis in (0, 1))
    return [(polygon_box(xs, ys), any(ignored for _, _, ignored in parts))]


def _box(shape: Element, degrees: float, where: str) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key, ""), f"{where}: {key}") for key in keys]

    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.get("points", "").strip("; ").split(";")]
        if len(points) < 3 or any(len(point) != 2 for point in points):
            raise BenchError(f"{where} should have three or more points, written as x,y;x,y;x,y.")
        xs, ys = ([number(point[axis], f"{where}: a point") for point in points] for axis in (0, 1))
        return polygon_box(xs, ys)
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        return ellipse_box(x, y, x_radius, y_radius, degrees)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        box = [left, top, left + width, top + height]
    else:
        box = numbers("xtl", "ytl", "xbr", "ybr")
    if box[2] < box[0] or box[3] < box[1]:
        raise BenchError(f"{where} ends before it starts: its corners are {box}.")
    return rotated_box(box, degrees)
