"""Scores that the BraTS site returned for an arm's predictions, as a cohort of the study."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from tumorbench.errors import refuse
from tumorbench.settings import suggest
from tumorbench.studies.cohorts import StudyData
from tumorbench.studies.study import Study
from tumorbench.studies.study_file import CV, NAME

Rows = list[tuple[str, str, str, float]]  # case, region, metric, value


def read_site_scores(study: Study, data: StudyData, trials: Collection[str]) -> dict[str, dict[str, Any]]:
    """`Rows` by cohort, and by the name of the folder of predictions that was sent."""
    found: dict[str, dict[str, Rows]] = {}
    problems, place = [], f"{study.source}: site_scores"
    for cohort, files in study.file.site_scores.items():
        from tumorbench.data.score_files import read_scores  # pandas is slow to import

        if not NAME.fullmatch(cohort) or (cohort in data.cohorts and data.cohorts[cohort].labelled):
            problems.append(f"{place}: the name {cohort} is unusable, or that of a cohort with labels. Choose another.")
        for trial, path in files.items():
            scores = read_scores(Path(path))[["case", "region", "metric", "value"]]
            found.setdefault(cohort, {})[trial] = list(scores.itertuples(index=False, name=None))
            if trial not in trials:
                problems.append(f"{place}: there is no arm '{trial}'. {suggest(trial, trials)}")
            if (
                not {"dice", "lesion_dice"} & set(scores["metric"])
                or scores.duplicated(["case", "region", "metric"]).any()
            ):
                problems.append(f"{path}: does not give each case one Dice for each region. Give the site's file.")
            if seen := sorted({case.id for case in data.cohorts[CV].cases} & set(scores["case"])):
                problems.append(f"{path}: scores {len(seen)} training cases, such as {seen[0]}. Remove those rows.")
    refuse(problems)
    return found
