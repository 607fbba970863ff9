"""Reading the values that annotation and results files share: ids, names and numbers."""

import math
import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.errors import BenchError


def column(rows: Sequence[Any], key: str, where: Callable[[int], str]) -> list[Any]:
    """Each row's value for `key`. `where` names a row, for messages."""
    try:
        return [row[key] for row in rows]
    except (KeyError, TypeError):
        index = next(index for index, row in enumerate(rows) if not isinstance(row, dict) or key not in row)
        raise BenchError(f"{where(index)} has no '{key}': {reprlib.repr(rows[index])}.") from None


def id_column(rows: Sequence[Any], key: str, where: Callable[[int], str]) -> list[int | str]:
    """Each row's id, in a form in which 7, 7.0 and "7" are equal. "007" stays as it is."""
    ids = column(rows, key, where)
    if set(map(type, ids)) == {int}:
        return ids
    for index, value in enumerate(ids):
        if type(value) is int:
            continue
        if isinstance(value, str):
            ids[index] = plain_id(value)
        elif isinstance(value, float) and value.is_integer():
            ids[index] = int(value)
        else:
            raise BenchError(f"{where(index)} has '{key}' {reprlib.repr(value)}; expected a whole number or a string.")
    return ids


def plain_id(value: int | str) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,99}", value):
        return int(value)
    return value


def number_column(
    rows: Sequence[Any], key: str, shape: tuple[int, ...], where: Callable[[int], str]
) -> NDArray[np.float64]:
    """Each row's finite number, or list of them, as one array."""
    values = column(rows, key, where)
    if not values:
        return np.zeros((0, *shape))
    numbers = _finite(values, (len(values), *shape))
    if numbers is None:
        index = next(index for index, value in enumerate(values) if _finite(value, shape) is None)
        wanted = f"{shape[0]} finite numbers" if shape else "a finite number"
        raise BenchError(f"{where(index)} has '{key}' {reprlib.repr(values[index])}; expected {wanted}.")
    return numbers


def _finite(values: Any, shape: tuple[int, ...]) -> NDArray[np.float64] | None:
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if numbers.shape == shape and np.isfinite(numbers).all() else None


def number(value: Any, what: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise BenchError(f"{what} is {reprlib.repr(value)}; expected a number such as 12 or 12.5.")


def image_size(width: Any, height: Any, where: str) -> tuple[int, int] | None:
    """The annotated size, or None where a tool left it empty or 0."""
    size = round(number(width or 0, f"{where}: width")), round(number(height or 0, f"{where}: height"))
    return size if min(size) > 0 else None


def flag(value: Any, what: str) -> bool:
    text = str(value).strip().lower()
    if text in ("1", "1.0", "true", "yes"):
        return True
    if text in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    raise BenchError(f"{what} is {reprlib.repr(value)}; expected 0 or 1.")


def clean_name(text: str) -> str:
    """One spelling for names that look alike: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", text.strip())


def class_name(text: str) -> str:
    """Also makes one plain space of each run of blanks, such as a pasted no-break space."""
    return clean_name(" ".join(text.split()))


def written_path(text: str) -> PurePosixPath:
    """A path as a file gives it, perhaps written on Windows."""
    return PurePosixPath(text.strip().strip('"').replace("\\", "/"))


def sample_names(file_names: Sequence[PurePosixPath], ids: Sequence[int | str]) -> list[str]:
    """The stem, or where stems repeat the whole file name, or where that repeats too the name and the id."""
    names = [clean_name(name.stem) for name in file_names]
    for longer in ("{name}", "{name}#{id}"):
        counts = Counter(names)
        names = [
            name if counts[name] == 1 else clean_name(longer.format(name=file_name, id=key))
            for name, file_name, key in zip(names, file_names, ids, strict=True)
        ]
    return names
