"""One checkpoint's part in a run: what it must do, where it is kept, and what comes of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import results
from bench.auditing import ensemble
from bench.auditing.auditor import Auditor
from bench.auditing.record import effort_key, score_audit
from bench.cells import CLEAN, all_cells, attacked
from bench.data.dataset import Dataset
from bench.errors import BenchError, listing
from bench.evaluation import journal as journals
from bench.evaluation.folder import REPORT_FILE_NAME, publish, refuse_files
from bench.evaluation.gallery import GALLERY_FILE_NAME
from bench.evaluation.journal import Journal
from bench.evaluation.protocol_changes import add_change
from bench.evaluation.resuming import validate_records
from bench.evaluation.summary import score_cells
from bench.evaluation.sweep import Outcome, Sweep
from bench.evaluation.thumbnails import draw_gallery
from bench.evaluation.view import View
from bench.results import Result


@dataclass(frozen=True)
class Source:
    """Another detector, whose attacks are tried on the audited one."""

    name: str
    cell: str
    sweep: Sweep


@dataclass
class Job:
    sweep: Sweep
    dataset: Dataset
    records: dict[str, Any]
    folder: Path
    name: str | None
    """The user's, if any."""
    cells: Sequence[str]
    audited_images: frozenset[str] = frozenset()
    sources: Sequence[Source] = ()
    _left: dict[str, list[str]] = field(default_factory=dict)

    def refuse_foreign_files(self) -> None:
        if not (self.folder / journals.FILE_NAME).exists():
            shards = [path.name for path in journals.shards_in(self.folder)]
            made = [results.FILE_NAME, REPORT_FILE_NAME, GALLERY_FILE_NAME, *shards]
            refuse_files(self.folder, *made, beside=journals.FILE_NAME)

    def begin(self, journal: Journal, launch: str) -> None:
        """Make the folder this run's, unless it is another's."""
        journal.take_in_shards(self.folder)
        name = self.name
        if journal.image_counts():
            saved = journal.note("run")
            if "loss-tasks" in saved["protocol"].get("changes", ()):  # only an audit finds that it applies
                self.records["protocol"] = add_change(self.records["protocol"], "loss-tasks")
            resized = f"To go on with it, give --limit {saved['dataset']['images']}"
            resized += "; --audit-limit audits a part." if self.audited_images else "; or choose another --out."
            validate_records(self.folder, journal, self.records, resized)
            name = name or journal.note("name")
        else:
            journal.write_notes(environments=[])
        if self.audited_images and (journal.note("audit_version") or ensemble.VERSION) != ensemble.VERSION:
            raise BenchError(f"{self.folder} holds another version of the audit. Choose another --out or --name.")
        if (audit := journal.note("audit")) and self.audited_images - set(audit["images"]):
            given = [source.cell for source in self.sources]
            if lacking := [origin for cell, origin in audit["transfers"].items() if cell not in given]:
                raise BenchError(
                    f"The audit in {self.folder} has attacks transferred from {listing(lacking)}. "
                    "To audit more images, give the same --transfer-from."
                )
        # Where a format has names and no ids, numbers would mean other classes in a copy that lacks one.
        classes = self.dataset.category_ids if self.dataset.declares_category_ids else self.dataset.classes
        ids: dict[str, Any] = {
            "images": {sample.name: sample.id for sample in self.dataset.samples},
            "classes": classes,
        }
        ids["box_offset"] = self.dataset.export_offset
        journal.write_notes(run=self.records, name=name or self.records["checkpoint"]["name"], ids=ids, launch=launch)
        if self.audited_images:
            journal.write_notes(audit_version=ensemble.VERSION)

    def plan(self, journal: Journal) -> None:
        """Find the cells that each image lacks. `audited` stands for all of the audit's own."""
        images = [sample.name for sample in self.dataset.samples]
        if self.audited_images and (earlier := journal.note("audit")):  # a smaller audit takes nothing away
            self.audited_images = self.audited_images.union(earlier["images"])
        wanted: dict[str, Collection[str]] = dict.fromkeys(self.cells, images)
        wanted |= dict.fromkeys([ensemble.AUDITED, *(source.cell for source in self.sources)], self.audited_images)
        for cell, needed in wanted.items():
            for image in set(needed) - journal.images_in(cell):
                self._left.setdefault(image, []).append(cell)

    def left(self, image: str) -> list[str]:
        return self._left.get(image, [])

    def audit(self, view: View, outcome: Outcome, journal: Journal) -> None:
        """Add what the image lacks of the audit to its outcome."""
        image, settings = view.sample.name, self.sweep.settings
        if ensemble.AUDITED in self.left(image):
            known = {
                cell: outcome.boxes[cell] if cell in outcome.boxes else journal.detections_of(cell, image)
                for cell in [CLEAN, *attacked(settings.attack.steps)]
            }
            boxes, effort = Auditor(view, settings).audit(known)
            outcome.boxes |= boxes
            outcome.notes[effort_key(image)] = effort._asdict()
        for source in self.sources:
            if source.cell in self.left(image):
                theirs = Auditor(source.sweep.view(image, view.image), settings)
                outcome.boxes[source.cell] = Auditor(view, settings).transferred(theirs)

    def finish(self, journal: Journal) -> Result:
        """Score every cell that the folder holds whole, whichever command asked for it, and write the files."""
        journal.take_in_shards(self.folder)
        self._note_audit(journal)
        settings, images = self.sweep.settings, [sample.name for sample in self.dataset.samples]
        protocol, attacks = all_cells(settings.attack.steps), attacked(settings.attack.steps)
        counts = journal.image_counts()
        whole = ((cell, journal.detections(cell, images)) for cell in protocol if counts.get(cell) == len(images))
        scored, summary, worst = score_cells(self.dataset, whole, settings)
        for cell in scored.keys() & attacks:
            scored[cell]["images_without_gradient"] = len(journal.images_without_gradient(cell))
        impossible: Mapping[str, int] = attacks if "why_no_loss" in self.records["checkpoint"] else {}
        cells = {cell: scored.get(cell) for cell in protocol if cell in scored or cell in impossible}
        summary["audited"], audit = score_audit(journal, self.dataset, settings)
        *earlier, environment = journal.note("environments")
        environment |= {"earlier": earlier} if earlier else {}
        sections = journal.note("run") | {"environment": environment, "cells": cells, "summary": summary}
        result = Result(journal.note("name"), **sections, folder=self.folder, audit=audit)
        publish(result, draw_gallery(result, worst, self.dataset, journal, self.sweep))
        return result

    def _note_audit(self, journal: Journal) -> None:
        if self.audited_images:
            transfers = (journal.note("audit") or {}).get("transfers", {})
            transfers |= {source.cell: source.name for source in self.sources}
            images = sorted(self.audited_images)
            journal.write_notes(audit={"version": ensemble.VERSION, "images": images, "transfers": transfers})
