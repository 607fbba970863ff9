"""Writes a set's annotations for PNG copies of its images, in a format that is scored by the same rules."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import Dataset, Sample
from bench.data.files import file_key
from bench.data.voc_conventions import CONVENTION_TAG, OFFSETS, infer_from_coordinates

_Size = tuple[int, int]


def image_files(dataset: Dataset) -> list[Path]:
    """Where each sample's copy goes: under its own name, if that is safe and unique on every file system."""
    folder, taken, files = Path("images" if dataset.metric == "coco" else "JPEGImages"), set(), []
    for sample in dataset.samples:
        stem = plain = _safe(sample.name)
        count = 1
        while file_key(stem) in taken:
            stem = f"{plain}-{(count := count + 1)}"
        taken.add(file_key(stem))
        files.append(folder / f"{stem}.png")
    return files


def annotation_files(dataset: Dataset, sizes: Sequence[_Size]) -> dict[Path, bytes]:
    """The content of each annotation file, under its path in the copy's folder."""
    images = list(zip(dataset.samples, image_files(dataset), sizes, strict=True))
    split = dataset.split and _safe(dataset.split)
    if dataset.metric == "coco":
        name = f"instances_{split}.json" if split else "instances.json"
        return {Path("annotations", name): json.dumps(_coco(dataset, images)).encode()}
    listed = "".join(f"{file.stem}\n" for _, file, _ in images).encode()
    files = {Path("ImageSets/Main", f"{split or 'test'}.txt"): listed}
    convention = _get_convention_to_declare(dataset)
    for sample, file, size in images:
        files[Path("Annotations", f"{file.stem}.xml")] = _voc(dataset, sample, file, size, convention)
    return files


def _get_xml_boxes(sample: Sample) -> NDArray[np.float64]:
    assert sample.xml_boxes is not None  # only VOC XML is scored by VOC's metrics
    return sample.xml_boxes


def _get_convention_to_declare(dataset: Dataset) -> str | None:
    """The copy keeps the coordinates, but not the evidence for their convention. None if it needs no declaration."""
    name = next(name for name, offset in OFFSETS.items() if offset == dataset.xml_offset)
    inferred = infer_from_coordinates(np.concatenate([*map(_get_xml_boxes, dataset.samples)]))
    return None if name == inferred.name == "devkit" else name


def _safe(name: str) -> str:
    return re.sub(r'^\.|[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", name) or "_"


def _coco(dataset: Dataset, images: list[tuple[Sample, Path, _Size]]) -> dict[str, Any]:
    annotations: list[dict[str, Any]] = []
    for sample in dataset.samples:
        for index, (x, y, x2, y2) in enumerate(sample.boxes.tolist()):
            annotations.append(
                {
                    "id": len(annotations) + 1,  # pycocotools misses an id of 0
                    "image_id": sample.id,
                    "category_id": dataset.category_ids[sample.labels[index]],
                    "bbox": [x, y, x2 - x, y2 - y],
                    "area": (x2 - x) * (y2 - y) if sample.areas is None else float(sample.areas[index]),
                    "iscrowd": int(sample.ignored[index]),
                }
            )
    categories = sorted(zip(dataset.category_ids, dataset.classes, strict=True), key=lambda c: (type(c[0]) is str, c))
    return {
        "info": {"description": f"A copy of {dataset.name}, whose credit and terms apply."},
        "licenses": [],
        "images": [{"id": s.id, "file_name": file.name, "width": w, "height": h} for s, file, (w, h) in images],
        "categories": [{"id": key, "name": name} for key, name in categories],
        "annotations": annotations,
    }


def _voc(dataset: Dataset, sample: Sample, file: Path, size: _Size, convention: str | None) -> bytes:
    root = Element("annotation")
    # <folder> carries VOC2007's metric over to the copy.
    _add(root, folder="VOC2007" if dataset.metric == "voc07" else "", filename=file.name)
    if convention:
        SubElement(root, CONVENTION_TAG).text = convention
    _add(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for box, label, ignored in zip(_get_xml_boxes(sample).tolist(), sample.labels, sample.ignored, strict=True):
        _add(element := SubElement(root, "object"), name=dataset.classes[label], difficult=int(ignored))
        xmin, ymin, xmax, ymax = (int(value) if value.is_integer() else value for value in box)
        _add(SubElement(element, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
    indent(root)
    return tostring(root, encoding="unicode").encode()


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
