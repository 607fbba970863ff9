"""An mmdet 3 model as a `Detector`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from mmdet.models.dense_heads import DETRHead, GuidedAnchorHead, SSDHead, tood_head
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.detectors import SingleStageDetector, TridentFasterRCNN
from mmdet.models.layers import DropBlock
from mmdet.models.roi_heads import BBoxHead, GridHead
from mmdet.structures import DetDataSample
from mmdet.utils import dist_utils
from mmengine.structures import InstanceData
from torch import Tensor

from bench.detectors.compiling import Compiled
from bench.detectors.contract import Detections, Detector, LossTask, Targets
from bench.detectors.mmdet.candidates import from_best_cells
from bench.detectors.mmdet.decoding import PLAIN_HEADS, can_decode, decode
from bench.detectors.mmdet.detection_caps import get_detection_cap, raise_detection_caps
from bench.detectors.mmdet.gfl_loss import gfl_losses, has_plain_gfl_loss
from bench.detectors.mmdet.loss_tasks import get_declared_tasks, remove_stage_prefix
from bench.detectors.mmdet.pipeline import InputPipeline
from bench.detectors.modes import replaced
from bench.detectors.non_finite import mark_non_finite_images, predict_if_finite
from bench.detectors.precision import in_float32, refuse_overflow
from bench.devices import is_out_of_memory
from bench.errors import BenchError, cause

# With this in place of torch.distributed, a loss is never averaged over other ranks' images.
_NO_PROCESS_GROUP = SimpleNamespace(is_available=lambda: False)
# TOOD asks the training loop for the epoch, and uses its own assigner only after the first few.
_LATE_IN_TRAINING = SimpleNamespace(get_current_instance=lambda: SimpleNamespace(get_info=lambda _: math.inf))
# Dynamic R-CNN moves its thresholds by these records of earlier images.
_HISTORIES = ("iou_history", "beta_history")
_OUTPUT_HEADS = (BaseDenseHead, BBoxHead, DETRHead, GridHead)


class MMDetDetector(Detector):
    def __init__(self, model: Any, pipeline: InputPipeline, classes: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.pipeline = pipeline
        self.classes = tuple(classes)
        self.detection_cap = get_detection_cap(model)
        self._output_heads = [module for module in model.modules() if isinstance(module, _OUTPUT_HEADS)]
        self._layers: Callable[[Any, Tensor], Any] = run_layers
        # Guided anchoring masks a whole batch by its first image. TridentNet's backbone has more branches in training.
        self._one_at_a_time = any(isinstance(part, GuidedAnchorHead | TridentFasterRCNN) for part in model.modules())
        if isinstance(getattr(model, "bbox_head", None), SSDHead):
            model.bbox_head.loss_cls = None  # mmdet 3.3 looks at it when predicting, and never sets it

    def _apply(self, *given: Any, **named: Any) -> Any:
        """mmdet keeps its base anchors on the host, and copies them to the device for each level of each pass."""
        super()._apply(*given, **named)  # type: ignore[no-untyped-call]
        for part in self.model.modules():
            generator = getattr(part, "prior_generator", None)
            if generator is not None and hasattr(generator, "base_anchors"):
                generator.base_anchors = [level.to(self.pipeline.mean.device) for level in generator.base_anchors]
        return self

    def resize(self, images: Tensor) -> Tensor:
        return self.pipeline.resize(images)

    def detect(self, pixels: Tensor) -> list[Detections]:
        if self._one_at_a_time and len(pixels) > 1:
            return [found for image in pixels.split(1) for found in self.detect(image)]
        with torch.no_grad():
            inputs, facts = self.pipeline(pixels)
            features, outputs = self._layers(self.model, inputs)
            refuse_overflow(outputs or features, inputs.device)
            with self._reusing(features, outputs):
                detections = self._predict(inputs, facts)
        return detections or mark_non_finite_images(self.detect, pixels)

    def compile_detection(self) -> bool:
        # On a CPU it gains nothing over convolutions.py, and a batch of one image is never compiled.
        if self.pipeline.mean.is_cpu or self._one_at_a_time:
            return False
        self._layers = Compiled(run_layers)
        return True

    def raise_detection_cap(self, count: int) -> None:
        raise_detection_caps(self.model, count)
        self.detection_cap = get_detection_cap(self.model)

    def get_loss_task(self, term: str) -> LossTask | None:
        """A term that is not declared is from a user's own head, and follows the base class's rule."""
        return get_declared_tasks(self.model).get(remove_stage_prefix(term), super().get_loss_task(term))

    def losses(self, pixels: Tensor, targets: Sequence[Targets]) -> dict[str, Tensor]:
        inputs, facts = self.pipeline(pixels)
        try:
            return self._losses(inputs, [facts] * len(inputs), targets)
        except BenchError:  # some assigners and losses raise on NaN, where others return it
            if not any(detections.scores.isnan().any() for detections in self.detect(pixels)):
                raise
            return {"loss": pixels.sum() * torch.nan}

    def losses_and_detections(
        self, pixels: Tensor, targets: Sequence[Targets]
    ) -> tuple[dict[str, Tensor], list[Detections]]:
        if self._one_at_a_time:
            return super().losses_and_detections(pixels, targets)
        inputs, facts = self.pipeline(pixels)
        with self._reusing(self.model.extract_feat(inputs)):
            with torch.no_grad():
                detections = self._predict(inputs, facts)
            if detections is not None:
                return self._losses(inputs, [facts] * len(inputs), targets), detections
        return self.losses(pixels, targets), mark_non_finite_images(self.detect, pixels)

    @contextmanager
    def _reusing(self, features: Sequence[Tensor], outputs: Any = None) -> Iterator[None]:
        """Have the model answer with these features, and run its head on them only once where that is safe.

        Under mixed precision, all that follows the convolutions is in float32.
        """
        with ExitStack() as shared:
            if (head := _plain_head(self.model)) is not None:
                outputs = in_float32(outputs or head(features))
                shared.enter_context(replaced(vars(head), "forward", lambda *_: outputs))
            exact = tuple(level.float() for level in features)
            shared.enter_context(replaced(vars(self.model), "extract_feat", lambda *_: exact))
            shared.enter_context(torch.autocast(exact[0].device.type, enabled=False))
            yield

    def _predict(self, inputs: Tensor, facts: Mapping[str, Any]) -> list[Detections] | None:
        """None if a head's outputs are not finite, unless `decode` applies: it marks such images itself."""
        if can_decode(self.model):
            head = self.model.bbox_head
            return decode(head, head(self.model.extract_feat(inputs)), facts["img_shape"])
        return predict_if_finite(lambda: self._predict_with_mmdet(inputs, facts), self._output_heads)

    def _predict_with_mmdet(self, inputs: Tensor, facts: Mapping[str, Any]) -> list[Detections]:
        samples = [DetDataSample(metainfo=facts) for _ in inputs]
        with ExitStack() as decoding:
            if cells := (self.model.test_cfg or {}).get("nms_pre_cells"):
                head = self.model.bbox_head
                decoding.enter_context(replaced(vars(head), "_predict_by_feat_single", from_best_cells(head, cells)))
            found = [sample.pred_instances for sample in self.model.predict(inputs, samples, rescale=False)]
        return [Detections(each.bboxes, each.scores, each.labels) for each in found]

    def _losses(
        self, inputs: Tensor, facts: Sequence[Mapping[str, Any]], targets: Sequence[Targets], learning: bool = False
    ) -> dict[str, Tensor]:
        head_alone = type(self.model).loss is SingleStageDetector.loss and "border" not in facts[0]
        if head_alone and has_plain_gfl_loss(self.model.bbox_head):
            return gfl_losses(self.model.bbox_head, self.model.extract_feat(inputs), facts, targets, pooled=learning)
        samples = [
            DetDataSample(
                metainfo=own_facts,
                gt_instances=InstanceData(bboxes=_within_border(boxes, own_facts), labels=labels),
                ignored_instances=InstanceData(bboxes=boxes[:0], labels=labels[:0]),
            )
            for own_facts, (boxes, labels) in zip(facts, targets, strict=True)
        ]
        try:
            with self._heads_training(learning):
                terms = self.model.loss(inputs, samples)
        except Exception as error:
            if isinstance(error, BenchError) or is_out_of_memory(error):
                raise
            raise BenchError(_why_it_failed(type(self.model).__name__, error)) from error
        # As in mmengine's training: a name without "loss" is a statistic, and a list has a term for each level.
        return {
            name: torch.stack([part.mean() for part in ([term] if isinstance(term, Tensor) else term)]).sum()
            for name, term in terms.items()
            if "loss" in name
        }

    @contextmanager
    def _heads_training(self, learning: bool) -> Iterator[None]:
        """Have mmdet's heads compute what they do in training, while norms and dropout stay off.

        Unless the model is `learning`, its losses keep no running counts and do not wait for other ranks.
        """
        modeless = () if isinstance(self.model, TridentFasterRCNN) else ("backbone", "neck")
        heads = [child for name, child in self.model.named_children() if name not in modeless]
        with ExitStack() as state:
            state.enter_context(replaced(vars(tood_head), "MessageHub", _LATE_IN_TRAINING))
            if not learning:
                state.enter_context(replaced(vars(dist_utils), "dist", _NO_PROCESS_GROUP))
            parts: list[Any] = [self.model, *(part for head in heads for part in head.modules())]
            for module in (part for part in parts if _is_mmdet_logic(part.__class__)):
                state.enter_context(replaced(vars(module), "training", True))
                for name, buffer in () if learning else module.named_buffers(recurse=False):
                    state.enter_context(replaced(module._buffers, name, buffer.clone()))
                for name in () if learning else vars(module).keys() & _HISTORIES:
                    state.enter_context(replaced(vars(module), name, []))
            yield


def run_layers(model: Any, inputs: Tensor) -> tuple[Sequence[Tensor], Any]:
    """The part of a pass that may be compiled or in half precision: the features, and a plain head's outputs."""
    features, head = model.extract_feat(inputs), _plain_head(model)
    return features, None if head is None else head(features)


def _plain_head(model: Any) -> Any:
    head = getattr(model, "bbox_head", None)
    return head if type(head) in PLAIN_HEADS else None


def _why_it_failed(model: str, error: Exception) -> str:
    if isinstance(error, AttributeError) and str(error).endswith(("'masks'", "'_gt_sem_seg'")):
        return f"This {model}'s loss needs true masks, and bench gives it only boxes."
    if isinstance(error, ImportError) and "sklearn" in str(error):
        return f"This {model}'s loss needs scikit-learn: pip install scikit-learn."
    if model == "CrowdDet" and "shape '[-1, 2]' is invalid" in str(error):
        return "CrowdDet's loss fails on an image with only one object."
    return f"mmdet cannot compute this {model}'s loss from boxes ({cause(error)})."


def _within_border(boxes: Tensor, facts: Mapping[str, Any]) -> Tensor:
    """CenterNet and CornerNet pad on all sides. They take the border off their detections themselves."""
    if "border" not in facts:
        return boxes
    top, _, left, _ = facts["border"]
    return boxes + boxes.new_tensor([left, top, left, top])


@cache
def _is_mmdet_logic(kind: type) -> bool:
    from_mmdet = any(ancestor.__module__.startswith("mmdet.") for ancestor in kind.__mro__)
    return from_mmdet and not issubclass(kind, DropBlock)
