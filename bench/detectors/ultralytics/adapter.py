"""An Ultralytics YOLO as a `Detector`, with the input and post-processing of its `val`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, clip_boxes_to_image

from bench.detectors.contract import Detections, Detector, LossTask, Targets, mark_non_finite
from bench.detectors.mmdet.resizing import resize_like_opencv
from bench.detectors.precision import autocast_only

NMS_IOU = 0.7
MOST_DETECTIONS = 300
_PADDING_GREY = 114
_LOSS_TASKS: dict[str, LossTask] = {
    "box_loss": "localization",
    "cls_loss": "classification",
    "dfl_loss": "localization",
}
# OpenCV's weights of R, G and B in a grayscale image, as 15-bit fixed-point numbers.
_LUMA_WEIGHTS = (9798, 19235, 3735)
_LUMA_BITS = 15


class UltralyticsDetector(Detector):
    detection_cap: int

    def __init__(
        self,
        model: Any,
        classes: Sequence[str],
        sides: tuple[int, int],
        score_threshold: float,
        *,
        is_grayscale: bool,
        is_single_class: bool,
    ) -> None:
        """`sides` are the long and the short side that an image is fitted within. `is_single_class` is `single_cls`."""
        super().__init__()
        self.model = model
        self.classes = tuple(classes)
        self.sides = sides
        self.score_threshold = score_threshold
        self.is_grayscale = is_grayscale
        self.is_single_class = is_single_class
        head = model.model[-1]
        self.stride = max(int(head.stride.max()), 32)
        self.detection_cap = head.max_det = MOST_DETECTIONS
        head.agnostic_nms = is_single_class

    def raise_detection_cap(self, count: int) -> None:
        self.detection_cap = self.model.model[-1].max_det = max(self.detection_cap, count)

    def get_loss_task(self, term: str) -> LossTask | None:
        return _LOSS_TASKS.get(term)

    def resize(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        max_height, max_width = self.sides if height > width else self.sides[::-1]
        scale = min(max_height / height, max_width / width)
        size = min(math.ceil(height * scale), max_height), min(math.ceil(width * scale), max_width)
        if not self.is_grayscale:
            return resize_like_opencv(images, *size)
        # `val` converts to uint8 grayscale before it resizes.
        luma = _compute_luma(images.float()).add_(0.5).to(torch.uint8)
        return resize_like_opencv(luma, *size).repeat(1, 3, 1, 1)

    @torch.no_grad()
    def detect(self, pixels: Tensor) -> list[Detections]:
        inputs, corner = self.letterboxed(pixels)
        with autocast_only(self.model.model[:-1], pixels.device):  # the last layer decodes the boxes
            return self._detections(self.model(inputs), corner, pixels)

    def losses(self, pixels: Tensor, targets: Sequence[Targets]) -> dict[str, Tensor]:
        inputs, corner = self.letterboxed(pixels)
        return self._losses(self.model(inputs), inputs, corner, targets)

    def losses_and_detections(
        self, pixels: Tensor, targets: Sequence[Targets]
    ) -> tuple[dict[str, Tensor], list[Detections]]:
        # Eval mode gives the loss's inputs too. Train mode would cut the one-to-one head's gradient off the pixels.
        inputs, corner = self.letterboxed(pixels)
        outputs = self.model(inputs)
        return self._losses(outputs, inputs, corner, targets), self._detections(outputs, corner, pixels)

    def letterboxed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The model's input, with the image in its middle; and the image's corner there, to add to xyxy boxes."""
        # `val` adds half a stride to each side length before it rounds up to a multiple of the stride.
        rows, columns = (math.ceil(side / self.stride + 0.5) * self.stride - side for side in pixels.shape[-2:])
        left, top = columns // 2, rows // 2
        channels = _compute_luma(pixels) if self.is_grayscale else pixels
        padded = functional.pad(channels, (left, columns - left, top, rows - top), value=_PADDING_GREY)
        return (padded / 255).contiguous(memory_format=torch.channels_last), pixels.new_tensor([left, top, left, top])

    def _losses(self, outputs: Any, inputs: Tensor, corner: Tensor, targets: Sequence[Targets]) -> dict[str, Tensor]:
        height, width = inputs.shape[-2:]
        boxes = box_convert(torch.cat([truth.boxes for truth in targets]) + corner, "xyxy", "cxcywh")
        batch = {
            "batch_idx": torch.cat([torch.full_like(truth.labels, index) for index, truth in enumerate(targets)]),
            "cls": torch.cat([truth.labels for truth in targets]),
            "bboxes": boxes / inputs.new_tensor([width, height, width, height]),
        }
        terms, _ = self.model.init_criterion()(outputs, batch)  # made anew, since it keeps the device it was made on
        return dict(zip(_LOSS_TASKS, terms, strict=True))

    @torch.no_grad()
    def _detections(self, outputs: Any, corner: Tensor, pixels: Tensor) -> list[Detections]:
        from ultralytics.utils.nms import non_max_suppression

        predictions, heads = outputs
        raw = heads.get("one2one" if self.model.end2end else "one2many", heads)
        finite = raw["boxes"].isfinite().all((1, 2)) & raw["scores"].isfinite().all((1, 2))
        found = []
        for image in predictions.detach().split(1):  # some versions skip the rest of a batch after a timeout
            (rows,) = non_max_suppression(
                image,
                self.score_threshold,
                NMS_IOU,
                agnostic=self.is_single_class,
                multi_label=True,
                max_det=self.detection_cap,
                end2end=self.model.end2end,
            )
            boxes, labels = clip_boxes_to_image(rows[:, :4] - corner, pixels.shape[-2:]), rows[:, 5].long()
            found.append(Detections(boxes, rows[:, 4], torch.zeros_like(labels) if self.is_single_class else labels))
        return mark_non_finite(found, finite)


def _compute_luma(pixels: Tensor) -> Tensor:
    """N x 1 x H x W from float32 RGB. It is exact for integer pixel values."""
    weights = pixels.new_tensor(_LUMA_WEIGHTS).view(3, 1, 1)
    return (pixels * weights).sum(1, keepdim=True) / (1 << _LUMA_BITS)
