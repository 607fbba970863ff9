"""Finds a transformers model's files in a directory, in the Hugging Face cache or on the hub."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.errors import BenchError, cause

_CONFIG = "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class ModelFiles(NamedTuple):
    config: Path
    preprocessor: Path
    weights: Path


def find_model_files(source: Path | str) -> ModelFiles:
    """`source` is a directory, or `owner/name` or `owner/name@revision` on the hub."""
    find_file: Callable[..., Path]
    if isinstance(source, Path):
        find_file = partial(_find_local_file, source)
        config = find_file(_CONFIG)
    else:
        repository, _, revision = source.partition("@")
        config = _download_file(source, repository, revision or None, _CONFIG)
        # The cache names a snapshot directory after its commit, so all three files come from one commit.
        find_file = partial(_download_file, source, repository, config.parent.name)
    return ModelFiles(config, find_file(_PREPROCESSOR), find_file(*_WEIGHTS))


def _find_local_file(directory: Path, *filenames: str) -> Path:
    for filename in filenames:
        if (directory / filename).is_file():
            return directory / filename
    raise _create_missing_file_error(directory, filenames)


def _download_file(source: str, repository: str, revision: str | None, *filenames: str) -> Path:
    """The first of `filenames` that the cache or the hub has."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    failure: Exception | None = None
    for filename in filenames:
        try:
            return Path(hf_hub_download(repository, filename, revision=revision))
        except LocalEntryNotFoundError as error:  # offline and not cached: a later filename may be cached
            failure = error
        except EntryNotFoundError:
            continue
        except Exception as error:
            failure = error
            break
    if failure is None:
        raise _create_missing_file_error(source, filenames)
    raise BenchError(
        f"{source} is not a local path, and its {' or '.join(filenames)} is neither cached nor available from "
        f"Hugging Face ({cause(failure)})."
    )


def _create_missing_file_error(source: Path | str, filenames: tuple[str, ...]) -> BenchError:
    return BenchError(
        f"{source} has no {' or '.join(filenames)}. Give a transformers model as the "
        "directory where both it and its image processor were saved, and any other checkpoint as its file."
    )
