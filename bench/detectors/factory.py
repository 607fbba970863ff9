"""Loads a user's own `Detector` from `file.py:factory`."""

import ast
import inspect
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from traceback import extract_tb
from types import ModuleType

import torch

from bench.config import Config
from bench.detectors.contract import Detector
from bench.detectors.fingerprint import compute_identity
from bench.detectors.model_settings import config_sha256, refuse_settings
from bench.devices import is_out_of_memory
from bench.errors import BenchError, cause, suggest
from bench.files import file_sha256
from bench.plugins import import_file


def load_factory(path: Path, name: str, settings: Config) -> Detector:
    refuse_settings(settings.model, "classes", "architecture", "input", because=f"{path.name} decides that itself")
    torch.default_generator.manual_seed(0)  # weights left random are then the same each time, and the run can resume
    module = import_file(path)
    detector = _call(module, path, name)
    global_values = [value for key, value in vars(module).items() if not key.startswith("__")]
    classes = getattr(detector, "classes", None)
    is_list = isinstance(classes, Sequence) and not isinstance(classes, str)
    if not (classes and is_list and all(isinstance(each, str) for each in classes)):
        raise BenchError(
            f"The detector from {path}:{name} needs `classes`: a list of names, in the order of its labels."
        )
    try:
        own = json.loads(json.dumps(dict(detector.details), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise BenchError(f"The `details` of {path}:{name} must be plain JSON values ({cause(error)}).") from None
    detector.details = {
        "name": f"{path.stem}-{name}",
        "framework": "custom",
        "architecture": type(detector).__name__,
        **own,
        "factory": f"{path.name}:{name}",
        **compute_identity(detector, global_values),
        "config_sha256": config_sha256(name, file_sha256(path), _code_beside(path), own),
    }
    return detector


def _call(module: ModuleType, path: Path, name: str) -> Detector:
    factory = getattr(module, name, None)
    if not callable(factory):
        defined = [key for key, value in vars(module).items() if callable(value) and inspect.getmodule(value) is module]
        hint = suggest(name, defined) if defined else "It defines none."
        raise BenchError(f"{path} has no function '{name}'. {hint}")
    try:
        detector = factory()
    except Exception as error:
        if isinstance(error, BenchError) or is_out_of_memory(error):
            raise
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == module.__file__]
        raise BenchError(f"{path}:{name}{f', line {lines[-1]},' if lines else ''} failed ({cause(error)}).") from error
    if not isinstance(detector, Detector):
        raise BenchError(f"{path}:{name} must return a bench.Detector, not {type(detector).__name__}.")
    if not hasattr(detector, "_modules"):
        raise BenchError(f"{type(detector).__name__}.__init__ in {path} must call super().__init__().")
    return detector


def _code_beside(path: Path) -> dict[str, str]:
    """A hash of each module of its own folder that the file's import statements lead to.

    sys.modules would also hold what other code in this process has imported from there.
    """
    folder, hashes = path.resolve().parent, {}
    files = [path.resolve()]
    for file in files:
        for parts in _imported_by(file, file.relative_to(folder).parts[:-1]):
            name, place = ".".join(parts), folder.joinpath(*parts)
            for module in (place / "__init__.py", place.with_suffix(".py")):
                if name not in hashes and parts[0] != "bench" and module.is_file():
                    hashes[name] = file_sha256(module)
                    files.append(module)
    return hashes


def _imported_by(file: Path, package: Sequence[str]) -> Iterator[Sequence[str]]:
    """Each dotted name that may be a module, and the packages above it."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # then the import that names it never ran
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base: list[str] = []
            if isinstance(node, ast.ImportFrom):
                base = [*package[: len(package) + 1 - node.level]] if node.level else []
                base += node.module.split(".") if node.module else []
            for alias in node.names:
                parts = [*base, *alias.name.split(".")]
                yield from (parts[:end] for end in range(1, len(parts) + 1))
