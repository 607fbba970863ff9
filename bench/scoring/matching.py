"""Decides which detections are true at each IoU threshold, for all images and classes at once."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)

_PAIRS_AT_ONCE = 1 << 16

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]


class Truth(NamedTuple):
    """True boxes, sorted by group: an image and a class."""

    groups: Ints
    boxes: Floats
    ignored: Flags
    inclusive_pixels: bool
    """As `Sample.inclusive_pixels`."""


class Pairs(NamedTuple):
    """A detection, a true box of its group, and their IoU."""

    detections: Ints
    targets: Ints
    ious: Floats


class Matches(NamedTuple):
    """The detections that overlap some true box enough to matter. All others are false at every threshold."""

    rows: Ints
    """Ascending indices into the detections."""
    true: Flags
    """Rows x thresholds."""
    ignored: Flags
    """Rows x thresholds: neither true nor false."""
    targets: Ints
    """The box that each row found, where it is true at the lowest threshold."""


def match_coco(truth: Truth, groups: Ints, pairs: Pairs, other_boxes: Flags, other_detections: Flags) -> Matches:
    """In order of rank, each detection takes the free box that it overlaps most; failing that, one that excuses it.

    Within a group, detections must come best first. The two masks flag what lies outside the size being scored.
    """
    detections, targets, ious = pairs
    rows, row = np.unique(detections, return_inverse=True)
    excuses = (truth.ignored | other_boxes)[targets]
    torn = np.flatnonzero(np.bincount(row)[row] > 1)
    # Of equal overlaps, pycocotools takes the last.
    torn = torn[np.lexsort((-targets[torn], -ious[torn], excuses[torn], row[torn]))]
    preference = np.zeros_like(row)
    preference[torn] = rank_in_group(row[torn])

    # Groups share no boxes, so the n-th detections of all groups try their m-th choices in one step.
    steps = rank_in_group(groups[rows])[row] * (preference.max(initial=0) + 1) + preference
    order = stable_order(steps)
    won = np.zeros(len(row), np.uint16)  # these masks have a bit for each threshold
    for bit, threshold in enumerate(IOU_THRESHOLDS):
        won |= (ious >= threshold).astype(np.uint16) << bit
    served, true, taken = (np.zeros(count, np.uint16) for count in (len(rows), len(rows), len(truth.groups)))
    for step in np.split(order, _run_starts(steps[order]))[1:]:
        chooser, box = row[step], targets[step]
        won[step] = free = won[step] & ~served[chooser] & ~taken[box]
        served[chooser] |= free
        true[chooser] |= free * ~excuses[step]
        taken[box] |= free * ~truth.ignored[box]  # a crowd is never used up
    took, at_lowest = np.full(len(rows), -1), np.flatnonzero(won & 1)
    took[row[at_lowest]] = targets[at_lowest]
    ignored = np.where(other_detections[rows], ~true, served & ~true)
    return Matches(rows, _unpacked(true), _unpacked(ignored), took)


def _unpacked(masks: NDArray[np.uint16]) -> Flags:
    return np.array([masks & (1 << bit) != 0 for bit in range(len(IOU_THRESHOLDS))]).T


def match_voc(truth: Truth, groups: Ints, pairs: Pairs, other_boxes: Flags, other_detections: Flags) -> Matches:
    """Each detection claims the box that it overlaps most, free or not, and the best-ranked claim is true.

    The arguments are as for `match_coco`. Within a group, regular boxes must come before difficult ones.
    """
    detections, targets, ious = pairs
    order = np.lexsort((targets, -ious, detections))
    best = order[_run_starts(detections[order])]
    rows, targets = detections[best], targets[best]
    close = ious[best, None] >= IOU_THRESHOLDS.astype(np.float32)
    ignored = np.where(close, (truth.ignored | other_boxes)[targets, None], other_detections[rows, None])
    true = np.zeros_like(close)
    for threshold, claiming in enumerate((close & ~ignored).T):
        claims = np.flatnonzero(claiming)
        true[claims[np.unique(targets[claims], return_index=True)[1]], threshold] = True
    return Matches(rows, true, ignored, targets)


def stable_order(values: Ints) -> Ints:
    """Sorts non-negative values. In a type of up to 16 bits they get NumPy's radix sort."""
    return np.argsort(values.astype(np.min_scalar_type(values.max(initial=0))), kind="stable")


def rank_in_group(groups: Ints) -> Ints:
    """How many earlier entries have the same value."""
    order = np.argsort(groups, kind="stable")
    starts = _run_starts(groups[order])
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.repeat(starts, np.diff(starts, append=len(groups)))
    return ranks


def _run_starts(values: Ints) -> Ints:
    """Where each run of equal, non-negative values begins."""
    return np.flatnonzero(np.diff(values, prepend=-1))


def close_pairs(truth: Truth, groups: Ints, boxes: Floats, metric: str, least: float = IOU_THRESHOLDS[0]) -> Pairs:
    """The pairs within a group whose IoU, by the metric's own rule, reaches `least`."""
    iou = _coco_iou if metric == "coco" else partial(_voc_iou, edge=int(truth.inclusive_pixels))
    firsts = np.searchsorted(truth.groups, groups)
    paired = np.flatnonzero((firsts < len(truth.groups)) & (np.append(truth.groups, 0)[firsts] == groups))
    ends = np.searchsorted(truth.groups, truth.groups, side="right")
    counts = np.append(ends, 0)[firsts] - firsts
    # In pieces, because crowded images have very many pairs, and few that are close.
    pieces = np.split(paired, _run_starts(counts[paired].cumsum() // _PAIRS_AT_ONCE)[1:])
    found = []
    for piece in pieces:
        sizes = counts[piece]
        detections = np.repeat(piece, sizes)
        targets = np.arange(len(detections)) + np.repeat(firsts[piece] - (sizes.cumsum() - sizes), sizes)
        with np.errstate(all="ignore"):  # an empty or non-finite box gives NaN, which matches nothing
            ious = iou(boxes.take(detections, axis=0).T, truth.boxes.take(targets, axis=0).T, truth.ignored[targets])
        close = ious >= least
        found.append((detections[close], targets[close], ious[close]))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def _areas(a: Floats, b: Floats, edge: int) -> tuple[Floats, Floats, Floats]:
    """The areas of `a`, of `b` and of their overlap, for 4 x n boxes. `edge` is 1 where the last pixel counts."""
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]) + edge, 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]) + edge, 0)
    return (a[2] - a[0] + edge) * (a[3] - a[1] + edge), (b[2] - b[0] + edge) * (b[3] - b[1] + edge), width * height


def _coco_iou(found: Floats, true: Floats, crowd: Flags) -> Floats:
    found_area, true_area, overlap = _areas(found, true, edge=0)
    return overlap / np.where(crowd, found_area, found_area + true_area - overlap)


def _voc_iou(found: Floats, true: Floats, difficult: Flags, edge: int) -> Floats:
    # In float32, as mmdet: the precision decides pairs that lie on a threshold.
    found_area, true_area, overlap = _areas(found.astype(np.float32), true.astype(np.float32), edge)
    return overlap / np.maximum(found_area + true_area - overlap, np.float32(1e-6))
