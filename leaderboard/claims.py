"""The UDFA paper's claims that can be tested at this scale, each as a difference between two results."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from bench.errors import BenchError
from bench.reports.ranking import count_paired_images, gain_over, what_differs
from bench.reports.runs import Run
from bench.reports.tables import Score

Runs = Mapping[str, Run]


class Claim(NamedTuple):
    run: str
    base: str
    mean: Literal["clean", "adv"]
    sign: Literal[1, -1]
    """Whether the paper has `run` above `base`, or below."""
    size: tuple[float, float | None] | None = None
    """The least and the most that the paper says it gains. The most is None for "at least"."""

    @property
    def stated(self) -> str:
        if self.size is None:
            return "above 0" if self.sign > 0 else "below 0"
        least, most = self.size
        if most is None:
            return f"{least:+.1f} or more"
        return f"{least:+.1f}" + f" to {most:+.1f}" * (most > least)

    def verdict(self, measured: Score) -> str:
        """By the interval alone: first on the claim's direction, and then on its size."""
        if measured.interval is None:
            return "undecided"
        low, high = sorted(self.sign * end for end in measured.interval)
        if high < 0:
            return "**reversed**"
        falls_short = self.size is not None and high < self.size[0]
        if low > 0:
            return "**held**, but smaller" if falls_short else "**held**"
        return "**not that large**" if falls_short else "undecided"


CLAIMS = [
    Claim("udfa", "teacher", "clean", 1, (1.0, 1.0)),
    Claim("udfa", "teacher", "adv", 1, (6.0, None)),
    Claim("udfa-24-epochs", "teacher", "clean", 1, (1.0, 1.0)),
    Claim("udfa-24-epochs", "teacher", "adv", 1, (6.0, None)),
    Claim("std", "teacher", "clean", -1),
    Claim("std", "teacher", "adv", 1),
    Claim("udfa", "std", "clean", 1),
    Claim("vanilla-at", "std", "clean", -1),
    Claim("tod-at", "std", "clean", -1),
    Claim("vanilla-fa", "std", "clean", -1),
    Claim("udfa-without-fea3", "vanilla-fa", "clean", 1, (1.0, 1.4)),
    Claim("udfa", "vanilla-fa", "clean", 1, (2.1, 2.8)),
    Claim("udfa-advprop", "det-advprop", "clean", 1, (1.5, 1.6)),
    Claim("udfa-advprop", "det-advprop", "adv", 1, (0.3, 1.0)),
]
CORRUPTION_PAIRS = [("udfa", "std"), ("udfa-corrupted", "std-corrupted")]


def gain(run: Run, base: Run, cells: Sequence[str]) -> Score:
    """In the mean AP of these cells, with its paired interval."""
    require_comparable(run, base)
    one, two = base.mean_estimate(cells, "AP"), run.mean_estimate(cells, "AP")
    if one is None or two is None:
        raise BenchError(f"{run.label} and {base.label} do not both have {', '.join(cells)}.")
    return gain_over(one, two, count_paired_images([run, base], "clean"))


def audited_gain(run: Run, base: Run) -> Score:
    require_comparable(run, base)
    one, two = base.estimate("audited", "AP"), run.estimate("audited", "AP")
    if one is None or two is None or run.audit_terms != base.audit_terms:
        raise BenchError(f"{run.label} and {base.label} were not audited alike.")
    return gain_over(one, two, count_paired_images([run, base], "audited"))


def require_comparable(run: Run, base: Run) -> None:
    if differences := what_differs(base, run):
        raise BenchError(f"{run.label} does not compare with {base.label}: {'; '.join(differences)}.")
