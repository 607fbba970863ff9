"""Writes a site's files, and keeps a list of them, so that a rebuild touches nothing of the user's."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter, ValidationError

from bench.errors import BenchError
from bench.files import file_sha256, replacing, write_atomically

LIST_NAME = ".bench-site.json"
_LIST = TypeAdapter(dict[Annotated[str, StringConstraints(pattern=r"^([\w-]+/)*[\w-]+\.\w+$")], str])


def write_site(folder: Path, files: Mapping[str, str]) -> list[Path]:
    """Replace or remove the files of an earlier build, except those that have been edited. Returns the edited ones."""
    contents = {name: text.encode(errors="replace") for name, text in files.items()}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    try:
        earlier = _read_list(folder / LIST_NAME)
        on_disk = {
            name: file_sha256(folder / name)
            for name in earlier
            if not _behind_a_link(folder, name) and (folder / name).is_file()
        }
        for name in contents:
            if _behind_a_link(folder, name) or (name not in on_disk and os.path.lexists(folder / name)):
                raise BenchError(f"{folder / name} is in the way: bench did not write it. Choose another --out.")
        edited = {name for name, sha256 in on_disk.items() if sha256 not in [*earlier[name].split(), hashes.get(name)]}
        folder.mkdir(parents=True, exist_ok=True)
        for name in on_disk.keys() - contents.keys() - edited:
            _remove(folder, name)
        hashes |= {name: earlier[name] for name in edited}
        stale = [name for name in contents if name not in edited and on_disk.get(name) != hashes[name]]
        # Until every file is written, the list holds the old and the new hash, so an interruption is not an edit.
        pending = {name: f"{on_disk[name]} {hashes[name]}" for name in stale if name in on_disk}
        write_atomically(folder / LIST_NAME, json.dumps(hashes | pending, indent=1))
        for name in stale:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as file:
                file.write(contents[name])
        write_atomically(folder / LIST_NAME, json.dumps(hashes, indent=1))
    except OSError as error:
        raise BenchError(f"Cannot write the site at {error.filename or folder}: {error.strerror}.") from None
    return [folder / name for name in sorted(edited)]


def _read_list(path: Path) -> dict[str, str]:
    try:
        return _LIST.validate_json(path.read_bytes()) if path.exists() else {}
    except ValidationError:
        raise BenchError(
            f"{path} is damaged, so bench cannot tell which files it wrote. Choose another --out."
        ) from None


def _behind_a_link(folder: Path, name: str) -> bool:
    return any((folder / part).is_symlink() for part in [PurePosixPath(name), *PurePosixPath(name).parents[:-1]])


def _remove(folder: Path, name: str) -> None:
    path = folder / name
    path.unlink()
    if path.parent != folder:
        with suppress(OSError):  # it still holds something
            path.parent.rmdir()
