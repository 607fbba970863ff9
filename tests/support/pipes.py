"""Pipes, as a shell's process substitution passes them."""

import os
from contextlib import contextmanager


@contextmanager
def open_pipe(text):
    """Yield the path of a pipe that holds `text`, which must fit in the pipe's buffer."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end):
        with os.fdopen(write_end, "w") as pipe:
            pipe.write(text)
        yield f"/dev/fd/{read_end}"
