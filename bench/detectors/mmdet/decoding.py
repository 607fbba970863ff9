"""mmdet's post-processing for its common one-stage heads, on a whole batch at once.

mmdet waits for the device several times for each level of each image. This waits twice for a batch.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from mmdet.models.dense_heads import ATSSHead, GFLHead, RetinaHead
from mmdet.models.detectors import SingleStageDetector
from mmdet.models.task_modules import AnchorGenerator, DeltaXYWHBBoxCoder, DistancePointBBoxCoder
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import nms

from bench.detectors.contract import Detections, mark_non_finite
from bench.detectors.mmdet.gflv2 import GFLV2Head, GFocalHead

# Heads whose forward pass is the same in training and in testing. FCOS's, for one, is not.
PLAIN_HEADS = (ATSSHead, GFLHead, GFLV2Head, GFocalHead, RetinaHead)
_LARGEST_LOG_RATIO = math.log(1000 / 16)  # of a box's side to its anchor's


def can_decode(model: Any) -> bool:
    """Whether `decode` gives this model's detections. Any setting that it does not reproduce is left to mmdet."""
    head: Any = getattr(model, "bbox_head", None)
    if type(head) not in PLAIN_HEADS or type(model).predict is not SingleStageDetector.predict:
        return False
    coder, settings = head.bbox_coder, head.test_cfg or {}
    suppression = {"type": "nms", **(settings.get("nms") or {})}
    return bool(
        type(head.prior_generator) is AnchorGenerator
        and type(coder) is (DistancePointBBoxCoder if isinstance(head, GFLHead) else DeltaXYWHBBoxCoder)
        and coder.clip_border
        and not (getattr(coder, "add_ctr_clamp", False) or coder.use_box_type or head.prior_generator.use_box_type)
        and head.use_sigmoid_cls
        and not getattr(head.loss_cls, "custom_cls_channels", False)
        and suppression.keys() == {"type", "iou_threshold"}
        and suppression["type"] == "nms"
        and settings.get("score_thr") is not None
        and all((settings.get(name) or 0) > 0 for name in ("nms_pre", "max_per_img"))
    )


def decode(head: Any, outputs: Sequence[Sequence[Tensor]], image_shape: tuple[int, int]) -> list[Detections]:
    """`outputs` are the head's: class logits, box predictions and, for ATSS, centreness; each level by level."""
    settings = head.test_cfg
    sizes = tuple(level.shape[2:] for level in outputs[0])
    anchors, levels, ends = _anchors(head.prior_generator, sizes, outputs[0][0].device)
    logits, predictions, *centreness = (
        torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in kind], 1).view(len(kind[0]), ends[-1], -1)
        for kind in outputs
    )
    finite = torch.stack([output.sum((1, 2)) for output in (logits, predictions, *centreness)]).isfinite().all(0)
    if type(head) is GFLV2Head:
        logits = logits[..., :-1]
    factors = centreness[0].sigmoid() if centreness else torch.ones_like(logits[..., :1])

    # A level's best pairs of anchor and class lie among as many of its best anchors. Early mmdet 2 kept those whole.
    best, whole = logits.amax(2).sigmoid(), settings.get("nms_pre_cells")
    chosen = _best_of_each_level(best * factors[..., 0] if whole else best, ends, whole or settings["nms_pre"])
    batch = torch.arange(len(chosen), device=chosen.device)[:, None]
    logits, predictions, factors = (each[batch, chosen] for each in (logits, predictions, factors))
    boxes = _boxes(head, anchors[chosen], predictions, image_shape)

    scores = logits.sigmoid()
    images, places, labels = (scores > settings["score_thr"]).nonzero().T
    groups, scores = images * len(ends) + levels[chosen[images, places]], scores[images, places, labels]
    order = _by_group_then_score(groups, scores)
    groups, scores, images, places, labels = (each[order] for each in (groups, scores, images, places, labels))
    usable = torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups) < settings["nms_pre"]
    boxes, scores = boxes[images, places], scores * factors[images, places, 0]
    if settings.get("min_bbox_size", -1) >= 0:
        usable &= (boxes[:, 2:] - boxes[:, :2] > settings["min_bbox_size"]).all(1)

    owners = images.masked_fill(~usable, len(logits))
    order = _by_group_then_score(owners, scores)
    found = Detections(boxes[order], scores[order], labels[order])
    return _suppressed(head, found, owners[order], finite)


def _suppressed(head: Any, found: Detections, owners: Tensor, finite: Tensor) -> list[Detections]:
    """On the host, where NMS can stop at the cap. torchvision's on a GPU would wait once for each image."""
    images = len(finite)
    packed = torch.cat([finite, torch.column_stack([found.boxes, found.labels, owners]).flatten()]).cpu()  # one copy
    table = packed[images:].view(-1, 6).numpy()
    kept = []
    for start, end in pairwise(np.searchsorted(table[:, 5], np.arange(images + 1))):
        rows = start + _survivors(table[start:end, :4], table[start:end, 4], head.test_cfg)
        kept.append(rows[table[rows, 4] < head.num_classes])  # GFocalHead's spare class counts towards the cap
    indices = torch.from_numpy(np.concatenate(kept)).to(owners.device, non_blocking=True)
    columns = (column[indices].split([len(rows) for rows in kept]) for column in found)
    return mark_non_finite(list(map(Detections, *columns)), packed[:images].bool())


def _survivors(boxes: NDArray[np.float32], labels: NDArray[np.float32], settings: Any) -> NDArray[np.int64]:
    """Of boxes in order of score. Whether one survives does not depend on those after it, so few need be looked at."""
    apart = torch.from_numpy(boxes + labels[:, None] * (boxes.max(initial=0) + np.float32(1)))  # rounded as in mmcv
    cap = settings["max_per_img"]
    count = 4 * cap
    while True:
        first = apart[:count]
        ranks = torch.arange(len(first), 0, -1, dtype=first.dtype)
        kept: NDArray[np.int64] = nms(first, ranks, settings["nms"]["iou_threshold"]).numpy()
        if len(kept) >= cap or count >= len(apart):
            return kept[:cap]
        count *= 4


def _best_of_each_level(scores: Tensor, ends: Sequence[int], count: int) -> Tensor:
    """Their indices, in order, so that of equal scores the first is later taken. mmdet leaves that to chance."""
    spans = pairwise((0, *ends))
    best = [
        start + scores[:, start:end].argsort(dim=1, descending=True, stable=True)[:, :count] for start, end in spans
    ]
    return torch.cat(best, 1).sort().values


def _by_group_then_score(groups: Tensor, scores: Tensor) -> Tensor:
    order = scores.argsort(descending=True, stable=True)
    return order[groups[order].argsort(stable=True)]


def _boxes(head: Any, anchors: Tensor, predictions: Tensor, image_shape: tuple[int, int]) -> Tensor:
    centres, sides, strides = anchors.split(2, -1)
    if isinstance(head, GFLHead):
        distances = head.integral(predictions).view(*predictions.shape[:2], 4) * strides
        boxes = torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)
    else:  # mmdet's coder copies its constants to the device on each call
        scaled = zip(predictions.unbind(-1), head.bbox_coder.stds, head.bbox_coder.means, strict=True)
        shifts, logs = torch.stack([delta * std + mean for delta, std, mean in scaled], -1).split(2, -1)
        centres, halves = (
            centres + sides * shifts,
            sides * logs.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO).exp() / 2,
        )
        boxes = torch.cat([centres - halves, centres + halves], -1)
    boxes[..., 0::2].clamp_(0, image_shape[1])
    boxes[..., 1::2].clamp_(0, image_shape[0])
    return boxes


@lru_cache(maxsize=8)
def _anchors(
    generator: Any, sizes: tuple[torch.Size, ...], device: torch.device
) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """Each anchor's centre, sides and stride; its level; and where each level ends."""
    grids = generator.grid_priors(sizes, device=device)
    low, high = torch.cat(grids).split(2, 1)
    strides = [torch.full_like(grid[:, :1], across) for grid, (across, _) in zip(grids, generator.strides, strict=True)]
    levels = [torch.full((len(grid),), level, device=device) for level, grid in enumerate(grids)]
    anchors = torch.cat([(low + high) / 2, high - low, torch.cat(strides)], 1)
    return anchors, torch.cat(levels), tuple(accumulate(map(len, grids)))
