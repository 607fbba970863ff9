"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from bench.detectors.trainable import Batch, Trainable
from bench.devices import seeded
from bench.errors import BenchError
from bench.training import ranks
from bench.training.failures import explaining
from bench.training.method import Method
from bench.training.schedule import Schedule

_CURVE_POINTS = 200
_SECONDS_BETWEEN_SAVES = 10.0
_SHARE_OF_TIME_SAVING = 0.02

State = Mapping[str, Any]
"""What resumes a run."""


@dataclass
class Curve:
    """The rate and each loss term, averaged over stretches of steps."""

    epoch: list[float] = field(default_factory=list)
    rate: list[float] = field(default_factory=list)
    losses: dict[str, list[float]] = field(default_factory=dict)

    def add(self, step: int, schedule: Schedule, terms: Mapping[str, float]) -> None:
        point, earlier = divmod(step, math.ceil(schedule.steps / _CURVE_POINTS))
        values = [(self.losses.setdefault(name, []), terms.get(name, 0.0)) for name in {**self.losses, **terms}]
        for series, value in [(self.rate, schedule.rate_at(step)), *values]:
            series.extend([0.0] * (point + 1 - len(series)))
            series[point] += (value - series[point]) / (earlier + 1)
        self.epoch[point:] = [(step + 1) * schedule.epochs / schedule.steps]


class Trainer:
    def __init__(self, method: Method, student: Trainable, teacher: Trainable, schedule: Schedule, seed: int) -> None:
        self.student, self.schedule = student, schedule
        self.step = 0
        self.curve = Curve()
        self._method, self._teacher, self._seed = method, teacher, seed
        self._weights = [weight for weight in student.parameters() if weight.requires_grad]
        self._optimiser = schedule.optimiser_for(self._weights)

    def restore(self, state: State, curve: Mapping[str, Any]) -> None:
        self.step, self.curve = state["step"], Curve(**curve)
        self.student.load_state_dict(state["student"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._method.carried = [each.to(self._weights[0].device) for each in ranks.share_of(state.get("carried", []))]

    def fit(self, batches: Iterator[Batch], save: Callable[[State], None], advance: Callable[[str], None]) -> None:
        """Train to the schedule's end, saving as often as that costs little."""
        due = 0.0
        for batch in batches:
            if ranks.any_says(ranks.index() == 0 and time.monotonic() >= due, batch.pixels.device):
                terms, took = self._differentiate_and_save(batch, save)
                due = time.monotonic() + max(_SECONDS_BETWEEN_SAVES, took / _SHARE_OF_TIME_SAVING)
            else:
                terms = self.differentiate(batch)
            self.update(terms)
            if self.step == self.schedule.steps:
                self._require_finite_result(batch)
            advance(", ".join(f"{name} {series[-1]:.3g}" for name, series in self.curve.losses.items()))

    def _differentiate_and_save(self, batch: Batch, save: Callable[[State], None]) -> tuple[dict[str, float], float]:
        """Weights are good only once their own loss is seen to be finite. Also gives the seconds spent on saving."""
        started = time.monotonic()
        buffers, carried = (
            [(each, each.clone()) for each in self.student.buffers()],
            ranks.gathered(self._method.carried),
        )
        took = time.monotonic() - started
        terms = self.differentiate(batch)
        started = time.monotonic()
        _swap(buffers)
        self._require_finite_weights()
        own = {"step": self.step, "student": self.student.state_dict(), "optimiser": self._optimiser.state_dict()}
        save(own | {"carried": carried})
        _swap(buffers)
        return terms, took + time.monotonic() - started

    def _require_finite_weights(self) -> None:
        """A finite loss does not cover running statistics, which a pass with batch statistics never reads."""
        tensors = self.student.state_dict()
        finite = torch.stack([tensor.isfinite().all() for tensor in tensors.values()]).tolist()
        if not all(finite):
            name = list(tensors)[finite.index(False)]
            raise Diverged(f"Training stopped after step {self.step} of {self.schedule.steps}: {name} is not finite.")

    def _require_finite_result(self, batch: Batch) -> None:
        """No later step computes a loss for the weights of the last update."""
        self._require_finite_weights()
        buffers, device = [(each, each.clone()) for each in self.student.buffers()], batch.pixels.device
        with torch.no_grad(), seeded(device, self._seed, self.step, ranks.index()):
            loss = self.student(batch).loss
        _swap(buffers)
        if ranks.any_says(not loss.isfinite(), device):
            raise Diverged(f"Training stopped after step {self.step} of {self.schedule.steps}: the loss is not finite.")

    def differentiate(self, batch: Batch) -> dict[str, float]:
        """Leave this step's clipped gradients, averaged over the ranks, on the weights. Gives each loss term."""
        device, mixed = batch.pixels.device, self.schedule.precision == "bfloat16"
        self._optimiser.zero_grad()
        self._method.progress = (self.step + 1) / self.schedule.steps
        with explaining(self._method, device):
            with (
                seeded(device, self._seed, self.step, ranks.index()),
                torch.autocast(device.type, torch.bfloat16, mixed),
            ):
                terms = _checked(self._method.losses(self.student, self._teacher, batch))
            values = torch.stack([term.float() for term in terms.values()])
            watched, self._method.watched = self._method.watched, []
            # Not on to the pixels, unless the method asks: an attack has usually had their gradient already.
            values.sum().backward(inputs=[*self._weights, *(leaf for leaf, _ in watched)])
            for leaf, then in watched:
                then(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)
        for weight in self._weights:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        values, gradients = values.detach(), [weight.grad for weight in self._weights if weight.grad is not None]
        ranks.average([values, *gradients])
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        *numbers, gradient = torch.cat([values, norm[None]]).tolist()  # the step's one wait for the device
        found = dict(zip(terms, numbers, strict=True))
        for name, value in (found | {"the gradient": gradient}).items():
            if not math.isfinite(value):
                raise Diverged(f"Training stopped at step {self.step + 1} of {self.schedule.steps}: {name} is {value}.")
        if self.schedule.clip and gradient > self.schedule.clip:
            torch.nn.utils.clip_grads_with_norm_(self._weights, self.schedule.clip, norm, foreach=True)
        return {"total": sum(numbers)} | found

    def update(self, terms: Mapping[str, float]) -> None:
        self._optimiser.param_groups[0]["lr"] = self.schedule.rate_at(self.step)
        self._optimiser.step()
        self.curve.add(self.step, self.schedule, terms)
        self.step += 1


class Diverged(BenchError):
    """A loss, gradient or weight is not finite."""


def _checked(terms: Any) -> Mapping[str, Tensor]:
    scalars = isinstance(terms, Mapping) and all(isinstance(each, Tensor) and each.ndim == 0 for each in terms.values())
    if not scalars or not any(term.requires_grad for term in terms.values()) or "total" in terms:
        raise BenchError(
            "A method's losses must be a dict of scalar tensors with gradients, none of them named 'total'."
        )
    return dict(terms)


def _swap(pairs: list[tuple[Tensor, Tensor]]) -> None:
    """A forward pass moves BatchNorm's statistics, and a saved state must have them as they were before it."""
    for live, kept in pairs:
        live.data, kept.data = kept.data, live.data
