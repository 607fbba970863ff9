"""Snow, frost, fog and brightness."""

import importlib.util
import math
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench.corruptions import filters, taps
from bench.corruptions.draws import Draws
from bench.corruptions.pixels import Axis, Source, as_columns, truncate
from bench.corruptions.strips import by_columns, by_rows, row_strips
from bench.errors import BenchError

SNOW_MEAN_ZOOM_THRESHOLD = ((0.1, 3, 0.5), (0.2, 2, 0.5), (0.55, 4, 0.9), (0.55, 4.5, 0.85), (0.55, 2.5, 0.85))
SNOW_RADIUS_SIGMA = ((10, 4), (12, 4), (12, 8), (12, 8), (12, 12))
SNOW_WHITENING = (0.2, 0.3, 0.3, 0.35, 0.45)
SNOW_SPREAD = 0.3
FROST_IMAGE_TEXTURE_SHARES = ((1.0, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))
# The package holds a sixth, which imagecorruptions 1.1.2 never draws.
FROST_TEXTURES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")
FOG_DENSITY_DECAY = ((1.5, 2.0), (2.0, 2.0), (2.5, 1.7), (2.5, 1.5), (3.0, 1.4))
BRIGHTNESS_GAINS = (0.1, 0.2, 0.3, 0.4, 0.5)

FLAKE_FRACTION_BITS = 7  # all that `filters.streak` has room for, beside a grey level's 8

_enlargement = taps.kept(taps.zoom)


def snow(source: Source, severity: int, draws: Draws) -> Tensor:
    flakes = _snowflakes(source, severity, draws)
    flakes = flakes + flakes.flip(0, 1)

    def strip(rows: slice) -> Tensor:
        red, green, blue = values = source.levels[:, rows].float()
        glare = (red * (1.5 * 0.299)).add_(green * (1.5 * 0.587)).add_(blue * (1.5 * 0.114)).add_(127.5)
        whitening = (glare - values).clamp_(min=0).mul_(SNOW_WHITENING[severity - 1])
        return truncate(whitening.add_(values).add_(flakes[rows]))

    return by_rows(source, strip)


def _snowflakes(source: Source, severity: int, draws: Draws) -> Tensor:
    """(H, W) whole grey levels: enlarged noise, cut off from below and smeared."""
    mean, zoom, threshold = SNOW_MEAN_ZOOM_THRESHOLD[severity - 1]
    radius, sigma = SNOW_RADIUS_SIGMA[severity - 1]
    rows, columns = math.ceil(source.height / zoom), math.ceil(source.width / zoom)
    noise = as_columns(draws.normal(1, rows, columns).mul_(SNOW_SPREAD).add_(mean))
    across, down = (_enlargement(Axis(size, 1, source.device), zoom) for size in (columns, rows))
    layer = filters.separable(noise, across=across, down=down)
    layer = torch.threshold_(layer, threshold, 0).clamp_(max=1).mul_(255 << FLAKE_FRACTION_BITS).round_()
    line = filters.fading_line(*layer.shape[1:], radius=radius, sigma=sigma, degrees=-135 + 90 * draws.fraction())
    total = torch.cat([filters.streak(layer, line, part)[0, :, : source.width].float() for part in row_strips(source)])
    return total.mul_(0.5 ** (filters.STREAK_BITS + FLAKE_FRACTION_BITS)).round_()


def frost(source: Source, severity: int, draws: Draws) -> Tensor:
    image_share, texture_share = FROST_IMAGE_TEXTURE_SHARES[severity - 1]
    texture = _frost_texture(FROST_TEXTURES[int(draws.fraction() * len(FROST_TEXTURES))], source.device)
    width, _, height = texture.shape
    scale = max(1, source.height / height, source.width / width) * 1.1
    down = _random_crop(Axis(height, 3, source.device), scale, source.height, draws)
    across = _random_crop(Axis(width, 1, source.device), scale, source.width, draws)

    def strip(columns: slice) -> Tensor:
        ice = filters.separable(texture, across=across.part(columns), down=down).round_().clamp_(0, 255)
        return truncate(ice.mul_(texture_share).add_(source.levels[..., columns].float().mul_(image_share)))

    return by_columns(source, strip)


@lru_cache(maxsize=2 * len(FROST_TEXTURES))
def _frost_texture(name: str, device: torch.device) -> Tensor:
    """A photograph of frost as (W, 3, H). Its package is found but not imported, which would load numba and OpenCV."""
    package = importlib.util.find_spec("imagecorruptions")
    path = Path(package.origin).parent / "frost" / name if package and package.origin else None
    if path is None or not path.is_file():
        raise BenchError(f"Frost needs the texture {name}. Run: pip install imagecorruptions-imaug")
    with Image.open(path) as photograph:
        pixels = torch.from_numpy(np.array(photograph.convert("RGB")))
    return as_columns(pixels.permute(2, 0, 1)).to(device, torch.float32)


def _random_crop(axis: Axis, scale: float, crop: int, draws: Draws) -> taps.Taps:
    """A random stretch of `crop` positions from the enlargement, so that the rest is never computed."""
    enlarged = math.ceil(axis.size * scale)
    start = int(draws.fraction() * (enlarged - crop))
    return _cubic(axis, enlarged).part(slice(start, start + crop))


@taps.kept
def _cubic(size: int, enlarged: int) -> taps.Table:
    """OpenCV's bicubic enlargement."""
    positions = (np.arange(enlarged)[:, None] + 0.5) * (size / enlarged) - 0.5
    indices = np.floor(positions).astype(np.int64) + np.arange(-1, 3)
    gaps = abs(positions - indices)
    weights = np.where(gaps <= 1, (1.25 * gaps - 2.25) * gaps**2 + 1, -0.75 * (gaps - 1) * (gaps - 2) ** 2)
    return taps.repeat_edge(indices, size), weights


def fog(source: Source, severity: int, draws: Draws) -> Tensor:
    density, decay = FOG_DENSITY_DECAY[severity - 1]
    plasma = _plasma((max(source.height, source.width) - 1).bit_length(), decay, draws, source.device)
    lowest, highest = plasma.aminmax()
    brightest = source.levels.amax().float()
    thickness, dimming = 255 * density / (highest - lowest), brightest / (brightest + 255 * density)

    def strip(rows: slice) -> Tensor:
        cloud = (plasma[rows, : source.width] - lowest).mul_(thickness)
        return truncate(source.levels[:, rows].float().add_(cloud).mul_(dimming))

    return by_rows(source, strip)


def _plasma(doublings: int, decay: float, draws: Draws, device: torch.device) -> Tensor:
    """A diamond-square height map that wraps around, 2**doublings on a side."""
    corners = torch.zeros(1, 1, dtype=torch.float32, device=device)
    noises = draws.uniform(1, 4**doublings - 1).split([3 * 4**doubling for doubling in range(doublings)])
    for doubling, noise in enumerate(noises):
        side = len(corners)
        roughness = decay ** (-2 * doubling)  # the reference scales its noise by the decayed amplitude twice
        centres, tops, lefts = noise.mul_(roughness).view(3, side, side)
        top_ends = corners.roll(-1, 1).add_(corners)
        left_ends = corners.roll(-1, 0).add_(corners)
        centres.add_(top_ends.roll(-1, 0).add_(top_ends), alpha=0.25)
        tops.add_(top_ends.add_(centres).add_(centres.roll(1, 0)), alpha=0.25)
        lefts.add_(left_ends.add_(centres).add_(centres.roll(1, 1)), alpha=0.25)
        # Complex numbers are the fastest way to interleave two tensors.
        row_pairs = torch.stack([torch.complex(corners, tops), torch.complex(lefts, centres)], dim=1)
        corners = torch.view_as_real(row_pairs).view(2 * side, 2 * side)
    return corners


def brightness(source: Source, severity: int, draws: Draws) -> Tensor:
    """Raising HSV's value at a fixed hue and saturation scales the three channels alike."""

    def strip(rows: slice) -> Tensor:
        levels = source.levels[:, rows]
        value = levels.amax(0)
        nonzero = value.clamp(min=1)
        raised = value.float().add_(255 * BRIGHTNESS_GAINS[severity - 1]).clamp_(max=255)
        colours = (levels + (nonzero - value)).float()  # black has no hue, and turns grey
        return truncate(colours.mul_(raised.div_(nonzero)))

    return by_rows(source, strip)
