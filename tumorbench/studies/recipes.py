"""From a study's arms to recipes that leave nothing open, and how those differ from a paper's."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from tumorbench.errors import InputError
from tumorbench.methods.contract import Recipe
from tumorbench.methods.registry import DEFAULT_METHOD, parse_method
from tumorbench.studies.cohorts import StudyData
from tumorbench.studies.study import Study

Choices = dict[str, dict[str, Any]]  # by arm: the settings that a budget chose


def resolve_recipes(study: Study, data: StudyData, choices: Choices) -> dict[str, Recipe]:
    recipes = {}
    for arm, method in study.methods.items():
        place = f"{study.source}: arm {arm}"
        scaled = parse_method(method.model_dump() | choices.get(arm, {}), place)
        try:
            recipes[arm] = scaled.resolve(data.fingerprint, data.dataset.scheme)
        except InputError as error:
            raise InputError(*(f"{place}: {problem}" for problem in error.problems)) from None
    return recipes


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
    for arm, method in study.methods.items():
        if method.upstream or not recipes[arm].channels:
            continue
        theirs = parse_method(
            {"method": DEFAULT_METHOD} | paper.base | method.model_dump(include={"context"}),
            f"{study.source}: paper.base",
        )
        expected, actual = (
            theirs.resolve(data.fingerprint, data.dataset.scheme).summary(),
            recipes[arm].summary(),
        )
        for name in (name for name in expected if name in actual):
            arms[name, expected[name], actual[name]].append(arm)
    for (name, then, now), named in arms.items():
        rows.append((name if len(named) == len(recipes) else f"{name} ({', '.join(named)})", then, now))
    return [row for row in rows if row[1] != row[2]]
