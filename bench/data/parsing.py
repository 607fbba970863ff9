"""Parses JSON, XML, YAML and plain lines, within the limits and without acting on anything that a file says."""

import gc
import json
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml
from pydantic_core import from_json

from bench.data import limits
from bench.data.limits import read_limited
from bench.errors import BenchError

_POLYGONS = re.compile(rb'"segmentation": ?\[[^"}]*\]')
_MOST_GROWTH = 32  # from JSON to Python's objects: "[]," takes 64 bytes


@contextmanager
def without_collection() -> Iterator[None]:
    """For building millions of objects with no cycles, which the garbage collector would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_json(path: Path) -> Any:
    """The file's content, but perhaps not COCO's masks: they are most of such a file, and are never read."""
    content = read_limited(path, limits.JSON_BYTES)
    try:
        # pydantic's parser is three times as fast. Python's takes more (UTF-16, a BOM), and words the errors.
        with suppress(ValueError, MemoryError):
            lean = _POLYGONS.sub(b'"segmentation":[]', content)
            bytes(_MOST_GROWTH * len(lean))  # only reserves: short of memory, pydantic's parser panics or hangs
            return from_json(lean, cache_strings="keys")
        return json.loads(content, object_hook=_drop_mask)
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except ValueError as error:
        raise BenchError(f"{path} is not valid JSON: {error}.") from None
    except RecursionError:
        raise BenchError(f"{path} is nested too deeply to be read.") from None
    except MemoryError:
        raise BenchError(f"{path} does not fit in the memory that is free.") from None


def _drop_mask(entry: dict[str, Any]) -> dict[str, Any]:
    if "image_id" in entry:  # in Label Studio's JSON-MIN, a user's own tool may have this name
        entry.pop("segmentation", None)
    return entry


def read_xml(path: Path) -> Element:
    content = read_limited(path, limits.XML_BYTES)
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > limits.XML_DEPTH:
            raise BenchError(f"{path} is nested too deeply: over {limits.XML_DEPTH} levels.")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def doctype(name: str, system_id: str | None, public_id: str | None, has_declarations: int) -> None:
        if system_id or has_declarations:
            raise BenchError(f"{path} has a <!DOCTYPE> that can declare entities, which are not read. Remove it.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, doctype
    try:
        parser.Parse(content.lstrip(), True)
    except BenchError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        hint = " Is it saved as UTF-8, with & written as &amp;?" if "invalid token" in str(error) else ""
        raise BenchError(f"{path} is not valid XML: {error}.{hint}") from None
    return builder.close()


class _TextLoader(yaml.BaseLoader):
    """Knows no tags, and keeps every scalar as text, so that a class named 'no' or '010' survives."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.buffer = self.buffer.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


class _TextOrNullLoader(_TextLoader):
    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value.lower() in ("", "~", "null") else node.value


def read_yaml(path: Path, *, with_nulls: bool = False) -> Any:
    content = read_limited(path, limits.YAML_BYTES)
    try:
        return yaml.load(content, _TextOrNullLoader if with_nulls else _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        hint = " Put a Windows path in single quotes, or none." if "escape" in str(error.problem) else ""
        raise BenchError(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise _not_utf8(path) from None
    except (ValueError, OverflowError) as error:  # an escape that is no character
        raise BenchError(f"{path} is not valid YAML: {error}.") from None
    except RecursionError:
        raise BenchError(f"{path} is nested too deeply to be read.") from None


def read_lines(path: Path) -> list[str]:
    """Every line, stripped, blank ones included."""
    try:
        text = read_limited(path, limits.TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    if "\0" in text:
        raise _not_utf8(path)
    return [line.strip() for line in re.split(r"\r*\n|\r", text)]


def _not_utf8(path: Path) -> BenchError:
    return BenchError(f"{path} is not UTF-8 text. Save it again as UTF-8.")


def head_of(path: Path, size: int) -> bytes:
    """A file's start, in which to look for the ASCII words that tell its format. Empty if it cannot be read."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as stream:
            return stream.read(size).replace(b"\0", b"")
    except OSError:
        return b""


def xml_root_tag(path: Path) -> str:
    """The name of the first element, without parsing the file."""
    first = re.search(rb"<(\w+)", re.sub(rb"(?s)<!--.*?(-->|\Z)", b"", head_of(path, 4096)))
    return first[1].decode() if first else ""
