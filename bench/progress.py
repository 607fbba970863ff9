"""Tells the user how a long job is going, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LOG_LINES = 30


def printable(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would act on."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


class Reporter:
    def __init__(self, quiet: bool) -> None:
        from rich.console import Console  # rich is slow to import, and `bench list` needs none of it

        self._console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def note(self, text: str) -> None:
        self._console.print(printable(text))

    @contextmanager
    def counting(self, unit: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
        """Gives a function to call after each item, with any text to show.

        A terminal gets a bar; a log file, a line now and then.
        """
        from rich import progress
        from rich.table import Column

        live = self._console.is_terminal or self._console.is_jupyter
        columns = [
            progress.BarColumn(20),
            progress.TextColumn("{task.description}", markup=False, table_column=Column()),
        ]
        started, count, logged = time.monotonic(), done, -float("inf")
        with progress.Progress(*columns, console=self._console, disable=not live, auto_refresh=False) as bar:
            task = bar.add_task(f"{done}/{total} {unit}", total=total, completed=done)

            def advance(detail: str = "") -> None:
                nonlocal count, logged
                count, elapsed = count + 1, time.monotonic() - started
                left = elapsed / (count - done) * (total - count)
                status = f"{count}/{total} {unit} in {_clock(elapsed)}"
                status += f", about {_clock(left)} left" if count < total else ""
                status += f"; {printable(detail)}" if detail else ""
                bar.update(task, completed=count, description=status, refresh=True)
                if not live and (count == total or elapsed - logged >= _SECONDS_BETWEEN_LOG_LINES):
                    self.note(status)
                    logged = elapsed

            yield advance


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
