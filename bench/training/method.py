"""The contract of a training method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field
from torch import Tensor

from bench.config import grey_levels
from bench.detectors.trainable import Batch, Trainable

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
GreyLevels = Annotated[float, BeforeValidator(grey_levels)]


class Method(ABC):
    """Supplies the losses for a batch. Each annotated attribute is a setting, filled from `train.method`."""

    needs: ClassVar[tuple[Literal["teacher", "pyramid"], ...]] = ("teacher",)
    """`teacher`: a trained detector to start from. `pyramid`: feature levels with known strides."""
    rate_share: ClassVar[float] = 1
    """Of the usual learning rate, when `train.rate` is auto."""

    def __init__(self, **settings: Any) -> None:
        self.carried: list[Tensor] = []
        """Nothing, or a tensor for each image of the batch. It lasts into the next step, and through a resume."""
        self.progress = 0.0
        """The share of the run's steps that is done once this one is."""
        self.watched: list[tuple[Tensor, Callable[[Tensor], None]]] = []
        vars(self).update(settings)

    def steps_per_batch(self) -> int:
        """How many optimiser steps in a row take the same batch. Each counts towards the epochs."""
        return 1

    def ramp(self, share: float) -> float:
        """Rises evenly from 0 to 1 over this share of the run, and stays there."""
        return 1.0 if self.progress >= share else self.progress / share

    def on_gradient(self, leaf: Tensor, then: Callable[[Tensor], None]) -> None:
        """Have this step's backward pass reach `leaf` as well as the weights, and hand its gradient to `then`."""
        self.watched.append((leaf, then))

    def prepare(self, student: Trainable) -> None:  # noqa: B027
        """Change the model before training. Layers attached to it are trained, but left out of model.pth."""

    @abstractmethod
    def losses(self, student: Trainable, teacher: Trainable, x: Batch) -> dict[str, Tensor]:
        """Named, weighted terms, whose sum is minimised. The teacher is frozen: it is the student as it began."""
