"""Builds a Dataset from images and named boxes, for the formats that give no ids of their own."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from bench.data.dataset import Dataset, Sample
from bench.data.fields import sample_names
from bench.data.orientation import OrientationPolicy
from bench.data.shapes import Box, rotation_notes
from bench.errors import BenchError, listing


@dataclass
class Drawing:
    """What was drawn on one image."""

    file_name: PurePosixPath
    size: tuple[int, int] | None = None
    path: Path | None = None
    objects: list[tuple[str, Box, bool]] = field(default_factory=list)
    """Class name, box in pixels, and whether it is a crowd or difficult."""
    boxless: list[tuple[str, str]] = field(default_factory=list)
    """Class name and kind of each shape that gives no box, such as a point."""
    rotated: int = 0
    orientation_policy: OrientationPolicy = field(default_factory=OrientationPolicy)


def numbered(names: Iterable[str]) -> dict[str, int]:
    """Category ids 1..K in alphabetical order, as for VOC."""
    return {name: rank for rank, name in enumerate(sorted(set(names)), start=1)}


def assemble(
    source: Path, name: str, split: str, drawings: Sequence[Drawing], ids: Mapping[str, int], notes: Iterable[str] = ()
) -> Dataset:
    """The set, scored by COCO's rules. `ids` holds every class's category id, and `source` is named in messages."""
    written = [drawing.file_name for drawing in drawings]
    if repeated := [file_name for file_name, count in Counter(written).items() if count > 1]:
        raise BenchError(f"{source} annotates these images more than once: {listing(repeated)}. Keep one of each.")
    if not ids:
        raise BenchError(f"{source} has no boxes, and names no class that could have one.")
    classes = tuple(sorted(ids))
    label_of = {class_name: label for label, class_name in enumerate(classes)}
    samples = []
    for key, drawing in zip(sample_names(written, range(len(written))), drawings, strict=True):
        boxes = np.array([box for _, box, _ in drawing.objects], dtype=np.float64).reshape(-1, 4)
        if not np.isfinite(boxes).all():
            raise BenchError(f"{source} has a box on {drawing.file_name} that is too large to be a number.")
        labels = np.array([label_of[class_name] for class_name, _, _ in drawing.objects], dtype=np.int64)
        ignored = np.array([flag for _, _, flag in drawing.objects], dtype=bool)
        policy = drawing.orientation_policy
        samples.append(Sample(key, key, drawing.path, drawing.size, boxes, labels, ignored, orientation_policy=policy))
    samples.sort(key=lambda sample: sample.name)
    notes = (*notes, *rotation_notes(sum(drawing.rotated for drawing in drawings)), *_boxless_notes(source, drawings))
    return Dataset(name, split or None, classes, tuple(map(ids.__getitem__, classes)), (*samples,), "coco", notes=notes)


def _boxless_notes(source: Path, drawings: Sequence[Drawing]) -> list[str]:
    """A class drawn without boxes can be left out. Leaving out part of one would make right detections false."""
    boxed = {name for drawing in drawings for name, _, _ in drawing.objects}
    counts: Counter[tuple[str, str]] = Counter()
    for drawing in drawings:
        for name, kind in drawing.boxless:
            if name in boxed:
                raise BenchError(
                    f"{source}: on {drawing.file_name}, '{name}' is drawn as {kind}, which gives no box, though the "
                    "class has boxes. Draw it as a box, or give such shapes a label of their own."
                )
            counts[name, kind] += 1
    shown = listing(f"{name} ({count} {kind})" for (name, kind), count in sorted(counts.items()))
    return [f"Labels whose shapes give no box are left out: {shown}."] if counts else []
