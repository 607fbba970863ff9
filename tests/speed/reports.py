"""`bench report` on 1 run and on 50, each audited and of 80 classes, through the command and through the API."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.reports.simulated import write_copies
from tests.speed.rows import Row

# A process of its own, so that nothing is left over from another build.
_CALL = """
import sys, time
from bench import report
started = time.perf_counter()
report(sys.argv[2:], sys.argv[1])
print(time.perf_counter() - started)
"""


def by_command(runs, site):
    started = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "bench", "report", *runs, "--out", site])
    return time.perf_counter() - started


def by_call(runs, site):
    return float(subprocess.check_output([sys.executable, "-c", _CALL, site, *runs]))


def contents(site):
    return {path.relative_to(site): path.read_bytes() for path in site.rglob("*") if path.is_file()}


def rows():
    with tempfile.TemporaryDirectory() as scratch:
        runs = write_copies(Path(scratch, "runs"), 50, detectors=10)
        for count, work, rounds in [(1, "1 run", 3), (50, "50 runs", 1)]:
            command, call = (Path(scratch, f"{name} {count}") for name in ("command", "call"))
            whole = min(by_command(runs[:count], command) for _ in range(rounds))
            inner = min(by_call(runs[:count], call) for _ in range(rounds))
            site = contents(command)
            assert site == contents(call)
            size = f"the site is {sum(map(len, site.values())) / 1e6:.1f} MB"
            yield Row(f"`bench report`, {work} of 80 classes, whole process", whole, note=size)
            yield Row(f"`bench.report`, {work} of 80 classes, after imports", inner)
