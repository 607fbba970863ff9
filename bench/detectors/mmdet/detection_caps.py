"""Reads and raises the limits that a built model's `test_cfg` puts on candidates, proposals and detections."""

from functools import partial
from typing import Any

from mmdet.models.dense_heads import CenterNetHead, CornerHead, DETRHead, YOLOXHead
from mmdet.models.roi_heads import SparseRoIHead

from bench.detectors.mmdet.config_values import dictionaries

_CAP_KEYS = {"max_per_img", "max_num", "nms_pre", "nms_pre_cells", "nms_post", "topk", "top_k", "corner_topk"}
_CORNER_PAIR_CAP = 1000  # the default of `num_dets` in CornerHead._decode_heatmap, which no config sets


def get_detection_cap(model: Any) -> int | None:
    head = _get_final_head(model)
    if isinstance(head, YOLOXHead):  # it ignores max_per_img
        return None
    cap = (getattr(head, "test_cfg", None) or {}).get("topk" if isinstance(head, CenterNetHead) else "max_per_img")
    return cap if isinstance(cap, int) and cap > 0 else None


def raise_detection_caps(model: Any, count: int) -> None:
    """Raise each cap that is below `count`. A cap of 0 or less means no limit."""
    count = min(count, _count_query_candidates(model) or count)
    for section in dictionaries([getattr(module, "test_cfg", None) for module in model.modules()]):
        for key in section.keys() & _CAP_KEYS:
            if 0 < (section[key] or 0) < count:
                section[key] = count
    if isinstance(head := _get_final_head(model), CornerHead) and head.test_cfg["corner_topk"] > _CORNER_PAIR_CAP:
        head._decode_heatmap = partial(type(head)._decode_heatmap, head, num_dets=head.test_cfg["corner_topk"])


def _get_final_head(model: Any) -> Any:
    return getattr(model, "roi_head", None) or getattr(model, "bbox_head", None)


def _count_query_candidates(model: Any) -> int | None:
    """The number of scores among which a query-based head takes the top k, and which k must not exceed."""
    head = _get_final_head(model)
    if isinstance(head, DETRHead):
        return int(model.num_queries * (head.num_classes if head.loss_cls.use_sigmoid else 1))
    if isinstance(head, SparseRoIHead):
        return int(model.rpn_head.num_proposals * head.bbox_head[-1].num_classes)
    return None
