"""Projected gradient ascent on a detector's loss, in L-infinity."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from bench.config import Attack, load_config
from bench.detectors.contract import Detector, Targets
from bench.devices import seeded
from bench.errors import BenchError, suggest

Objective = Callable[[Tensor, int], Tensor]
"""The scalar to raise, from the current pixels and the number of steps taken so far."""


def ascend(
    objective: Objective, clean: Tensor, start: Tensor, *, eps: float, step_sizes: Sequence[float], momentum: float = 0
) -> Iterator[tuple[Tensor, Tensor]]:
    """After each step, yield the new pixels and the gradient that led to them.

    With `momentum`, a step follows the decaying sum of the gradients so far, each scaled to a mean size of 1.
    """
    pixels, heading = start, torch.zeros_like(start)
    for taken, size in enumerate(step_sizes):
        with torch.enable_grad(), torch.autocast(clean.device.type, enabled=False):
            pixels = pixels.detach().requires_grad_()
            gradient = input_gradient(objective(pixels, taken), pixels)
        if momentum:
            finite = gradient.nan_to_num(0, 0, 0)
            heading = momentum * heading + (finite / finite.abs().mean((1, 2, 3), keepdim=True)).nan_to_num_(0, 0, 0)
        pixels = signed_step(heading if momentum else gradient, pixels, clean, eps=eps, step_size=size)
        yield pixels, gradient


def input_gradient(loss: Tensor, pixels: Tensor, *, keep_graph: bool = False) -> Tensor:
    """Zero where the loss does not depend on the pixels. No weight gets a gradient."""
    if not loss.requires_grad:
        return torch.zeros_like(pixels)
    return torch.autograd.grad(loss, pixels, retain_graph=keep_graph, materialize_grads=True)[0]


def signed_step(heading: Tensor, pixels: Tensor, clean: Tensor, *, eps: float, step_size: float) -> Tensor:
    """One step along the signs of `heading`, kept within `eps` of `clean` and on 0..255."""
    moved = pixels.detach() + step_size * heading.nan_to_num().sign()
    return moved.clamp_(clean - eps, clean + eps).clamp_(0, 255)


def random_start(clean: Tensor, eps: float, *key: object) -> Tensor:
    with seeded(torch.device("cpu"), *key, "start"):  # drawn on the CPU, so that every device starts alike
        noise = torch.empty(clean.shape).uniform_(-eps, eps)
    return (clean + noise.to(clean.device)).clamp_(0, 255)


def starting_point(clean: Tensor, attack: Attack, *key: object) -> Tensor:
    return clean if attack.start == "clean" else random_start(clean, attack.eps, *key)


def chosen_loss(terms: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
    """The sum of the named terms, or of all of them for 'total'."""
    for name in names:
        if name not in (*terms, "total"):
            raise BenchError(f"This detector has no loss '{name}'. {suggest(name, [*terms, 'total'])}")
    return torch.stack([term for name, term in terms.items() if name in names or "total" in names]).sum()


def pgd(
    detector: Detector,
    pixels: Tensor,
    targets: Sequence[Targets],
    *,
    eps: float | str | None = None,
    steps: int | None = None,
    step_size: float | str | None = None,
    start: Literal["clean", "random"] | None = None,
    loss: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> Tensor:
    """Attack a batch of resized RGB pixels on 0..255, each image by itself, and return it as float32.

    `targets` holds each image's true boxes in the frame of `pixels`. The options are benchmark.yaml's
    `attack` settings, with its defaults: 4 steps of 2 grey levels, within 8.
    """
    options = {"eps": eps, "steps": steps, "step_size": step_size, "start": start, "loss": loss}
    settings = load_config(attack={key: value for key, value in options.items() if value is not None}, seed=seed)
    if pixels.ndim != 4 or pixels.shape[1] != 3 or len(pixels) != len(targets):
        raise BenchError(f"pgd needs N x 3 x H x W pixels and N targets, not {list(pixels.shape)} and {len(targets)}.")
    if pixels.max() <= 1 and not torch.equal(pixels, pixels.long().to(pixels.dtype)):
        raise BenchError("These pixels seem to be on 0..1. pgd takes them on 0..255.")
    for truth in targets:
        if not isinstance(truth, tuple) or not ((truth[1] >= 0) & (truth[1] < len(detector.classes))).all():
            raise BenchError("Each target must be a bench.Targets(boxes, labels), whose labels index detector.classes.")
    attack, count = settings.attack, max(settings.attack.steps)

    def attacked(clean: Tensor, truth: Targets) -> Tensor:
        def objective(current: Tensor, taken: int) -> Tensor:
            with seeded(clean.device, settings.seed, taken):
                return chosen_loss(detector.losses(current, [truth]), attack.loss)

        last = starting_point(clean, attack, settings.seed)
        for reached, _ in ascend(objective, clean, last, eps=attack.eps, step_sizes=[attack.step(count)] * count):
            last = reached
        return last

    images = pixels.detach().float().split(1)
    return torch.cat([attacked(image, Targets(*truth)) for image, truth in zip(images, targets, strict=True)])
