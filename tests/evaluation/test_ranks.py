"""`torchrun -m bench run`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import bench
from bench.evaluation.journal import open_journal, shards_in
from tests.support.toys import write_squares

FACTORY = """
import os, signal, time
from pathlib import Path
from torch import distributed
from tests.support.toys import SquareFinder

class Finder(SquareFinder):
    images = 0

    def resize(self, images):
        assert not distributed.is_initialized()
        if "RANK" in os.environ:
            self.images += 1
            Path(f"worked-{os.environ['RANK']}").touch()
            if os.environ.get("DOOMED") == os.environ["RANK"] and self.images == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            while len(list(Path().glob("worked-*"))) < int(os.environ["WORLD_SIZE"]):  # so that every rank has a share
                time.sleep(0.01)
            if "DOOMED" in os.environ and os.environ["DOOMED"] != os.environ["RANK"] and self.images == 3:
                time.sleep(600)
        return super().resize(images)

def build():
    return Finder(gain=0.2 + float(os.environ.get("DRIFT", 0)) * int(os.environ.get("RANK", 0)))
"""


@pytest.fixture
def work(tmp_path, monkeypatch):
    write_squares(tmp_path / "squares", images=7)
    (tmp_path / "finder.py").write_text(FACTORY)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def torchrun(ranks, verb, *options, **environment):
    for path in Path().glob("worked-*"):
        path.unlink()
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "bench", verb, *options]
    command += ["--checkpoint", "finder.py:build", "--data", "squares", "--out", "run"]
    environment = os.environ | environment | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_after_a_rank_is_killed_other_ranks_finish_with_one_processs_numbers(work):
    killed = torchrun(2, "audit", DOOMED="1")
    assert killed.returncode and not (work / "run" / "result.json").exists()
    saved = []
    for shard in shards_in(work / "run"):
        with open_journal(work / "run", shard.name) as journal:
            saved.append(journal.image_counts().get("audited", 0))
    assert len(saved) == 2 and saved[1] == 2 and sum(saved) <= 4

    resumed = torchrun(3, "audit", "--only", "fog-1")
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("Wrote") == resumed.stderr.count("on 3 cpu ranks") == 1
    assert not shards_in(work / "run")
    ours, alone = bench.Result.load(work / "run"), bench.audit("finder.py:build", "squares", only="fog-1", out="alone")
    assert (ours.cells, ours.summary, ours.audit) == (alone.cells, alone.summary, alone.audit)


RESTART_FACTORY = """
import os, time
from pathlib import Path
from tests.support.toys import SquareFinder

class Finder(SquareFinder):
    def detect(self, pixels):
        if not Path("crashed").exists():
            if os.environ["RANK"] == "1":
                time.sleep(600)  # its agent restarts it for the other node's failure, and does not count that restart
            if Path("first-image").exists():
                Path("crashed").touch()
                os._exit(1)
            Path("first-image").touch()
        return super().detect(pixels)

def build():
    return Finder()
"""


def test_run_after_restart_on_two_nodes_resumes(work):
    (work / "finder.py").write_text(RESTART_FACTORY)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=1"]
    command += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=test", "--local-addr=127.0.0.1"]
    command += ["-m", "bench", "run", "--checkpoint=finder.py:build", "--data=squares", "--only=clean", "--out=run"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    agents = [subprocess.Popen([*command, "--device=cpu"], env=environment) for _ in range(2)]
    try:
        assert [agent.wait(timeout=240) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
            agent.wait()
    expected = bench.run("finder.py:build", "squares", only="clean", device="cpu", out="alone")
    assert (work / "crashed").exists() and bench.Result.load(work / "run").cells == expected.cells


def test_ranks_with_different_weights_are_refused(work):
    done = torchrun(2, "run", DRIFT="0.1")
    assert done.returncode and "another checkpoint" in done.stderr and not list(work.glob("worked-*"))


def test_a_call_that_does_not_ask_for_ranks_works_alone(work, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert bench.run("finder.py:build", "squares", only="clean", out="run").cells["clean"]["AP"] > 90


def test_a_ranks_file_without_its_run_is_left_alone(work):
    (work / "run").mkdir()
    (work / "run" / "detections-rank-0-abc.sqlite").touch()
    with pytest.raises(bench.BenchError, match="is left alone"):
        bench.run("finder.py:build", "squares", only="clean", out="run")
