"""Checks a result.json, so that its readers can trust every key that they use. Keys not named here are let be."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from bench.auditing.ensemble import AUDITED
from bench.cells import CLEAN, CORRUPTED, all_cells, attacked
from bench.evaluation.consistency import find_inconsistencies
from bench.scoring import METRICS
from bench.scoring.replicates import unpack


def _unpacks(text: str) -> str:
    unpack(text)
    return text


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Points = Annotated[Number, Field(ge=0, le=100.000001)] | None
Ratio = Annotated[Number, Field(ge=0)] | None
Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]
Packed = Annotated[str, AfterValidator(_unpacks)]


class _ByMetric[T](TypedDict):
    AP: T
    AP50: T
    AP75: T


class _BySize[T](TypedDict):
    small: T
    medium: T
    large: T


class _Uncertainty(TypedDict):
    interval: NotRequired[_ByMetric[tuple[Number, Number] | None]]
    replicates: NotRequired[_ByMetric[list[Ratio]]]
    packed_replicates: NotRequired[Packed]
    packed_class_replicates: NotRequired[dict[str, Packed]]


class _Figure(_Uncertainty):
    AP: Points
    AP50: Points
    AP75: Points


class _Relative(_Uncertainty):
    AP: Ratio
    AP50: Ratio
    AP75: Ratio


class _Errors(TypedDict):
    threshold: Number
    found: Count
    badly_placed: Count
    wrong_class: Count
    missed: Count
    false_alarm: Count


class _Cell(_Figure):
    per_class: dict[str, _ByMetric[Points] | None]
    by_size: NotRequired[_BySize[_ByMetric[Points]]]
    errors: NotRequired[_Errors]
    images_without_gradient: NotRequired[Count]


class _Summary(TypedDict):
    clean: _Figure | None
    adv: _Figure | None
    mPC: _Figure | None
    rPC: _Relative | None
    audited: _Figure | None


class _AuditedAttack(_Figure):
    label: str
    gradients: NotRequired[Count]
    picked: NotRequired[Count]
    per_class: NotRequired[dict[str, _ByMetric[Points]]]


class _CurvePoint(_Figure):
    eps: Annotated[Number, Field(ge=0, le=255)]


class _Check(TypedDict):
    claim: str
    verdict: Literal["passed", "failed", "unclear", "not run"]
    finding: str


class _Audit(TypedDict):
    version: Count
    eps: Annotated[Number, Field(gt=0, le=255)]
    images: Annotated[Count, Field(ge=1)]
    images_with_objects: NotRequired[Count]
    gradients: Annotated[Number, Field(ge=0)]
    lowest: _ByMetric[str]
    attacks: dict[str, _AuditedAttack]
    curve: list[_CurvePoint]
    checks: dict[str, _Check]
    masked: Annotated[bool, Field(strict=True)]


class _Curve(TypedDict):
    epoch: list[Number]
    rate: list[Number]
    losses: dict[str, list[Number | None]]


class _TrainingSettings(TypedDict, total=False):
    epochs: Count
    steps: Count


class _TrainingData(TypedDict, total=False):
    images: Count


class _Progress(TypedDict):
    step: Count
    steps: Annotated[Count, Field(ge=1)]


class _Training(TypedDict, total=False):
    settings: _TrainingSettings
    data: _TrainingData
    method: str
    model: str | None
    seed: Count
    recipe_sha256: str
    corrupted_augmentation: Annotated[bool, Field(strict=True)]
    curve: _Curve
    steps_done: Count
    unfinished: _Progress | None


class _Checkpoint(TypedDict, total=False):
    training: _Training | None
    why_no_loss: str | None
    classes: list[str]


class _Dataset(TypedDict):
    name: str
    split: str | None
    images: Annotated[Count, Field(ge=1)]
    images_with_objects: NotRequired[Count]
    images_in_split: NotRequired[Count]
    training_overlap: NotRequired[Count]
    classes: list[str]
    boxes: dict[str, Count]
    boxes_by_size: NotRequired[_BySize[Count]]
    annotations_sha256: str
    class_map: NotRequired[dict[str, str | None]]
    notes: NotRequired[list[str]]


class _Attack(TypedDict):
    eps: Number
    steps: Annotated[list[Count], Field(min_length=1)]
    step_sizes: list[Number]
    reach: list[Number]


class _Protocol(TypedDict):
    metric: Literal["coco", "voc07", "voc"]
    attack: NotRequired[_Attack]
    corruptions: NotRequired[dict[str, Any]]
    score_threshold: NotRequired[Number]
    changes: NotRequired[list[str]]


class _File(TypedDict):
    name: str
    checkpoint: _Checkpoint
    dataset: _Dataset
    protocol: _Protocol
    environment: dict[str, Any]
    cells: dict[str, _Cell | None]
    summary: _Summary
    audit: NotRequired[_Audit | None]


_FILE = TypeAdapter(_File)


def find_fault(stored: dict[str, Any]) -> str | None:
    """The first thing that is wrong with the file's content, if any."""
    try:
        _FILE.validate_python(stored)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    classes, attack = stored["dataset"]["classes"], stored["protocol"].get("attack", {"steps": []})
    cells = {name: cell for name, cell in stored["cells"].items() if cell}
    if sorted(stored["dataset"]["boxes"]) != sorted(classes):
        return "dataset.boxes does not name the dataset's classes"
    if attack["steps"] and not len(set(attack["steps"])) == len(attack["reach"]) == len(attack["step_sizes"]) == len(
        attack["steps"]
    ):
        return "protocol.attack needs one reach and one step size for each count of steps"
    known = all_cells(attack["steps"])
    for name, cell in cells.items():
        if name in known and cell["per_class"].keys() != set(classes):
            return f"cells.{name}.per_class does not name the dataset's classes"
    for name, members in {
        "clean": [CLEAN],
        "adv": attacked(attack["steps"]),
        "mPC": CORRUPTED,
        "rPC": [CLEAN, *CORRUPTED],
    }.items():
        if stored["summary"][name] and not (members and cells.keys() >= set(members)):
            return f"summary.{name} is given without all of its cells"
    curve = (stored["checkpoint"].get("training") or {}).get("curve")
    if curve and any(len(each) != len(curve["epoch"]) for each in [curve["rate"], *curve["losses"].values()]):
        return "the lists of checkpoint.training.curve differ in length"
    return _fault_in_audit(stored) or next(find_inconsistencies(stored), None)


def _fault_in_audit(stored: dict[str, Any]) -> str | None:
    audit = stored.get("audit")
    if bool(audit) != bool(stored["summary"]["audited"]):
        return "summary.audited and audit must be given together"
    if not audit:
        return None
    if audit["images"] > stored["dataset"]["images"]:
        return "audit.images is more than dataset.images"
    by_class = {AUDITED, *(audit["lowest"][metric] for metric in METRICS)}
    needed = {CLEAN, *by_class, *attacked(stored["protocol"].get("attack", {"steps": []})["steps"])}
    if missing := needed - audit["attacks"].keys():
        return f"audit.attacks lacks {min(missing)}"
    for name in by_class:
        if audit["attacks"][name].get("per_class", {}).keys() != set(stored["dataset"]["classes"]):
            return f"audit.attacks.{name}.per_class does not name the dataset's classes"
    if audit["masked"] != any(check["verdict"] == "failed" for check in audit["checks"].values()):
        return "audit.masked disagrees with audit.checks"
    return None
