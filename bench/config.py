"""Reads benchmark.yaml: the defaults, overlaid by the user's file and then by arguments."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    field_validator,
)

from bench.data.limits import YAML_BYTES
from bench.data.parsing import read_yaml
from bench.errors import BenchError, suggest
from bench.pipes import get_base_directory, spool_pipe

FORMAT = 1
_MOST_VALUES = 100_000
_OPEN_SECTIONS = ("class_map", "method")  # their keys are the user's to choose
_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e-\d+)?)"
_MIN_KEY_FRACTION_OF_COPY = 0.8


def grey_levels(value: Any) -> float:
    """A distance between pixels of 0..255, from 8 or '8/255'."""
    # Python has already divided 8/255. Only 0.2, 0.4, 0.6 and 0.8 could be either that or grey levels.
    if isinstance(value, float) and 0 < value < 1 and round(value * 255) / 255 == value and round(value * 255) % 51:
        return float(round(value * 255))
    written = re.fullmatch(_NUMBER + r"(/255(?:\.0?)?)?", str(value).replace(" ", ""))
    if not written or float(written[1]) > 255:
        raise ValueError("write it as 8/255 or 8, from 0 to 255")
    levels = float(written[1])
    if 0 < levels < 1 and not written[2]:
        raise ValueError(f"it is ambiguous: write '{levels * 255:.3g}/255' or '{levels:.3g}/255'")
    return levels


def _listed(value: Any) -> Any:
    if isinstance(value, str):  # a, b without its brackets
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _auto_is_none(value: Any) -> Any:
    return None if value == "auto" else value


def _format_device_index(value: Any) -> Any:
    return str(value) if type(value) is int else value


_AUTO = BeforeValidator(_auto_is_none)
_Side = Annotated[int, Field(ge=64, le=8192)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Attack(_Section):
    eps: Annotated[float, BeforeValidator(grey_levels)]
    steps: Annotated[tuple[PositiveInt, ...], BeforeValidator(_listed), Field(min_length=1)]
    step_size: float | str
    start: Literal["clean", "random"]
    loss: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]

    @field_validator("steps", "loss")
    @classmethod
    def _in_order(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(sorted(set(values)))

    @field_validator("step_size", mode="before")
    @classmethod
    def _size_or_fraction(cls, value: Any) -> float | str:
        text = str(value).replace(" ", "")
        if re.fullmatch(r"eps(/steps|/[1-9]\d*\.?\d*)?", text):
            return text
        if text.startswith("eps"):
            raise ValueError("write it as 2/255, eps/4 or eps/steps")
        return grey_levels(value)

    def step(self, steps: int) -> float:
        """The size of each step, in grey levels, of the attack that takes `steps` of them."""
        if isinstance(self.step_size, float):
            return self.step_size
        divisor = self.step_size.partition("/")[2] or "1"
        return self.eps / (steps if divisor == "steps" else float(divisor))

    def reach(self, steps: int) -> float:
        """The furthest that `steps` steps can move a pixel."""
        return self.eps if self.start == "random" else min(self.eps, steps * self.step(steps))


class Corruptions(_Section):
    channel_order: Literal["rgb", "bgr"]
    resolution: Literal["detector", "native"]


class StandardData(_Section):
    coco: Path
    voc: Path


class Model(_Section):
    classes: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)] | None
    architecture: str | None
    input: tuple[_Side, _Side] | None


class Training(_Section):
    """None stands for `auto`, where benchmark.yaml allows that."""

    split: str | None
    model: Annotated[str | None, _AUTO]
    pretrained: bool
    input: Annotated[tuple[_Side, _Side] | None, _AUTO]
    recipe: Annotated[str | None, _AUTO]
    epochs: Annotated[PositiveInt | None, _AUTO]
    teacher_epochs: PositiveInt | None
    batch_size: Annotated[PositiveInt | None, _AUTO]
    optimiser: Literal["sgd", "adamw"]
    rate: Annotated[PositiveFloat | None, _AUTO]
    sgd_rate_at_16: PositiveFloat
    adamw_rate_at_16: PositiveFloat
    adamw_teacher_rate_at_16: PositiveFloat
    warmup_steps: Annotated[NonNegativeInt | None, _AUTO]
    decay: Literal["cosine", "steps"]
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: NonNegativeFloat
    clip: PositiveFloat | None
    precision: Literal["auto", "float32", "bfloat16"]
    corrupted_augmentation: bool
    method: dict[str, Any]


@dataclass(frozen=True)
class _ExplicitSettings:
    """The `train` settings that were given, which override a recipe even at their default value."""

    train: Mapping[str, Any] = field(default_factory=dict, compare=False)


class Config(_Section):
    format: int
    data: Path | None
    split: str | None
    allow_overlap: bool
    exif_orientation: Literal["auto", "apply", "ignore"]
    standard_data: StandardData
    model: Model
    class_map: dict[str, str | None]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    attack: Attack
    corruptions: Corruptions
    score_threshold: Annotated[float, Field(ge=0, le=1)]
    replicates: Annotated[int, Field(ge=40, le=10_000)]
    device: Annotated[str, BeforeValidator(_format_device_index)]
    batch_size: Annotated[PositiveInt | None, _AUTO]
    compile: bool
    precision: Literal["float32", "float16", "bfloat16"]
    train: Training
    recipes: dict[str, dict[str, Any]]
    _explicit: _ExplicitSettings = PrivateAttr(_ExplicitSettings())


ConfigSource = str | Path | Mapping[str, Any] | Config | None


def load_config(source: ConfigSource = None, *, recipe: str | None = None, **arguments: Any) -> Config:
    """The defaults; over them a training recipe; then a YAML file or a mapping; then each argument that is not None."""
    changes = changes_in(source)
    settings = _read_defaults()
    if recipe is not None:
        _overlay(settings["train"], load_config(changes).recipes[recipe], f"recipes.{recipe}.")
    _overlay(settings, changes)
    _overlay(settings, {key: value for key, value in arguments.items() if value is not None})
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        raise invalid_setting(error) from None
    config._explicit = _ExplicitSettings({**(changes.get("train") or {}), **(arguments.get("train") or {})})
    return config


def changes_in(source: ConfigSource) -> Mapping[str, Any]:
    """Just the settings that the user gave, as a valid `source`. It reads a file once, so the file may be a pipe."""
    if isinstance(source, Config):
        return _diff_settings(_dump_config(source), _dump_config(load_config()), {"train": source._explicit.train})
    if isinstance(source, str | Path):
        return _read(Path(source).expanduser())
    return _drop_copied_defaults(source or {})


def _read_defaults() -> dict[str, Any]:
    return copy.deepcopy(_parse_defaults())


@cache
def _parse_defaults() -> dict[str, Any]:
    return _parse(Path(__file__).with_name("benchmark.yaml"))


def _dump_config(config: Config) -> dict[str, Any]:
    """Every setting, in the types that YAML can hold."""
    settings = config.model_dump(mode="json", exclude={"train": {"method"}, "recipes": True})
    for key in ("eps", "step_size"):
        if isinstance(value := settings["attack"][key], float):
            settings["attack"][key] = f"{value!r}/255"
    settings["train"]["method"] = config.train.method  # a user's method may take values of any type
    return settings | {"recipes": config.recipes}


def _diff_settings(
    settings: Mapping[str, Any], defaults: Mapping[str, Any], explicit: Mapping[str, Any]
) -> dict[str, Any]:
    """The entries of `settings` that differ from `defaults`, or whose key is in `explicit`."""
    changes: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and isinstance(defaults.get(key), Mapping):
            if section := _diff_settings(value, defaults[key], explicit.get(key) or {}):
                changes[key] = section
        elif key in explicit or key not in defaults or value != defaults[key]:
            changes[key] = value
    return changes


def _drop_copied_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Remove the unedited lines of a copy of benchmark.yaml, or of its section `train` or `train.method`.

    They would override the recipe and a method's own defaults, and rebase `standard_data` on the copy's directory.
    """
    defaults = _read_defaults()
    changes = _drop_defaults_if_copy(settings, defaults)
    if _is_copy(settings, defaults):
        for key in changes.keys() & {"standard_data", "recipes"}:
            changes[key] = _drop_defaults(changes[key], defaults[key])
    if isinstance(train := changes.get("train"), Mapping):
        changes["train"] = _drop_defaults_if_copy(train, defaults["train"])
        if isinstance(method := train.get("method"), Mapping):
            changes["train"]["method"] = _drop_defaults_if_copy(method, defaults["train"]["method"])
    return changes


def _is_copy(section: Mapping[str, Any], defaults: Mapping[str, Any]) -> bool:
    # Not all keys: an earlier release's file lacks the newer settings, and users delete lines.
    return len(section.keys() & defaults.keys()) >= _MIN_KEY_FRACTION_OF_COPY * len(defaults)


def _drop_defaults_if_copy(section: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    copied = defaults if _is_copy(section, defaults) else {}
    return {key: value for key, value in section.items() if key not in copied or not _is_default(value, copied[key])}


def _drop_defaults(section: Any, defaults: Any) -> Any:
    if not (isinstance(section, Mapping) and isinstance(defaults, Mapping)):
        return section
    return {
        key: _drop_defaults(value, defaults.get(key))
        for key, value in section.items()
        if key not in defaults or not _is_default(value, defaults[key])
    }


def _is_default(value: Any, default: Any) -> bool:
    """Whether a scalar or list equals `default`, whose scalars are text or None. Other YAML parsers retype the text."""
    if isinstance(value, list) and isinstance(default, list):
        return len(value) == len(default) and all(map(_is_default, value, default))
    if value is None or not isinstance(default, str):
        return value is None and default is None
    try:
        return float(value) == float(default)
    except (TypeError, ValueError, OverflowError):
        return (str(value).lower() if isinstance(value, bool) else str(value)) == default


def invalid_setting(error: ValidationError, prefix: str = "") -> BenchError:
    first = error.errors()[0]
    key = prefix + ".".join(part for part in first["loc"] if isinstance(part, str))
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return BenchError(f"The setting {key} cannot be {first['input']!r}: {reason}.")


def _read(path: Path) -> dict[str, Any]:
    with spool_pipe(path, YAML_BYTES) as file:
        if not file.is_file():
            raise BenchError(f"There is no config file at {path}.")
        settings = _drop_copied_defaults(_parse(file))
    if settings.get("format", str(FORMAT)) != str(FORMAT):
        raise BenchError(f"{path} has format {settings['format']}, and this bench reads format {FORMAT}. Upgrade it.")
    standard = settings.get("standard_data")
    for section, key in [(settings, "data"), (standard, "coco"), (standard, "voc")]:
        if isinstance(section, dict) and isinstance(section.get(key), str):
            beside = get_base_directory(path) / Path(section[key]).expanduser()
            section[key] = "demo" if section[key] == "demo" and not beside.exists() else beside
    return settings


def _parse(path: Path) -> dict[str, Any]:
    settings = read_yaml(path, with_nulls=True) or {}
    if not isinstance(settings, dict):
        raise BenchError(f"{path} should hold settings, one on a line, such as 'seed: 0'.")
    if _count_values(settings, _MOST_VALUES) > _MOST_VALUES:  # a few aliases can stand for billions
        raise BenchError(f"{path} holds more than {_MOST_VALUES:,} values.")
    return settings


def _count_values(settings: dict[str, Any], most: int) -> int:
    found: list[Any] = [settings]
    for value in found:
        if isinstance(value, dict | list) and len(found) <= most:
            found.extend(value.values() if isinstance(value, dict) else value)
    return len(found)


def _overlay(settings: dict[str, Any], changes: Mapping[str, Any], prefix: str = "") -> None:
    for key, value in changes.items():
        if key not in settings:
            homes = [name for name, section in settings.items() if isinstance(section, dict) and key in section]
            hint = f"Did you mean '{homes[0]}.{key}', indented under '{homes[0]}:'?" if homes else None
            raise BenchError(f"Unknown setting '{prefix}{key}'. {hint or suggest(str(key), settings)}")
        is_section = isinstance(settings[key], dict)
        if is_section and value is None:  # all that was under it is commented out
            continue
        if is_section and not isinstance(value, Mapping):
            raise BenchError(f"The setting {prefix}{key} should hold indented 'key: value' lines, not {value!r}.")
        if key in _OPEN_SECTIONS or prefix == "recipes.":
            merged = {**settings[key], **value}
            if isinstance(settings[key].get("method"), dict) and isinstance(value.get("method"), Mapping):
                merged["method"] = {**settings[key]["method"], **value["method"]}  # of a recipe
            settings[key] = merged
        elif is_section:
            _overlay(settings[key], value, f"{prefix}{key}.")
        else:
            settings[key] = value
