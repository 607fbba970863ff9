"""The processes that torchrun starts. Alone, a process is rank 0 of 1 and none of this communicates."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from bench.devices import choose_device
from bench.errors import BenchError
from bench.rendezvous import connect_attempt_store

_CONNECTION_TIMEOUT = timedelta(minutes=30)


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def index() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Join the other ranks, if torchrun started any, and give this rank's device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield device
        return
    device = select_rank_device(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    store, rank, world_size = connect_attempt_store(_CONNECTION_TIMEOUT)
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=world_size
    )
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def select_rank_device(device: torch.device) -> torch.device:
    """`device`, with the local rank as its index if it is a GPU without one."""
    if device.type != "cuda":
        return device
    if device.index is None:
        return choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
    if (local_rank_count := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > 1:
        raise BenchError(
            f"The {local_rank_count} ranks of this node cannot all train on {device}. "
            "Use --device cuda, and select the GPUs with CUDA_VISIBLE_DEVICES."
        )
    return device


def wait_for_all() -> None:
    if count() > 1:
        distributed.barrier()


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, in one exchange."""
    if count() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, mean in zip(tensors, (flat / count()).split([each.numel() for each in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


def any_says(vote: bool, device: torch.device) -> bool:
    if count() == 1:
        return vote
    votes = torch.tensor(int(vote), device=device)
    distributed.all_reduce(votes)
    return bool(votes)


def share_of[Item](whole: Sequence[Item]) -> list[Item]:
    """This rank's items, out of those of all ranks."""
    return list(whole[index() :: count()])


def on_shares[Item, Result](work: Callable[[list[Item]], Result], whole: Sequence[Item]) -> list[Result]:
    """Each rank's result for its share of the items. A mistake that one finds is raised on all."""
    if count() == 1:
        return [work(list(whole))]
    outcomes: list[Any] = [None] * count()
    try:
        own: Result | BenchError = work(share_of(whole))
    except BenchError as error:
        own = BenchError(f"Rank {index()}, which took 1 in {count()}: {error}")
    distributed.all_gather_object(outcomes, own)
    for outcome in outcomes:
        if isinstance(outcome, BenchError):
            raise outcome
    return outcomes


def gathered(share: Sequence[Tensor]) -> list[Tensor]:
    """The reverse of `share_of`, as copies on the CPU. Only rank 0 gets them."""
    own = [tensor.detach().to("cpu", copy=True) for tensor in share]
    if count() == 1:
        return own
    shares: list[list[Tensor]] = [[] for _ in range(count())]
    distributed.gather_object(own, shares if index() == 0 else None)
    return [tensor for neighbours in zip(*shares, strict=True) for tensor in neighbours]


def differentiable_sum(tensor: Tensor) -> Tensor:
    total: Tensor = _Sum.apply(tensor)
    return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return differentiable_sum(gradient)
