"""Gives the ranks of one torchrun attempt a key-value store that holds no key of an earlier attempt."""

import time
import uuid
from datetime import timedelta

from torch import distributed
from torch.distributed.distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from bench.errors import BenchError

_POLL_INTERVAL_SECONDS = 0.02


def connect_attempt_store(timeout: timedelta) -> tuple[Store, int, int]:
    """The store, this process's rank and the world size. Every rank must call it."""
    store, rank, world_size = next(rendezvous("env://", timeout=timeout))
    try:
        return PrefixStore(negotiate_prefix(store, rank, world_size), store), rank, world_size
    except (distributed.DistError, TimeoutError):
        raise BenchError(f"Not all {world_size} ranks have connected after {timeout}.") from None


def negotiate_prefix(store: Store, rank: int, world_size: int) -> str:
    """A new key prefix that all ranks share, whatever earlier attempts left in `store`.

    torchrun keeps its store across restarts, and TORCHELASTIC_RESTART_COUNT differs between nodes. So each rank
    publishes a nonce, and rank 0 answers the latest nonces until every rank has acknowledged the prefix.
    """
    nonce = uuid.uuid4().hex
    if rank > 0:
        store.set(f"bench/handshake/nonce/{rank}", nonce)
        prefix = store.get(f"bench/handshake/answer/{nonce}").decode()
        store.add(f"{prefix}/acknowledgements", 1)
        store.wait([f"{prefix}/complete"])  # else rank 0 could answer this rank's next call with the same prefix
        return prefix
    timeout: timedelta = store.timeout  # type: ignore[attr-defined]  # missing from torch's stubs
    prefix, deadline = f"bench/{nonce}", time.monotonic() + timeout.total_seconds()
    while store.add(f"{prefix}/acknowledgements", 0) < world_size - 1:
        if time.monotonic() > deadline:
            raise TimeoutError
        for other_rank in range(1, world_size):
            store.set(f"bench/handshake/answer/{store.get(f'bench/handshake/nonce/{other_rank}').decode()}", prefix)
        time.sleep(_POLL_INTERVAL_SECONDS)
    store.set(f"{prefix}/complete", "1")
    return prefix
