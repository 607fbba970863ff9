"""A run's folder: one process and one run in it at a time, and the files that it ends with."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bench.errors import BenchError
from bench.evaluation.gallery import GALLERY_FILE_NAME, Gallery
from bench.evaluation.identity import SAME_RUN, differences
from bench.files import write_atomically
from bench.results import Result

REPORT_FILE_NAME = "report.html"


def folder_for(name: str, out: str | Path | None) -> Path:
    if out is not None:
        return Path(out).expanduser()
    return Path("runs") / (re.sub(r"[^\w.+=-]+", "-", name).strip(".-")[:60] or "run")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder for this process. The system lets go of it if the process is killed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise BenchError(f"Another process is working in {folder}. Wait for it, or choose another --out.") from None
    except FileExistsError:
        raise BenchError(f"{folder} is a file, and --out needs a folder.") from None
    except OSError as error:
        raise BenchError(f"Cannot write in {folder}: {error.strerror}.") from None
    with held:
        yield


def refuse_files(folder: Path, *names: str, beside: str) -> None:
    """For a folder that lacks the file `beside`, which would show that these others are this job's to replace."""
    for name in names:
        if (folder / name).exists():
            raise BenchError(f"{folder} holds a {name} and no {beside}, so it is left alone. Choose another --out.")


def require_same_run(folder: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any], if_resized: str = "") -> None:
    for difference in differences(saved, wanted, SAME_RUN):
        resized = difference.startswith(SAME_RUN["dataset", "images"])
        advice = if_resized if resized and if_resized else "Choose another --out or --name."
        raise BenchError(f"{folder} holds a run with {difference}. {advice}")


def publish(result: Result, gallery: Gallery | None = None) -> None:
    from bench.reports.run_page import render_run_page

    try:
        result.save()
        if gallery is not None:
            write_atomically(result.folder / GALLERY_FILE_NAME, gallery.model_dump_json())
        write_atomically(result.folder / REPORT_FILE_NAME, render_run_page(result, gallery))
    except OSError as error:
        raise BenchError(
            f"Cannot write the result in {result.folder}: {error.strerror}. Make room, and run the same command."
        ) from None
