"""From a study's arms to recipes that leave nothing open, and how those differ from a paper's."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tumorbench.engine.step import digest
from tumorbench.errors import InputError, refuse
from tumorbench.evaluation.metrics import apply_metric
from tumorbench.methods.contract import LearnedRecipe, Recipe, TunedRecipe
from tumorbench.methods.inputs import ImageMethod
from tumorbench.methods.registry import DEFAULT_METHOD, parse_method
from tumorbench.own_code import import_named
from tumorbench.studies.cohorts import StudyData
from tumorbench.studies.study import Arm, Study

Choices = dict[str, dict[str, Any]]  # by arm: the settings that a budget chose


def resolve_recipes(
    study: Study, data: Mapping[str, StudyData], choices: Choices, arms: Iterable[str] | None = None
) -> dict[str, Recipe]:
    """Of all arms, or of those named."""
    recipes, problems = {}, []
    for arm in (study.arms[name] for name in (study.arms if arms is None else arms)):
        own, place = data[arm.name], f"{study.source}: arm {arm.of}"
        scaled = parse_method(arm.asked | choices[arm.name], place) if arm.name in choices else arm.method
        try:
            recipes[arm.name] = scaled.resolve(own.fingerprint, own.dataset.scheme)
        except InputError as error:
            problems += [f"{place}: {problem}" for problem in error.problems]
        if (count := scaled.training_size or 0) > (most := min(len(fold.training) for fold in own.split.folds)):
            problems.append(f"{place}: train_cases is {count}, but a fold has only {most} to train on. Lower it.")
        if isinstance(recipes.get(arm.name), LearnedRecipe) and any(study.arms[name].upstream for name in arm.upstream):
            problems.append(f"{place}: tumour_from names an arm that takes other arms' output. Name one that does not.")
        if isinstance(recipes.get(arm.name), LearnedRecipe) and not all(
            recipes[n].portable for n in arm.upstream if n in recipes
        ):
            problems.append(f"{place}: tumour_from names masks, which new scans would lack. Name a model.")
        if isinstance(recipes.get(arm.name), TunedRecipe):
            if sum(bool(fold.validation) for fold in own.split.folds) < 2:
                problems.append(f"{place}: it chooses on other folds than it is scored on. Give it two folds or more.")
            if _follows_a_choice(study, arm):
                problems.append(
                    f"{place}: it takes an arm that was itself chosen on all folds, which would leak. Make it one arm: "
                    "`best` takes largest_component and small_enhancing too."
                )
    refuse(problems)
    return recipes


def _follows_a_choice(study: Study, arm: Arm) -> bool:
    upstream = [study.arms[name] for name in arm.upstream]
    return any(issubclass(each.method.recipe_type, TunedRecipe) or _follows_a_choice(study, each) for each in upstream)


def check_own_code(study: Study, recipes: Iterable[Recipe]) -> None:
    """Run the user's networks and metrics once, so that a fault in them shows before any training."""
    problems, full, empty = [], np.pad(np.ones((4, 4, 4), bool), 2), np.zeros((8, 8, 8), bool)
    checks: dict[Any, Callable[[], object]] = {
        digest(recipe.model_dump(mode="json", exclude={"training"})): recipe.check
        for recipe in recipes
        if recipe.own_code
    }
    for name, path in study.file.own_metrics.items():
        for number, (first, second) in enumerate(itertools.product((full, empty), repeat=2)):
            checks[name, number] = partial(apply_metric, name, import_named(path), first, second, (1.0, 1.0, 1.0))
    for check in checks.values():
        try:
            check()
        except InputError as error:
            problems += [f"{study.source}: {problem}" for problem in error.problems]
    refuse(problems)


def departures(study: Study, data: StudyData, recipes: Mapping[str, Recipe]) -> list[tuple[str, str, str]]:
    """Rows of (what, the paper's, this run's). The paper's sizes are its settings planned for this data."""
    paper = study.file.paper
    if paper is None:
        return []
    used = f"{data.dataset.description.title}, {len(data.dataset.labelled)} cases"
    rows = [("data", f"{paper.data}, {paper.cases} cases", used)]
    split = study.file.split.plain()
    rows += [(f"split.{key}", str(value), str(split.get(key) or "none")) for key, value in paper.split.items()]
    arms = defaultdict(list)
    for arm, method in ((arm, study.methods[arm]) for arm in recipes):
        if method.upstream or not isinstance(method, ImageMethod):
            continue
        theirs = parse_method(
            {"method": DEFAULT_METHOD} | paper.base | method.model_dump(include={"context"}),
            f"{study.source}: paper.base",
        )
        expected, actual = (
            theirs.resolve(data.fingerprint, data.learned).summary(),
            recipes[arm].summary(),
        )
        for name in (name for name in expected if name in actual):
            arms[name, expected[name], actual[name]].append(arm)
    for (name, then, now), named in arms.items():
        rows.append((name if len(named) == len(recipes) else f"{name} ({', '.join(named)})", then, now))
    return [row for row in rows if row[1] != row[2]]
