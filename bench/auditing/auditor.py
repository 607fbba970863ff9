"""Takes one image through the audit's attacks."""

from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bench.attacks.objectives import objective_for, targets_for
from bench.attacks.pgd import ascend, random_start
from bench.auditing import ensemble
from bench.auditing.damage import Judge, Standing
from bench.auditing.ensemble import AUDITED, NOISE, ONE_STEP, Member
from bench.cells import CLEAN
from bench.config import Config
from bench.data.dataset import Boxes
from bench.detectors.contract import Detections, Targets
from bench.devices import is_out_of_memory, seeded
from bench.errors import BenchError, cause
from bench.evaluation.view import View

_CONDITION = "the audit"


class Attempt(NamedTuple):
    standing: Standing
    boxes: Boxes
    pixels: Tensor


class Effort(NamedTuple):
    gradients: int
    """What the ensemble spent."""
    picked: str
    """The cell whose result was the most damaging."""
    random: bool
    """The detector gave two answers for the clean image."""


def _worst(*attempts: Attempt) -> Attempt:
    return min(attempts, key=lambda attempt: attempt.standing)


def _losses_and_detections(view: View, pixels: Tensor, targets: Targets) -> tuple[dict[str, Tensor], Detections]:
    try:
        terms, found = view.compute_losses_and_detections(pixels, targets, _CONDITION)
    except Exception as error:
        if len(targets.labels) or isinstance(error, BenchError) or is_out_of_memory(error):
            raise
        raise BenchError(f"The audit needs `losses` to take an image with no boxes ({cause(error)}).") from error
    return terms or {"none": pixels.new_zeros(())}, found


class Auditor:
    def __init__(self, view: View, settings: Config) -> None:
        self._view, self._eps, self._key = view, settings.attack.eps, (settings.seed, view.sample.name)
        self._judge = Judge(view.sample, view.match.dataset.metric)
        self._gradients, self._passes = 0, count()

    def audit(self, known: Mapping[str, Boxes]) -> tuple[dict[str, Boxes], Effort]:
        """The cells of `audit_cells`, given the image's `clean` and PGD cells."""
        clean, eps = self._view.pixels, self._eps
        first, second = self._attempt(clean), self._attempt(clean)
        if random := not all(map(np.array_equal, first.boxes, second.boxes)):
            known = {CLEAN: first.boxes}
        # The protocol keeps no pixels. A wider attack that goes on from one of its results starts afresh.
        attempts = {cell: Attempt(self._judge(boxes), boxes, clean) for cell, boxes in known.items()}
        for cell, member in ensemble.MEMBERS.items():
            worst = _worst(*attempts.values())
            if not self._judge.is_broken(worst.standing):
                earlier = [attempt for name, attempt in attempts.items() if name not in known]
                start = _worst(*earlier).pixels if member.goes_on else random_start(clean, eps, *self._key, cell)
                worst = self._attack(member, eps, start)
            attempts[cell] = worst
        picked = min(attempts, key=lambda cell: attempts[cell].standing)
        effort = Effort(self._gradients, picked, random)

        attempts[AUDITED] = attempts[picked]
        signs = (random_start(torch.full_like(clean, 128), 1, *self._key, NOISE) - 128).sign()
        attempts[NOISE] = self._attempt((clean + eps * signs).clamp_(0, 255))
        attempts[ONE_STEP] = self._attack(Member("total", 1, 1), eps, clean)
        # Each radius goes on from the last. None starts at random, since wide noise would break any detector.
        worst = attempts[CLEAN]
        for radius, cell in ensemble.curve_cells(eps).items():
            if cell == AUDITED:
                worst = _worst(worst, attempts[cell])
                continue
            if not self._judge.is_broken(worst.standing):
                worst = _worst(worst, self._attack(ensemble.CURVE_ATTACK, radius, worst.pixels))
            attempts[cell] = worst
        # The worst of many draws is partly luck, so a random detector answers afresh for each chosen image.
        final = {cell: attempts[cell] for cell in ensemble.audit_cells(eps)}
        return {cell: (self._attempt(each.pixels) if random else each).boxes for cell, each in final.items()}, effort

    def transferred(self, source: "Auditor") -> Boxes:
        """The detections under a change that was made against another detector."""
        clean, theirs = self._view.pixels, source._view.pixels
        start = random_start(theirs, self._eps, *self._key, "transfer")
        change = source._attack(ensemble.TRANSFER_ATTACK, self._eps, start, to_the_end=True).pixels - theirs
        change = functional.interpolate(change, clean.shape[-2:], mode="nearest-exact")
        return self._attempt((clean + change).clamp_(0, 255)).boxes

    def _attack(self, member: Member, eps: float, start: Tensor, to_the_end: bool = False) -> Attempt:
        """The most damaging point on the way, or else the last. Each gradient's pass also gives its detections."""
        view, targets = self._view, targets_for(member.aim, self._view.targets)
        worst: list[Attempt] = []

        def objective(pixels: Tensor, taken: int) -> Tensor:
            with seeded(pixels.device, *self._key, member.aim, eps, taken):
                terms, found = _losses_and_detections(view, pixels, targets)
            (boxes,) = view.to_dataset({_CONDITION: found}).values()
            worst[:] = [_worst(*worst, Attempt(self._judge(boxes), boxes, pixels.detach()))]
            return objective_for(member.aim, terms, view.detector)

        last, sizes = start, member.step_sizes(eps)
        for reached, _ in ascend(objective, view.pixels, start, eps=eps, step_sizes=sizes, momentum=ensemble.MOMENTUM):
            self._gradients += 1
            if not to_the_end and self._judge.is_broken(worst[0].standing):
                return worst[0]
            last = reached
        return self._attempt(last) if to_the_end else _worst(*worst, self._attempt(last))

    def _attempt(self, pixels: Tensor) -> Attempt:
        (found,) = self._view.detect(pixels, [_CONDITION], *self._key, "audit", next(self._passes))
        (boxes,) = self._view.to_dataset({_CONDITION: found}).values()
        return Attempt(self._judge(boxes), boxes, pixels)
