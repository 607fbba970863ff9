"""A model from `torchvision.models.detection` as a `Detector`."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from bench.detectors.contract import Detections, Detector, LossTask, Targets
from bench.detectors.modes import replaced, training_branches
from bench.detectors.non_finite import mark_non_finite_images, predict_if_finite
from bench.detectors.precision import autocast_only

_LOSS_TASKS: dict[str, LossTask] = {
    "loss_objectness": "classification",
    "loss_classifier": "classification",
    "classification": "classification",
    "bbox_ctrness": "classification",  # FCOS's centerness is a factor of the score, and moves no box
    "loss_rpn_box_reg": "localization",
    "loss_box_reg": "localization",
    "bbox_regression": "localization",
}


class TorchvisionDetector(Detector):
    def __init__(self, model: Any, classes: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.classes = tuple(classes)
        self.detection_cap = getattr(model, "roi_heads", model).detections_per_img
        # The attack comes between resizing and the rest of the transform, so the model must not resize again.
        self.sizing = copy.deepcopy(model.transform)
        model.transform.resize = _unresized

    def resize(self, images: Tensor) -> Tensor:
        """In floats, as torchvision does it: rounding to grey levels would move the scores."""
        return torch.stack([self.sizing.resize(image.float())[0] for image in images]).clamp_(0, 255)

    def detect(self, pixels: Tensor) -> list[Detections]:
        return self._predict_if_finite(pixels) or mark_non_finite_images(self.detect, pixels)

    def raise_detection_cap(self, count: int) -> None:
        scorer = getattr(self.model, "roi_heads", self.model)
        self.detection_cap = scorer.detections_per_img = max(scorer.detections_per_img, count)
        if hasattr(self.model, "rpn"):
            for caps in (self.model.rpn._pre_nms_top_n, self.model.rpn._post_nms_top_n):
                caps["testing"] = max(caps["testing"], count)
        else:
            scorer.topk_candidates = max(scorer.topk_candidates, count)

    def get_loss_task(self, term: str) -> LossTask | None:
        return _LOSS_TASKS.get(term)

    def losses(self, pixels: Tensor, targets: Sequence[Targets]) -> dict[str, Tensor]:
        stages = [self.model.rpn, self.model.roi_heads] if hasattr(self.model, "rpn") else []
        with training_branches([self.model, *stages]):
            return dict(self.model(list(pixels / 255), [truth._asdict() for truth in targets]))

    def losses_and_detections(
        self, pixels: Tensor, targets: Sequence[Targets]
    ) -> tuple[dict[str, Tensor], list[Detections]]:
        """torchvision gives one or the other, so the second call is handed the dense layers' outputs from the first."""
        outputs: dict[nn.Module, Any] = {}
        with ExitStack() as undo:
            for module in self._dense_layers():
                undo.enter_context(module.register_forward_hook(lambda own, _, output: outputs.update({own: output})))
            terms = self.losses(pixels, targets)
        with ExitStack() as undo:
            for module, output in outputs.items():
                undo.enter_context(replaced(vars(module), "forward", lambda *_, output=output: output))
            detections = self._predict_if_finite(pixels)
        return terms, detections or mark_non_finite_images(self.detect, pixels)

    @torch.no_grad()
    def _predict_if_finite(self, pixels: Tensor) -> list[Detections] | None:
        def predict() -> list[Detections]:
            with autocast_only(self._dense_layers(), pixels.device):
                found = self.model(list(pixels / 255))
            return [Detections(each["boxes"], each["scores"], each["labels"]) for each in found]

        model = self.model
        heads = [model.rpn.head, model.roi_heads.box_predictor] if hasattr(model, "rpn") else [model.head]
        return predict_if_finite(predict, heads)

    def _dense_layers(self) -> tuple[nn.Module, nn.Module]:
        return self.model.backbone, getattr(self.model, "rpn", self.model).head


def _unresized(image: Tensor, target: Any = None) -> tuple[Tensor, Any]:
    return image, target
