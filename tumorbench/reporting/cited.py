"""One item of a study's report, in one cohort: the results of the arms that it cites."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import pandas as pd

from tumorbench.evaluation.metrics import metric_named
from tumorbench.reporting.spec import OUTSIDE, Item
from tumorbench.reporting.stored import Results

Kind = TypeVar("Kind", bound=Item)


@dataclass(frozen=True)
class Cited(Generic[Kind]):
    results: Results
    item: Kind
    cohort: str

    @property
    def title(self) -> str:
        return f"{self.item.title}, {self.where(self.item.arms)}"

    def where(self, names: Iterable[str]) -> str:
        """The cohort's title. Arms that are scored on what they learned from are not cross-validated."""
        optimistic = {bool(self.results.run["arms"][arm].get("optimistic")) for arm in self.arms(names).values()}
        return "training cases" if self.cohort == "cv" and optimistic == {True} else self.results.title(self.cohort)

    def label(self, metric: str) -> str:
        return self.item.labels.get(metric) or metric_named(metric).label

    def arms(self, names: Iterable[str | None]) -> dict[str, str]:
        """The full names of those that have results."""
        return {name: self.results.first_point[name] for name in names if name in self.results.first_point}

    def by_seed(self, name: str | None, metric: str) -> pd.Series:
        return self.results.values(self.results.first_point.get(name or ""), self.cohort, metric, self.item.region)

    def by_case(self, name: str | None, metric: str) -> pd.Series:
        """Means over the seeds. Empty if there are none."""
        return self.by_seed(name, metric).groupby("case", sort=False).mean()

    def side_by_side(self, names: Iterable[str], metric: str) -> pd.DataFrame:
        """A row for each case, and a column for each arm that has the metric."""
        return pd.DataFrame({name: values for name in names if len(values := self.by_case(name, metric))})

    def rows(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """An arm's part of a stored table."""
        return table[(table["arm"] == self.results.first_point.get(name, "")) & (table["cohort"] == self.cohort)]


def in_each_cohort(results: Results, item: Kind) -> Iterator[Cited[Kind]]:
    for cohort in results.run.get("outside", ()) if item.cohort == OUTSIDE else [item.cohort]:
        yield Cited(results, item, cohort)
