"""What the user asks of a run, checked as far as it can be without torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from bench.config import Config
from bench.errors import BenchError

if TYPE_CHECKING:
    from bench.detectors.contract import Detector

type Checkpoint = str | Path | Detector


@dataclass(frozen=True)
class AuditRequest:
    limit: int | None
    sources: Sequence[Checkpoint]
    """To transfer attacks from."""


@dataclass(frozen=True)
class Request:
    checkpoints: Sequence[Checkpoint]
    several: bool
    """They came as a list, so each has a folder of its own even if there is only one."""
    settings: Config
    cells: Sequence[str]
    limit: int | None
    model_config: str | Path | None
    names: Sequence[str]
    out: str | Path | None
    audit: AuditRequest | None

    def __post_init__(self) -> None:
        if not self.checkpoints:
            raise BenchError("Name at least one checkpoint.")
        if self.names and len(self.names) != len(self.checkpoints):
            raise BenchError(f"Give one --name for each checkpoint, not {len(self.names)} for {len(self.checkpoints)}.")
        for limit in (self.limit, self.audit.limit if self.audit else None):
            if limit is not None and not (isinstance(limit, Integral) and limit >= 1):
                raise BenchError(f"The limit must be at least 1 image, not {limit!r}.")
        if self.audit and not 0 < self.settings.attack.eps < 255:
            raise BenchError(f"An audit needs an attack.eps between 0 and 255, not {self.settings.attack.eps:g}.")
