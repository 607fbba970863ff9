"""Making the entries, and adding one as docs/leaderboard.md says, on a tiny model and generated images."""

import re
import shlex
import shutil

import pytest
import yaml

import bench
from bench.cli import launch, main
from bench.reports.ranking import what_differs
from bench.reports.runs import Run
from leaderboard.plan import RESULTS, ROOT, read_plan
from leaderboard.remake import app
from tests.support.toys import write_squares

SMALL = {
    "train": {"epochs": 1, "batch_size": 2},
    "scoring": read_plan().scoring.model_dump(),
    "entries": {"teacher": {"method": None}, "udfa": {"method": "udfa", "seed": 3}},
    "ablations": {"longer": {"method": "udfa", "train": {"epochs": 2, "method": {"lambda": 0}}}},
}


def exit_code(command, *arguments):
    with pytest.raises(SystemExit) as stopped:
        command(*arguments)
    return stopped.value.code or 0


def remake(home, *arguments, plan=SMALL):
    (home / "entries.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    places = {"entries": "entries.yaml", "teacher": "model.pth", "data": "voc5", "out": "work", "results": "results"}
    return exit_code(launch, app, [*(f"--{key}={home / name}" for key, name in places.items()), *arguments], "remake")


def documented_steps():
    section = (ROOT / "docs/leaderboard.md").read_text().partition("## Adding an entry")[2]
    lines = re.search(r"```sh\n(.*?)```", section, re.S)[1].replace("\\\n", " ").splitlines()
    return [shlex.split(line.replace("../shared/data/", ""), comments=True) for line in lines]


def follow(steps):
    for program, *arguments in steps:
        if program == "make":
            recipe = re.search(rf"^{arguments[0]}:.*\n\t\$\(BIN\)/(.*)", (ROOT / "Makefile").read_text(), re.M)[1]
            program, *arguments = shlex.split(recipe)
        if program == "cp":
            shutil.copy(*arguments)
        else:
            assert (program, exit_code(main, arguments)) == ("bench", 0)


@pytest.fixture(scope="module")
def made(tmp_path_factory, gfl_checkpoint):
    home = tmp_path_factory.mktemp("leaderboard")
    data = write_squares(home / "voc5", images=2)
    for split, source in {"train": write_squares(home / "training", images=2, seed=1), "final": data}.items():
        shutil.copytree(source / "val2017", data / split)
        shutil.copy(source / "annotations/instances_val2017.json", data / f"annotations/instances_{split}.json")
    shutil.copy(gfl_checkpoint, home / "model.pth")
    assert remake(home) == 0
    return home


@pytest.fixture
def home(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "home"))
    return tmp_path / "home"


def test_each_entry_is_whole_and_has_its_own_settings(home):
    files = sorted(path.relative_to(home / "results").as_posix() for path in (home / "results").rglob("*.*"))
    assert files == ["ablations/longer.json", "teacher.json", "udfa.json"]
    longer, teacher, udfa = (bench.Result.load(home / "results" / name) for name in files)
    assert [(len(each.cells), bool(each.audit)) for each in (teacher, udfa, longer)] == [(79, 1), (79, 1), (4, 0)]
    assert not what_differs(Run(teacher), Run(udfa))
    records = [each.checkpoint["training"] for each in (udfa, longer)]
    assert {each["teacher_sha256"] for each in records} == {teacher.checkpoint["sha256"]}
    chosen = [(each["seed"], each["settings"]["epochs"], each["settings"]["method"]["lambda"]) for each in records]
    assert chosen == [(3, 1, 1), (0, 2, 0)]


def test_a_second_call_repeats_no_work(home):
    before, trained = (home / "results/udfa.json").read_bytes(), (home / "work/udfa/model.pth").stat().st_mtime_ns
    (home / "results/udfa.json").unlink()
    shutil.rmtree(home / "work/teacher")
    assert remake(home, "--missing") == 0
    assert (home / "results/udfa.json").read_bytes() == before
    assert (home / "work/udfa/model.pth").stat().st_mtime_ns == trained
    assert not (home / "work/teacher").exists()


@pytest.mark.parametrize(
    ("arguments", "entries", "message"),
    [
        (["udfaa"], {}, "has no entry 'udfaa'. Did you mean 'udfa'?"),
        ([], {"last": {"method": "std", "train": {"epoch": 2}}}, "Unknown setting 'train.epoch'"),
        ([], {"last": {"method": "sdt"}}, "Unknown method 'sdt'"),
        ([], {"../up": {"method": "std"}}, "cannot be '../up'"),
        ([], {"last": {"methd": "std"}}, "Unknown setting 'entries.last.methd'. Did you mean 'method'?"),
        ([], {"last": {"seed": 1}}, "entries.last.method is missing"),
        ([], {"last": {"method": "udfa", "train": {"method": "udfa"}}}, "holds the method's settings"),
        ([], {"last": {"method": "udfa", "train": {"method": {"lamda": 0}}}}, "Did you mean 'lambda'?"),
        (["udfa"], {"udfa": {"method": "udfa"}}, "holds another training run: seed is 3 there, 0 now"),
    ],
)
def test_a_mistake_is_named_and_changes_no_result(home, capsys, arguments, entries, message):
    before = {path: path.stat().st_mtime_ns for path in (home / "results").rglob("*.json")}
    assert remake(home, *arguments, plan=SMALL | {"entries": SMALL["entries"] | entries}) == 2
    assert message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in (home / "results").rglob("*.json")} == before


def test_a_stranger_adds_an_entry_and_another_protocol_stays_out(home):
    (home / "weak.yaml").write_text("attack: {eps: 2/255}")
    audit, *rest = documented_steps()
    weaker = [[word.replace("mine", "weaker") for word in step] for step in ([*audit, "--config=weak.yaml"], rest[0])]
    follow([*weaker, audit, *rest])

    def ranked(group):
        return set(re.findall(r"^\| (\w+) \| \d", (home / f"site/exports/leaderboard-{group}-AP.md").read_text(), re.M))

    assert (ranked(1), ranked(2)) == ({"teacher", "udfa", "mine"}, {"weaker"})
    assert "Not comparable with group 1: other attack settings (eps: 2.0 here" in (home / "site/index.html").read_text()


def test_the_documented_command_compares_with_the_real_entries(shared, tmp_path, monkeypatch):
    """Which cells are run has no part in that, so one will do."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "voc5").symlink_to(shared / "data/voc5")
    (tmp_path / "model.pth").symlink_to(shared / "checkpoints/gfl_r18_voc5.pth")
    command = re.sub(r"--audit-limit \d+", "", shlex.join(documented_steps()[0]))
    follow([shlex.split(command.replace("bench audit", "bench run").replace("corruptions", "clean"))])
    mine, teacher = bench.Result.load("runs/mine"), bench.Result.load(RESULTS / "teacher.json")
    assert not what_differs(Run(teacher), Run(mine))
    assert mine.cells["clean"]["AP"] == pytest.approx(teacher.cells["clean"]["AP"], abs=0.05)
