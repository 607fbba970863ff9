"""A training folder's files: model.pth, the state that resumes it, and the log."""

import csv
import io
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from bench.detectors import training_record
from bench.detectors.checkpoint import read_checkpoint
from bench.errors import BenchError, cause
from bench.evaluation.folder import refuse_files
from bench.files import replacing, write_atomically
from bench.training.loop import Curve, State, Trainer


@dataclass(frozen=True)
class Storage:
    folder: Path
    record: Mapping[str, Any]
    """What makes two commands one training run. With the curve, it is what a report shows."""
    provenance: Mapping[str, Any]
    """What the checkpoint says of its training data, and result.json does not."""
    environment: Mapping[str, Any]
    _environments: dict[str, Mapping[str, Any]] = field(default_factory=dict, init=False)
    """Each environment that this run has used, by the index of its first step."""

    @property
    def model(self) -> Path:
        return self.folder / "model.pth"

    @property
    def state(self) -> Path:
        return self.folder / "state.pth"

    @staticmethod
    def has_begun(folder: Path) -> bool:
        return (folder / "model.pth").exists() or (folder / "state.pth").exists()

    def is_finished(self) -> bool:
        if (saved := self._own(self.model)) is not None and "resume" in saved:
            raise BenchError(f"{self.model} is an unfinished training state. Rename it to {self.state.name} to resume.")
        return saved is not None

    def resume(self, trainer: Trainer) -> None:
        if (saved := self._own(self.state)) is not None:
            training = saved[training_record.KEY]["training"]
            trainer.restore(saved["resume"], training["curve"])
            self._environments.update(training.get("environments", {}))
        else:
            refuse_files(self.folder, "log.csv", "mmdet_config.py", beside="state.pth")
        if list(self._environments.values())[-1:] != [self.environment]:
            self._environments[str(trainer.step)] = self.environment

    def save_state(self, trainer: Trainer, state: State) -> None:
        """The state is a model.pth with more in it, so it can be scored or taken as a teacher."""
        self._save(self.state, self._content(trainer) | {"resume": state}, trainer.curve)

    def save_model(self, trainer: Trainer) -> None:
        content = self._content(trainer)
        write_atomically(self.folder / "mmdet_config.py", content["meta"]["cfg"])
        self._save(self.model, content, trainer.curve)
        self.state.unlink(missing_ok=True)

    def _content(self, trainer: Trainer) -> dict[str, Any]:
        training = {**self.record, "steps_done": trainer.step, "curve": asdict(trainer.curve)}
        training["environments"] = self._environments
        record = {"format": training_record.FORMAT, "training": training, **self.provenance}
        return trainer.student.to_checkpoint() | {training_record.KEY: record}

    def _save(self, path: Path, content: Mapping[str, Any], curve: Curve) -> None:
        log = io.StringIO()
        rows = zip(curve.epoch, curve.rate, *curve.losses.values(), strict=True)
        csv.writer(log).writerows([["epoch", "rate", *curve.losses], *([f"{n:.6g}" for n in row] for row in rows)])
        try:
            with replacing(path) as file:
                torch.save(content, file)
            write_atomically(self.folder / "log.csv", log.getvalue())
        except (OSError, RuntimeError) as error:  # torch's writer raises the second on a full disk
            reason = cause(error.__context__ or error)
            raise BenchError(f"Cannot write {path} ({reason}). Make room, and run the same command.") from None

    def _own(self, path: Path) -> Mapping[str, Any] | None:
        """The file's content, if it is there. One from another run is refused, so it is never overwritten."""
        if not path.exists():
            return None
        content = read_checkpoint(path)
        saved = training_record.read_training_record(content, path)[0].get("training")
        if saved is None:
            raise BenchError(f"{path} is not from bench train. Choose another --out.")
        # recipe_sha256 follows from the other keys, and format 1 files may hold one that depends on the seed.
        keys = [key for key in self.record if key != "recipe_sha256"]
        there, here = (_flat({key: record.get(key) for key in keys}) for record in (saved, self.record))
        for key in sorted(here | there, key=lambda key: "sha256" in key):
            if there.get(key) != here.get(key):
                values = "differs" if "sha256" in key else f"is {there.get(key)} there, {here.get(key)} now"
                raise BenchError(f"{self.folder} holds another training run: {key} {values}. Choose another --out.")
        return content


def _flat(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
