"""`bench corrupt`: writes lossless copies of images, corrupted as `bench run` does at their stored resolution."""

import io
import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.cells import CLEAN, CORRUPTED, attacked, select_cells
from bench.config import Config, ConfigSource, load_config
from bench.corruptions import REFERENCE_SIDE
from bench.data.assembly import Drawing, assemble
from bench.data.dataset import Dataset, Sample
from bench.data.files import IMAGE_SUFFIXES, files_in, folders_in
from bench.data.images import check_images, read_image, read_image_size
from bench.data.loading import load_dataset
from bench.data.orientation import ExifOrientation, OrientationPolicy
from bench.data.writing import annotation_files, image_files
from bench.errors import BenchError
from bench.evaluation.folder import claimed
from bench.evaluation.protocol_changes import CHANGED_VERSION
from bench.files import replacing
from bench.progress import Reporter

RECORD_FILE_NAME = "source.json"
_WRITERS = min(8, os.cpu_count() or 1) + 4  # some only wait for the disk

Pixels = NDArray[np.uint8]
Files = Iterable[tuple[Path, bytes | Pixels]]


def write_copies(
    data: str | Path,
    out: str | Path,
    *,
    split: str | None = None,
    only: str | Sequence[str] | None = None,
    limit: int | None = None,
    seed: int | None = None,
    config: ConfigSource = None,
    device: str | int | None = None,
    quiet: bool = False,
) -> list[Path]:
    """Write a dataset as `out/CELL/`, or loose images as `out/NAME-CELL.png`. Returns those folders or files."""
    settings, reporter = load_config(config, split=split, seed=seed, device=device), Reporter(quiet)
    cells = list(CORRUPTED) if only is None else select_cells(only, settings.attack.steps)
    if set(cells) & set(attacked(settings.attack.steps)):
        raise BenchError("An attack needs a model, so it cannot be written here. Leave pgd out of --only.")
    path, folder = Path(data).expanduser(), Path(out).expanduser()
    loose = _loose_images(path, settings.exif_orientation)
    if loose and split is not None:
        raise BenchError(f"{path} has no annotations, so it has no split '{split}'. Leave out --split.")
    whole = loose or load_dataset(path, settings.split, exif_orientation=settings.exif_orientation)
    dataset = whole.limited(limit, settings.seed)
    images_sha256 = check_images(dataset)
    if not loose:
        _require_apart(folder, dataset)

    # torch takes seconds to import, so mistakes that can be found without it come first.
    from bench.devices import choose_device

    settings = settings.model_copy(update={"device": str(choose_device(settings.device))})
    with claimed(folder):
        if loose:
            return _write_loose(dataset, cells, folder, settings, reporter)
        record = {
            "dataset": dataset.name,
            "split": dataset.split,
            "images_sha256": images_sha256,
            "annotations_sha256": dataset.annotations_sha256(),
            "protocol_version": CHANGED_VERSION if "exif-orientation" in dataset.score_changes else 1,
            "seed": settings.seed,
            "channel_order": settings.corruptions.channel_order,
        }
        _claim_cells(folder, {cell: json.dumps({"cell": cell} | record, indent=1).encode() for cell in cells})
        _write_datasets(dataset, cells, folder, settings, reporter)
    return [folder / cell for cell in cells]


def _loose_images(path: Path, orientation: ExifOrientation) -> Dataset | None:
    """One image, or a folder of nothing but images, as a set with no boxes."""
    files = [path] if path.is_file() else [] if folders_in(path) else files_in(path, "")
    files = [file for file in files if file.name.lower() not in ("thumbs.db", "desktop.ini")]
    if not files or any(file.suffix.lower() not in IMAGE_SUFFIXES for file in files):
        return None
    policy = OrientationPolicy(orientation, tool_applies_exif=True)
    drawings = [Drawing(PurePosixPath(file.name), path=file, orientation_policy=policy) for file in files]
    return assemble(path, path.name, "", drawings, {"object": 1})


def _require_apart(folder: Path, dataset: Dataset) -> None:
    for images in {sample.path.parent for sample in dataset.samples if sample.path}:
        if folder.resolve().is_relative_to(images.resolve()):
            raise BenchError(f"Copies in {folder} would be mixed up with the images in {images}. Choose another --out.")


def _claim_cells(folder: Path, records: dict[str, bytes]) -> None:
    """A cell's folder must be new, or an earlier copy made in the same way, which is then completed."""
    for cell, content in records.items():
        file = folder / cell / RECORD_FILE_NAME
        in_use = file.parent.is_file() or files_in(file.parent, "") or folders_in(file.parent)
        if in_use and not (file.is_file() and file.read_bytes() == content):
            held = "copies of other images, or with other settings" if file.is_file() else "other files"
            raise BenchError(f"{file.parent} holds {held}. Remove it, or choose another --out.")
    _write_groups([[(folder / cell / RECORD_FILE_NAME, content) for cell, content in records.items()]])


def _write_datasets(dataset: Dataset, cells: list[str], folder: Path, settings: Config, reporter: Reporter) -> None:
    sizes = [s.size or (s.path and read_image_size(s.path, s.orientation_policy)) or (0, 0) for s in dataset.samples]
    pixels = sum(width * height for width, height in sizes) * len(cells)
    for note in (*dataset.notes, f"Images: {len(sizes)}. Cells: {len(cells)}. Up to {-(-3 * pixels // 10**6):,} MB."):
        reporter.note(note)
    if settings.corruptions.resolution != "native" and max(map(max, sizes)) > REFERENCE_SIDE:
        reporter.note(
            "Copies keep the stored resolution, as under corruptions.resolution: native. `bench run` corrupts images "
            f"over {REFERENCE_SIDE} pixels at the detector's resolution, where the same severity does more damage."
        )

    def copies(sample: Sample, file: Path) -> Files:
        missing = [cell for cell in cells if not (folder / cell / file).exists()]
        return zip([folder / cell / file for cell in missing], _versions(sample, missing, settings), strict=True)

    with reporter.counting("images", len(sizes)) as advance:
        _write_groups(map(copies, dataset.samples, image_files(dataset)), advance)
    # Last, so that an unfinished copy is not taken for a dataset.
    for file, content in annotation_files(dataset, sizes).items():
        _write_groups([[(folder / cell / file, content) for cell in cells]])


def _write_loose(images: Dataset, cells: list[str], folder: Path, settings: Config, reporter: Reporter) -> list[Path]:
    names = [[folder / f"{file.stem}-{cell}.png" for cell in cells] for file in image_files(images)]

    def copies(sample: Sample, files: list[Path]) -> Files:
        return zip(files, _versions(sample, cells, settings), strict=True)

    with reporter.counting("images", len(images.samples)) as advance:
        _write_groups(map(copies, images.samples, names), advance)
    return [file for files in names for file in files]


def _write_groups(groups: Iterable[Files], advance: Callable[[], object] = lambda: None) -> None:
    """Threads encode and write a few files while the next are made. `advance` is called once a group is on the disk."""
    pending: deque[Callable[[], object]] = deque()
    with ThreadPoolExecutor(_WRITERS) as pool:
        for group in groups:
            for file, content in group:
                pending.append(pool.submit(_write_new, file, content).result)
                while len(pending) > _WRITERS:
                    pending.popleft()()
            pending.append(advance)
        for finish in pending:
            finish()


def _write_new(file: Path, content: bytes | Pixels) -> None:
    content = content if isinstance(content, bytes) else _png(content)
    if not os.path.lexists(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as stream:
            stream.write(content)
    elif not file.is_file() or file.read_bytes() != content:
        raise BenchError(f"{file} exists already, with other content. Remove it, or choose another --out.")


def _versions(sample: Sample, cells: list[str], settings: Config) -> Iterator[Pixels]:
    import torch

    from bench.corruptions.apply import corrupted_versions
    from bench.corruptions.pixels import interleave

    if not cells:
        return
    clean = read_image(sample)
    as_bgr = settings.corruptions.channel_order == "bgr"
    image = torch.from_numpy(clean).to(settings.device).permute(2, 0, 1)
    conditions = [CORRUPTED[cell] for cell in cells if cell != CLEAN]
    versions = corrupted_versions(image.flip(0) if as_bgr else image, conditions, settings.seed)
    in_rgb = (version.flip(0) if as_bgr else version for version in versions)
    for cell in cells:
        yield clean if cell == CLEAN else interleave(next(in_rgb)).cpu().numpy()


def _png(pixels: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)  # noise gains little from more effort
    return content.getvalue()
