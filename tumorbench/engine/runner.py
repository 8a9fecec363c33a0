"""The local runner: does the missing steps of a graph, one after another."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tumorbench.engine.files import read_json, write_json
from tumorbench.engine.progress import duration, say
from tumorbench.engine.step import Step, in_order
from tumorbench.engine.store import Store

Handler = Callable[[Step, Path], None]

RECORD = "step.json"


def missing_steps(targets: Sequence[Step], store: Store) -> list[Step]:
    return in_order(targets, skip=[step.key for step in in_order(targets) if store.has(step)])


def run_steps(targets: Sequence[Step], store: Store, handle: Handler) -> None:
    """`handle(step, folder)` fills the folder. The finished folder also holds the step's record."""
    steps = missing_steps(targets, store)
    for number, step in enumerate(steps, 1):
        store.build(store.folder(step), partial(_run, step, handle))
        say(f"[{number}/{len(steps)}] {step.label}: {duration(seconds_taken(step, store) or 0)}")


def _run(step: Step, handle: Handler, folder: Path) -> None:
    began = time.monotonic()
    handle(step, folder)
    write_json(folder / RECORD, step.plain() | {"seconds": round(time.monotonic() - began, 2)})


def seconds_taken(step: Step, store: Store) -> float | None:
    return read_json(store.folder(step) / RECORD)["seconds"] if store.has(step) else None
