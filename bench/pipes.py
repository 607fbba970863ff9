"""Lets a file option name a pipe, such as <(echo ...) or /dev/stdin."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.data.limits import MIB
from bench.errors import BenchError

_FILE_DESCRIPTOR_PATH = re.compile(r"/dev/stdin|/(dev|proc/[\w-]+)/fd/\d+")


def get_base_directory(path: Path) -> Path:
    """The directory that relative paths in the file start at: the working directory for a file descriptor."""
    return Path() if _FILE_DESCRIPTOR_PATH.fullmatch(str(path)) else path.parent


@contextmanager
def spool_pipe[OptionalPath: Path | None](path: OptionalPath, max_bytes: int) -> Iterator[Path | OptionalPath]:
    """Yield `path`, or for a pipe a temporary regular file with its content, since a pipe can be read only once."""
    if path is None or not (path.is_fifo() or path.is_char_device()):
        yield path
        return
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise BenchError(f"{path} is a pipe, which only one of torchrun's ranks could read. Use a regular file.")
    with TemporaryDirectory() as directory:
        spool_path = Path(directory, path.name)
        with path.open("rb") as pipe, spool_path.open("wb") as spool:
            while chunk := pipe.read(MIB):
                spool.write(chunk)
                if spool.tell() > max_bytes:
                    raise BenchError(f"{path} is over the limit of {max_bytes // MIB:,} MiB for such a file.")
        try:
            yield spool_path
        except BenchError as error:
            raise BenchError(str(error).replace(str(spool_path), str(path))) from error.__cause__
