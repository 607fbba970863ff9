"""A robustness benchmark for object detectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bench.errors import BenchError

if TYPE_CHECKING:
    from bench.attacks.pgd import pgd
    from bench.corruptions.apply import corrupt
    from bench.detectors.contract import Detections, Detector, Targets
    from bench.detectors.loading import load_detector
    from bench.evaluation.export import export
    from bench.evaluation.run import audit, run
    from bench.evaluation.score import score
    from bench.reports.frame import to_dataframe
    from bench.reports.site import report
    from bench.results import Result
    from bench.training.method import Method
    from bench.training.train import train

__all__ = [
    "BenchError",
    "Detections",
    "Detector",
    "Method",
    "Result",
    "Targets",
    "audit",
    "corrupt",
    "export",
    "load_detector",
    "pgd",
    "report",
    "run",
    "score",
    "to_dataframe",
    "train",
]

# Imported on first use: torch takes seconds, and `bench --help` or a report needs none of it.
_MODULES = {
    "Detections": "bench.detectors.contract",
    "Detector": "bench.detectors.contract",
    "Method": "bench.training.method",
    "Result": "bench.results",
    "Targets": "bench.detectors.contract",
    "audit": "bench.evaluation.run",
    "corrupt": "bench.corruptions.apply",
    "export": "bench.evaluation.export",
    "load_detector": "bench.detectors.loading",
    "pgd": "bench.attacks.pgd",
    "report": "bench.reports.site",
    "run": "bench.evaluation.run",
    "score": "bench.evaluation.score",
    "to_dataframe": "bench.reports.frame",
    "train": "bench.training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bench' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
