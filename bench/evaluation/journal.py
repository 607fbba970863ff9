"""A run's detections on disk. An image is saved whole or not at all, which is how a run resumes."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.data.dataset import Boxes
from bench.errors import BenchError

FILE_NAME = "detections.sqlite"
FORMAT = 1
_ROW = np.dtype([("box", "<f4", 4), ("score", "<f4"), ("label", "<u2")])
_SCHEMA = f"""
    PRAGMA page_size = 16384;  -- 100 boxes take 2,200 bytes, so the usual page of 4,096 would hold one image
    BEGIN;
    CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE detections (
        cell TEXT NOT NULL, image TEXT NOT NULL, boxes BLOB NOT NULL, without_gradient INTEGER NOT NULL,
        PRIMARY KEY (cell, image)
    );
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def note(self, key: str) -> Any:
        row = self._database.execute("SELECT json FROM notes WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def write_notes(self, **notes: Any) -> None:
        with self._database:
            self._write_notes(notes)

    def _write_notes(self, notes: Mapping[str, Any]) -> None:
        rows = [(key, json.dumps(value)) for key, value in notes.items()]
        self._database.executemany("REPLACE INTO notes VALUES (?, ?)", rows)

    def note_environment(self, environment: Mapping[str, Any]) -> None:
        earlier = self.note("environments") or []
        if earlier[-1:] != [environment]:
            self.write_notes(environments=[each for each in earlier if each != environment] + [environment])

    def add(self, image: str, cells: Mapping[str, Boxes], without_gradient: Collection[str], /, **notes: Any) -> None:
        rows = [(cell, image, _packed(boxes), cell in without_gradient) for cell, boxes in cells.items()]
        with self._database:
            self._database.executemany("INSERT INTO detections VALUES (?, ?, ?, ?)", rows)
            self._write_notes(notes)

    def take_in_shards(self, folder: Path) -> None:
        """Move in what ranks have saved. If this is cut short, doing it again loses and doubles nothing."""
        for path in shards_in(folder):
            with open_journal(folder, path.name) as shard:
                for environment in shard.note("environments") or []:
                    self.note_environment(environment)
                with self._database:
                    rows = shard._database.execute("SELECT * FROM detections")
                    self._database.executemany("INSERT OR IGNORE INTO detections VALUES (?, ?, ?, ?)", rows)
                    rows = shard._database.execute("SELECT * FROM notes")
                    self._database.executemany("INSERT OR IGNORE INTO notes VALUES (?, ?)", rows)
            path.unlink()

    def image_counts(self) -> dict[str, int]:
        """How many images each cell has so far."""
        return dict(self._database.execute("SELECT cell, count(*) FROM detections GROUP BY cell"))

    def detections(self, cell: str, images: Sequence[str]) -> list[Boxes]:
        return [self.detections_of(cell, image) for image in images]

    def detections_of(self, cell: str, image: str) -> Boxes:
        query = "SELECT boxes FROM detections WHERE cell = ? AND image = ?"
        return _unpacked(self._database.execute(query, (cell, image)).fetchone()[0])

    def images_in(self, cell: str) -> set[str]:
        return {image for (image,) in self._database.execute("SELECT image FROM detections WHERE cell = ?", (cell,))}

    def images_without_gradient(self, cell: str) -> set[str]:
        query = "SELECT image FROM detections WHERE cell = ? AND without_gradient"
        return {image for (image,) in self._database.execute(query, (cell,))}


def shard_name(launch: str, rank: int) -> str:
    """A rank that outlives its launch must never write in a later one's file."""
    return f"detections-rank-{rank}-{launch}.sqlite"


def shards_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("detections-rank-*.sqlite"))


@contextmanager
def open_journal(folder: Path, file_name: str = FILE_NAME) -> Iterator[Journal]:
    path = folder / file_name
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version == 0:
                database.executescript(_SCHEMA)
            elif version != FORMAT:
                raise BenchError(f"{path} has format {version}, and this bench reads format {FORMAT}. Upgrade it.")
            yield Journal(database)
    except sqlite3.OperationalError as error:
        raise BenchError(
            f"Cannot write {path}: {error}. Finished images are saved: make room, and run the same command."
        ) from None
    except sqlite3.DatabaseError as error:
        raise BenchError(f"{path} is damaged ({error}). Start again with another --out.") from None


def _packed(found: Boxes) -> bytes:
    rows = np.empty(len(found.scores), _ROW)
    rows["box"], rows["score"], rows["label"] = found
    return rows.tobytes()


def _unpacked(blob: bytes) -> Boxes:
    rows = np.frombuffer(blob, _ROW)
    return Boxes(rows["box"], rows["score"], rows["label"].astype(np.int64))
