"""What a results folder stores for its report."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from tumorbench.data.tables import read_table
from tumorbench.engine.files import read_json
from tumorbench.errors import InputError
from tumorbench.evaluation.comparison import compare_arms, groups
from tumorbench.reporting import layout
from tumorbench.reporting.spec import Paper

_RESTORE = "Delete the file and run the study again, which restores it."
_COHORT_TITLES = {"test": "test set", "cv": "cross-validation"}


@dataclass(frozen=True, eq=False)
class Results:
    run: dict[str, Any]
    scores: pd.DataFrame
    cases: pd.DataFrame
    curves: pd.DataFrame
    agreement: pd.DataFrame

    @property
    def arms(self) -> list[str]:
        return list(self.run["recipes"])

    @property
    def against(self) -> str:
        return self.run["against"]

    @property
    def regions(self) -> list[str]:
        return list(self.run["recipes"][self.against]["scheme"]["regions"])

    @property
    def paper(self) -> Paper | None:
        return Paper(**values) if (values := self.run["config"]["paper"]) else None

    @property
    def cohorts(self) -> list[str]:
        """Those with scores, the test set first."""
        return sorted(self.scores["cohort"].unique(), key=lambda name: (name != "test", name != "cv"))

    @property
    def headline_cohort(self) -> str | None:
        return next(iter(self.cohorts), None)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return compare_arms(self.scores, self.cases, self.against, self.run["config"]["compare"]["by"])

    def of(self, cohort: str, metric: str) -> pd.DataFrame:
        return self.scores[(self.scores["cohort"] == cohort) & (self.scores["metric"] == metric)]

    def case_means(self, cohort: str, metric: str) -> pd.DataFrame:
        """Each case's mean over the regions: a row for each case, a column for each arm."""
        return self.of(cohort, metric).pivot_table("value", "case", "arm")[self.arms]

    def groups(self, cohort: str) -> dict[str, list[str]]:
        """The scored cases of a cohort: all of them, then by the metadata that the study compares by."""
        scored = (self.cases["cohort"] == cohort) & self.cases["case"].isin(self.of(cohort, "dice")["case"])
        return {
            name: list(rows["case"]) for name, rows in groups(self.cases[scored], self.run["config"]["compare"]["by"])
        }


def cohort_title(cohort: str) -> str:
    return _COHORT_TITLES.get(cohort, f"{cohort} cohort")


def read_slices(folder: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(folder / layout.SLICES) as slices:
            return dict(slices)
    except (BadZipFile, EOFError, ValueError):
        raise InputError(f"{folder / layout.SLICES}: damaged. {_RESTORE}") from None


def read_results(folder: Path) -> Results:
    if not (folder / layout.RUN).is_file():
        raise InputError(f"{folder}: has no {layout.RUN}. Give the folder of a finished run, such as results/NAME.")
    run = read_json(folder / layout.RUN)
    if run.get("format") != layout.FORMAT:
        raise InputError(
            f"{folder / layout.RUN}: has format {run.get('format')}, not {layout.FORMAT}. Upgrade tumorbench."
        )
    curves = read_table(folder / layout.CURVES)
    numeric = curves.columns.drop("arm")
    keys = ["arm", "cohort", "case", "region", "metric"]
    scores = read_table(folder / layout.SCORES, [*keys, "value"], ["value"])
    if (scores.groupby(keys[1:]).size() != len(run["recipes"])).any():
        raise InputError(f"{folder / layout.SCORES}: not every arm scores every case once. {_RESTORE}")
    return Results(
        run,
        scores,
        read_table(folder / layout.CASES, ["cohort", "case", "patient"]),
        curves.assign(**{name: pd.to_numeric(curves[name], errors="coerce") for name in numeric}),
        read_table(folder / layout.AGREEMENT, ["case", "differing"], ["differing"]),
    )
