"""COCO's three object sizes."""

import numpy as np

from bench.data.dataset import Dataset
from bench.scoring.matching import Flags, Floats

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def compute_box_areas(boxes: Floats, inclusive_pixels: bool) -> Floats:
    edge = int(inclusive_pixels)
    with np.errstate(invalid="ignore"):
        return (boxes[:, 2] - boxes[:, 0] + edge) * (boxes[:, 3] - boxes[:, 1] + edge)


def get_object_areas(dataset: Dataset) -> Floats:
    """The area of every true object, in the samples' order: COCO's `area`, else that of its box."""
    return np.concatenate(
        [
            compute_box_areas(sample.boxes, sample.inclusive_pixels) if sample.areas is None else sample.areas
            for sample in dataset.samples
        ]
    )


def outside_sizes(areas: Floats, metric: str) -> Flags:
    """Sizes x areas. On a border, pycocotools gives an object both sizes, and mmdet's VOC scorer the larger."""
    above = np.greater if metric == "coco" else np.greater_equal
    return np.array([(areas < least) | above(areas, most) for least, most in SIZES.values()])


def count_sizes(dataset: Dataset) -> dict[str, int]:
    """The number of true boxes of each size, crowd and difficult ones aside."""
    areas = get_object_areas(dataset)[~np.concatenate([sample.ignored for sample in dataset.samples])]
    return dict(zip(SIZES, (~outside_sizes(areas, dataset.metric)).sum(axis=1).tolist(), strict=True))
