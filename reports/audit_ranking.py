"""What the audits of a leaderboard's entries say together: who swaps places, and who is left out."""

from collections.abc import Sequence
from typing import NamedTuple

from bench.auditing.ensemble import AUDITED
from bench.reports.figures import MASKED, TRAINING_OVERLAP, audit_sample, counted
from bench.reports.ranking import Entry, audited_alike, count_paired_images, gain_over
from bench.reports.runs import AuditTerms, Estimate

_MOST_SWAPS_TOLD = 5
_HOW_SURE = {
    (True, True): "Both gaps are beyond their paired intervals.",
    (False, True): "The audited gap is beyond its paired interval; by adv they are tied.",
    (True, False): "The audited gap is within its paired interval, so the audit leaves them tied.",
    (False, False): "Both gaps are within their paired intervals, so this may be chance.",
}


class Change(NamedTuple):
    verdict: str
    swaps: list[str]
    """A sentence for each of the widest. Empty if the order holds."""


class _Standing(NamedTuple):
    entry: Entry
    adv: Estimate
    audited: Estimate

    @property
    def name(self) -> str:
        return self.entry.label + f" ({MASKED})" * (MASKED in self.entry.marks)


def ranking_change(entries: Sequence[Entry], metric: str) -> Change | None:
    """The audited order against that by adv, both on the audit's images. None with under two entries to order."""
    standings = [
        _Standing(entry, adv, entry.figures[AUDITED, metric])
        for entry in audited_alike(entries)
        if TRAINING_OVERLAP not in entry.marks
        and (AUDITED, metric) in entry.figures
        and (adv := entry.adv_on_audited_images(metric))
    ]
    if len(standings) < 2:
        return None
    run = standings[0].entry.runs[0]
    where = f"by adv {metric}" + f" on the audit's {audit_sample(run.result)}" * bool(audit_sample(run.result))
    survivors = [each for each in standings if round(each.audited.value, 1)]  # at 0.0, none passes another
    if not survivors:
        return Change(f"The audit leaves 0.0 {metric} of all {len(standings)} audited entries, so it has no order.", [])
    overtaken = [(up, down) for up in survivors for down in standings if up.audited.value > down.audited.value]
    swaps = [(up, down) for up, down in overtaken if up.adv.value < down.adv.value]
    if not swaps:
        verdict = f"The audit keeps the order {where}: none of the {len(standings)} audited entries passes another."
        whole = [
            (up.entry.figures.get(("adv", metric)), down.entry.figures.get(("adv", metric))) for up, down in overtaken
        ]
        if audit_sample(run.result) and any(up and down and up.value < down.value for up, down in whole):
            verdict += " The adv column orders them otherwise, but it is on other images."
        if (wiped_out := len(standings) - len(survivors)) > 1:
            verdict += f" The audit leaves 0.0 {metric} of {wiped_out} of them, and so does not order those."
        if masked := sum(MASKED in each.entry.marks for each in standings):
            verdict += f" But {counted(masked, 'of them shows', 'of them show')} {MASKED}, which earns no rank."
        return Change(verdict, [])
    swaps.sort(
        key=lambda pair: -min(pair[1].adv.value - pair[0].adv.value, pair[0].audited.value - pair[1].audited.value)
    )
    verdict = f"The audit changes the ranking. Against the order {where}, "
    verdict += counted(len(swaps), "pair swaps", "pairs swap") + " places."
    verdict += f" These are the {_MOST_SWAPS_TOLD} widest." * (len(swaps) > _MOST_SWAPS_TOLD)
    return Change(verdict, [_swap(up, down) for up, down in swaps[:_MOST_SWAPS_TOLD]])


def _swap(up: _Standing, down: _Standing) -> str:
    images = count_paired_images([*up.entry.runs, *down.entry.runs], AUDITED)
    before, after = gain_over(up.adv, down.adv, images).interval, gain_over(down.audited, up.audited, images).interval
    if before and after:
        sure = _HOW_SURE[before[0] > 0, after[0] > 0]
    else:
        sure = f"On {counted(images, 'image')} there is no paired interval, so this may be chance."
    return (
        f"{up.name} passes {down.name}: {up.adv.value:.1f} against {down.adv.value:.1f} by adv, "
        f"but {up.audited.value:.1f} against {down.audited.value:.1f} audited. {sure}"
    )


def why_left_out(entry: Entry, usual: AuditTerms | None) -> str:
    """Why an entry is kept out of a ranking. Empty if it is not."""
    if TRAINING_OVERLAP in entry.marks:
        return f"not ranked, as it was {TRAINING_OVERLAP}"
    audited = sum(bool(run.audit) for run in entry.runs)
    reasons = [f"not ranked by PGD, adv or audited, as it shows {MASKED}"] * (MASKED in entry.marks)
    if 0 < audited < len(entry.runs):
        reasons.append(f"no audited score, with an audit for only {audited} of its {len(entry.runs)} seeds")
    elif audited and not entry.audit_terms:
        reasons.append("no audited score, as the audits of its seeds differ in version, eps or images")
    elif audited and entry.audit_terms != usual:
        reasons.append(f"its audit ({entry.audit_terms}) is not ranked, as the column is for another ({usual})")
    return "; ".join(reasons)
