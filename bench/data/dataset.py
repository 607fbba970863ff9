"""The one shape that every annotation format is read into."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.data.orientation import ExifOrientation, OrientationPolicy
from bench.errors import BenchError, suggest

type BoxOffset = tuple[float, float, float, float]

COCO_DETECTION_CAP = 100
MMDET_XML_OFFSET: BoxOffset = (-1, -1, -1, -1)


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its true boxes."""

    id: int | str
    """The COCO image id as the file gives it; in other formats, the name."""
    name: str
    """Unique, and the same however the set is ordered or numbered: the file's stem where that is unique."""
    path: Path | None
    """None if the image was not found: scoring needs no images."""
    size: tuple[int, int] | None
    """The annotated width and height."""
    boxes: NDArray[np.float64]
    """n x 4, xyxy, in continuous pixels from 0, unless `inclusive_pixels`."""
    labels: NDArray[np.int64]
    """Indices into `Dataset.classes`."""
    ignored: NDArray[np.bool_]
    """Crowd or difficult."""
    areas: NDArray[np.float64] | None = None
    """COCO's `area` of each object. None in other formats."""
    xml_boxes: NDArray[np.float64] | None = None
    """The coordinates as VOC XML states them. None in other formats."""
    inclusive_pixels: bool = False
    """True if a box's width is x2 - x1 + 1, for true boxes and detections alike."""
    orientation_policy: OrientationPolicy = field(default_factory=OrientationPolicy)

    def select_objects(self, mask: NDArray[np.bool_]) -> "Sample":
        return replace(
            self,
            boxes=self.boxes[mask],
            labels=self.labels[mask],
            ignored=self.ignored[mask],
            areas=None if self.areas is None else self.areas[mask],
            xml_boxes=None if self.xml_boxes is None else self.xml_boxes[mask],
        )

    def with_mmdet_voc_boxes(self) -> "Sample":
        if self.xml_boxes is None:
            return self
        return replace(self, boxes=self.xml_boxes + MMDET_XML_OFFSET, inclusive_pixels=True)


class Boxes(NamedTuple):
    """One image's detections: xyxy boxes, scores, and indices into `Dataset.classes`."""

    boxes: NDArray[np.floating]
    scores: NDArray[np.floating]
    labels: NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class Dataset:
    """One split of a detection set. Classes are in alphabetical order, and samples in order of id."""

    name: str
    split: str | None
    classes: tuple[str, ...]
    category_ids: tuple[int | str, ...]
    """The id that the annotation file gives each class; where it gives none, 1..K."""
    samples: tuple[Sample, ...]
    metric: Literal["coco", "voc07", "voc"]
    former_ids: Mapping[int | str, str | None] = field(default_factory=dict)
    """Category ids that a detections file may still use: the class that each merged into, or None if left out."""
    notes: tuple[str, ...] = ()
    """What the reader left out or converted, for the user to see."""
    xml_offset: BoxOffset | None = None
    """What turns this set's VOC XML coordinates into continuous pixels. None in other formats."""
    declares_category_ids: bool = True
    """False if the format has class names only, so that `category_ids` are this package's own."""
    split_samples: tuple[Sample, ...] = field(default=(), repr=False)
    """All samples of the split, if `limited` has left some out."""

    @property
    def labelled(self) -> bool:
        """False for a set such as COCO test-dev, which has no true box."""
        return any(len(sample.labels) for sample in self.samples)

    @property
    def inclusive_pixels(self) -> bool:
        return bool(self.samples) and self.samples[0].inclusive_pixels

    @cached_property
    def max_objects_per_image(self) -> int:
        """Over the whole split, crowd and difficult objects included."""
        return max((len(sample.labels) for sample in self.split_samples or self.samples), default=0)

    @cached_property
    def detection_cap(self) -> int:
        """The detections that COCO's metric counts per image and class: 100, or the split's most objects of a class."""
        dense = (sample for sample in self.split_samples or self.samples if len(sample.labels) > COCO_DETECTION_CAP)
        return max([COCO_DETECTION_CAP, *(int(np.bincount(sample.labels).max()) for sample in dense)])

    @cached_property
    def score_changes(self) -> tuple[str, ...]:
        """The changes since protocol version 1 that move a score on this dataset.

        The first access reads the headers of the images. It is valid at any time, before `check_images` too; an
        image that is missing or of ambiguous orientation counts as unchanged.
        """
        changes = {
            "voc-pixels": self.xml_offset is not None and not self.inclusive_pixels,
            "detection-cap": self.metric == "coco" and self.detection_cap > COCO_DETECTION_CAP,
            "exif-orientation": any(
                sample.path and sample.orientation_policy.ignores_unconfirmed_tag(sample.path, sample.size)
                for sample in self.samples
            ),
        }
        return tuple(name for name, applies in changes.items() if applies)

    @property
    def export_offset(self) -> BoxOffset:
        """What to add to a box in this dataset's frame to get continuous pixels."""
        if self.xml_offset is None or not self.inclusive_pixels:
            return 0.0, 0.0, 0.0, 0.0
        x1, y1, x2, y2 = np.subtract(self.xml_offset, MMDET_XML_OFFSET, dtype=np.float64).tolist()
        return x1, y1, x2, y2

    def with_mmdet_voc_boxes(self) -> "Dataset":
        """VOC XML as mmdet reads and scores it: all four coordinates less 1, and inclusive pixels. Else unchanged."""
        if self.xml_offset is None or self.inclusive_pixels:
            return self
        return replace(self, samples=tuple(sample.with_mmdet_voc_boxes() for sample in self.samples))

    def with_orientation_policy(self, setting: ExifOrientation, *, tool_applies_exif: bool = False) -> "Dataset":
        """For a format that states its images' sizes, which are then evidence of what its tool did."""
        sizes = [(sample.path, sample.size) for sample in self.samples if sample.path and sample.size]
        policy = OrientationPolicy(setting, tool_applies_exif, sizes)
        return replace(self, samples=tuple(replace(sample, orientation_policy=policy) for sample in self.samples))

    def limited(self, count: int | None, seed: int) -> "Dataset":
        """A seeded sample of `count` images, in their order. Smaller samples are nested in larger ones."""
        if count is None or count >= len(self.samples):
            return self
        if count < 1:
            raise BenchError(f"The limit must be at least 1 image, not {count}.")

        def lot(name: str) -> bytes:
            return hashlib.sha256(json.dumps([int(seed), name]).encode()).digest()

        chosen = set(sorted((sample.name for sample in self.samples), key=lot)[:count])
        samples = tuple(sample for sample in self.samples if sample.name in chosen)
        return replace(self, samples=samples, split_samples=self.split_samples or self.samples)

    def regrouped(self, names: Mapping[str, str | None]) -> "Dataset":
        """The set with classes renamed, or dropped for None. Classes that end with one name merge."""
        for name in names:
            if name not in self.classes:
                raise BenchError(f"{self.name} has no class '{name}'. {suggest(name, self.classes)}")
        if not names:
            return self
        targets = [names.get(name, name) for name in self.classes]
        classes = tuple(sorted({name for name in targets if name is not None}))
        table = np.array([-1 if name is None else classes.index(name) for name in targets], dtype=np.int64)

        def relabel(sample: Sample) -> Sample:
            labels = table[sample.labels]
            return replace(sample, labels=labels).select_objects(labels >= 0)

        ids = tuple(self.category_ids[targets.index(name)] for name in classes)
        former = {key: name and names.get(name, name) for key, name in self.former_ids.items()}
        former |= {key: name for key, name in zip(self.category_ids, targets, strict=True) if key not in ids}
        return replace(
            self,
            classes=classes,
            category_ids=ids,
            former_ids=former,
            samples=tuple(map(relabel, self.samples)),
            split_samples=tuple(map(relabel, self.split_samples)),
        )

    def box_counts(self) -> dict[str, int]:
        """The number of true boxes of each class, crowd and difficult ones aside."""
        labels = np.concatenate([np.zeros(0, np.int64), *(sample.labels[~sample.ignored] for sample in self.samples)])
        return dict(zip(self.classes, np.bincount(labels, minlength=len(self.classes)).tolist(), strict=True))

    def annotations_sha256(self) -> str:
        """A hash of image names, boxes, class names and flags, which ids, paths and the file's order do not change."""
        digest = hashlib.sha256()
        for sample in sorted(self.samples, key=lambda sample: sample.name):
            names = [self.classes[label] for label in sample.labels.tolist()]
            # Both views of VOC XML hash mmdet's boxes. Adding zero turns -0.0 into 0.0.
            boxes = sample.with_mmdet_voc_boxes().boxes + 0.0
            rows = sorted(zip(names, boxes.tolist(), sample.ignored.tolist(), strict=True))
            digest.update(json.dumps([sample.name, rows]).encode())
        return digest.hexdigest()
