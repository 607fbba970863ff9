"""The `bench` command. Each verb parses, calls the library, and prints."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from bench.cli import audit, corrupt, demo, download, export, listing, report, run, score, train
from bench.errors import BenchError
from bench.progress import printable

app = typer.Typer(
    help="Scores object detectors under PGD attacks and common corruptions.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for verb in (
    run.run,
    audit.audit,
    train.train,
    report.report,
    score.score,
    export.export,
    corrupt.corrupt,
    download.download,
    demo.demo,
):
    app.command()(verb)
app.command("list")(listing.list_names)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    if list(arguments) == ["--version"]:
        from importlib.metadata import version

        print(f"bench {version('detector-robustness-bench')}")
        sys.exit(0)
    launch(app, arguments or ["--help"], "bench")


def launch(command: typer.Typer, arguments: Sequence[str], program: str) -> NoReturn:
    """Run a command, and turn each of the user's mistakes into one line."""
    try:
        sys.exit(command(arguments, prog_name=program, standalone_mode=False))
    except BenchError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's usage errors have no public base class
            raise
        _fail(error.format_message())


def _fail(message: str) -> NoReturn:
    print(f"bench: {printable(message)}", file=sys.stderr)
    sys.exit(2)
