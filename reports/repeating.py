"""What it takes to repeat a run: its command, its settings and its other facts."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import yaml

from bench.auditing.ensemble import TRANSFER_PREFIX
from bench.cells import CLEAN, CORRUPTED
from bench.config import Corruptions
from bench.corruptions import NAMES
from bench.evaluation.estimates import read_replicates
from bench.reports.figures import audit_sample, is_sample, marks, training
from bench.reports.runs import BY_CORRUPTION, Run

_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_SHOWN_ELSEWHERE = ("classes", "boxes", "boxes_by_size", "training", "curve")


def command(run: Run) -> str:
    """A result holds no paths, so capitals stand for the files, whose hashes are among the `facts`."""
    result = run.result
    words = ["bench", "score", "--detections", "DETECTIONS"]
    if "attack" in result.protocol:
        words = ["bench", "audit" if run.audit else "run", "--checkpoint", "CHECKPOINT"]
    words += ["--data", "DATA", "--config", "repeat.yaml"]
    words += ["--split", result.dataset["split"]] if result.dataset["split"] else []
    words += ["--limit", str(result.dataset["images"])] if is_sample(result) else []
    words += ["--seed", "SEED"] if is_sample(result) and _get_seed(run) is None else []
    words += ["--audit-limit", str(run.audit["images"])] if audit_sample(result) else []
    if any(name.startswith(TRANSFER_PREFIX) for name in run.audit.get("attacks", {})):
        words += ["--transfer-from", "OTHER_CHECKPOINT"]
    # An audit runs no corruptions unless they are named.
    if run.audit or ("partial" in marks(result) and "attack" in result.protocol):
        groups = {CLEAN: [CLEAN], "pgd": run.means["adv"], "corruptions": list(CORRUPTED)}
        left, only = list(run.cells), list[str]()
        for name, cells in (groups | dict(zip(NAMES, BY_CORRUPTION.values(), strict=True))).items():
            if set(cells) <= set(left):
                left, only = [cell for cell in left if cell not in cells], [*only, name]
        words += ["--only", ",".join(only + left)]
    return shlex.join(words)


def settings(run: Run) -> str:
    """The YAML of repeat.yaml."""
    result, protocol = run.result, run.result.protocol
    chosen: dict[str, Any] = {} if (seed := _get_seed(run)) is None else {"seed": seed}
    chosen |= {key: protocol[key] for key in ("score_threshold", "exif_orientation") if key in protocol}
    if corruptions := protocol.get("corruptions"):
        chosen["corruptions"] = {key: value for key, value in corruptions.items() if key in Corruptions.model_fields}
        chosen |= {"precision": corruptions["precision"]} if "precision" in corruptions else {}
    if attack := protocol.get("attack"):
        sizes = set(attack["step_sizes"])
        chosen["attack"] = {key: value for key, value in attack.items() if key not in ("step_sizes", "reach")}
        chosen["attack"]["eps"] = _format_distance(attack["eps"])
        chosen["attack"]["step_size"] = _format_distance(sizes.pop()) if len(sizes) == 1 else "eps/steps"
    for cell in list(run.cells.values())[:1]:
        if replicate_count := len(read_replicates(cell, "AP")):
            chosen["replicates"] = replicate_count
    if result.environment.get("compile") is True:
        chosen["compile"] = True
    if result.dataset.get("training_overlap"):
        chosen["allow_overlap"] = True
    if loading := result.checkpoint.get("model_settings"):
        chosen["model"] = loading
    chosen["class_map"] = result.dataset.get("class_map", {})
    text = yaml.dump(chosen, Dumper=_SettingsDumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return text.replace(_NO_BREAK_SPACE, r"\_")


def _get_seed(run: Run) -> int | None:
    """For a detections file the seed only selects the --limit sample, so it is not part of the protocol."""
    seed: int | None = run.result.protocol.get("seed", run.result.dataset.get("sample_seed"))
    return seed


def _format_distance(levels: float) -> str:
    return f"{np.format_float_positional(levels, trim='0')}/255"  # the config reader accepts no exponent


class _SettingsDumper(yaml.SafeDumper):
    """Double-quotes the names that the config reader would alter: it reads nULL as null, and U+00A0 as a space."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        needs_quotes = tag.endswith(":str") and (value.lower() == "null" or _NO_BREAK_SPACE in value)
        return super().represent_scalar(tag, value, '"' if needs_quotes else style)


def facts(run: Run) -> dict[str, dict[str, str]]:
    sections = {name: getattr(run.result, name) for name in ("checkpoint", "dataset", "protocol", "environment")}
    sections["training"] = training(run.result)
    return {
        name: dict(_flat({key: value for key, value in section.items() if key not in _SHOWN_ELSEWHERE}))
        for name, section in sections.items()
        if section
    }


def _flat(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if key == "class_map" and isinstance(value, Mapping) and value:
            yield key, ", ".join(f"{name}: {target or 'left out'}" for name, target in value.items())
        elif isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)
