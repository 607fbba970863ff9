"""The optimiser's settings, with every `auto` worked out for the data at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from bench.config import Training
from bench.errors import BenchError
from bench.training import ranks

_USUAL_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 12, 100, 600
_LONGEST_WARMUP, _WARMUP_SHARE, _WARMUP_START = 500, 0.1, 0.001
_SHORTEST_WARMUP_FROM_TEACHER = 100
_IMAGES_PER_RANK = 4
_DROPS = (8 / 12, 11 / 12)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int
    batch_size: int
    optimiser: str
    rate: float
    warmup_steps: int
    decay: str
    momentum: float
    weight_decay: float
    clip: float | None
    precision: str

    def optimiser_for(self, weights: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        if self.optimiser == "sgd":
            return torch.optim.SGD(weights, self.rate, self.momentum, weight_decay=self.weight_decay, fused=True)
        return torch.optim.AdamW(weights, self.rate, (self.momentum, 0.999), weight_decay=self.weight_decay, fused=True)

    def rate_at(self, step: int) -> float:
        warmed = 1.0 if step >= self.warmup_steps else _WARMUP_START + (1 - _WARMUP_START) * step / self.warmup_steps
        if self.decay == "cosine":
            return self.rate * warmed * (1 + math.cos(math.pi * step / self.steps)) / 2
        return self.rate * warmed * math.prod(0.1 for drop in _DROPS if step >= round(drop * self.steps))

    def replaying(self, replays: int) -> str:
        """What becomes of the epochs when each batch takes several steps."""
        said = f"Each batch takes {replays} steps, which count towards the epochs"
        if self.epochs < replays:
            return f"{said}: only {self.epochs / replays:.0%} of the images are seen. --epochs {replays} sees them all."
        return f"{said}: {self.epochs / replays:.4g} {'pass' if self.epochs == replays else 'passes'} over the images."


def plan_schedule(
    settings: Training, images: int, from_teacher: bool, device: torch.device, rate_share: float = 1
) -> Schedule:
    wanted = settings.batch_size or _IMAGES_PER_RANK * ranks.count()
    if wanted % ranks.count():
        raise BenchError(f"train.batch_size is {wanted}, which {ranks.count()} ranks cannot share evenly.")
    batch_size = min(wanted, math.ceil(images / ranks.count()) * ranks.count())
    per_epoch = math.ceil(images / batch_size)
    epochs = settings.epochs if from_teacher else settings.teacher_epochs or settings.epochs
    epochs = epochs or min(max(_USUAL_EPOCHS, math.ceil(_FEWEST_STEPS / per_epoch)), _MOST_EPOCHS)
    steps = epochs * per_epoch
    warmup = min(_LONGEST_WARMUP, round(_WARMUP_SHARE * steps))
    if from_teacher:  # a run too short to recover from the full rate must never reach it
        warmup = max(warmup, _SHORTEST_WARMUP_FROM_TEACHER)
    adamw_rate = settings.adamw_rate_at_16 if from_teacher else settings.adamw_teacher_rate_at_16
    share = batch_size / 16
    scaled_rates = {"sgd": settings.sgd_rate_at_16 * share, "adamw": adamw_rate * math.sqrt(share)}
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return Schedule(
        epochs=epochs,
        steps=steps,
        batch_size=batch_size,
        optimiser=settings.optimiser,
        rate=settings.rate or float(f"{rate_share * scaled_rates[settings.optimiser]:.3g}"),
        warmup_steps=warmup if settings.warmup_steps is None else settings.warmup_steps,
        decay=settings.decay,
        momentum=settings.momentum,
        weight_decay=settings.weight_decay,
        clip=settings.clip,
        precision=("bfloat16" if has_bfloat16 else "float32") if settings.precision == "auto" else settings.precision,
    )
