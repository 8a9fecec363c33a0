"""The out-of-fold cases that a tuned recipe chooses on. What is worked out for one fold serves the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tumorbench.data.case import Case, Prediction
from tumorbench.engine.parallel import map_threads
from tumorbench.engine.step import digest
from tumorbench.evaluation.metrics import Scoring, score_labels
from tumorbench.evaluation.protocols import DEFAULT, PROTOCOLS
from tumorbench.imaging.volume import Grid, Volume
from tumorbench.methods.contract import Choice, TunedRecipe

Evidence = Callable[[Sequence[Prediction], Volume], Any]

_DICE = Scoring(replace(PROTOCOLS[DEFAULT], metrics=("dice",)))


@dataclass(frozen=True)
class Jury:
    recipe: TunedRecipe
    cases: Sequence[Case]
    upstream: Callable[[Case, Grid], list[Prediction]]
    label: str
    counted: Sequence[bool] = ()
    known: dict[Any, Any] = field(default_factory=dict)

    def __call__(self, choices: Sequence[Choice]) -> np.ndarray:
        if new := [choice for choice in choices if digest(choice) not in self.known]:
            by_choice = np.swapaxes(self._of_all(partial(self._dices, new)), 0, 1)
            self.known.update(zip(map(digest, new), by_choice, strict=True))
        return np.array([self.known[digest(choice)][list(self.counted)].mean(axis=0) for choice in choices])

    def gather(self, evidence: Evidence) -> list[Any]:
        if evidence not in self.known:
            self.known[evidence] = self._of_all(evidence)
        return [each for each, counted in zip(self.known[evidence], self.counted, strict=True) if counted]

    def _of_all(self, evidence: Evidence) -> list[Any]:
        def of(case: Case) -> Any:
            reference = case.read_reference(self.recipe.judged)
            return evidence(self.upstream(case, reference.grid), reference)

        return map_threads(of, self.cases, self.label)

    def _dices(self, choices: Sequence[Choice], members: Sequence[Prediction], reference: Volume) -> list[list[float]]:
        labels = (self.recipe.apply(choice, members).labels() for choice in choices)
        return [[value for *_, value in score_labels(each, reference, self.recipe.judged, _DICE)] for each in labels]
