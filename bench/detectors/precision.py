"""Under `torch.autocast`, keeps half precision to a model's layers: decoding boxes in it would move them by pixels."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from bench.detectors.modes import replaced
from bench.errors import BenchError


def in_float32[Tree](values: Tree) -> Tree:
    """Tensors in any nest of lists and mappings."""
    exact: Tree = tree_map_only(Tensor, lambda each: each.float() if each.is_floating_point() else each, values)
    return exact


def refuse_overflow(values: Any, device: torch.device) -> None:
    """A score threshold would drop what has overflowed, and the model would seem to have found nothing."""
    if torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.float16:
        sums = [each.sum(dtype=torch.float32) for each in tree_leaves(values) if isinstance(each, Tensor)]
        if not torch.stack(sums).isfinite().all():
            raise BenchError("This model's numbers overflow float16. Set precision to bfloat16 or float32.")


@contextmanager
def autocast_only(layers: Iterable[nn.Module], device: torch.device) -> Iterator[None]:
    """Switch autocast off, except within `layers`, which then answer in float32."""
    with ExitStack() as undo:
        if torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
            for layer in layers:
                undo.enter_context(replaced(vars(layer), "forward", partial(_in_half, layer.forward, device, dtype)))
            undo.enter_context(torch.autocast(device.type, enabled=False))
        yield


def _in_half(forward: Callable[..., Any], device: torch.device, dtype: torch.dtype, *given: Any, **named: Any) -> Any:
    with torch.autocast(device.type, dtype):
        outputs = forward(*given, **named)
        refuse_overflow(outputs, device)
    return in_float32(outputs)
