"""Recognises a dataset's format from its layout, and hands it to that reader."""

import os
from pathlib import Path
from typing import NamedTuple

from bench.data.coco import read_coco
from bench.data.coco_layout import find_splits, holds_coco, root_of, split_name
from bench.data.cvat import is_cvat, read_cvat
from bench.data.dataset import Dataset
from bench.data.demo import demo_folder, is_demo
from bench.data.files import folders_in
from bench.data.label_studio import is_label_studio, read_label_studio
from bench.data.orientation import ExifOrientation
from bench.data.parsing import without_collection
from bench.data.splits import choose_split, split_kind, usual_splits
from bench.data.voc import find_voc_root, read_voc, read_voc_folders
from bench.data.voc_folders import find_voc_folders
from bench.data.yolo import read_yolo
from bench.data.yolo_layout import DESCRIPTION_SUFFIXES, Layout, described_layout, find_description, plain_layout
from bench.errors import BenchError

_LAYOUTS = (
    "The layouts read are COCO (a .json file, or a folder with one at its top, in annotations/ or in a folder per "
    "split), VOC (a folder with an XML file for each image), YOLO (a folder with data.yaml, obj.data or classes.txt), "
    "CVAT (annotations.xml) and Label Studio (its JSON export)."
)


class _Options(NamedTuple):
    split: str | None
    for_training: bool
    exif_orientation: ExifOrientation


@without_collection()
def load_dataset(
    path: str | Path,
    split: str | None = None,
    *,
    for_training: bool = False,
    exif_orientation: ExifOrientation = "auto",
) -> Dataset:
    """Read one split of the dataset at `path`, a folder or an annotation file. Only YOLO sets need their images.

    Boxes are xyxy in continuous pixels from 0. `exif_orientation` decides where an image's annotated size does not.
    """
    options = _Options(split, for_training, exif_orientation)
    path = demo_folder() if is_demo(Path(path)) else path
    # Not resolved: a linked folder keeps the name, and a linked file the neighbours, that the user sees.
    path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    try:
        if not path.exists():
            name = next((name for name in ("coco", "voc") if path.name.lower().startswith(name)), None)
            hint = f" `bench download {name}` fetches the standard one." if name else ""
            raise BenchError(f"There is no dataset at {path}: no such file or folder.{hint}")
        dataset = (_read_near if path.is_dir() else _read_file)(path, options)
    except OSError as error:
        raise BenchError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except MemoryError:
        raise BenchError(f"The annotations of {path} do not fit in the memory that is free.") from None
    if dataset is None:
        hint = "Unpack it first." if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz") else _LAYOUTS
        raise BenchError(f"{path} is not a dataset in a known layout. {hint}")
    if for_training and split is None:
        _require_training_split(path, dataset)
    return dataset


def _read_file(file: Path, options: _Options) -> Dataset | None:
    suffix = file.suffix.lower()
    if suffix in DESCRIPTION_SUFFIXES:
        return _read_yolo_layout(described_layout(file), options)
    if suffix == ".json" or (suffix == ".xml" and is_cvat(file)):
        return _read_one_of({split_name(file): file}, file, root_of(file), options)
    return None


def _read_near(folder: Path, options: _Options) -> Dataset | None:
    """The set in `folder`, else in the one folder that unpacking made there, else the YOLO set it is a split of."""
    if folder.name in ("Annotations", "JPEGImages", "ImageSets") and (folder.parent / "ImageSets").is_dir():
        folder = folder.parent  # read by itself, it would mix the splits
    dataset = _read_folder(folder, options)
    if dataset is None and len(inner := folders_in(folder)) == 1:
        dataset = _read_folder(inner[0], options)
    if dataset is None and split_kind(folder.name) and (description := find_description(folder.parent)):
        dataset = _read_yolo_layout(described_layout(description), options._replace(split=options.split or folder.name))
    return dataset


def _read_folder(folder: Path, options: _Options) -> Dataset | None:
    split, for_training, exif_orientation = options
    if voc_root := find_voc_root(folder):
        dataset = read_voc(voc_root, folder.name, split, for_training=for_training)
        return dataset.with_orientation_policy(exif_orientation)
    for suffix, holds in [(".json", holds_coco), (".xml", is_cvat), (".json", is_label_studio)]:
        if files := find_splits(folder, suffix, holds):
            root = folder.parent if folder.name.lower() == "annotations" or split_kind(folder.name) else folder
            return _read_one_of(files, folder, root, options)
    if description := find_description(folder):
        return _read_yolo_layout(described_layout(description), options)
    if voc_folders := find_voc_folders(folder):
        dataset = read_voc_folders(folder, voc_folders, split, for_training=for_training)
        return dataset.with_orientation_policy(exif_orientation)
    if layout := plain_layout(folder):
        return _read_yolo_layout(layout, options)
    # These may be too damaged to recognise, and their readers will say how.
    if (folder / "data.yaml").is_file():
        return _read_file(folder / "data.yaml", options)
    if (file := folder / "annotations.xml").is_file():
        return _read_one_of({"": file}, file, folder, options)
    return None


def _read_yolo_layout(layout: Layout, options: _Options) -> Dataset:
    return read_yolo(
        layout, options.split, for_training=options.for_training, exif_orientation=options.exif_orientation
    )


def _read_one_of(files: dict[str, Path], given: Path, root: Path, options: _Options) -> Dataset:
    split, for_training, exif_orientation = options
    (name, file), *others = files.items()
    if others or file.suffix.lower() != ".xml":  # a CVAT project's splits are all in one file
        name, split = choose_split(given, files, split, usual_splits(for_training, files)), None
        file = files[name]
    if file.suffix.lower() == ".xml":
        return read_cvat(file, root, name, split, for_training=for_training, exif_orientation=exif_orientation)
    if is_label_studio(file):  # it names its files by the time of export
        return read_label_studio(file, root, name if others or split_kind(name) else "", exif_orientation)
    return read_coco(file, root, name or None).with_orientation_policy(exif_orientation)


def _require_training_split(path: Path, dataset: Dataset) -> None:
    """`bench download` fetches only the evaluation split, which must not be trained on for lack of another."""
    if (dataset.metric, dataset.split) == ("voc07", "test"):
        raise BenchError(f"{path} holds only VOC's test split. Run `bench download voc --train`, or add --split test.")
    if dataset.split == "train2017" and (path / "val2017").is_dir() and not any(s.path for s in dataset.samples):
        raise BenchError(f"{path} has no images of train2017. Run `bench download coco --train`.")
