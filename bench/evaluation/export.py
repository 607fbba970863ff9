"""`bench.export`: writes one cell of a run as a COCO results file."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from bench.cells import CLEAN
from bench.data.coco_results import INCLUSIVE_PIXELS_KEY, as_results
from bench.data.dataset import MMDET_XML_OFFSET
from bench.data.voc_conventions import DEVKIT_OFFSET
from bench.errors import BenchError, listing
from bench.evaluation import journal as journals
from bench.files import write_atomically


def export(run: str | Path, cell: str = CLEAN, *, out: str | Path | None = None) -> Path:
    """Write the cell's detections with the dataset's own ids, by default as RUN/detections-CELL.json."""
    folder = Path(run).expanduser()
    if not (folder / journals.FILE_NAME).is_file():
        raise BenchError(f"{folder} is not a run's folder: it has no {journals.FILE_NAME}.")
    with journals.open_journal(folder) as journal:
        ids, counts = journal.note("ids"), journal.image_counts()
        if cell not in counts:
            raise BenchError(f"{folder} has no cell '{cell}'. It has run: {listing(counts) or 'none'}.")
        images, audit = ids["images"], journal.note("audit")
        if audit and cell.startswith("audit"):
            images = {name: images[name] for name in audit["images"]}
        if (done := len(journal.images_in(cell) & images.keys())) < len(images):
            raise BenchError(f"{cell} has {done} of its {len(images)} images. Finish the run first.")
        detections = journal.detections(cell, list(images))
        if any(offset := ids.get("box_offset", ())):
            detections = [each._replace(boxes=each.boxes + np.array(offset, np.float64)) for each in detections]
        rows = as_results(list(images.values()), ids["classes"], detections)
        if offset and _needs_inclusive_pixels(journal.note("run")["protocol"], offset):
            rows = [row | {INCLUSIVE_PIXELS_KEY: True} for row in rows]
    path = folder / f"detections-{cell}.json" if out is None else Path(out).expanduser()
    if out is not None and path.exists():
        raise BenchError(f"{path} exists already. Remove it, or choose another --out.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(rows))
    except OSError as error:
        raise BenchError(f"Cannot write {path}: {error.strerror}.") from None
    return path


def _needs_inclusive_pixels(protocol: dict[str, Any], offset: list[float]) -> bool:
    """On XML that is not the devkit's, mmdet scores boxes a pixel wider than they are, which no offset reproduces."""
    used_mmdet_boxes = protocol["metric"] != "coco" and "voc-pixels" not in protocol.get("changes", ())
    return used_mmdet_boxes and not np.array_equal(np.add(offset, MMDET_XML_OFFSET), DEVKIT_OFFSET)
