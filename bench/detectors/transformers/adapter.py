"""DETR or a relative from Hugging Face transformers as a `Detector`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert

from bench.detectors.contract import Detections, Detector, LossTask, Targets, mark_non_finite
from bench.detectors.modes import replaced, training_branches
from bench.detectors.precision import autocast_only
from bench.detectors.transformers.families import FAMILIES, LOSS_TASKS
from bench.detectors.transformers.processing import build_postprocessor, resize_images
from bench.errors import BenchError


class TransformersDetector(Detector):
    detection_cap: int

    def __init__(self, model: Any, processor: Any, classes: Sequence[str]) -> None:
        super().__init__()
        config = model.config
        self.model = model
        self.processor = processor
        self.classes = tuple(classes)
        self.family = FAMILIES[config.model_type]
        self.postprocessor = build_postprocessor(self.family)
        query_count = config.num_detection_tokens if config.model_type == "yolos" else config.num_queries
        self.detection_cap = self.family.top_k if isinstance(self.family.top_k, int) else query_count
        if not self.family.has_loss:
            self.why_no_loss = f"transformers has no training loss for {type(model).__name__}"

    def raise_detection_cap(self, count: int) -> None:
        if self.family.top_k:  # otherwise the cap is the number of queries, which is part of the architecture
            self.detection_cap = max(self.detection_cap, count)

    def get_loss_task(self, term: str) -> LossTask | None:
        return LOSS_TASKS.get(term)

    def resize(self, images: Tensor) -> Tensor:
        return resize_images(self.processor, images)

    @torch.no_grad()
    def detect(self, pixels: Tensor) -> list[Detections]:
        # The later layers compute positions and boxes.
        with autocast_only([self.model.get_submodule(self.family.backbone)], pixels.device):
            return self._detections(self.outputs(pixels), pixels)

    def losses(self, pixels: Tensor, targets: Sequence[Targets]) -> dict[str, Tensor]:
        return self._compute_losses(pixels, targets)[0]

    def losses_and_detections(
        self, pixels: Tensor, targets: Sequence[Targets]
    ) -> tuple[dict[str, Tensor], list[Detections]]:
        if self.family.denoises or self.family.has_query_groups:  # that pass's outputs include training-only queries
            return super().losses_and_detections(pixels, targets)
        terms, outputs = self._compute_losses(pixels, targets)
        with torch.no_grad():
            return terms, self._detections(outputs, pixels)

    def outputs(self, pixels: Tensor, labels: list[dict[str, Tensor]] | None = None) -> Any:
        processor = self.processor
        values = processor.rescale_and_normalize(
            pixels,
            processor.do_rescale,
            processor.rescale_factor,
            processor.do_normalize,
            processor.image_mean,
            processor.image_std,
        )
        masks = {}
        height, width = self._canvas(pixels)
        if (height, width) != pixels.shape[-2:]:
            padding = (0, width - pixels.shape[3], 0, height - pixels.shape[2])
            values = functional.pad(values, padding)
            if self.model.config.model_type != "yolos":
                masks["pixel_mask"] = functional.pad(torch.ones_like(pixels[:, 0], dtype=torch.int64), padding)
        return self.model(pixel_values=values.contiguous(memory_format=torch.channels_last), labels=labels, **masks)

    def _canvas(self, pixels: Tensor) -> tuple[int, int]:
        """The size after padding, which the model's boxes are fractions of."""
        height, width = pixels.shape[-2:]
        padded = self.processor.pad_size
        if not (self.processor.do_pad and padded):
            return height, width
        if height > padded.height or width > padded.width:
            raise BenchError(
                f"The model's image processor pads to {padded.width}x{padded.height}, and resizes an image to "
                f"{width}x{height}, which does not fit in that."
            )
        return padded.height, padded.width

    def _compute_losses(self, pixels: Tensor, targets: Sequence[Targets]) -> tuple[dict[str, Tensor], Any]:
        """The loss terms and the model's outputs. Non-finite outputs give NaN terms."""
        if not self.family.has_loss:
            super().losses(pixels, targets)  # raises BenchError with `why_no_loss`
        try:
            outputs = self._training_outputs(pixels, targets)
        except ValueError:  # the matcher raises it on NaN boxes
            outputs = self.outputs(pixels.detach())
            if _check_finite(outputs).all():
                raise
            return dict.fromkeys(LOSS_TASKS, pixels.sum() * torch.nan), outputs
        return self._terms(outputs), outputs

    def _training_outputs(self, pixels: Tensor, targets: Sequence[Targets]) -> Any:
        height, width = self._canvas(pixels)
        frame = pixels.new_tensor([width, height, width, height])
        labels = [
            {"class_labels": labels, "boxes": box_convert(boxes, "xyxy", "cxcywh") / frame} for boxes, labels in targets
        ]
        branching = []
        with ExitStack() as stack:
            if self.family.denoises:
                sized = [module for module in self.model.modules() if hasattr(module, "eval_size")]
                branching = [self.model, self.model.model, self.model.model.decoder, *sized]
            elif self.family.has_query_groups:
                attention_layers = [layer.self_attn for layer in self.model.model.decoder.layers]
                branching = [self.model, self.model.model, *attention_layers]
                for layer in attention_layers:  # one `training` flag enables both the groups and dropout
                    stack.enter_context(replaced(vars(layer), "attention_dropout", 0.0))
            with training_branches(branching), _no_collectives():
                return self.outputs(pixels, labels)

    def _terms(self, outputs: Any) -> dict[str, Tensor]:
        """Each kind of term, summed over the decoder's layers and the denoising queries: loss_ce_0 joins loss_ce."""
        config, parts = self.model.config, defaultdict(list)
        for key, term in outputs.loss_dict.items():
            if key.startswith("loss_"):
                parts["_".join(key.split("_")[:2])].append(term)
        terms = {name: torch.stack(each).sum() for name, each in parts.items()}
        if self.family.denoises:
            return terms
        weights = {
            "loss_ce": config.class_loss_coefficient if self.family.has_query_groups else 1,
            "loss_bbox": config.bbox_loss_coefficient,
            "loss_giou": config.giou_loss_coefficient,
        }
        return {name: weights[name] * term for name, term in terms.items()}

    def _detections(self, outputs: Any, pixels: Tensor) -> list[Detections]:
        sizes = [self._canvas(pixels)] * len(pixels)
        options = {"top_k": self.detection_cap} if self.family.top_k else {}
        found = self.postprocessor.post_process_object_detection(outputs, threshold=-1.0, target_sizes=sizes, **options)
        detections = [Detections(each["boxes"], each["scores"], each["labels"]) for each in found]
        return mark_non_finite(detections, _check_finite(outputs))


def _check_finite(outputs: Any) -> Tensor:
    """For each image, whether all its logits and boxes are finite."""
    return torch.cat([outputs.logits, outputs.pred_boxes], dim=2).isfinite().all((1, 2))


@contextmanager
def _no_collectives() -> Iterator[None]:
    """DETR's and LW-DETR's losses average their count of boxes over ranks, which hold other images."""
    from transformers.loss import loss_for_object_detection, loss_lw_detr

    with (
        replaced(vars(loss_for_object_detection), "is_accelerate_available", lambda: False),
        replaced(vars(loss_lw_detr), "_is_torch_distributed_initialized", lambda: False),
    ):
        yield
