"""The audit's fixed attacks, and the cells that hold their detections. docs/audit.md says how they were chosen."""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from bench.evaluation.identity import SAME_RUN

if TYPE_CHECKING:
    from bench.attacks.objectives import Aim

# Raise this with any change to the attacks or to the rule that picks: it keeps such audits apart.
VERSION = 1
MOST_WITHOUT_GRADIENT = 0.05
"""A share of the images with objects. Beyond it, the gradients count as masked."""
MOMENTUM = 0.5
_LAST_STEP = 1 / 16


class Member(NamedTuple):
    aim: "Aim"
    steps: int
    first_step: float
    """In units of eps."""
    goes_on: bool = False
    """It starts from the earlier members' most damaging image, and not at random."""

    def step_sizes(self, eps: float) -> list[float]:
        """They shrink along half a cosine: wide steps to search the corners of the ball, then fine ones."""
        shares = [(1 + math.cos(math.pi * taken / max(self.steps - 1, 1))) / 2 for taken in range(self.steps)]
        return [eps * (_LAST_STEP + (self.first_step - _LAST_STEP) * share) for share in shares]


MEMBERS = {
    "audit-total": Member("total", 24, 2),
    "audit-classification": Member("classification", 12, 1, goes_on=True),
    "audit-vanishing": Member("vanishing", 4, 1 / 4, goes_on=True),
    "audit-localisation": Member("localisation", 4, 1 / 4, goes_on=True),
    "audit-fabrication": Member("fabrication", 2, 1 / 4, goes_on=True),
}
LONGEST = "audit-total"
CURVE_ATTACK = Member("total", 5, 1)
TRANSFER_ATTACK = Member("total", 10, 1)

AUDITED = "audited"
NOISE = "audit-noise"
ONE_STEP = "audit-one-step"
TRANSFER_PREFIX = "audit-transfer-"


def curve_cells(eps: float) -> dict[float, str]:
    """Each radius of the curve and its cell: from an eighth of eps, doubling, up to any change at all."""
    doubling = [eps * 2.0**power for power in range(-3, math.ceil(math.log2(255 / eps)))]
    return {radius: AUDITED if radius == eps else f"audit-eps-{radius:g}" for radius in [*doubling, 255.0]}


def audit_cells(eps: float) -> list[str]:
    """The cells that an image gets together. `audited` is among them."""
    return [NOISE, ONE_STEP, *MEMBERS, *curve_cells(eps).values()]


def transfer_cell(checkpoint: Mapping[str, Any]) -> str:
    """From what result.json would say of the checkpoint that the attack is made against."""
    identity = [checkpoint.get(key) for section, key in SAME_RUN if section == "checkpoint"]
    return TRANSFER_PREFIX + hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
