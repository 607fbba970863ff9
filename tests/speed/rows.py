"""What each benchmark gives `python -m tests.speed`."""

from pathlib import Path
from typing import NamedTuple

SHARED = Path(__file__).parents[3] / "shared"
TEACHER = SHARED / "checkpoints" / "gfl_r18_voc5.pth"
VOC5 = SHARED / "data" / "voc5"
COCO206 = SHARED / "data" / "coco206"


class Row(NamedTuple):
    work: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    target: str = ""
    note: str = ""

    def __str__(self):
        beside = ratio = ""
        if self.peer_seconds is not None:
            beside, ratio = f"{self.peer}: {_time(self.peer_seconds)}", f"{self.peer_seconds / self.seconds:.2f}x"
        return f"| {self.work} | {_time(self.seconds)} | {beside} | {ratio} | {self.target} | {self.note} |"


def _time(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.1f} s"
