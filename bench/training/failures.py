"""Turns what goes wrong inside a method into one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from types import FrameType

import torch

from bench.devices import is_out_of_memory
from bench.errors import BenchError, cause
from bench.training.method import Method

_FRAMES_SHOWN = 5


@contextmanager
def explaining(method: Method, device: torch.device) -> Iterator[None]:
    """An error in a user's method names their own lines. One in bench's methods is a bug, and keeps its traceback."""
    try:
        yield
    except BenchError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise BenchError(f"Out of memory on {device}. Lower train.batch_size, or use more ranks.") from None
        if type(method).__module__.startswith("bench.methods."):
            raise
        places = [
            f"{Path(frame.f_code.co_filename).name}, line {line}, in {frame.f_code.co_name}"
            for frame, line in _own_frames(error, method)
        ]
        where = f"at {' > '.join(places[-_FRAMES_SHOWN:])}" if places else "in bench's or torch's part of its step"
        raise BenchError(f"The method {type(method).__name__} failed {where} ({cause(error)}).") from error


def _own_frames(error: Exception, method: Method) -> list[tuple[FrameType, int]]:
    """Those in the method's package, or in a file beside one of them."""

    def package(module: str) -> str:
        return module.partition(".")[0]

    frames = list(walk_tb(error.__traceback__))
    packages = {package(kind.__module__) for kind in type(method).__mro__ if issubclass(kind, Method)} - {"bench"}
    files = {
        frame.f_code.co_filename for frame, _ in frames if package(frame.f_globals.get("__name__", "")) in packages
    }
    folders = {Path(file).parent for file in files}
    return [(frame, line) for frame, line in frames if Path(frame.f_code.co_filename).parent in folders]
