"""Changes how a model runs, for the length of one pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def training_branches(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Switch on training-time code. Unlike `train()`, this leaves the dropout and norms within `modules` off."""
    before = [module.training for module in modules]
    try:
        for module in modules:
            module.training = True
        yield
    finally:
        for module, training in zip(modules, before, strict=True):
            module.training = training


@contextmanager
def replaced(namespace: dict[str, Any], name: str, value: Any) -> Iterator[None]:
    before = {name: namespace[name]} if name in namespace else {}
    namespace[name] = value
    try:
        yield
    finally:
        if not before:
            del namespace[name]
        namespace.update(before)
