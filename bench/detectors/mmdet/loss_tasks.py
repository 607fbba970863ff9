"""The task of each loss term of mmdet's heads.

A classification term supervises scores, or a factor of them. A localization term supervises box coordinates.
"""

import re
from collections.abc import Mapping
from typing import Any

from mmdet.models.dense_heads import DDODHead, PAAHead

from bench.detectors.contract import LossTask

_CLASSIFICATION_TERMS = (
    *("loss_cls", "loss_rpn_cls"),
    *("loss_cls_classes", "loss_cls_objectness"),  # Seesaw loss
    *("loss_centerness", "loss_conf", "loss_obj"),
    *("loss_center_heatmap", "det_loss"),  # the class heatmaps of CenterNet and CornerNet
    *("loss_loc", "loss_anchor_loc"),  # guided anchoring's objectness
    *("negative_bag_loss", "loss_neg"),  # FreeAnchor, AutoAssign
)
_LOCALIZATION_TERMS = (
    *("loss_bbox", "loss_rpn_bbox", "loss_rpn_reg", "loss_bbox_rf", "loss_iou", "loss_dfl", "loss_l1"),
    *("loss_xy", "loss_wh", "loss_offset"),
    *("loss_bbox_cls", "loss_bbox_reg"),  # SABL's bucket of each side, and the offset within it
    *("loss_pts_init", "loss_pts_refine"),  # RepPoints
    *("loss_shape", "loss_anchor_shape"),  # guided anchoring
    *("off_loss", "guiding_loss", "centripetal_loss"),  # CornerNet, CentripetalNet
    "loss_grid",
)
_OTHER_TERMS = (
    *("positive_bag_loss", "loss_pos", "loss_carl", "loss_rcnn_emd", "loss_rcnn_emd_ref"),  # both tasks
    "loss_center",  # AutoAssign's center prior
    *("pull_loss", "push_loss"),  # CornerNet's grouping of corners
)
_LOSS_TASKS: dict[str, LossTask | None] = {
    **dict.fromkeys(_CLASSIFICATION_TERMS, "classification"),
    **dict.fromkeys(_LOCALIZATION_TERMS, "localization"),
    **dict.fromkeys(_OTHER_TERMS),
}
# mmdet repeats a term for each cascade stage, decoder layer and auxiliary set of queries.
_STAGE_PREFIX = re.compile(r"^(?:[sd]\d+\.|\d+_|rpn_|aux_|enc_|dn_)+")


def get_declared_tasks(model: Any) -> Mapping[str, LossTask | None]:
    """The task of each term of `model`, by its name without a stage prefix."""
    if isinstance(getattr(model, "bbox_head", None), DDODHead | PAAHead):
        return _LOSS_TASKS | {"loss_iou": "classification"}  # these predict an IoU, as a factor of the score
    return _LOSS_TASKS


def remove_stage_prefix(term: str) -> str:
    return _STAGE_PREFIX.sub("", term)
