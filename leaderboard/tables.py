"""The docs' tables, as rows of text with the heading first. A row whose results are not there says so."""

from collections.abc import Callable, Iterator

from bench.auditing.ensemble import AUDITED
from bench.cells import CORRUPTED
from bench.reports.figures import points, training
from bench.reports.ranking import Entry, entries_of, gain_over, in_order, places
from bench.reports.runs import BY_CORRUPTION, Run
from bench.reports.tables import Score
from leaderboard.claims import CLAIMS, CORRUPTION_PAIRS, Runs, audited_gain, gain

Rows = Iterator[list[str]]

_NOT_MADE = "not made yet"
_NARROW_RADII = (1, 2, 4)
_UDFA_CONTROLS = ("udfa-seed1", "udfa-higher-rate")


def ranking(runs: Runs) -> Rows:
    headings = {key: label for key, label in runs["teacher"].headings.items() if key != "rPC"}
    yield ["Entry", *headings.values(), "Marks"]
    for entry in _ranked(runs):
        figures = [points(entry.figures[key, "AP"].value) for key in headings]
        yield [f"`{entry.label}`", *figures, ", ".join(entry.marks)]


def gains_over_teacher(runs: Runs) -> Rows:
    teacher = runs["teacher"]
    yield ["Entry", *teacher.means]
    for run in _in_order(runs):
        if run is not teacher:
            yield [f"`{run.label}`", *(_signed(gain(run, teacher, cells)) for cells in teacher.means.values())]


def claims(runs: Runs) -> Rows:
    yield ["Difference", "AP", "The paper", "Here", "Verdict"]
    for claim in CLAIMS:
        row = [_less(claim.run, claim.base), claim.mean, claim.stated]
        if {claim.run, claim.base} <= runs.keys():
            measured = gain(runs[claim.run], runs[claim.base], runs[claim.run].means[claim.mean])
            yield [*row, _signed(measured), claim.verdict(measured)]
        else:
            yield [*row, _NOT_MADE, ""]


def corruptions(runs: Runs) -> Rows:
    yield ["Corruption", *(_less(*pair) for pair in CORRUPTION_PAIRS)]
    for label, cells in (BY_CORRUPTION | {"**mPC**": list(CORRUPTED)}).items():
        gains = (
            _signed(gain(runs[run], runs[base], cells)) if {run, base} <= runs.keys() else _NOT_MADE
            for run, base in CORRUPTION_PAIRS
        )
        yield [label, *gains]


def audited_claims(runs: Runs) -> Rows:
    yield ["Difference", "adv", "audited"]
    for claim in CLAIMS:
        if claim.mean == "adv" and {claim.run, claim.base} <= runs.keys():
            run, base = runs[claim.run], runs[claim.base]
            gains = gain(run, base, run.means["adv"]), audited_gain(run, base)
            yield [_less(claim.run, claim.base), *map(_signed, gains)]


def audit_curves(runs: Runs) -> Rows:
    yield ["Entry", "clean", *(f"{eps}/255" for eps in _NARROW_RADII), f"{AUDITED}, 8/255"]
    for run in _in_order(runs):
        curve = {point["eps"]: point["AP"] for point in run.audit["curve"]}
        yield [f"`{run.label}`", *(points(curve[eps]) for eps in (0, *_NARROW_RADII, 8))]


def training_length(runs: Runs) -> Rows:
    teacher, by_length = runs["teacher"], udfa_by_length(runs)
    (fewest, shortest), *longer = by_length.items()
    pairs = [(f"{epochs} epochs, less the teacher", run, teacher) for epochs, run in by_length.items()]
    pairs += [(f"{epochs} epochs, less {fewest}", run, shortest) for epochs, run in longer]
    yield ["UDFA", "clean", "adv"]
    for label, run, base in pairs:
        yield [label, *(_signed(gain(run, base, base.means[mean])) for mean in ("clean", "adv"))]


def thawed_over_udfa(runs: Runs) -> Rows:
    udfa, keys = runs["udfa"], ("clean", "pgd-4", "adv", AUDITED, "mPC")
    seeds = [run for name, run in runs.items() if name.startswith("udfa-thawed-seed")]
    rows = [(f"`{run.label}`", [run]) for run in seeds] + [("Their mean", seeds)]
    rows += [(f"`{name}`", [runs[name]]) for name in _UDFA_CONTROLS if name in runs]
    (base,) = entries_of([udfa])
    yield ["Less `udfa`", *(udfa.headings[key].partition(" (")[0] for key in keys)]
    for label, group in rows:
        for entry in entries_of(group):
            gains = {
                key: _signed(gain_over(base.figures[key, "AP"], entry.figures[key, "AP"], udfa.images_behind(key)))
                for key in keys
                if (key, "AP") in entry.figures
            }
            yield [label, *(gains.get(key, "not scored") for key in keys)]


def udfa_by_length(runs: Runs) -> dict[int, Run]:
    """`udfa`, and each `udfa-N-epochs`."""
    found = [run for name, run in runs.items() if name == "udfa" or (name.startswith("udfa-") and "-epoch" in name)]
    return dict(sorted({training(run.result)["settings"]["epochs"]: run for run in found}.items()))


TABLES: dict[str, Callable[[Runs], Rows]] = {
    table.__name__: table
    for table in (
        ranking,
        gains_over_teacher,
        claims,
        corruptions,
        audited_claims,
        audit_curves,
        training_length,
        thawed_over_udfa,
    )
}


def _ranked(runs: Runs) -> list[Entry]:
    """The ablations have no audit, and no rank."""
    entries = entries_of(run for run in runs.values() if run.audit)
    return in_order(entries, places(entries, "adv", "AP"))


def _in_order(runs: Runs) -> list[Run]:
    return [run for entry in _ranked(runs) for run in entry.runs]


def _less(run: str, base: str) -> str:
    return f"`{run}` less `{base}`"


def _signed(score: Score) -> str:
    interval = " to ".join(f"{end:+z.1f}" for end in score.interval or ())
    return f"{score.value:+z.1f}" + f" ({interval})" * bool(interval)
