"""Gaussian, shot and impulse noise. Each turns a random word into a whole number by a table, so it is exact."""

from functools import lru_cache

import torch
from torch import Tensor

from bench.corruptions.draws import WORD_BITS, Draws, look_up, word_quantiles
from bench.corruptions.pixels import Source
from bench.corruptions.strips import by_rows

GAUSSIAN_SIGMAS = (0.08, 0.12, 0.18, 0.26, 0.38)
SHOT_PHOTONS_AT_WHITE = (60, 25, 12, 5, 3)
IMPULSE_SHARES = (0.03, 0.06, 0.09, 0.17, 0.27)

SHOT_BITS = 14  # the table has a row for each grey level, so whole words would take 16 MB a severity


def gaussian_noise(source: Source, severity: int, draws: Draws) -> Tensor:
    return _add_offsets(source, _gaussian_offsets(GAUSSIAN_SIGMAS[severity - 1], source.device), draws)


def shot_noise(source: Source, severity: int, draws: Draws) -> Tensor:
    table = _shot_levels(SHOT_PHOTONS_AT_WHITE[severity - 1], source.device)
    words = draws.words(3, source.height, source.width)

    def strip(rows: slice) -> Tensor:
        indices = words[:, rows].int().bitwise_right_shift_(WORD_BITS - SHOT_BITS)
        return look_up(table, indices.add_(source.levels[:, rows], alpha=1 << SHOT_BITS))

    return by_rows(source, strip)


def impulse_noise(source: Source, severity: int, draws: Draws) -> Tensor:
    return _add_offsets(source, _impulse_offsets(IMPULSE_SHARES[severity - 1], source.device), draws)


def _add_offsets(source: Source, offsets: Tensor, draws: Draws) -> Tensor:
    words = draws.words(3, source.height, source.width)
    return by_rows(
        source, lambda rows: look_up(offsets, words[:, rows].int()).add_(source.levels[:, rows]).clamp_(0, 255)
    )


@lru_cache(maxsize=10)
def _gaussian_offsets(sigma: float, device: torch.device) -> Tensor:
    offsets: Tensor = torch.special.ndtri(word_quantiles()) * (255 * sigma)
    return offsets.floor().to(device, torch.int16)


@lru_cache(maxsize=10)
def _impulse_offsets(share: float, device: torch.device) -> Tensor:
    quantiles = word_quantiles()
    return (torch.where(quantiles < share / 2, 255, -255) * (quantiles < share)).to(device, torch.int16)


@lru_cache(maxsize=10)
def _shot_levels(photons: int, device: torch.device) -> Tensor:
    """The noisy level for each clean level and quantile, flattened: Poisson's inverse distribution function."""
    rates = torch.arange(256, dtype=torch.float64, device="cpu")[:, None] / 255 * photons
    counts = torch.arange(photons + 1, dtype=torch.float64, device="cpu")  # any more is white too
    at_most = torch.special.gammaincc(counts + 1, rates)
    at_most[:, -1] = 1
    ends = torch.searchsorted(word_quantiles(SHOT_BITS), at_most, right=True)
    repeats = ends.diff(prepend=torch.zeros_like(ends[:, :1]))
    levels = (counts / photons * 255).to(torch.uint8)
    return torch.cat([levels.repeat_interleave(row) for row in repeats]).to(device)
