"""`bench.run` and `bench.audit`: score detectors, resumably."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from bench.cells import CLEAN, attacked, select_cells
from bench.config import ConfigSource, load_config
from bench.data.loading import load_dataset
from bench.evaluation.request import AuditRequest, Checkpoint, Request
from bench.progress import Reporter
from bench.results import Result

if TYPE_CHECKING:
    import torch


class Options(TypedDict, total=False):
    """Those of `bench run`."""

    split: str | None
    only: str | Sequence[str] | None
    limit: int | None
    seed: int | None
    config: ConfigSource
    model_config: str | Path | None
    name: str | Sequence[str] | None
    device: "str | int | torch.device | None"
    batch_size: int | None
    out: str | Path | None
    quiet: bool
    distributed: bool


@overload
def run(checkpoint: Checkpoint, data: str | Path | None = None, **options: Unpack[Options]) -> Result: ...
@overload
def run(checkpoint: list[Any], data: str | Path | None = None, **options: Unpack[Options]) -> list[Result]: ...
def run(checkpoint: Any, data: str | Path | None = None, **options: Unpack[Options]) -> Result | list[Result]:
    """Score a checkpoint or a `Detector` on a dataset, and write result.json and report.html in `out`.

    The options are split, only, limit, seed, config (which may be a dict), model_config, name, device, batch_size, out
    and quiet, as in `bench run`. Called again with the same `out`, it goes on from where it stopped, and adds any
    cells that are missing. A list of checkpoints gives a list of results, each in a folder under `out`. With
    `distributed=True`, the processes that torchrun started share the images, and each of them must make the call.
    """
    return _run(checkpoint, data, None, **options)


@overload
def audit(
    checkpoint: Checkpoint,
    data: str | Path | None = None,
    *,
    audit_limit: int | None = None,
    transfer_from: "Checkpoint | list[Any] | None" = None,
    **options: Unpack[Options],
) -> Result: ...
@overload
def audit(
    checkpoint: list[Any],
    data: str | Path | None = None,
    *,
    audit_limit: int | None = None,
    transfer_from: "Checkpoint | list[Any] | None" = None,
    **options: Unpack[Options],
) -> list[Result]: ...
def audit(
    checkpoint: Any,
    data: str | Path | None = None,
    *,
    audit_limit: int | None = None,
    transfer_from: "Checkpoint | list[Any] | None" = None,
    **options: Unpack[Options],
) -> Result | list[Result]:
    """Like `run`, and extending the same folder, with stronger attacks and checks for masked gradients.

    It runs `clean` and the PGD cells, and any others that `only` names. `audit_limit` audits a seeded sample of the
    run's images. `transfer_from` is another checkpoint, or a list of them, whose attacks are tried on this one.
    """
    sources = [] if transfer_from is None else _listed(transfer_from)
    return _run(checkpoint, data, AuditRequest(audit_limit, sources), **options)


def _listed(checkpoints: Any) -> Sequence[Checkpoint]:
    return checkpoints if isinstance(checkpoints, list | tuple) else [checkpoints]


def _run(
    checkpoint: Any, data: str | Path | None, audit: AuditRequest | None, /, **options: Any
) -> Result | list[Result]:
    for unknown in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{'audit' if audit else 'run'}() got an unexpected keyword argument '{unknown}'")
    given = {key: options.get(key) for key in Options.__annotations__}
    device, name = given["device"], given["name"]
    settings = load_config(
        given["config"],
        data=data,
        device=None if device is None else str(device),
        **{key: given[key] for key in ("split", "seed", "batch_size")},
    )
    cells = select_cells(CLEAN if audit and given["only"] is None else given["only"], settings.attack.steps)
    if audit:
        cells = select_cells([CLEAN, *attacked(settings.attack.steps), *cells], settings.attack.steps)
    several = isinstance(checkpoint, list | tuple)
    request = Request(
        _listed(checkpoint),
        several,
        settings,
        cells,
        given["limit"],
        given["model_config"],
        [name] if name and isinstance(name, str) else name or [],
        given["out"],
        audit,
    )
    whole = None
    if settings.data:
        whole = load_dataset(settings.data.expanduser(), settings.split, exif_orientation=settings.exif_orientation)

    # torch takes seconds to import, so mistakes that can be found without it come first.
    from bench.evaluation.preparing import prepare_jobs
    from bench.evaluation.ranks import join_ranks
    from bench.evaluation.work import carry_out

    ranks = join_ranks(bool(given["distributed"]))
    reporter = Reporter(bool(given["quiet"]) or not ranks.leads)
    with ranks.stage("prepared", of=range(ranks.count)):
        jobs = prepare_jobs(request, whole, ranks.device(settings.device))
    results = carry_out(jobs, ranks, reporter)
    return results if several else results[0]
