"""Shares a run's images among the processes that torchrun starts.

They meet at torchrun's key-value store and form no process group, since a detector's loss may wait for the other
members of any group that exists. Each takes the next free image, so a slow rank holds nobody up.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed

from bench.devices import choose_device
from bench.errors import BenchError
from bench.rendezvous import connect_attempt_store

# The longest wait is for the first rank to score the run.
_PATIENCE = timedelta(hours=2)


class Ranks:
    """A process that works alone."""

    index, count, launch = 0, 1, ""
    _finished = 0

    @property
    def leads(self) -> bool:
        return self.index == 0

    def device(self, name: str) -> torch.device:
        return choose_device(name)

    @contextmanager
    def stage(self, name: str, of: Sequence[int]) -> Iterator[None]:
        yield

    def share[T](self, items: Sequence[T]) -> Iterator[T]:
        """This rank's items. All ranks must give the same list."""
        return iter(items)

    def finish_item(self) -> int:
        """Gives the number of items that all ranks have finished."""
        self._finished += 1
        return self._finished


def join_ranks(wanted: bool) -> Ranks:
    return _Joined() if wanted and int(os.environ.get("WORLD_SIZE", 1)) > 1 else Ranks()


class _Joined(Ranks):
    def __init__(self) -> None:
        self._store, self.index, self.count = connect_attempt_store(_PATIENCE)
        self.launch = self._store.compare_set("launch", "", uuid.uuid4().hex[:12]).decode()

    def device(self, name: str) -> torch.device:
        device = choose_device(name)
        if device.type == "cuda" and device.index is None:
            device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(device)
        return device

    @contextmanager
    def stage(self, name: str, of: Sequence[int]) -> Iterator[None]:
        try:
            yield
        except BenchError as error:
            self._store.set(f"{name}/{self.index}", f"Rank {self.index}: {error}")
            raise
        self._store.set(f"{name}/{self.index}", "done")
        for rank in of:
            try:
                said = self._store.get(f"{name}/{rank}").decode()
            except distributed.DistError:
                said = f"Rank {rank} does not answer. Finished images are saved: run the same command."
            if said != "done":
                raise BenchError(said)

    def share[T](self, items: Sequence[T]) -> Iterator[T]:
        while (taken := self._store.add("taken", 1)) <= len(items):
            yield items[taken - 1]

    def finish_item(self) -> int:
        return self._store.add("finished", 1)
