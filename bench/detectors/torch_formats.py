"""Reads the two file formats of `torch.save`: the zip archive, and the non-zip format that preceded it."""

import mmap
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from bench.detectors.unpickling import read_pickle
from bench.errors import BenchError

_ZIP_SIGNATURE = b"PK\x03\x04"
_TAR_SIGNATURE_OFFSET = 257


def read_torch_file(path: Path) -> Any:
    """The saved object, with its tensors on the CPU and an `Inert` for each object that is not plain data."""
    with path.open("rb") as file:
        header = file.read(512)
        file.seek(0)
        if header.startswith(_ZIP_SIGNATURE):
            return _read_zip_format(file, path)
        if header.startswith(b"ustar", _TAR_SIGNATURE_OFFSET):
            raise BenchError(f"{path} is a tar archive. If it contains a checkpoint, extract that first.")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # its read() allocates only what exists
            return _read_legacy_format(data, path)


def _read_zip_format(file: BinaryIO, path: Path) -> Any:
    archive = torch.PyTorchFileReader(file)
    records = archive.get_all_records()
    if "constants.pkl" in records:
        raise BenchError(
            f"{path} is a TorchScript archive, which contains code. Save the model's state_dict() instead."
        )
    if "byteorder" in records and archive.get_record("byteorder") != b"little":
        raise ValueError("its byte order is not little-endian")

    @cache
    def load_storage(key: str, element_count: int, dtype: torch.dtype) -> Tensor:
        elements = archive.get_record(f"data/{key}")
        _validate_length(key, len(elements), element_count * dtype.itemsize)
        return _fill_storage(torch.empty(element_count, dtype=dtype), elements)

    return read_pickle(BytesIO(archive.get_record("data.pkl")), load_storage, path)


def _read_legacy_format(data: mmap.mmap, path: Path) -> Any:
    """Five pickles: magic number, format version, system information, content and storage keys.

    Each key's storage follows, as an 8-byte element count and the little-endian elements.
    """
    storages: dict[str, Tensor] = {}
    remaining_bytes = len(data)

    def allocate_storage(key: str, element_count: int, dtype: torch.dtype) -> Tensor:
        nonlocal remaining_bytes
        if key not in storages:
            remaining_bytes -= element_count * dtype.itemsize
            if remaining_bytes < 0:
                raise ValueError(f"its storages declare more than the file's {len(data)} bytes")
            storages[key] = torch.zeros(element_count, dtype=dtype)
        return storages[key]

    for expected in (torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION):
        if read_pickle(data, allocate_storage, path) != expected:
            raise ValueError("its header is not that of torch.save")
    _, content, keys = (read_pickle(data, allocate_storage, path) for _ in range(3))
    if sorted(keys) != sorted(storages):
        raise ValueError("its storage keys differ from those that its tensors use")
    for key in keys:
        storage = storages[key]
        _validate_length(key, int.from_bytes(data.read(8), "little") * storage.itemsize, storage.nbytes)
        elements = data.read(storage.nbytes)
        _validate_length(key, len(elements), storage.nbytes)
        _fill_storage(storage, elements)
    return content


def _validate_length(key: str, byte_count: int, expected: int) -> None:
    if byte_count != expected:
        raise ValueError(f"storage {key!r} has {byte_count} bytes, not the declared {expected}")


def _fill_storage(storage: Tensor, elements: bytes) -> Tensor:
    storage.view(torch.uint8).numpy().data[:] = elements
    return storage
