"""Chooses the device, and scopes the global state that torch keeps for it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bench.errors import BenchError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.isdecimal():
        name = f"cuda:{name}"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (name == "cuda" or index.isdecimal())):
        raise BenchError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N, or a GPU's index.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise BenchError(f"There is no device {name}: torch finds {torch.cuda.device_count()} GPUs. Use --device cpu.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def device_record(device: torch.device) -> dict[str, object]:
    """What about the device can move a score's last digits."""
    backends: Any = torch.backends
    if device.type == "cpu":
        name = f"cpu ({backends.cpu.get_cpu_capability()})"
        operators = {"convolutions": backends.mkldnn.conv, "matmul": backends.mkldnn.matmul}
    else:
        name = torch.cuda.get_device_name(device)
        operators = {"convolutions": backends.cudnn.conv, "matmul": backends.cuda.matmul}
    precisions = {key: operator.fp32_precision.replace("none", "ieee") for key, operator in operators.items()}
    return {"device": name, "fp32_precision": precisions}


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator and cuBLAS raise plain RuntimeErrors.
    told = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(words in str(error) for words in told)


@contextmanager
def seeded(device: torch.device, *key: object) -> Iterator[None]:
    """Seed the global generators from `key` alone, and put them back afterwards."""
    seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def repeatable_kernels() -> Iterator[None]:
    """Have cuDNN choose the same algorithms on every run, so that a resumed run gives the same numbers."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = False, True
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.deterministic = before
