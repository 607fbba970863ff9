"""Reads PASCAL VOC XML files, in the devkit's layout or in plain folders."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from bench.data.dataset import BoxOffset, Dataset, Sample
from bench.data.fields import class_name, clean_name, flag, image_size, number
from bench.data.files import file_key, files_in, folders_in, images_by_stem, subfolder
from bench.data.parsing import read_lines, read_xml, xml_root_tag
from bench.data.shapes import rotated_box, rotation_notes
from bench.data.splits import choose_split, split_kind, usual_splits
from bench.data.voc_conventions import OFFSETS, FileEvidence, collect_evidence, infer_convention
from bench.data.voc_folders import Folder
from bench.errors import BenchError, listing

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DEVKIT_LEVEL = re.compile(r"voc[-_ ]?(devkit|\d{4})", re.IGNORECASE)


class _Annotation(NamedTuple):
    folder: str
    file_name: str
    size: tuple[int, int] | None
    names: list[str]
    boxes: list[list[float]]
    difficult: list[bool]
    angles: list[float]
    evidence: FileEvidence


def find_voc_root(folder: Path) -> Path | None:
    """The folder that holds `Annotations/`: this one, or the one below it, as in VOCdevkit/VOC2007."""
    level = [folder]
    for _ in range(3):
        roots = [root for root in level if _holds_voc(subfolder(root, "Annotations"))]
        if len(roots) > 1:
            raise BenchError(f"{folder} holds several VOC sets. Give one of them: {listing(roots)}.")
        if roots:
            return roots[0]
        # Not every subfolder: a folder of several datasets must not pass for the one that is VOC.
        below = [path for root in level for path in folders_in(root)]
        level = [path for path in below if len(below) == 1 or _DEVKIT_LEVEL.match(path.name)]
    return None


def _holds_voc(folder: Path) -> bool:
    files = files_in(folder, ".xml")
    # CVAT's own files start with <annotations>.
    return any(xml_root_tag(file) != "annotations" for file in files)


def _default_splits(for_training: bool, annotated_splits: Collection[str]) -> list[str]:
    """Test and trainval, else val and train, so that the two defaults are disjoint."""
    kinds = set(map(split_kind, annotated_splits))
    if "test" in kinds or "val" not in kinds:
        return ["trainval", "train"] if for_training else ["test", "val"]
    return usual_splits(for_training, annotated_splits)


def read_voc_folders(root: Path, folders: dict[str, Folder], split: str | None, *, for_training: bool) -> Dataset:
    """One split of a set that has a folder for each, as Roboflow and labelImg write it."""
    split = choose_split(root, folders, split, _default_splits(for_training, folders))
    files = {clean_name(file.stem): file for file in folders[split].annotations}
    others = [file for name, folder in folders.items() if name != split for file in folder.annotations]
    images = folders[split].images()
    return _noting_bare_images(_dataset(root, root.name, split, sorted(files), files, others, images), images)


def read_voc(root: Path, name: str, split: str | None, *, for_training: bool) -> Dataset:
    """One split of the set in `root`. Without split lists, the set is all its XML files."""
    files = {clean_name(file.stem): file for file in files_in(subfolder(root, "Annotations"), ".xml")}
    lists = _split_lists(root)
    defaults = _choose_default_splits(lists, files, for_training) if split is None else []
    split = choose_split(root, lists or [""], split, defaults)
    stems = _read_list(lists[split], files) if lists else sorted(files)

    missing = [stem for stem in stems if stem not in files]
    images = images_by_stem([subfolder(root, "JPEGImages"), subfolder(root, "images")]) or images_by_stem([root])
    unlabelled = missing == stems and all(file_key(stem) in images for stem in stems)
    if missing and not unlabelled:
        raise BenchError(
            f"{lists[split]} names images with no XML file in Annotations: {listing([*map(repr, missing)])}."
        )
    others = [files[stem] for stem in files.keys() - stems]
    dataset = _dataset(root, name, split, stems, files, others, images)
    return dataset if lists else _noting_bare_images(dataset, images)


def _choose_default_splits(lists: dict[str, Path], files: dict[str, Path], for_training: bool) -> list[str]:
    """As `_default_splits`, given which images the split lists hold."""

    def read_stems(kind: str) -> set[str]:
        of_kind = (file for name, file in lists.items() if split_kind(name) == kind and _lines(file))
        return {stem for file in of_kind for stem in _read_list(file, files)}

    test_stems = read_stems("test")
    # VOC2012 lists its test images, but withholds their annotations. Split scripts leave an empty list.
    has_test = bool(test_stems) and test_stems <= files.keys()
    if for_training and has_test and not test_stems.isdisjoint(read_stems("trainval")):
        return ["train"]
    return _default_splits(for_training, [name for name in lists if has_test or split_kind(name) != "test"])


def _noting_bare_images(dataset: Dataset, images: dict[str, list[Path]]) -> Dataset:
    """With no list of images, one without XML may be empty or merely not labelled yet."""
    bare = sorted(images[key][0].name for key in images.keys() - {file_key(s.name) for s in dataset.samples})
    note = f"Images with no XML file are left out: {listing(bare, 5)}."
    return replace(dataset, notes=(*dataset.notes, note)) if bare else dataset


def _dataset(
    root: Path,
    name: str,
    split: str,
    stems: Sequence[str],
    files: dict[str, Path],
    other_splits: Iterable[Path],
    images: dict[str, list[Path]],
) -> Dataset:
    annotations = {stem: _read_annotation(files[stem], _parse(files[stem])) for stem in stems if stem in files}

    # Classes and the pixel convention come from every split, so that a model trained on one fits another.
    evidence = [annotation.evidence for annotation in annotations.values()]
    names = {name for annotation in annotations.values() for name in annotation.names}
    for file in other_splits:
        with contextlib.suppress(BenchError):  # reported when its own split is read
            content = _parse(file)
            names.update(filter(None, map(_object_name, content.iterfind("object"))))
            evidence.append(_read_annotation(file, content).evidence)
    convention = infer_convention(name, evidence)
    offset = OFFSETS[convention.name]
    classes = tuple(sorted(names))
    labels = {name: label for label, name in enumerate(classes)}

    empty = _Annotation("", "", None, [], [], [], [], FileEvidence("", "", []))
    samples = tuple(_sample(stem, annotations.get(stem, empty), labels, images, offset) for stem in stems)
    # VOC2012's <source> also says 2007, so only <folder> tells the year of a set that has been renamed.
    folders = {annotation.folder for annotation in annotations.values()}
    is_2007 = folders == {"VOC2007"} or re.search(r"voc[-_ ]?(20)?07(?![-_+]?\d)", root.name, re.IGNORECASE)
    ids = tuple(range(1, len(classes) + 1))
    notes = rotation_notes(sum(angle % 360 != 0 for each in annotations.values() for angle in each.angles))
    return Dataset(
        name,
        split or None,
        classes,
        ids,
        samples,
        "voc07" if is_2007 else "voc",
        notes=(*convention.get_notes(), *notes),
        xml_offset=offset,
        declares_category_ids=False,
    )


def _split_lists(root: Path) -> dict[str, Path]:
    folder = subfolder(root, "ImageSets", "Main")
    lists = {file.stem: file for file in files_in(folder, ".txt") or files_in(folder.parent, ".txt")}

    def is_per_class(name: str) -> bool:
        # The devkit's cat_test.txt marks each image of test.txt with 1, 0 or -1.
        if "_" not in name or name.rpartition("_")[2] not in lists:
            return False
        return all(line.split()[1:] in (["1"], ["0"], ["-1"]) for line in _lines(lists[name])[:5])

    return {name: file for name, file in lists.items() if not is_per_class(name)}


def _lines(file: Path) -> list[str]:
    return [line for line in read_lines(file) if line]


def _read_list(file: Path, known: dict[str, Path]) -> list[str]:
    """The stems in a split list, whose lines may also be file names or paths."""
    stems = set()
    for line in map(clean_name, _lines(file)):
        stem = PureWindowsPath(line).stem
        stems.add(stem if line not in known and stem in known else line)
    if not stems:
        raise BenchError(f"{file} lists no images.")
    return sorted(stems)


def _parse(file: Path) -> ElementTree.Element:
    root = read_xml(file)
    if root.tag != "annotation":
        raise BenchError(f"{file} is not a VOC annotation: it starts with <{root.tag}>, not <annotation>.")
    return root


def _text(element: ElementTree.Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _object_name(element: ElementTree.Element) -> str:
    return class_name(_text(element, "name"))


def _read_annotation(file: Path, root: ElementTree.Element) -> _Annotation:
    size = image_size(_text(root, "size/width"), _text(root, "size/height"), str(file))
    names, boxes, upright_boxes, difficult, angles = [], [], [], [], []
    # Direct children only: a person's <part> has a name and a box too.
    for count, element in enumerate(root.iterfind("object"), start=1):
        where = f"{file}: object {count}"
        name, corners = _object_name(element), element.find("bndbox")
        if not name or corners is None:
            raise BenchError(f"{where} has no <{'bndbox' if name else 'name'}>.")
        box = [number(_text(corners, corner), f"{where}: <{corner}>") for corner in _CORNERS]
        if box[2] < box[0] or box[3] < box[1]:
            raise BenchError(f"{where} ends before it starts: xmin, ymin, xmax, ymax are {box}.")
        names.append(name)
        boxes.append(box)
        # CVAT writes a rotated box as it was before turning, and its angle apart.
        angle = number(_text(element, "attributes/attribute[name='rotation']/value") or 0, f"{where}: rotation")
        angles.append(angle)
        upright_boxes.append([*rotated_box(box, angle)])
        difficult.append(flag(_text(element, "difficult"), f"{where}: <difficult>"))
    evidence = collect_evidence(root, boxes)
    return _Annotation(
        _text(root, "folder"), _text(root, "filename"), size, names, upright_boxes, difficult, angles, evidence
    )


def _sample(
    stem: str, annotation: _Annotation, labels: dict[str, int], images: dict[str, list[Path]], offset: BoxOffset
) -> Sample:
    # <filename> is often stale, so it only decides between images of one stem. After it comes the devkit's .jpg.
    path = min(
        images.get(file_key(stem), ()),
        key=lambda path: (clean_name(path.stem) != stem, path.name != annotation.file_name, path.suffix != ".jpg"),
        default=None,
    )
    xml_boxes = np.array(annotation.boxes, dtype=np.float64).reshape(-1, 4)
    return Sample(
        id=stem,
        name=stem,
        path=path,
        size=annotation.size,
        boxes=xml_boxes + offset,
        xml_boxes=xml_boxes,
        labels=np.array([labels[name] for name in annotation.names], dtype=np.int64),
        ignored=np.array(annotation.difficult, dtype=bool),
    )
