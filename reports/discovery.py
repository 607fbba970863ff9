"""Finds the result files under a path, and the unfinished jobs that a report would otherwise omit."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.auditing.ensemble import AUDITED, TRANSFER_PREFIX
from bench.cells import all_cells
from bench.errors import BenchError
from bench.evaluation import journal
from bench.files import file_sha256
from bench.results import FILE_NAME, Result

_STATE_FILE_NAME, _MODEL_FILE_NAME, _LOCK_FILE_NAME = "state.pth", "model.pth", ".lock"


def list_directories(path: Path) -> list[Path]:
    """The directories that may hold a job: none for a file, only `path` for a run, otherwise its whole tree."""
    if not path.is_dir():
        return []
    if _is_run_directory(path):
        return [path]
    # rglob lists a symbolic link to a directory but does not descend into it.
    return [path, *sorted(child for child in path.rglob("*") if child.is_dir())]


def list_result_files(path: Path, directories: list[Path]) -> list[Path]:
    """`directories` is `list_directories(path)`."""
    if not directories:
        return [path]
    found = {directory / FILE_NAME for directory in directories if (directory / FILE_NAME).exists()}
    return sorted(found if _is_run_directory(path) else found.union(path.glob("[!.]*.json")))


def require_finished_jobs(directories: list[Path], results: Mapping[Path, Result]) -> None:
    """Raise one BenchError that names every unfinished job. `results` is keyed by resolved file path."""
    problems = [problem for directory in directories for problem in _describe_unfinished_jobs(directory, results)]
    if problems:
        raise BenchError(
            f"{' '.join(dict.fromkeys(problems))} Repeat each command to finish it, or name only the other runs."
        )


def _is_run_directory(directory: Path) -> bool:
    return (directory / FILE_NAME).exists() or (directory / journal.FILE_NAME).exists()


def _describe_unfinished_jobs(directory: Path, results: Mapping[Path, Result]) -> Iterator[str]:
    result, state_path = results.get((directory / FILE_NAME).resolve()), directory / _STATE_FILE_NAME
    has_shards = bool(journal.shards_in(directory))
    if has_shards or (directory / journal.FILE_NAME).exists():
        if result is None:
            yield f"The run in {directory} has no {FILE_NAME} yet."
        elif has_shards or _has_unscored_detections(directory, result):
            yield f"The run in {directory} has detections that its {FILE_NAME} lacks (name that file to use it as is)."
    elif state_path.is_file() and not (directory / _MODEL_FILE_NAME).exists():
        # A state.pth that one of the results scores is in the report, with the mark of unfinished training.
        if file_sha256(state_path) not in (each.checkpoint.get("sha256") for each in results.values()):
            yield f"The training in {directory} has no {_MODEL_FILE_NAME} yet."
    elif (directory / _LOCK_FILE_NAME).exists() and len(list(directory.iterdir())) == 1:
        yield f"The job in {directory} has saved nothing yet."


def _has_unscored_detections(directory: Path, result: Result) -> bool:
    with journal.open_journal(directory) as store:
        image_counts = store.image_counts()
    audit = result.audit or {"images": 0, "attacks": {}}
    protocol_cells = all_cells(result.protocol.get("attack", {"steps": []})["steps"])
    return (
        any(cell in image_counts and cell not in result.scored for cell in protocol_cells)
        or image_counts.get(AUDITED, 0) > audit["images"]
        or any(cell.startswith(TRANSFER_PREFIX) and cell not in audit["attacks"] for cell in image_counts)
    )
