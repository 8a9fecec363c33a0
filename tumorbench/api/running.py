"""Running a study, or its first steps."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tumorbench.data.discovery import refuse_writing_into
from tumorbench.engine.store import Store
from tumorbench.studies.budget import parse_budget
from tumorbench.studies.cohorts import MAIN
from tumorbench.studies.run import Run
from tumorbench.studies.study import load_study

Place = str | Path
STORE = ".store"


def run(
    study: Place,
    data: Place | None = None,
    *,
    cohorts: Mapping[str, Place] | None = None,
    out: Place | None = None,
    store: Place | None = None,
    settings: Sequence[str] = (),
    budget: str | None = None,
    dataset: Place | None = None,
) -> Path:
    """Do what is missing of a study, and return its results folder.

    `cohorts` are further datasets to predict, by name. `settings` are "key=value", as for --set.
    """
    opened = _open(study, data, cohorts, out, store, settings, budget, dataset)
    opened.complete()
    return opened.out


def dry_run(
    study: Place,
    data: Place | None = None,
    *,
    cohorts: Mapping[str, Place] | None = None,
    out: Place | None = None,
    store: Place | None = None,
    settings: Sequence[str] = (),
    budget: str | None = None,
    dataset: Place | None = None,
) -> list[tuple[str, bool]]:
    """The label of each step that `run` would need, and whether it is cached. Creates no results folder."""
    with tempfile.TemporaryDirectory() as scratch:
        return _open(study, data, cohorts, out, store, settings, budget, dataset, Path(scratch)).dry_run()


def preprocess(
    data: Place,
    out: Place,
    *,
    study: Place = "baseline",
    settings: Sequence[str] = (),
    dataset: Place | None = None,
) -> Path:
    """Check, plan and preprocess at full size, into the store that `run` with the same `out` uses."""
    opened = _open(study, data, None, out, None, settings, None, dataset)
    opened.prepare()
    return opened.store.root


def _open(
    study: Place,
    data: Place | None,
    cohorts: Mapping[str, Place] | None,
    out: Place | None,
    store: Place | None,
    settings: Sequence[str],
    budget: str | None,
    dataset: Place | None,
    scratch: Path | None = None,
) -> Run:
    began = time.monotonic()
    loaded = load_study(study, settings)
    seconds = None if budget is None else parse_budget(budget)
    roots = {role: Path(root) for role, root in {MAIN: data, **(cohorts or {})}.items() if root is not None}
    results = Path(out or Path("results", loaded.name))
    cache = Path(store or results / STORE)
    for root in roots.values():
        refuse_writing_into(root, results, cache)
    return Run(
        loaded,
        roots,
        dataset,
        results,
        Store(cache if scratch is None or cache.is_dir() else scratch),
        seconds,
        began,
    )
