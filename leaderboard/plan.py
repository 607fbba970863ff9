"""Reads entries.yaml: what to train, and how all of it is scored."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from bench.config import invalid_setting
from bench.data.parsing import read_yaml
from bench.errors import BenchError, suggest

ROOT = Path(__file__).resolve().parents[1]
PLAN = ROOT / "leaderboard" / "entries.yaml"
RESULTS = ROOT / "results"
ABLATIONS = "ablations"

_Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]*$")]  # it names a file and a folder


def _with_method_settings(train: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(train.get("method", {}), dict):
        raise ValueError("its `method` holds the method's settings, such as {alpha: 0.5}")
    return train


_Train = Annotated[dict[str, Any], AfterValidator(_with_method_settings)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Recipe(_Section):
    method: str | None
    """None scores the teacher itself."""
    seed: int = 0
    train: _Train = {}


class Scoring(_Section):
    split: str | None
    limit: PositiveInt
    audit_limit: PositiveInt


class Plan(_Section):
    train: _Train
    scoring: Scoring
    entries: dict[_Name, Recipe]
    ablations: dict[_Name, Recipe] = {}

    @property
    def recipes(self) -> dict[str, Recipe]:
        """Ablations are named by their place under results/, where the site does not look."""
        return self.entries | {f"{ABLATIONS}/{name}": recipe for name, recipe in self.ablations.items()}

    def config_for(self, recipe: Recipe) -> dict[str, Any]:
        method = self.train.get("method", {}) | recipe.train.get("method", {})
        return {"seed": recipe.seed, "train": self.train | recipe.train | {"method": method}}


def read_plan(path: Path = PLAN) -> Plan:
    try:
        return Plan.model_validate(read_yaml(path, with_nulls=True))
    except ValidationError as error:
        raise BenchError(f"{path}: {_mistake(error)}") from None


def _mistake(error: ValidationError) -> str:
    """A misspelt key is both unknown and missing, and the first says more."""
    places = {each["type"]: [str(part) for part in each["loc"]] for each in reversed(error.errors())}
    if place := places.get("extra_forbidden"):
        section = (Plan, Scoring, Recipe)[len(place) - 1]
        return f"Unknown setting '{'.'.join(place)}'. {suggest(place[-1], section.model_fields)}"
    if place := places.get("missing"):
        return f"The setting {'.'.join(place)} is missing."
    if "string_pattern_mismatch" in places:
        return f"An entry's name cannot be '{places['string_pattern_mismatch'][1]}': use a-z, 0-9, '.' and '-'."
    return str(invalid_setting(error))
