"""Reduces a large image before it is corrupted: the corruptions' parameters are in pixels of images of about 640."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench.corruptions import REFERENCE_SIDE, SMALLEST_SIDE


def compute_corruption_size(height: int, width: int, input_side: int) -> tuple[int, int]:
    """The height and width at which to corrupt an image, for a model whose input has the long side `input_side`."""
    scale = max(max(REFERENCE_SIDE, input_side) / max(height, width), SMALLEST_SIDE / min(height, width))
    return (height, width) if scale >= 1 else (round(height * scale), round(width * scale))


def reduce_image(image: Tensor, size: tuple[int, int]) -> Tensor:
    """A uint8 CHW `image` at the height and width `size`. Pillow gives every device the same bytes to seed from."""
    if image.shape[1:] == size:
        return image
    reduced = Image.fromarray(image.permute(1, 2, 0).cpu().numpy()).resize(size[::-1], Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(reduced)).to(image.device).permute(2, 0, 1).contiguous()
