"""What a model.pth from `bench train` says of itself, under its key `bench`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.errors import BenchError

KEY = "bench"
FORMAT = 1
_IMAGE_HASH_BYTES = 8  # a chance collision between COCO's train and val has a probability of 3e-11


def read_training_record(content: Mapping[str, Any], path: Path) -> tuple[dict[str, Any], Path | None]:
    """The part for result.json, and where the training set was. Other checkpoints have neither."""
    if KEY not in content:
        return {}, None
    record = content[KEY]
    with _translate_record_errors(path):
        if record["format"] != FORMAT:
            raise BenchError(f"{path} has format {record['format']}, and this bench reads format {FORMAT}. Upgrade it.")
        training = json.loads(json.dumps(record["training"], allow_nan=False))
        data = Path(record["data"])
        step, steps = training.get("steps_done"), training.get("settings", {}).get("steps")
        if step is not None and steps is not None and step < steps:
            training["unfinished"] = {"step": step, "steps": steps}
    # A folder is stored relative to the file, as ./ or ../, so that a shared model does not carry a home directory.
    return {"training": training}, (path.resolve().parent / data).resolve() if record["data"].startswith(".") else data


def truncate_image_hash(sha256: str) -> bytes:
    return bytes.fromhex(sha256)[:_IMAGE_HASH_BYTES]


def encode_image_hashes(hashes: Iterable[bytes]) -> str:
    return b"".join(sorted(hashes)).hex()


def read_image_hashes(content: Mapping[str, Any], path: Path) -> frozenset[bytes]:
    """The truncated hashes of the training images. Empty if the checkpoint stores none."""
    with _translate_record_errors(path):
        joined = bytes.fromhex(content.get(KEY, {}).get("image_hashes", ""))
    return frozenset(joined[start : start + _IMAGE_HASH_BYTES] for start in range(0, len(joined), _IMAGE_HASH_BYTES))


@contextmanager
def _translate_record_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BenchError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BenchError(f"The training record in {path} is damaged.") from None
