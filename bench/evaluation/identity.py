"""What must be equal for two results to be one run, or to share a ranking, and how to say what is not."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from bench.evaluation.protocol_changes import CHANGED_VERSION, find_model_changes

COMPARABLE = {
    ("protocol", "seed"): "another seed",
    ("dataset", "images"): "another number of images",
    ("dataset", "images_sha256"): "other images",
    ("dataset", "classes"): "other classes",
    ("dataset", "annotations_sha256"): "other annotations",
    ("protocol", "version"): "another version of the protocol",
    ("protocol", "metric"): "another metric",
    ("protocol", "score_threshold"): "another score_threshold",
    ("protocol", "attack"): "other attack settings",
    ("protocol", "corruptions"): "other corruption settings",
}
# The order and the keys enter stored hashes: gallery.json's `run`, and the names of transferred attacks.
SAME_RUN = {
    ("checkpoint", "sha256"): "another checkpoint",
    ("checkpoint", "config_sha256"): "another model config",
    ("checkpoint", "class"): "another class of detector",
    ("checkpoint", "classes"): "other model classes",
    **COMPARABLE,
    ("dataset", "class_map"): "another class_map",
}


def find_missing_changes(result: Mapping[str, Any]) -> list[str]:
    """The protocol changes that would move the scores of `result`, and that it was made without."""
    protocol = result["protocol"]
    return sorted(find_model_changes(result.get("checkpoint", {}), protocol) - set(protocol.get("changes", ())))


def compute_comparability_key(result: Mapping[str, Any]) -> str:
    """A string that is equal for two results exactly if they may share a ranking."""
    dataset = [result["dataset"].get(key) for section, key in COMPARABLE if section == "dataset"]
    return json.dumps([dataset, _normalize_protocol(result)], sort_keys=True)


def differences(
    first: Mapping[str, Any],
    second: Mapping[str, Any],
    wording: Mapping[tuple[str, str], str],
    places: tuple[str, str] = ("there", "now"),
) -> Iterator[str]:
    """A phrase for each key of `wording`, and any other key of the protocol, in which two results differ."""
    first, second = ({**result, "protocol": _normalize_protocol(result)} for result in (first, second))
    others = {("protocol", key): f"another {key}" for key in first["protocol"] | second["protocol"]}
    others["protocol", "missing_changes"] = COMPARABLE["protocol", "version"]
    for section, key in [*wording, *(each for each in others if each not in wording)]:
        phrase = wording.get((section, key)) or others[section, key]
        one, two = first[section].get(key), second[section].get(key)
        if one == two:
            continue
        if isinstance(one, dict) and isinstance(two, dict):
            inner = next(name for name in one | two if one.get(name, ...) != two.get(name, ...))
            first_value, second_value = (each.get(inner, "the default") for each in (one, two))
            yield f"{phrase} ({inner}: {first_value} {places[0]}, {second_value} {places[1]})"
        elif isinstance(one, int | float) and isinstance(two, int | float):
            yield f"{phrase} ({one} {places[0]}, {two} {places[1]})"
        else:
            yield phrase


def _normalize_protocol(result: Mapping[str, Any]) -> dict[str, Any]:
    """The protocol without what depends on the model, so that a changed run ranks beside one that needed no change."""
    protocol = dict(result["protocol"])
    changes = protocol.pop("changes", ())
    if changes and protocol.get("version") == CHANGED_VERSION:
        protocol["version"] = 1
    if missing_changes := find_missing_changes(result):
        protocol["missing_changes"] = missing_changes
    orientation = protocol.pop("exif_orientation", "auto")
    if "exif-orientation" in changes:
        protocol["exif_orientation"] = orientation
    if protocol.get("corruptions", {}).get("resolution") == "native":  # as version 1 has it
        protocol["corruptions"] = {key: value for key, value in protocol["corruptions"].items() if key != "resolution"}
    return protocol
