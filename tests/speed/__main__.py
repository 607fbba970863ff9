"""Measures each kind of work beside its peer, and prints a table. Nothing else should be running."""

import argparse
import os
import platform
import subprocess
import sys
from importlib.metadata import version

import torch

BENCHMARKS = (
    "whole_run",
    "corruptions",
    "attack",
    "scoring",
    "training_step",
    "commands",
    "full_size",
    "reports",
    "cuda",
)


def describe_cpu():
    capabilities = torch.cpu.get_capabilities()
    return f"{os.cpu_count()} cores of {capabilities['cpu_name']}, {torch.backends.cpu.get_cpu_capability()}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.speed", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"By default all: {', '.join(BENCHMARKS)}.")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    print(f"{describe_cpu()}, Python {platform.python_version()}, torch {version('torch')}\n")
    print("| Work | bench | Peer | Ratio | Target | Note |\n|---|---|---|---|---|---|", flush=True)
    failed = []
    # A forced BLAS kernel can slow a peer down.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    for name in names:  # each in a process of its own, since they set thread counts and warm caches
        script = f"from tests.speed.{name} import rows\nfor row in rows(): print(row, flush=True)"
        failed += [name] * bool(subprocess.run([sys.executable, "-c", script], env=environment).returncode)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
