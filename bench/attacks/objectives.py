"""What an attack can aim at, from a detector's loss terms and their tasks."""

from collections.abc import Mapping
from typing import Literal

from torch import Tensor

from bench.detectors.contract import Detector, LossTask, Targets

Aim = Literal["total", "classification", "localisation", "vanishing", "fabrication"]

_TASK_BY_AIM: dict[Aim, LossTask] = {"classification": "classification", "localisation": "localization"}


def select_loss_terms(detector: Detector, terms: Mapping[str, Tensor], task: LossTask) -> list[Tensor]:
    return [term for name, term in terms.items() if detector.get_loss_task(name) == task]


def targets_for(aim: Aim, truth: Targets) -> Targets:
    """Vanishing lowers, and fabrication raises, the loss that the image would have if nothing were in it."""
    return Targets(truth.boxes[:0], truth.labels[:0]) if aim in ("vanishing", "fabrication") else truth


def objective_for(aim: Aim, terms: Mapping[str, Tensor], detector: Detector) -> Tensor:
    """The scalar to raise. A task for which `detector` declares no term takes all of `terms`."""
    chosen = list(terms.values())
    if aim in _TASK_BY_AIM:
        chosen = select_loss_terms(detector, terms, _TASK_BY_AIM[aim]) or chosen
    loss = sum(chosen[1:], chosen[0])
    return -loss if aim == "vanishing" else loss
