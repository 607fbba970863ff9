"""Choosing one of a dataset's splits."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from bench.errors import BenchError, suggest

_USUAL = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?[-_]?(?:\d{4})?", re.IGNORECASE)


def split_kind(name: str) -> str | None:
    """'train', 'trainval', 'val' or 'test' for the usual spellings, such as 'valid' or 'val2017'."""
    match = _USUAL.fullmatch(name)
    return match[1].lower() if match else None


def usual_splits(for_training: bool, splits: Collection[str]) -> list[str]:
    """The default kinds, in order. trainval contains val, so it is no default for training where val is evaluated."""
    if not for_training:
        return ["val", "test"]
    return ["train"] if "val" in map(split_kind, splits) else ["train", "trainval"]


def choose_split(path: Path, splits: Collection[str], asked: str | None, defaults: Sequence[str]) -> str:
    """The split asked for, else the first kind in `defaults` that is there. A set without splits has the one, ''."""
    names = sorted(splits)
    if asked is None and len(names) == 1:
        return names[0]
    if asked in names:
        return asked
    if names == [""]:
        raise BenchError(f"{path} is not divided into splits, so it has no split '{asked}'. Leave out --split.")

    kinds = list(defaults) if asked is None else []
    if asked and asked.isalpha() and (kind := split_kind(asked)):
        kinds = [kind]  # 'val' may stand for 'val2017', but 'val2014' may not
    for kind in kinds:
        found = [kind] if kind in names else [name for name in names if split_kind(name) == kind]
        if len(found) == 1:
            return found[0]
        if found:
            raise BenchError(f"{path} has several {kind} splits. Choose one with --split: {', '.join(found)}.")
    if asked is None:
        problem = f"{path} has no {' or '.join(defaults)} split"
        if "train" in defaults and "trainval" in map(split_kind, names):
            problem += ", and trainval contains the images of the default evaluation split"
        raise BenchError(f"{problem}. Choose one with --split: {', '.join(names)}.")
    raise BenchError(f"{path} has no split '{asked}'. {suggest(asked, names)}")
