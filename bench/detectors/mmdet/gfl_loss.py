"""The loss of mmdet's GFL head, in tensors whose shapes are known beforehand.

mmdet's own waits for the device some hundreds of times in a step, to learn which anchors are positive. Here every
candidate anchor of every box is carried through, and those that are not positive weigh nothing.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from mmdet.models.dense_heads import GFLHead
from mmdet.models.losses import DistributionFocalLoss, GIoULoss, QualityFocalLoss
from mmdet.models.task_modules import AnchorGenerator, ATSSAssigner, BboxOverlaps2D, PseudoSampler
from mmdet.models.task_modules.coders import DistancePointBBoxCoder
from mmdet.utils import reduce_mean
from torch import Tensor
from torch.nn import functional

from bench.detectors.contract import Targets
from bench.detectors.mmdet.gflv2 import GFLV2Head, GFocalHead

_IOU_EPS = 1e-6
_INSIDE_BY = 0.01


def has_plain_gfl_loss(head: Any) -> bool:
    """Whether `gfl_losses` gives what this head's own loss does."""
    if type(head) not in (GFLHead, GFLV2Head, GFocalHead) or not head.train_cfg:
        return False
    losses, assigner = (head.loss_cls, head.loss_bbox, head.loss_dfl), head.assigner
    parts = (*losses, head.prior_generator, head.bbox_coder, head.sampler, assigner)
    kinds = (QualityFocalLoss, GIoULoss, DistributionFocalLoss, AnchorGenerator, DistancePointBBoxCoder, PseudoSampler)
    return (
        tuple(map(type, parts)) == (*kinds, ATSSAssigner)
        and all(loss.reduction == "mean" for loss in losses)
        and not head.loss_cls.activated
        and head.loss_bbox.eps == _IOU_EPS
        and assigner.alpha is None
        and type(assigner.iou_calculator) is BboxOverlaps2D
        and assigner.iou_calculator.dtype is None
        and head.train_cfg["allowed_border"] < 0
        and head.train_cfg["pos_weight"] <= 0
        and set(head.prior_generator.num_base_priors) == {1}
        and all(across == down for across, down in head.prior_generator.strides)
    )


def gfl_losses(
    head: Any, pyramid: Sequence[Tensor], facts: Sequence[Mapping[str, Any]], targets: Sequence[Targets], pooled: bool
) -> dict[str, Tensor]:
    """If `pooled`, the normalisers are averaged over the ranks. All that follows the convolutions is in float32."""
    logits, sides = (torch.cat([_by_cell(level) for level in levels], 1).float() for levels in head(pyramid))
    shapes = tuple((level.shape[2], level.shape[3]) for level in pyramid)
    anchors, strides = _anchors(head.prior_generator, shapes, logits.device)
    counted, positives, found = torch.zeros_like(logits[..., :1]), [], []
    with torch.autocast(logits.device.type, enabled=False):
        for image, (own_facts, (boxes, labels)) in enumerate(zip(facts, targets, strict=True)):
            levels = _unpadded_cells(head.prior_generator.strides, shapes, own_facts["pad_shape"], logits.device)
            counted[image].index_fill_(0, torch.cat(levels), 1)
            cells, positive = _assign(boxes, anchors, levels, head.assigner.topk)
            positives.append(positive.sum().clamp(min=1))
            owners = [each.repeat_interleave(cells.shape[1], 0) for each in (boxes, labels)]
            found.append((torch.full_like(owners[1], image), cells.flatten(), positive.flatten(), *owners))
        images, cells, positive, boxes, labels = map(torch.cat, zip(*found, strict=True))

        stride, sides = strides[cells, None], sides[images, cells]
        points, boxes = _centres(anchors[cells]) / stride, boxes / stride
        iou, giou = _overlaps(head.bbox_coder.decode(points, head.integral(sides)), boxes)
        weight = logits.detach()[images, cells].amax(1).sigmoid() * positive
        quality = torch.zeros_like(logits)
        places = (images * logits.shape[1] + cells) * logits.shape[2] + labels
        quality.view(-1).index_add_(0, places, iou.detach() * positive)
        focus = (quality - logits.sigmoid()).abs().pow(head.loss_cls.beta) * counted
        by_class = (functional.binary_cross_entropy_with_logits(logits, quality, reduction="none") * focus).sum()
        distances = head.bbox_coder.encode(points, boxes, head.reg_max).flatten()
        by_side = head.loss_dfl(sides.view(-1, head.reg_max + 1), distances, weight.repeat_interleave(4), avg_factor=4)

        normalisers = torch.stack([torch.stack(positives).sum(), weight.sum()])
        count, total_weight = (reduce_mean(normalisers) if pooled else normalisers).clamp(min=1)
        return {
            "loss_cls": head.loss_cls.loss_weight * by_class / count,
            "loss_bbox": head.loss_bbox.loss_weight * ((1 - giou) * weight).sum() / total_weight,
            "loss_dfl": by_side / total_weight,
        }


def _by_cell(level: Tensor) -> Tensor:
    return level.movedim(1, -1).flatten(1, 2)


@lru_cache(maxsize=64)
def _anchors(generator: Any, shapes: Sequence[tuple[int, int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each cell's anchor and stride, level after level. Making them copies to the device, which waits for it."""
    levels = generator.grid_priors(shapes, device=device)
    strides = [torch.full_like(level[:, 0], step) for level, (step, _) in zip(levels, generator.strides, strict=True)]
    return torch.cat(levels), torch.cat(strides)


def _unpadded_cells(
    strides: Sequence[tuple[int, int]], shapes: Sequence[tuple[int, int]], size: Sequence[int], device: torch.device
) -> list[Tensor]:
    """For each level, the cells that lie on an image of this size."""
    counts = [height * width for height, width in shapes]
    levels = torch.arange(sum(counts), device=device).split(counts)
    return [
        cells.view(shape)[: math.ceil(size[0] / stride), : math.ceil(size[1] / stride)].flatten()
        for cells, shape, (stride, _) in zip(levels, shapes, strides, strict=True)
    ]


def _assign(boxes: Tensor, anchors: Tensor, levels: Sequence[Tensor], nearest: int) -> tuple[Tensor, Tensor]:
    """ATSS: a row of candidate cells for each box, and which of them are its positives."""
    centres = _centres(anchors)
    distances = (centres - _centres(boxes)[:, None]).square().sum(2).sqrt()
    cells = torch.cat(
        [level[distances[:, level].topk(min(nearest, len(level)), largest=False).indices] for level in levels], 1
    )
    if not len(boxes):
        return cells, cells.bool()
    iou, points = _overlaps(anchors[cells], boxes[:, None])[0], centres[cells]
    inside = torch.minimum(points - boxes[:, None, :2], boxes[:, None, 2:] - points).amin(2) > _INSIDE_BY
    claimed = inside & (iou >= iou.mean(1, keepdim=True) + iou.std(1, keepdim=True))
    owner = torch.full_like(distances, -1).scatter_(1, cells, iou.masked_fill(~claimed, -1)).max(0).indices
    return cells, claimed & (owner[cells] == torch.arange(len(boxes), device=boxes.device)[:, None])


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU, pair by pair. mmdet's and torchvision's both wait for the device."""
    (a_low, a_high), (b_low, b_high) = first.split(2, -1), second.split(2, -1)
    shared = _area(torch.maximum(a_low, b_low), torch.minimum(a_high, b_high))
    union = (_area(a_low, a_high) + _area(b_low, b_high) - shared).clamp(min=_IOU_EPS)
    hull = _area(torch.minimum(a_low, b_low), torch.maximum(a_high, b_high)).clamp(min=_IOU_EPS)
    iou = shared / union
    return iou, iou - (hull - union) / hull


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height
