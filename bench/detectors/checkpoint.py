"""Reads a checkpoint file as data: nothing that its pickle names is imported or called."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from bench.data.parsing import head_of
from bench.detectors.torch_formats import read_torch_file
from bench.detectors.unpickling import Inert as Inert
from bench.errors import BenchError, cause, listing

# In order of preference. mmdet keeps its averaged weights under `state_dict`; training scripts keep theirs under `ema`.
_WEIGHT_KEYS = ("state_dict", "ema", "model_ema", "ema_state_dict", "model", "model_state_dict")
_WRAPPER_PREFIX = re.compile(r"^(?:module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")


def read_checkpoint(path: Path) -> Mapping[str, Any]:
    """The file's tensors and plain values. Other objects, such as mmengine's training history, come back `Inert`."""
    try:
        content = safetensors.torch.load_file(path) if path.suffix == ".safetensors" else read_torch_file(path)
    except (BenchError, MemoryError, PermissionError):
        raise
    except Exception as error:  # pickle and torch raise a dozen kinds on a damaged file
        if head_of(path, 23) == b"version https://git-lfs":
            raise BenchError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.") from None
        raise BenchError(f"{path} is cut short, or is not a checkpoint of plain weights ({cause(error)}).") from None
    if not isinstance(content, Mapping) or isinstance(content, Inert):
        raise BenchError(f"{path} holds a pickled object, not weights. Save the model's state_dict() instead.")
    return content


def fields_of(value: Any) -> Mapping[Any, Any]:
    """A mapping's items, or the attributes of a pickled object such as argparse's Namespace."""
    if isinstance(value, Inert) and not value:
        value = value.state
    return value if isinstance(value, Mapping) else {}


def find_weights(content: Mapping[str, Any], path: Path) -> tuple[str, dict[str, Tensor]]:
    """Where in the checkpoint the weights are, and the weights, without any wrapper's prefix."""
    for place, found in _places(content):
        if isinstance(found, Mapping) and found and all(isinstance(value, Tensor) for value in found.values()):
            return place, {_WRAPPER_PREFIX.sub("", str(name)): tensor for name, tensor in found.items()}
    for key in _WEIGHT_KEYS:
        if isinstance(content.get(key), Inert):
            raise BenchError(
                f"{path} holds a pickled {content[key].name}, not weights. Save the model's state_dict() instead, or "
                "load it in a file of your own, and give --checkpoint file.py:factory."
            )
    raise BenchError(
        f"{path} has no weights at its top level or under {', '.join(_WEIGHT_KEYS)}. "
        f"It holds: {listing(content) or 'nothing'}."
    )


def _places(content: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key in _WEIGHT_KEYS:
        yield key, content.get(key)
        yield f"{key}.module", fields_of(content.get(key)).get("module")  # an average, beside its count of updates
    yield "the top level", content


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """Load all of `weights` into all of `model`, or refuse."""
    state = model.state_dict()
    wanted, given = (
        {name: tensor for name, tensor in each.items() if not name.endswith("num_batches_tracked")}
        for each in (state, weights)
    )
    misshapen = [name for name in given if name in wanted and given[name].shape != wanted[name].shape]
    require_fit(
        source,
        missing=[name for name in wanted if name not in given],
        misshapen=[f"{name} is {list(given[name].shape)}, not {list(wanted[name].shape)}" for name in misshapen],
        left_over=[name for name in given if name not in wanted],
    )
    require_fit(source, not_finite=not_finite(given))
    state.update(given)
    model.load_state_dict(state)


def require_fit(source: str, **faults: list[str]) -> None:
    """Refuse weights that are missing, misshapen or the like: they would leave a model that nobody trained."""
    found = [f"{kind.replace('_', ' ')}: {listing(names, 5)}" for kind, names in faults.items() if names]
    if found:
        raise BenchError(f"The weights in {source} do not fit the model ({'; '.join(found)}).")


def not_finite(weights: Mapping[str, Tensor]) -> list[str]:
    """A finite sum settles it more cheaply."""
    return [name for name, tensor in weights.items() if not (tensor.sum().isfinite() or tensor.isfinite().all())]
