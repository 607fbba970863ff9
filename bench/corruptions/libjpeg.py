"""Compresses an image and decodes it again, on the host, since other codecs give other pixels than libjpeg.

OpenCV and Pillow both carry libjpeg-turbo, and give the same pixels. Pillow spends a fifth of its time repacking them.
"""

import importlib
import sys
from functools import cache
from io import BytesIO
from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.errors import BenchError

LONGEST_SIDE = 65_500


def round_trip(pixels: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    """(H, W, 3) RGB, in and out."""
    if max(pixels.shape) > LONGEST_SIDE:
        raise BenchError(f"JPEG takes at most {LONGEST_SIDE:,} pixels a side, not {pixels.shape[1]}x{pixels.shape[0]}.")
    if cv2 := _opencv():
        _, encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
    file = BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    with Image.open(file, formats=["JPEG"]) as decoded:
        return np.array(decoded)


@cache
def _opencv() -> ModuleType | None:
    path = sys.path.copy()
    try:
        cv2 = importlib.import_module("cv2")
    except ImportError:  # a bare server lacks its libGL
        sys.path[:] = path  # its loader leaves its own folder there
        return None
    # Older versions decode only to BGR, and a build of one's own may have another codec.
    return cv2 if hasattr(cv2, "IMREAD_COLOR_RGB") and "libjpeg-turbo" in cv2.getBuildInformation() else None
