"""The steps of one arm and seed, and which model predicts which case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tumorbench.engine.step import Step, digest
from tumorbench.studies.nesting import Ids


@dataclass(frozen=True, eq=False)
class Assignment:
    cohort: str
    models: Mapping[str, int | None]  # by case: the one model that predicts it, or None for all

    @cached_property
    def ids(self) -> Ids:
        return tuple(self.models)

    @cached_property
    def key(self) -> str:
        return digest(self.models)


@dataclass(frozen=True, eq=False)
class Trial:
    """An arm with one seed."""

    arm: str
    seed: int
    name: str  # of its folders: the arm's own for the first seed
    upstream: Sequence["Trial"]
    fits: list[Step] = field(default_factory=list)  # one for each fold
    tuning: list[Step] = field(default_factory=list)  # one, if it makes a choice
    predictions: dict[str, Step] = field(default_factory=dict)  # by cohort
    scores: dict[str, Step] = field(default_factory=dict)

    def fit_for(self, fold: int) -> Step:
        """One that was trained once, on a cohort of its own, serves every fold."""
        return self.fits[fold % len(self.fits)]

    @property
    def steps(self) -> list[Step]:
        """All that publishing it reads."""
        return [*self.model_steps, *self.predictions.values(), *self.scores.values()]

    @property
    def model_steps(self) -> list[Step]:
        return [*(step for trial in self.upstream for step in trial.model_steps), *self.fits, *self.tuning]
