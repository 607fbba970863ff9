"""The attacks that methods train against. All run in float32, whatever the training's precision."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bench.attacks.objectives import select_loss_terms
from bench.attacks.pgd import ascend, input_gradient, random_start, signed_step
from bench.detectors.trainable import Batch, Pass, Trainable
from bench.errors import BenchError


def attack(model: Trainable, x: Batch, step: float) -> tuple[Pass, Batch]:
    """The model's pass on `x`, which can still be trained on, and `x` moved one step up that pass's loss."""
    with torch.autocast(x.pixels.device.type, enabled=False):
        pixels = x.pixels.detach().requires_grad_()
        clean = model(x._replace(pixels=pixels))
        return clean, _moved(x, clean.loss, pixels, step)


def task_oriented_attack(model: Trainable, x: Batch, step: float) -> tuple[Pass, Batch]:
    """Like `attack`, but each image takes the more harmful of a classification step and a localisation step."""
    with torch.autocast(x.pixels.device.type, enabled=False):
        pixels = x.pixels.detach().requires_grad_()
        clean = model(x._replace(pixels=pixels))
        localisation = select_loss_terms(model, clean.terms, "localization")
        classification = select_loss_terms(model, clean.terms, "classification")
        if not (localisation and classification):
            raise BenchError(f"This model's losses ({', '.join(clean.terms)}) do not split into the two tasks.")
        by_class, by_box = (_moved(x, torch.stack(task).sum(), pixels, step) for task in (classification, localisation))
        class_wins = model.image_losses(by_class) > model.image_losses(by_box)
        return clean, x._replace(pixels=torch.where(class_wins[:, None, None, None], by_class.pixels, by_box.pixels))


def pgd_attack(model: Trainable, x: Batch, radius: float, step_sizes: Sequence[float]) -> Batch:
    """`x` after these steps up the model's loss, from a random start, and within `radius` of where it was."""

    def objective(pixels: Tensor, _: int) -> Tensor:
        loss: Tensor = model(x._replace(pixels=pixels)).loss
        return loss

    last = random_start(x.pixels, radius, int(torch.randint(2**62, ())))  # the loop seeds this draw for each step
    for reached, _ in ascend(objective, x.pixels, last, eps=radius, step_sizes=step_sizes):
        last = reached
    return x._replace(pixels=last)


def _moved(x: Batch, loss: Tensor, pixels: Tensor, step: float) -> Batch:
    gradient = input_gradient(loss, pixels, keep_graph=True)
    return x._replace(pixels=signed_step(gradient, pixels, x.pixels, eps=step, step_size=step))
