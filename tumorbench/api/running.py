"""Running a study, or its first steps."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from tumorbench.data.discovery import refuse_writing_into
from tumorbench.engine.store import Store
from tumorbench.studies.budget import parse_budget
from tumorbench.studies.cohorts import MAIN
from tumorbench.studies.run import Run
from tumorbench.studies.study import load_study

Place = str | Path
STORE = ".store"


class Options(TypedDict, total=False):
    cohorts: Mapping[str, Place] | None  # further datasets to predict, by name
    out: Place | None
    store: Place | None
    settings: Sequence[str]  # each "key=value", as for --set
    budget: str | None
    dataset: Place | None


def run(study: Place, data: Place | None = None, **options: Unpack[Options]) -> Path:
    """Do what is missing of a study, and return its results folder. The options are those of the command."""
    opened = open_run(study, data, **options)
    opened.complete()
    return opened.out


def dry_run(study: Place, data: Place | None = None, **options: Unpack[Options]) -> list[tuple[str, bool]]:
    """The label of each step that `run` would need, and whether it is cached. Creates no results folder."""
    with tempfile.TemporaryDirectory() as scratch:
        return open_run(study, data, scratch=Path(scratch), **options).dry_run()


def preprocess(
    data: Place, out: Place, *, study: Place = "baseline", settings: Sequence[str] = (), dataset: Place | None = None
) -> Path:
    """Check, plan and preprocess at full size, into the store that `run` with the same `out` uses."""
    # Preprocessing is the same for any number of folds, and one fold suits any number of cases.
    opened = open_run(study, data, out=out, settings=[*settings, "split.folds=1"], dataset=dataset)
    opened.prepare()
    return opened.store.root


def open_run(
    study: Place,
    data: Place | None,
    *,
    cohorts: Mapping[str, Place] | None = None,
    out: Place | None = None,
    store: Place | None = None,
    settings: Sequence[str] = (),
    budget: str | None = None,
    dataset: Place | None = None,
    scratch: Path | None = None,
) -> Run:
    """`scratch` stands in for a store that does not exist yet."""
    began = time.monotonic()
    loaded = load_study(study, settings)
    seconds = None if budget is None else parse_budget(budget)
    roots = {
        role: Path(root).expanduser() for role, root in {MAIN: data, **(cohorts or {})}.items() if root is not None
    }
    results = Path(out or Path("results", loaded.name)).expanduser()
    cache = Path(store or results / STORE).expanduser()
    for root in roots.values():
        refuse_writing_into(root, results, cache)
    return Run(loaded, roots, dataset, results, Store(cache if cache.is_dir() else scratch or cache), seconds, began)
