"""Where a set keeps its images and its annotation files, one for each split: COCO's way, which CVAT shares."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from bench.data.files import file_key, files_in, folders_in, images_by_stem, subfolder
from bench.data.splits import split_kind

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")
_FILLER = re.compile(r"(?<![^-_.])(instances|annotations?|image_info|coco|labels|result)(?:[-_.]|$)", re.IGNORECASE)
_ROBOFLOW_FILE = "_annotations.coco.json"
_SMALL_FILE = 1 << 18


def find_splits(folder: Path, suffix: str, holds: Callable[[Path], bool]) -> dict[str, Path]:
    """The annotation file of each split: in `annotations/`, at the top, or in a folder per split."""
    per_split = [path for path in folders_in(folder) if split_kind(path.name) or files_in(path, _ROBOFLOW_FILE)]
    for place in ([subfolder(folder, "annotations")], [folder], per_split):
        files = [file for where in place for file in files_in(where, suffix) if holds(file)]
        names = [split_name(file) or ("" if len(files) == 1 else _plain_name(file, folder)) for file in files]
        if files:
            return {
                name if names.count(name) == 1 else file.relative_to(folder).with_suffix("").as_posix(): file
                for name, file in zip(names, files, strict=True)
            }
    return {}


def _plain_name(file: Path, folder: Path) -> str:
    return file.stem if file.parent in (folder, subfolder(folder, "annotations")) else file.parent.name


def holds_coco(file: Path) -> bool:
    """Tell annotations from detections and stray JSON, without parsing the large files of other splits."""
    if file.name.startswith(_OTHER_TASKS) or not file.is_file():
        return False
    try:
        with file.open("rb") as stream:
            head = stream.read(_SMALL_FILE)
        if len(head) == _SMALL_FILE:
            return b"[" not in head.partition(b"{")[0]
        content = json.loads(head)
    except (OSError, ValueError, RecursionError):
        return True  # the reader will say what is wrong with it
    return isinstance(content, dict) and not content.keys().isdisjoint(("images", "annotations"))


def split_name(file: Path) -> str:
    """'val2017' for instances_val2017.json, 'valid' for valid/_annotations.coco.json, '' for result.json."""
    name = _FILLER.sub("", file.stem).strip("-_.")
    return name or (file.parent.name if split_kind(file.parent.name) else "")


def root_of(file: Path) -> Path:
    """The dataset's folder, given one of its annotation files."""
    folder = file.parent
    return folder.parent if folder.name.lower() == "annotations" or split_kind(folder.name) else folder


def find_images(file: Path, root: Path, file_names: Sequence[PurePosixPath], split: str) -> list[Path | None]:
    """Each image as its `file_name` gives it, else by its base name where that is unique on both sides."""
    own = [file.parent] if file.parent not in (root, subfolder(root, "annotations")) else []
    if split:
        own += [subfolder(root, split), subfolder(root, "images", split)]
    own = [folder for folder in own if folder.is_dir()]
    bases = [base for base in dict.fromkeys([*own, subfolder(root, "images"), root, file.parent]) if base.is_dir()]

    def as_written(name: PurePosixPath) -> Path | None:
        # Unlike Path.is_file, this takes a name that is too long or unreadable as not found.
        return next((base / name for base in bases if os.path.isfile(os.path.join(base, name))), None)  # noqa: PTH113, PTH118

    paths = [as_written(name) for name in file_names]
    if all(paths):
        return paths

    # A split with a folder of its own must not borrow another split's image of the same name.
    on_disk = images_by_stem(own) or images_by_stem([root])
    listed = Counter(file_key(name.name) for name in file_names)
    for index, name in enumerate(file_names):
        if paths[index] is None and listed[key := file_key(name.name)] == 1:
            found = [path for path in on_disk.get(file_key(name.stem), ()) if file_key(path.name) == key]
            found = found or on_disk.get(key, [])  # CVAT names a video's frames without an extension
            paths[index] = found[0] if len(found) == 1 else None
    return paths
