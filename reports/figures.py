"""A result's headline figures and caveats, worded once for the terminal, pages and exports."""

from collections.abc import Mapping
from typing import Any

from bench.auditing.ensemble import AUDITED, MOST_WITHOUT_GRADIENT
from bench.cells import CLEAN, CORRUPTED, all_cells, attacked
from bench.evaluation.identity import find_missing_changes
from bench.results import Result
from bench.scoring.replicates import FEWEST_TO_JUDGE

METRIC_NAMES = {"coco": "COCO AP", "voc07": "VOC AP (11 points)", "voc": "VOC AP (area)"}
TRAINED_ON_CORRUPTIONS = "trained on corruptions"
MASKED = "masked gradients"
TRAINING_OVERLAP = "trained on test images"
UNFINISHED_TRAINING = "unfinished training"
OUTDATED = "outdated protocol"

_FEW_IMAGES = 50
_MOST_LOOSE_CELLS = 15


def attack_labels(result: Result) -> dict[str, str]:
    """Each attacked cell's label, which says how far it reaches."""
    attack = result.protocol.get("attack", {"steps": [], "reach": []})
    cells = attacked(attack["steps"])
    return {cell: f"{cell.upper()} ({reach:g}/255)" for cell, reach in zip(cells, attack["reach"], strict=True)}


def audit_sample(result: Result) -> str:
    """ "50 of 200 images". Empty unless an audit left some of the run's images out."""
    images = result.dataset["images"]
    return (
        f"{result.audit['images']:,} of {images:,} images" if result.audit and result.audit["images"] < images else ""
    )


def audit_labels(result: Result) -> dict[str, str]:
    """The audited figure's label, if there is an audit. It says how far that reaches, and on which images."""
    if not result.audit:
        return {}
    scope = filter(None, [f"{result.audit['eps']:g}/255", audit_sample(result)])
    return {AUDITED: f"{AUDITED} ({', '.join(scope)})"}


def headline(result: Result) -> dict[str, Mapping[str, Any]]:
    """Label -> figure, for those of the main figures that the result has."""
    figures = {"clean": result.cells.get(CLEAN)}
    figures |= {label: result.cells.get(cell) for cell, label in attack_labels(result).items()}
    figures["adv (mean of PGD)"] = result.summary["adv"]
    figures |= {label: result.summary[key] for key, label in audit_labels(result).items()}
    corrupted = {cell: figure for cell, figure in result.cells.items() if cell in CORRUPTED}
    if len(corrupted) <= _MOST_LOOSE_CELLS:
        figures |= corrupted
    figures |= {"mPC (mean of corruptions)": result.summary["mPC"], "rPC (% of clean)": result.summary["rPC"]}
    return {label: figure for label, figure in figures.items() if figure and figure["AP"] is not None}


def training(result: Result) -> dict[str, Any]:
    return result.checkpoint.get("training") or {}


def get_unfinished_steps(result: Result) -> tuple[int, int] | None:
    """The completed and the planned number of steps, if the checkpoint was saved before its training ended."""
    record = training(result)
    if progress := record.get("unfinished"):
        return progress["step"], progress["steps"]
    steps = record.get("settings", {}).get("steps", 0)
    return (record["steps_done"], steps) if record.get("steps_done", steps) < steps else None


def bound_images_with_objects(result: Result, audited: bool = False) -> int:
    """The number of images with objects, in the run or its audit. An upper bound if the result does not record it."""
    sections = [result.dataset, result.audit] if audited and result.audit else [result.dataset]
    counts = [section[key] for section in sections for key in ("images", "images_with_objects") if key in section]
    return int(min(*counts, sum(result.dataset["boxes"].values())))


def marks(result: Result) -> dict[str, str]:
    """What sets this run apart from others on its images: a word or two, and the sentence that explains it."""
    found = {}
    if missing_changes := find_missing_changes(result.to_dict()):
        found[OUTDATED] = (
            f"This run predates a change to the protocol that moves its scores ({', '.join(missing_changes)}). "
            "It must be run again, with another --out, to be ranked beside current runs."
        )
    if overlap := result.dataset.get("training_overlap"):
        found[TRAINING_OVERLAP] = (
            f"This model was trained on {overlap:,} of these {counted(result.dataset['images'], 'image')}, so its "
            "scores are too high and it is not ranked."
        )
    if progress := get_unfinished_steps(result):
        found[UNFINISHED_TRAINING] = (
            f"This checkpoint was saved at step {progress[0]:,} of {progress[1]:,}, before its training finished."
        )
    with_objects = bound_images_with_objects(result)
    spoiled = max((cell.get("images_without_gradient", 0) for cell in result.scored.values()), default=0)
    # That one check needs no audit, so a model cannot keep its rank by going without.
    if (result.audit and result.audit["masked"]) or spoiled > MOST_WITHOUT_GRADIENT * with_objects:
        found[MASKED] = (
            "This model fails a check for masked gradients, so its scores under attack are no evidence of robustness."
        )
    if spoiled:
        total = "at most " * ("images_with_objects" not in result.dataset) + counted(with_objects, "image")
        found["gradient failed"] = (
            f"The gradient was zero or not finite on {spoiled} of {total} with objects. "
            "The attack could not work on those, so the PGD scores are not evidence of robustness."
        )
    attacks = attack_labels(result)
    protocol = all_cells(result.protocol["attack"]["steps"]) if attacks else [CLEAN]
    if reason := result.checkpoint.get("why_no_loss"):
        found["not attacked"] = f"This detector was not attacked, as it offers no loss: {reason.rstrip('.')}."
        protocol = [cell for cell in protocol if cell not in attacks]
    if (done := len(result.scored.keys() & protocol)) < len(protocol):
        found["partial"] = (
            f"This run has {done} of the {len(protocol)} cells. A mean is given only with all of its own."
        )
    seen = training(result).get("data") or {}
    if (seen.get("name"), seen.get("split")) == (result.dataset["name"], result.dataset["split"]):
        found["trained on this split"] = "This model was trained on this split, so its scores here are too high."
    if training(result).get("corrupted_augmentation"):
        found[TRAINED_ON_CORRUPTIONS] = (
            "This model was trained on corruptions, so its mPC and rPC do not measure robustness to unseen ones."
        )
    return found


def data_caveats(result: Result) -> list[str]:
    """What holds for every run on these images."""
    images, notes = result.dataset["images"], []
    if not any(result.dataset["boxes"].values()):
        return ["These images have no true boxes, so there are no scores. `bench export` writes the detections."]
    if is_sample(result):
        notes.append(
            f"This is a sample of {images} of the {result.dataset['images_in_split']} images. Its scores and intervals "
            "are not estimates for the full set: AP runs high on a sample. Compare only runs on the same images."
        )
    if bound_images_with_objects(result) < FEWEST_TO_JUDGE:
        notes.append(
            f"With only {counted(images, 'image')}, the scores are rough. "
            f"A 95% interval needs at least {FEWEST_TO_JUDGE} images with objects."
        )
    elif images < _FEW_IMAGES:
        notes.append(f"With only {counted(images, 'image')}, the scores and their intervals are rough.")
    return notes


def audit_caveats(result: Result) -> list[str]:
    """What holds for every audit of this many images."""
    if not (result.audit and (sample := audit_sample(result))):
        return []
    rough = " With so few, it and any interval are rough." * (result.audit["images"] < _FEW_IMAGES)
    return [f"The audited score is on a sample, {sample}, so it does not compare with scores on all.{rough}"]


def caveats(result: Result) -> list[str]:
    """What a reader must know before trusting the figures."""
    return [
        *(marks(result).values() if any(result.dataset["boxes"].values()) else []),
        *data_caveats(result),
        *(f"{text} {_on_audited_images(result)}" for text in audit_caveats(result)),
        *result.dataset.get("notes", []),
    ]


def _on_audited_images(result: Result) -> str:
    attacks = result.audit["attacks"] if result.audit else {}
    labels = {CLEAN: "clean", **dict(list(attack_labels(result).items())[-1:])}
    scores = (f"{points(attacks[cell]['AP'])} for {label}" for cell, label in labels.items())
    return f"On that sample, AP is {' and '.join(scores)}."


def is_sample(result: Result) -> bool:
    return bool(result.dataset["images"] < result.dataset.get("images_in_split", 0))


def data_title(result: Result) -> str:
    dataset = result.dataset
    images = counted(dataset["images"], "image")
    if is_sample(result):
        images = f"a sample of {dataset['images']:,} of {dataset['images_in_split']:,} images"
    name = " ".join(filter(None, [dataset["name"], dataset["split"]]))
    return f"{name}, {images}, {counted(len(dataset['classes']), 'class', 'classes')}"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def points(value: float | None) -> str:
    return "-" if value is None or value != value else f"{value:z.1f}"


def span(figure: Mapping[str, Any], metric: str) -> str:
    interval = figure.get("interval", {}).get(metric)
    return "-" if interval is None else f"{interval[0]:.1f} to {interval[1]:.1f}"
