"""Makes a loaded model fast, and tries it once, so that what it cannot do shows now and not hours later."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from bench.detectors.contract import Targets
from bench.detectors.folding import fold_batch_norms, probe_pixels, use_channels_last
from bench.errors import BenchError

if TYPE_CHECKING:
    from bench.detectors.mmdet.adapter import MMDetDetector

_WRONG_LAYOUT = "view size is not compatible"


def prepare(detector: "MMDetDetector", fold: bool) -> int:
    """Return the number of BatchNorm layers that were folded."""
    pipeline, folded_count = detector.pipeline, 0
    if fold:
        pipeline.layout = torch.contiguous_format
        inputs, _ = pipeline(_probe(detector, 128))
        folded_count = fold_batch_norms(detector.model, lambda: detector.model.extract_feat(inputs))
    plain = [(weight, weight.data) for weight in detector.parameters()]
    pipeline.layout = torch.channels_last
    use_channels_last(detector)
    try:
        _try_out(detector)
    except (RuntimeError, BenchError) as error:  # some of mmdet's layers call view(), which needs the plain layout
        if _WRONG_LAYOUT not in str(error):
            raise
        pipeline.layout = torch.contiguous_format
        for weight, data in plain:
            weight.data = data
        _try_out(detector)
    return folded_count


def _probe(detector: "MMDetDetector", side: int) -> Tensor:
    """Pixels that the model can take, and that cost little."""
    pixels = probe_pixels(side)
    resized = detector.resize(pixels.to(torch.uint8)).float()
    return resized if detector.pipeline.has_one_size or resized.numel() < pixels.numel() else pixels


@torch.no_grad()
def _try_out(detector: "MMDetDetector") -> None:
    queries = getattr(detector.model, "num_queries", 0)  # two-stage DETRs choose them among the cells of stride 8
    pixels = _probe(detector, max(256, 10 * math.isqrt(queries)))
    detector.detect(pixels)
    if any(type(module).__name__ == "EQLV2Loss" for module in detector.modules()):
        detector.why_no_loss = "Its EQLv2 loss depends on the gradients of earlier images."
        return
    height, width = pixels.shape[-2:]
    box = torch.tensor([[0.2 * width, 0.2 * height, 0.7 * width, 0.8 * height]])
    try:
        detector.losses(pixels, [Targets(box, torch.tensor([0]))])
    except BenchError as error:
        if _WRONG_LAYOUT in str(error) and detector.pipeline.layout == torch.channels_last:
            raise
        detector.why_no_loss = str(error)
