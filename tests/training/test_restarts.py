"""Training under torchrun: restarts on two nodes, and each rank's device."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch

from bench import BenchError
from bench.rendezvous import negotiate_prefix
from bench.training import ranks
from tests.training.runs import record, squares_of_one_size

CRASH_ONCE_SCRIPT = """
import os, pathlib, sys, time
import bench
from bench.training import loop

loop._SECONDS_BETWEEN_SAVES, loop._SHARE_OF_TIME_SAVING, update = 0, 1e9, loop.Trainer.update
marker = pathlib.Path("crashed")


def update_or_crash(self, terms):
    if self.step == 2 and not marker.exists():
        if os.environ["RANK"] == "1":
            time.sleep(600)  # its agent restarts it for the other node's failure, and does not count that restart
        marker.touch()
        os._exit(1)
    update(self, terms)


loop.Trainer.update = update_or_crash
if marker.exists() and os.environ["RANK"] == "0":
    time.sleep(3)  # rank 1 then finds the previous attempt's keys in the store
config = {"allow_overlap": True, "train": {"batch_size": 2}}
bench.train("std", "data", teacher=sys.argv[1], epochs=1, config=config, device="cpu", out="run")
"""


@pytest.mark.slow
def test_train_after_restart_on_two_nodes_resumes(gfl_checkpoint, tmp_path):
    squares_of_one_size(tmp_path / "data")
    (tmp_path / "script.py").write_text(CRASH_ONCE_SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=1"]
    command += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=test", "--local-addr=127.0.0.1"]
    with (tmp_path / "log").open("w") as log:
        agents = [subprocess.Popen([*command, "script.py", gfl_checkpoint], cwd=tmp_path, stderr=log) for _ in range(2)]
    try:
        statuses = [agent.wait(timeout=240) for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()
            agent.wait()
    output = (tmp_path / "log").read_text()
    assert statuses == [0, 0] and "Resuming at step 2" in output, output
    assert record(tmp_path / "run/model.pth")["steps_done"] == 4


def negotiate_in_threads(store, delays):
    def negotiate(rank):
        time.sleep(delays[rank])
        return negotiate_prefix(store, rank, len(delays))

    with ThreadPoolExecutor(len(delays)) as pool:
        return set(pool.map(negotiate, range(len(delays))))


def test_negotiate_prefix_with_stale_keys_gives_all_ranks_one_new_prefix():
    store = torch.distributed.HashStore()
    store.set_timeout(timedelta(seconds=20))
    attempts = [negotiate_in_threads(store, delays) for delays in [(0, 0, 0), (0.1, 0, 0), (0, 0.1, 0), (0, 0)]]
    assert [len(prefixes) for prefixes in attempts] == [1, 1, 1, 1] and len(set.union(*attempts)) == 4


def test_negotiate_prefix_with_only_a_stale_rank_times_out():
    store = torch.distributed.HashStore()
    negotiate_in_threads(store, (0, 0))
    store.set_timeout(timedelta(seconds=0.1))
    with pytest.raises(TimeoutError):
        negotiate_prefix(store, 0, 2)


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)


@pytest.mark.parametrize(
    ("requested", "local_rank", "local_size", "expected"),
    [("cuda", 2, 4, "cuda:2"), ("cuda:3", 0, 1, "cuda:3"), ("cpu", 1, 2, "cpu")],
)
def test_select_rank_device_keeps_an_explicit_index(
    four_gpus, monkeypatch, requested, local_rank, local_size, expected
):
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(local_size))
    assert ranks.select_rank_device(torch.device(requested)) == torch.device(expected)


@pytest.mark.parametrize(("requested", "message"), [("cuda:1", "CUDA_VISIBLE_DEVICES"), ("cuda", "no device cuda:4")])
def test_select_rank_device_without_a_gpu_per_rank_raises(four_gpus, monkeypatch, requested, message):
    monkeypatch.setenv("LOCAL_RANK", "4")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "5")
    with pytest.raises(BenchError, match=message):
        ranks.select_rank_device(torch.device(requested))
