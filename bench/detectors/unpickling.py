"""Unpickles a checkpoint as data: nothing that the pickle names is imported, and only allowlisted constructors run.

`torch.load(weights_only=True)` does not suffice: it refuses the non-zip format, pickle protocols other than 2, and
subclasses of dict and list.
"""

import pickle
import pickletools
import re
import sys
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from io import BytesIO
from mmap import mmap
from pathlib import Path
from typing import Any, BinaryIO, cast

import torch
from torch import Tensor, nn

from bench.errors import BenchError

StorageLoader = Callable[[str, int, torch.dtype], Tensor]
"""Returns a storage as a one-dimensional tensor, given its key, element count and dtype."""

# What training logs and settings take from the standard library. Any other name from it is refused.
_STANDARD_DATA = re.compile(
    r"(argparse|array|collections|copyreg|datetime|decimal|enum|fractions|functools|pathlib|types|typing|uuid)\..*"
    r"|builtins\.(getattr|bool|bytes|dict|float|frozenset|int|list|object|range|slice|str|tuple)"
)
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_STORAGE_DTYPES = {
    "UntypedStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ShortStorage": torch.int16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "BFloat16Storage": torch.bfloat16,
    "HalfStorage": torch.float16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}


class Inert(dict[Any, Any]):
    """Stands in for each class or function that is not allowlisted. It keeps what it is given, and does nothing."""

    name = ""
    """What the pickle asked for, as module.Name."""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def append(self, item: Any) -> None:
        """pickle calls this for each item of a deque or a list subclass."""
        self[len(self)] = item


def read_pickle(stream: BytesIO | mmap, load_storage: StorageLoader, path: Path) -> Any:
    """The next pickle in `stream`, which is part of the checkpoint at `path`."""
    start = stream.tell()
    # pickle allocates memory for declared lengths and memo indices, so they are validated first.
    for opcode, argument, _ in pickletools.genops(cast(BinaryIO, stream)):
        if opcode.name.endswith("PUT") and int(argument or 0) > stream.tell():
            raise ValueError(f"memo index {argument} is out of range")
    length = stream.tell() - start
    stream.seek(start)
    return _Unpickler(stream.read(length), load_storage, path).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, load_storage: StorageLoader, path: Path) -> None:
        super().__init__(BytesIO(pickled), encoding="utf-8", errors="replace")  # for Python 2's byte strings
        self._load_storage, self._path = load_storage, path

    def find_class(self, module: str, name: str) -> Any:
        module, name = NAME_MAPPING.get((module, name)) or (IMPORT_MAPPING.get(module, module), name)
        qualified_name = f"{module}.{name}"
        if module in ("torch", "torch.cuda", "torch.storage") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if qualified_name in _DTYPES:
            return _DTYPES[qualified_name]
        if constructor := _CONSTRUCTORS.get(qualified_name):
            # The BUILD opcode can set attributes on whatever is returned here, so it gets a disposable wrapper.
            return lambda *arguments: constructor(*arguments)
        if module.partition(".")[0] in sys.stdlib_module_names and not _STANDARD_DATA.fullmatch(qualified_name):
            raise BenchError(
                f"{self._path} is refused: loading it would run {' '.join(qualified_name[:200].split())}, and a "
                "checkpoint may hold only data."
            )
        return type("Inert", (Inert,), {"name": qualified_name})

    def persistent_load(self, persistent_id: Any) -> Any:
        match persistent_id:
            case ("module", stub, _, _):  # in the non-zip format: an nn.Module subclass, its file and its source
                return stub
            case ("storage", torch.dtype() as dtype, str(key), _, int(element_count), *views):
                # Before torch 1.0, a storage could be a slice of another, given as (key, offset, length).
                offset, length = views[0][1:] if any(views) else (0, element_count)
                return self._load_storage(key, element_count, dtype).view(dtype).narrow(0, offset, length)
        raise ValueError("a persistent id is neither a storage nor a module class")


def _rebuild_tensor(
    storage: Tensor,
    offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool = False,
    backward_hooks: Any = None,
    metadata: Any = None,
) -> Tensor:
    if metadata:
        raise ValueError("a tensor is a lazily negated or conjugated view")
    tensor = torch.as_strided(storage, size, stride, storage.storage_offset() + offset)  # it checks the bounds
    return tensor.detach().requires_grad_(requires_grad)


def _rebuild_untyped_tensor(storage: Tensor, *arguments: Any) -> Tensor:
    offset, size, stride, requires_grad, backward_hooks, dtype, *metadata = arguments
    return _rebuild_tensor(storage.view(dtype), offset, size, stride, requires_grad, backward_hooks, *metadata)


def _rebuild_parameter(data: Tensor, requires_grad: bool = True, *_: Any) -> nn.Parameter:
    return nn.Parameter(data, requires_grad)


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # how pickle protocol 2 stores bytes
    "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
    "builtins.complex": complex,
    "builtins.set": set,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, arguments, __: rebuild(*arguments),
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda data, *_: data,  # saved from a TPU
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _rebuild_untyped_tensor,
    "torch.nn.parameter.Parameter": _rebuild_parameter,
}
