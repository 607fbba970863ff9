"""Lets stock mmdet run on mmcv-lite, by supplying mmcv's compiled operators from torchvision."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
import torchvision.ops
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.utils import _pair

from bench.detectors.precision import in_float32
from bench.errors import BenchError

_EXTENSION = "mmcv._ext"
# These look for the extension with pkgutil.find_loader, which Python 3.14 removed.
_FIND_LOADER_CALLERS = ("mmengine.utils.dl_utils.misc", "mmcv.utils.ext_loader")


def install_operators() -> None:
    """Make `mmcv.ops` and `mmdet.models` importable and usable. A compiled mmcv keeps its own operators."""
    for module_name in _FIND_LOADER_CALLERS:
        vars(import_module(module_name))["pkgutil"] = SimpleNamespace(find_loader=_find_loader)
    if find_spec(_EXTENSION) is not None:
        return
    sys.modules[_EXTENSION] = _Extension(_EXTENSION)
    # These are autograd functions in mmcv, so they are replaced whole, and torch derives their gradients.
    for name, stand_in, users in [
        ("roi_align", _roi_align, ["roi_align"]),
        ("sigmoid_focal_loss", _sigmoid_focal_loss, []),
        ("deform_conv2d", _deform_conv2d, ["deform_conv", "saconv"]),
        ("modulated_deform_conv2d", _modulated_deform_conv2d, ["modulated_deform_conv"]),
        ("masked_conv2d", _masked_conv2d, ["masked_conv"]),
        ("carafe", _carafe, ["carafe"]),
    ]:
        for module in [*(import_module(f"mmcv.ops.{user}") for user in users), import_module("mmcv.ops")]:
            vars(module)[name] = stand_in
    attention = vars(import_module("mmcv.ops.multi_scale_deform_attn"))
    in_torch = attention["multi_scale_deformable_attn_pytorch"]  # mmcv's own choice on a CPU
    attention["MultiScaleDeformableAttnFunction"] = SimpleNamespace(
        apply=lambda value, shapes, _, places, weights, __: in_torch(value, shapes, places, weights)
    )


def _find_loader(module_name: str) -> object | None:
    spec = find_spec(module_name)
    return None if spec is None else spec.loader


def operator_source() -> str:
    return "torchvision" if isinstance(sys.modules.get(_EXTENSION), _Extension) else "mmcv"


class _Extension(ModuleType):
    """mmcv asks for every operator on import, so one that is absent may fail only when it is called."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, loader=None)

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        if offset:
            boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
        kept: Tensor = torchvision.ops.nms(boxes, scores, iou_threshold)
        return kept

    @staticmethod
    def softnms(
        boxes: Tensor,
        scores: Tensor,
        dets: Tensor,
        iou_threshold: float,
        sigma: float,
        min_score: float,
        method: int,
        offset: int,
    ) -> Tensor:
        """Soft-NMS (Bodla et al., 2017). Fills `dets` with the kept boxes and scores, and returns their indices."""
        corners, current = boxes.detach().numpy(), scores.detach().numpy().copy()
        low, high = corners[:, :2], corners[:, 2:] + offset
        areas, left, kept = (high - low).prod(1), np.arange(len(corners)), []
        while len(left):
            best = left[current[left].argmax()]
            kept.append(best)
            left = left[left != best]
            shared = (np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])).clip(0).prod(1)
            overlap = shared / (areas[left] + areas[best] - shared).clip(1e-30)
            if method == 2:  # Gaussian
                current[left] *= np.exp(-(overlap**2) / sigma)
            else:
                current[left] *= np.where(overlap < iou_threshold, 1, 1 - overlap if method == 1 else 0)
            left = left[current[left] >= min_score]
        order = torch.tensor(kept, dtype=torch.long)
        dets[: len(order)] = torch.cat([boxes[order], torch.from_numpy(current)[order, None]], 1)
        return order

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def absent(*_: Any, **__: Any) -> NoReturn:
            raise BenchError(f"This model needs mmcv's compiled operator '{name}'. Install mmcv in place of mmcv-lite.")

        return absent


def _roi_align(
    features: Tensor,
    rois: Tensor,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    if pool_mode != "avg":
        raise BenchError(f"RoIAlign with pool_mode '{pool_mode}' needs a compiled mmcv in place of mmcv-lite.")
    pooled: Tensor = torchvision.ops.roi_align(features, rois, output_size, spatial_scale, sampling_ratio, aligned)
    return pooled


def _sigmoid_focal_loss(
    logits: Tensor, labels: Tensor, gamma: float, alpha: float, weight: None, reduction: str
) -> Tensor:
    """mmdet calls this on CUDA only, never with a weight. The label after the last class is background."""
    is_class = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss: Tensor = torchvision.ops.sigmoid_focal_loss(logits, is_class.to(logits.dtype), alpha, gamma, reduction)
    return loss


def _deform_conv2d(
    features: Tensor, offset: Tensor, weight: Tensor, stride: Any = 1, padding: Any = 0, dilation: Any = 1, *_: Any
) -> Tensor:
    """torchvision reads both kinds of groups off the shapes."""
    return _modulated_deform_conv2d(features, offset, None, weight, None, stride, padding, dilation)


def _modulated_deform_conv2d(
    features: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
) -> Tensor:
    padded = zip(features.shape[2:], weight.shape[2:], _pair(stride), _pair(padding), _pair(dilation), strict=True)
    if offset.shape[2:] != tuple((side + 2 * p - d * (k - 1) - 1) // s + 1 for side, k, s, p, d in padded):
        raise BenchError(  # DyHead does this, and its weights have learned whatever mmcv then reads
            "This model gives a deformable convolution offsets of another size than its output, which only mmcv's "
            "compiled operator takes. Install mmcv in place of mmcv-lite."
        )
    features, offset, mask = in_float32((features, offset, mask))  # torchvision has no bfloat16 kernel
    with torch.autocast(features.device.type, enabled=False):
        # torchvision's kernel segfaults on a NaN offset, so the NaN goes to the output instead.
        result: Tensor = torchvision.ops.deform_conv2d(
            features, offset.nan_to_num(), weight, bias, stride, padding, dilation, mask
        )
    return result + 0 * offset.detach().sum(1, keepdim=True)


def _masked_conv2d(features: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, padding: Any = 0) -> Tensor:
    return functional.conv2d(features, weight, bias, padding=padding) * (mask > 0)


def _carafe(features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int) -> Tensor:
    """Upsampling in which each new pixel weighs the neighbours of its source by its own mask (Wang et al., 2019)."""
    count, channels, height, width = features.shape
    neighbours = functional.unfold(features, kernel_size, padding=kernel_size // 2)
    neighbours = neighbours.view(count, group_size, -1, kernel_size**2, height, width)
    weights = masks.reshape(count, group_size, -1, height, scale_factor, width, scale_factor)
    mixed = torch.einsum("ngckyx,ngkyixj->ngcyixj", neighbours, weights)
    return mixed.reshape(count, channels, height * scale_factor, width * scale_factor)
