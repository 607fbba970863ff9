"""Infers the pixel convention of a set of VOC XML files: tools that write the format disagree on it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import BoxOffset
from bench.errors import BenchError, listing

DEVKIT_OFFSET: BoxOffset = (-1, -1, 0, 0)
CONVENTION_TAG = "pixel_convention"
OFFSETS: dict[str, BoxOffset] = {"devkit": DEVKIT_OFFSET, "0-based": (0, 0, 0, 0), "1-based": (-1, -1, -1, -1)}
"""For each convention, what turns xmin, ymin, xmax, ymax into continuous pixels."""

_WRITER_CONVENTIONS = {"CVAT": "0-based", "Label Studio": "0-based", "Roboflow": "1-based"}
_READINGS = {
    "0-based": "0-based, so they are taken as they are",
    "1-based": "1-based and exclusive, so 1 is subtracted from all four",
}
# Boxes at the image's border start at 1 in the devkit's convention. Beside this many of those, a 0 is an outlier.
_ONES_PER_OUTLIER = 10


class FileEvidence(NamedTuple):
    declared_convention: str
    writer: str
    boxes: Sequence[Sequence[float]]


class Convention(NamedTuple):
    name: str
    reason: str = ""

    def get_notes(self) -> tuple[str, ...]:
        if self.name == "devkit":
            return ()
        override = f"<{CONVENTION_TAG}> in an XML file overrides that."
        return (f"The VOC coordinates are {_READINGS[self.name]}: {self.reason}. {override}",)


def collect_evidence(root: Element, boxes: Sequence[Sequence[float]]) -> FileEvidence:
    return FileEvidence(root.findtext(CONVENTION_TAG, "").strip(), _identify_writer(root), boxes)


def infer_convention(dataset_name: str, files: Sequence[FileEvidence]) -> Convention:
    """The convention of a whole set, from the files of all its splits."""
    if declared := sorted({file.declared_convention for file in files} - {""}):
        if len(declared) > 1 or declared[0] not in OFFSETS:
            raise BenchError(
                f"The XML files of {dataset_name} have <{CONVENTION_TAG}> {listing(map(repr, declared))}; "
                f"expected one of {', '.join(OFFSETS)}."
            )
        return Convention(declared[0], f"<{CONVENTION_TAG}> declares it")
    writer = next(iter(Counter(file.writer for file in files if file.boxes).most_common(1)), ("", 0))[0]
    by_writer = Convention(_WRITER_CONVENTIONS[writer], f"{writer} wrote the XML files") if writer else None
    if by_writer and by_writer.name == "0-based":
        return by_writer
    boxes = np.array([box for file in files for box in file.boxes], dtype=np.float64).reshape(-1, 4)
    by_values = infer_from_coordinates(boxes)
    return by_writer if by_writer and not _count_zero_origins(boxes) else by_values


def infer_from_coordinates(boxes: NDArray[np.float64]) -> Convention:
    if count := _count_zero_origins(boxes):
        return Convention("0-based", f"<xmin> or <ymin> is below 1 in {count} of {len(boxes)} boxes")
    if 2 * (boxes != boxes.round()).any(axis=1).sum() > len(boxes):
        return Convention("0-based", "most have decimals, which the devkit's pixel indices do not")
    return Convention("devkit")


def _count_zero_origins(boxes: NDArray[np.float64]) -> int:
    """The boxes that start before pixel 1, or 0 if they are outliers."""
    zero_count, one_count = (int(mask.any(axis=1).sum()) for mask in (boxes[:, :2] < 1, boxes[:, :2] == 1))
    return zero_count if one_count < _ONES_PER_OUTLIER * zero_count else 0


def _identify_writer(root: Element) -> str:
    """The tool whose constant fields the file has, or ''."""
    source = [root.findtext(f"source/{tag}", "").strip() for tag in ("database", "annotation", "image")]
    if source[0].lower().startswith("roboflow."):
        return "Roboflow"
    if root.findtext("owner/name", "").strip() == "Label Studio" or source[:2] == ["MyDatabase", "COCO2017"]:
        return "Label Studio"
    # labelImg also writes the database 'Unknown', but neither of the other two fields.
    if source == ["Unknown"] * 3 or root.find("object/attributes/attribute/value") is not None:
        return "CVAT"
    return ""
