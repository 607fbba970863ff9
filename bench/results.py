"""result.json: all that a report or a leaderboard needs of a run."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from bench.errors import BenchError
from bench.files import write_atomically

FILE_NAME = "result.json"
FORMAT = 1


@dataclass(frozen=True)
class Result:
    """The file's sections, as plain dictionaries: `result.summary["mPC"]["AP"]`, `result.cells["fog-3"]["AP50"]`."""

    name: str
    checkpoint: dict[str, Any] = field(repr=False)
    dataset: dict[str, Any] = field(repr=False)
    protocol: dict[str, Any] = field(repr=False)
    environment: dict[str, Any] = field(repr=False)
    cells: dict[str, dict[str, Any] | None] = field(repr=False)
    """A cell that was not run is absent. An attack on a detector with no loss is None."""
    summary: dict[str, Any] = field(repr=False)
    folder: Path
    """Where the result is kept. It is not in the file."""
    audit: dict[str, Any] | None = field(default=None, repr=False)
    """The attacks, the curve and the checks behind `summary["audited"]`."""

    @classmethod
    def load(cls, path: str | Path) -> "Result":
        """Read a result.json, or the one in a run's folder."""
        from bench.evaluation.schema import find_fault

        path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
        try:
            stored = json.loads(path.read_bytes())
        except OSError as error:
            raise BenchError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, RecursionError):
            raise BenchError(f"{path} is damaged, or is not a result that bench wrote: it is not valid JSON.") from None
        if not isinstance(stored, dict) or type(stored.get("format")) is not int:
            raise BenchError(f"{path} is not a result that bench wrote: it has no format number.")
        if stored["format"] != FORMAT:
            raise BenchError(f"{path} has format {stored['format']}, and this bench reads {FORMAT}. Upgrade it.")
        if fault := find_fault(stored):
            raise BenchError(f"{path} is damaged ({fault}).")
        return cls(**{name: stored[name] for name in _SECTIONS if name in stored}, folder=path.parent)

    @property
    def scored(self) -> dict[str, dict[str, Any]]:
        """The cells that are not null."""
        return {name: cell for name, cell in self.cells.items() if cell is not None}

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT} | {name: getattr(self, name) for name in _SECTIONS}

    def save(self) -> None:
        write_atomically(self.folder / FILE_NAME, json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n")


_SECTIONS = [each.name for each in fields(Result) if each.name != "folder"]
