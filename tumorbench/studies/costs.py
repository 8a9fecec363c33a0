"""How long a study will take here, from timing a little of its real work. Budgets rest on this."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from tumorbench.data.case import Case
from tumorbench.engine.parallel import map_threads, thread_count
from tumorbench.engine.step import digest
from tumorbench.errors import InputError
from tumorbench.methods.contract import Fit, Recipe, SampledRecipe
from tumorbench.methods.network import SegmenterRecipe
from tumorbench.methods.stepped import SteppedRecipe, Timing
from tumorbench.planning.preprocessing import Frame
from tumorbench.priors.tissues import Tissues
from tumorbench.studies.cache import CaseCache
from tumorbench.studies.cohorts import StudyData
from tumorbench.studies.forecast import predicted_cases, voxels_computed
from tumorbench.studies.graph import both_inputs, compared_tissues, computed_tissues
from tumorbench.studies.study import Arm, Study
from tumorbench.studies.study_file import CV

REPORT_SECONDS, ITEM_SECONDS = 6, 0.5
SAMPLE_CASES = 4
WORKER_SECONDS = 8  # to start a process that imports torch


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
    data: Mapping[str, StudyData]  # by arm
    cache: CaseCache
    seconds: float  # to spend on timing each network
    gpus: int  # that work side by side; 0 on a cluster, where the time of each is counted
    _timings: dict[str, tuple[float, Timing]] = field(default_factory=dict)
    _tissue_seconds: dict[Tissues, float] = field(default_factory=dict)

    def cost(self, recipes: Mapping[str, Recipe]) -> Cost:
        seeds, per_job = len(self.study.seeds), self.study.file.gpus_per_job
        start = WORKER_SECONDS * (self.gpus != 1)
        fits: dict[str, tuple[int, float]] = {}  # how many folds, and the seconds of each
        readings, predictions = {}, []
        for arm, recipe in ((self.study.arms[name], recipe) for name, recipe in recipes.items()):
            if not isinstance(recipe, SteppedRecipe):
                continue
            data, settings = self.data[arm.name], recipe.training
            reading, speed = self._timing(recipe, data)
            cohort = arm.method.training_cohort
            folds, validated = (1, False) if cohort else (len(data.split.folds), bool(data.split.folds[0].validation))
            validation = settings.epochs * settings.validation_batches * speed.validation_batch * validated
            seconds = start + speed.start + settings.steps * speed.step + validation
            fits[fit_key(arm, recipe, data)] = folds * seeds, seconds
            if not isinstance(recipe, SegmenterRecipe):
                continue
            readings[recipe.channels, recipe.preprocessing.spacing, cohort or data] = (
                len(data.cohorts[cohort or CV].cases) * reading
            )
            voxels = {
                name: voxels_computed(data, name, recipe) * (1 if name == CV else folds) for name in data.predicted
            }
            if recipe.refined:  # its first stage is taken to cost as much as it does
                inner = folds * (folds - 1) // 2 if folds > 2 else 2 * folds
                fits[arm.upstream[0]] = inner * seeds, seconds - validation
                voxels["inner"] = folds * voxels_computed(data, CV, recipe)
            predictions += [count * speed.voxel for count in voxels.values()] * seeds
        count = sum(number for number, _ in fits.values())
        training = sum(number * seconds for number, seconds in fits.values())
        if not self.gpus:
            return Cost(training * per_job, sum(predictions), start * len(predictions))
        training *= math.ceil(count / max(self.gpus // per_job, 1)) / max(count, 1)
        lanes = max(min(self.gpus, len(predictions)), 1)
        # Each prediction is read, restored to its grid, written and scored.
        handling = seeds * sum(
            predicted_cases(self.data[arm], name) * self._handling(recipe, self.data[arm])
            for arm, recipe in recipes.items()
            for name in self.data[arm].predicted
        )
        preparing = self._tissues(recipes) + sum(readings.values()) / math.sqrt(thread_count())
        other = (
            REPORT_SECONDS
            + ITEM_SECONDS * len(self.study.file.report)
            + preparing
            + (handling + start * len(predictions)) / lanes
        )
        return Cost(training, sum(predictions) / lanes, other)

    def _handling(self, recipe: Recipe, data: StudyData) -> float:
        """Seconds for each prediction beside its network."""
        if isinstance(recipe, SteppedRecipe):
            return 2.5 * self._timing(recipe, data)[0]
        return 2.5 * min((reading for reading, _ in self._timings.values()), default=0)

    def _timing(self, recipe: SteppedRecipe, data: StudyData) -> tuple[float, Timing]:
        """Seconds to read and preprocess a case, and those of the network."""
        training = recipe.training.model_dump(include={"patch", "batch", "optimizer", "augment", "deep_supervision"})
        sizes = recipe.model_dump(mode="json", include={"architecture", "network", "detector", "backbone"})
        if isinstance(recipe, SegmenterRecipe):
            sizes |= {"spacing": recipe.preprocessing.spacing, "whole": recipe.tiling.whole_in_multiples_of}
        key = digest(recipe.method, len(recipe.channels), sizes, training)
        if key not in self._timings:
            usable = (case for case in data.cohorts[CV].labelled if not recipe.in_training().lacking(case.images))
            if not (sample := list(islice(usable, SAMPLE_CASES))):
                raise InputError(
                    f"{self.study.source}: no training case has all of {recipe.summary()['channels']}. Drop that arm."
                )
            self._timings[key] = self._measure(recipe, sample)
        return self._timings[key]

    def _measure(self, recipe: SteppedRecipe, cases: Sequence[Case]) -> tuple[float, Timing]:
        if isinstance(recipe, SampledRecipe):
            began = time.perf_counter()
            samples = {case.id: self.cache.sample(case, recipe) for case in cases}
            answers = {name: number % 2 == 0 for number, name in enumerate(samples)}
            job = Fit([], [], 0, 0, "", samples=samples, held_out=samples, answers=answers)
            return (time.perf_counter() - began) / len(cases), recipe.measure(job, (), self.seconds)
        assert isinstance(recipe, SegmenterRecipe)
        prepared = map_threads(partial(self.cache.training_case, recipe=recipe), cases)
        began = time.perf_counter()
        frame = Frame.around(
            self.cache.scan(cases[0], recipe.in_training(), 0),
            recipe.channels,
            recipe.preprocessing,
        )
        for channel in recipe.channels:
            frame.channel(channel)
        return time.perf_counter() - began, recipe.measure(Fit(prepared, prepared, 0, 0, ""), frame.shape, self.seconds)

    def _tissues(self, recipes: Mapping[str, Recipe]) -> float:
        wanted = [settings for recipe in recipes.values() for settings in computed_tissues(recipe)]
        if (compared := compared_tissues(self.study, recipes)) is not None:
            wanted += both_inputs(compared)
        everyone = next(iter(self.data.values())).with_t1
        for settings in wanted:
            if settings not in self._tissue_seconds:
                missing = [c for c in everyone if not self.cache.tissue_folder(c, settings).is_dir()]
                self._tissue_seconds[settings] = _time_for_rest(
                    partial(self.cache.tissue_maps, settings=settings), missing
                )
        return sum(self._tissue_seconds[settings] for settings in set(wanted))


def fit_key(arm: Arm, recipe: SteppedRecipe, data: StudyData) -> str:
    """The same for arms that share their fits."""
    method = arm.method
    return digest(recipe.fit_identity(), method.training_size, method.training_cohort or data.split_key, arm.sources)


def _time_for_rest(work: Callable[[Case], object], cases: Sequence[Case]) -> float:
    """Do a few cases, whose results are kept, and extrapolate. The first may compile, so it is not timed."""
    map_threads(work, cases[:1])
    sample = cases[1 : 1 + max(thread_count(), SAMPLE_CASES)]
    began = time.perf_counter()
    map_threads(work, sample)
    return (time.perf_counter() - began) / max(len(sample), 1) * max(len(cases) - len(sample) - 1, 0)
