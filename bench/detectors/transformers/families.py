"""The transformers models that bench runs, and how they differ."""

from typing import Literal, NamedTuple

from bench.detectors.contract import LossTask


class Family(NamedTuple):
    processor: str
    """The image processor that the model is saved with."""
    postprocessor: str | None = None
    """The image processor whose post-processing fits the model's head, if it is not `processor`."""
    top_k: int | Literal["num_queries"] | None = None
    """The default of that post-processing's `top_k` parameter, if it has one."""
    denoises: bool = False
    """Whether training adds queries made from the truth, and gives its loss terms already weighted."""
    has_query_groups: bool = False
    """Whether training runs `group_detr` groups of queries, of which inference runs the first."""
    has_loss: bool = True
    backbone: str = "model.backbone"
    """The submodule that may run in half precision."""
    proposal_head: str | None = None
    """The submodule whose scores select the queries."""


_RT_DETR = Family("RTDetr", denoises=True, proposal_head="model.enc_score_head")
_GROUP_DETR = Family("DeformableDetr", top_k=100, has_query_groups=True, proposal_head="model.enc_out_class_embed.0")
_DOC_LAYOUT = Family("PPDocLayoutV2", has_loss=False, proposal_head="model.enc_score_head")

FAMILIES = {
    "detr": Family("Detr"),
    "table-transformer": Family("Detr"),
    "conditional_detr": Family("ConditionalDetr", top_k=100),
    "dab-detr": Family("ConditionalDetr", top_k=100),
    "deformable_detr": Family("DeformableDetr", top_k=100),
    "yolos": Family("Yolos", backbone="vit"),  # all of it, up to its two small heads
    "rt_detr": _RT_DETR,
    "rt_detr_v2": _RT_DETR,
    "d_fine": _RT_DETR,
    "deimv2": _RT_DETR._replace(backbone="model.conv_encoder"),
    "lw_detr": _GROUP_DETR,
    "rf_detr": _GROUP_DETR._replace(processor="RfDetr", top_k="num_queries"),
    "pp_doclayout_v2": _DOC_LAYOUT,
    # Its own post-processing gives the same boxes, but also traces each mask's polygon with OpenCV.
    "pp_doclayout_v3": _DOC_LAYOUT._replace(processor="PPDocLayoutV3", postprocessor="RTDetr"),
    "pp_doclayout_v4": _DOC_LAYOUT._replace(processor="PPDocLayoutV4"),
}

LOSS_TASKS: dict[str, LossTask] = {
    "loss_ce": "classification",
    "loss_vfl": "classification",
    "loss_mal": "classification",
    "loss_bbox": "localization",
    "loss_giou": "localization",
    # These two train the distributions of a box's four edges.
    "loss_fgl": "localization",
    "loss_ddf": "localization",
}
