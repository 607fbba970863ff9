"""Imports Ultralytics so that it probes no network, reports nothing, installs nothing and writes no settings."""

import os
import sys
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from bench.errors import BenchError

# It reads these once, on import. Offline, it sends neither analytics nor crash reports.
# With more than one rank, it would wait for the others.
_ENVIRONMENT = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false", "WORLD_SIZE": "1"}


def import_ultralytics(needed_by: object) -> None:
    if "ultralytics.nn.tasks" in sys.modules:
        return
    if find_spec("ultralytics") is None:
        raise BenchError(
            f"{needed_by} needs Ultralytics, whose licence is AGPL-3.0. Run: "
            "pip install 'detector-robustness-bench[ultralytics]'"
        )
    environment, originals = dict(os.environ), (torch.save, Image.open)
    try:
        os.environ.update(_ENVIRONMENT, YOLO_CONFIG_DIR=_settings_folder().name)
        with np.printoptions(), warnings.catch_warnings():
            import_module("ultralytics.nn.tasks")
            # These two read YOLO_OFFLINE on first use, which must be while it is set.
            import_module("ultralytics.utils.events")
            _ = import_module("ultralytics.utils").ONLINE
    finally:
        torch.save, Image.open = originals  # it puts its own in their place
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@cache
def _settings_folder() -> TemporaryDirectory[str]:
    """In place of the user's own, which it would create or rewrite. It lasts as long as the process."""
    return TemporaryDirectory(prefix="bench-ultralytics-")
