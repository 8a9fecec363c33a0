"""Messages and progress bars. They go to standard error, which leaves standard output to results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_INTERVAL_SECONDS = 30

console = Console(stderr=True, highlight=False, markup=False, emoji=False)


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def progress(label: str, total: int, start: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yield a function of (done, note). It draws a bar on a terminal, and writes a rare line to a log."""
    if not (label and console.is_terminal):
        began = logged = time.monotonic()

        def log(done: int, note: str) -> None:
            nonlocal logged
            if label and time.monotonic() - logged > LOG_INTERVAL_SECONDS:
                logged = time.monotonic()
                left = (logged - began) * (total - done) / max(done - start, 1)
                say(", ".join(filter(None, [f"  {label}: {done}/{total}", note, f"{duration(left)} left"])))

        yield log
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total, completed=start, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)
