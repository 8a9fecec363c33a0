"""The trials of a run that are whole, and so can be published."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tumorbench.engine.files import read_json
from tumorbench.methods.contract import LOG
from tumorbench.studies.graph import Graph
from tumorbench.studies.trials import Trial


@dataclass
class Finished:
    graph: Graph
    causes: Mapping[str, str]  # of the steps that failed, by key

    def __post_init__(self) -> None:
        self.store = self.graph.cache.store
        self.trials = [trial for trial in self.graph.trials if all(map(self.store.has, trial.steps))]
        self.recipes = {trial.arm: self.graph.recipes[trial.arm] for trial in self.trials}

    @cached_property
    def logs(self) -> list[tuple[Trial, int, dict[str, Any]]]:
        fits = ((trial, fold, step) for trial in self.trials for fold, step in enumerate(trial.fits))
        return [(trial, fold, read_json(self.store.folder(step) / LOG)) for trial, fold, step in fits]
