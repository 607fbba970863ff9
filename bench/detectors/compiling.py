"""Runs a network through `torch.compile`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bench.devices import is_out_of_memory
from bench.errors import BenchError, cause


class Compiled:
    """Called as `network` is: on its model and a batch. It holds no model, so a copy of the model may share it.

    One compiled form serves all batch and image sizes. Should a model need more, torch stops at its limit of eight.
    """

    def __init__(self, network: Callable[[Any, Tensor], Any], backend: str = "inductor") -> None:
        self._network = network
        self._compiled = torch.compile(network, backend=backend)

    def __call__(self, model: Any, inputs: Tensor) -> Any:
        if len(inputs) == 1:  # torch would compile again for a single image
            return self._network(model, inputs)
        for axis in (0, 2, 3):
            torch._dynamo.maybe_mark_dynamic(inputs, axis)
        try:
            return self._compiled(model, inputs)
        except Exception as error:  # no C compiler, a GPU too old for Triton, a layer that cannot be traced
            if is_out_of_memory(error):
                raise
            raise BenchError(f"Compiling the model failed ({cause(error)}). Set compile: false.") from error
