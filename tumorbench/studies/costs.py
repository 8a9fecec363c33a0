"""How long a study will take here, from timing a little of its real work."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tumorbench.data.case import Case
from tumorbench.engine.parallel import map_threads, thread_count
from tumorbench.engine.step import digest
from tumorbench.imaging.resampling import resampled_shape
from tumorbench.methods.contract import Fit, Recipe
from tumorbench.methods.unet import UNetRecipe
from tumorbench.planning.preprocessing import Frame
from tumorbench.priors.tissues import Tissues
from tumorbench.studies.cache import CaseCache
from tumorbench.studies.cohorts import CV, StudyData
from tumorbench.studies.graph import both_inputs, compared_tissues, computed_tissues
from tumorbench.studies.study import Study

REPORT_SECONDS = 6
SAMPLE_CASES = 4


@dataclass(frozen=True)
class Speed:
    """Seconds for each of these."""

    case: float  # reading and preprocessing
    step: float
    validation_batch: float
    voxel: float  # of a tile, in prediction


@dataclass(frozen=True)
class Cost:
    training: float
    prediction: float
    other: float

    @property
    def total(self) -> float:
        return self.training + self.prediction + self.other


@dataclass
class Estimator:
    study: Study
    data: StudyData
    cache: CaseCache
    seconds: float  # to spend on timing each network
    _speeds: dict[str, Speed] = field(default_factory=dict)
    _tissue_seconds: dict[Tissues, float] = field(default_factory=dict)

    def cost(self, recipes: Mapping[str, Recipe], fits: Mapping[str, int] | None = None) -> Cost:
        """`fits` counts the folds still to train for each arm; by default all are."""
        folds = len(self.data.split.folds)
        training = prediction = 0.0
        other = REPORT_SECONDS + self._tissues(recipes)
        networks = {arm: recipe for arm, recipe in recipes.items() if isinstance(recipe, UNetRecipe)}
        trained = set()
        for arm, recipe in networks.items():
            count = folds if fits is None else fits[arm]
            speed, settings = self._speed(recipe), recipe.training
            if (key := digest(recipe.fit_identity())) not in trained:
                trained.add(key)
                validation = settings.epochs * settings.validation_batches * speed.validation_batch * (folds > 1)
                training += count * (settings.steps * speed.step + validation)
                other += bool(count) * len(self.data.cohorts[CV].cases) * speed.case / math.sqrt(thread_count())
            for name in self.data.predicted if count else ():
                shapes = [self._shape(case, recipe) for case in self.data.cohorts[name].cases]
                voxels = sum(map(recipe.tiling.voxels_computed, shapes))
                prediction += voxels * speed.voxel * (1 if name == CV else folds)
        # Each prediction is read, restored to its grid, written and scored.
        predicted = sum(len(self.data.cohorts[name].cases) for name in self.data.predicted)
        slowest = max((speed.case for speed in self._speeds.values()), default=0)
        return Cost(training, prediction, other + 2.5 * slowest * predicted * len(recipes))

    def _shape(self, case: Case, recipe: UNetRecipe) -> tuple[int, ...]:
        survey, settings = self.data.surveys[case], recipe.preprocessing
        shape, spacing = (np.take(each, settings.transpose).tolist() for each in (survey.cropped_shape, survey.spacing))
        return resampled_shape(shape, spacing, [spacing[0], *settings.spacing][-3:])

    def _speed(self, recipe: UNetRecipe) -> Speed:
        training = recipe.training.model_dump(include={"patch", "batch", "optimizer", "augment", "deep_supervision"})
        tiles = recipe.tiling.whole_in_multiples_of
        key = digest(len(recipe.channels), recipe.architecture.plain(), recipe.preprocessing.plain(), training, tiles)
        if key not in self._speeds:
            from tumorbench.methods.unet_runtime import measure

            sample = self.data.cohorts[CV].cases[:SAMPLE_CASES]
            cases = map_threads(partial(self.cache.training_case, recipe=recipe), sample)
            began = time.perf_counter()
            frame = Frame.around(self.cache.read(sample[0], recipe.channels), recipe.channels, recipe.preprocessing)
            for channel in recipe.channels:
                frame.channel(channel)
            reading = time.perf_counter() - began
            self._speeds[key] = Speed(reading, *measure(recipe, Fit(cases, cases, 0, 0, ""), frame.shape, self.seconds))
        return self._speeds[key]

    def _tissues(self, recipes: Mapping[str, Recipe]) -> float:
        wanted = [settings for recipe in recipes.values() for settings in computed_tissues(recipe)]
        if (compared := compared_tissues(self.study, recipes)) is not None:
            wanted += both_inputs(compared)
        for settings in wanted:
            if settings not in self._tissue_seconds:
                cases = [case for cohort in self.data.cohorts.values() for case in cohort.cases]
                missing = [case for case in cases if not self.cache.tissue_folder(case, settings).is_dir()]
                self._tissue_seconds[settings] = _time_for_rest(
                    partial(self.cache.tissue_maps, settings=settings), missing
                )
        return sum(self._tissue_seconds[settings] for settings in set(wanted))


def _time_for_rest(work: Callable[[Case], object], cases: Sequence[Case]) -> float:
    """Do a few cases, whose results are kept, and extrapolate. The first may compile, so it is not timed."""
    map_threads(work, cases[:1])
    sample = cases[1 : 1 + max(thread_count(), SAMPLE_CASES)]
    began = time.perf_counter()
    map_threads(work, sample)
    return (time.perf_counter() - began) / max(len(sample), 1) * max(len(cases) - len(sample) - 1, 0)
