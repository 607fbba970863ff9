"""Identifies the state of a detector that no checkpoint file stands for."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import PurePath

import numpy as np
import torch
from torch import Tensor, nn

from bench.detectors.contract import Detector, is_built_in
from bench.detectors.model_settings import config_sha256
from bench.errors import BenchError

_HEX_DIGEST = re.compile(r"(?=\d*[a-f])[\da-f]{12}", re.IGNORECASE)  # a date or a time has no letter
_SCALAR_TYPES = (int, float, str, bytes, np.generic, PurePath)
_MODULE_INTERNALS = vars(nn.Module()).keys() - {"_modules"}


def compute_identity(detector: Detector, global_values: Sequence[object] = ()) -> dict[str, str | None]:
    """The keys of result.json's `checkpoint` that identify the weights. `sha256` is None if nothing does.

    `global_values` is further state that the detector may read, such as the variables of its factory's module.
    """
    weights_sha256 = hash_torch_weights(detector)
    if (fingerprint := detector.compute_fingerprint()) is not None:
        if not isinstance(fingerprint, str):
            raise BenchError(f"compute_fingerprint must return a string or None, not {type(fingerprint).__name__}.")
        return {"sha256": config_sha256(weights_sha256, fingerprint)}
    if is_built_in(detector):
        return {"sha256": weights_sha256}

    values = list(_iterate_values([detector, *global_values]))
    declares_hash = any(_HEX_DIGEST.search(str(value)) for value in detector.details.values())
    has_torch_weights = bool([*detector.parameters(), *detector.buffers()])
    if not declares_hash and (not has_torch_weights or any(map(_is_native_object, values))):
        return {"sha256": None}
    digest = hashlib.sha256(repr(dict(detector.details)).encode())
    for value in values:
        digest.update(_serialize_value(value))
    return {"sha256": weights_sha256, "state_sha256": digest.hexdigest()}


def hash_torch_weights(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        digest.update(f"{name}{list(tensor.shape)}".encode())
        digest.update(_serialize_tensor(tensor))
    return digest.hexdigest()


def _serialize_tensor(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()


def _serialize_value(value: object) -> bytes:
    """The content of an array or a scalar. A container adds nothing to its items."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}".encode() + value.tobytes()
    if isinstance(value, Tensor) and value.layout == torch.strided and not (value.is_quantized or value.is_meta):
        return _serialize_tensor(value)
    if isinstance(value, set | frozenset):
        return ascii(sorted(map(_serialize_value, value))).encode()
    return f"{value!a},".encode() if isinstance(value, _SCALAR_TYPES) else b""


def _iterate_values(roots: Sequence[object]) -> Iterator[object]:
    """Every object that `roots` reach through attributes, sequences and mappings, apart from torch's own weights."""
    pending = list(roots)
    visited: dict[int, object] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, _SCALAR_TYPES):
            yield value
        elif not (
            id(value) in visited or inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
        ):
            visited[id(value)] = value  # the reference keeps its id from being reused
            yield value
            pending.extend(_get_children(value))


def _get_children(value: object) -> Iterable[object]:
    if isinstance(value, list | tuple | Mapping):
        return value.values() if isinstance(value, Mapping) else value
    if _get_package(value) in sys.stdlib_module_names - {"argparse", "types"}:
        return ()
    excluded = _MODULE_INTERNALS if isinstance(value, nn.Module) else set()
    return [child for name, child in getattr(value, "__dict__", {}).items() if name not in excluded]


def _is_native_object(value: object) -> bool:
    """Whether `value` keeps its state in compiled code, as an ONNX session does."""
    if _get_package(value) in {"numpy", "torch", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
    # A class that Python code defines always has `__dict__` or `__slots__`.
    return file.endswith(tuple(EXTENSION_SUFFIXES)) or not (hasattr(value, "__dict__") or hasattr(value, "__slots__"))


def _get_package(value: object) -> str:
    return type(value).__module__.partition(".")[0]
