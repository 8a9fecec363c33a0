"""The cohorts that a study sets aside by rule, before it splits the rest."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from tumorbench.data.case import Case
from tumorbench.data.splits import SplitSettings, split_cases
from tumorbench.engine.progress import say
from tumorbench.errors import InputError
from tumorbench.studies.study import Study


def set_aside(study: Study, cases: Sequence[Case], given: Collection[str], synthetic: bool) -> dict[str, list[Case]]:
    """A patient goes whole to the first rule that one of their cases meets. A `given` dataset replaces its rule."""
    cohorts, rest, known = {}, list(cases), {name for case in cases for name in case.metadata}
    for name, rule in ((name, rule) for name, rule in study.file.cohorts.items() if name not in given):
        place = f"{study.source}: cohorts.{name}"
        if isinstance(rule, float):
            drawn = study.file.split.model_dump(include={"seed", "stratify"})
            ids = set(split_cases(rest, SplitSettings(test=rule, folds=1, **drawn), place).test)
            patients = {case.patient for case in rest if case.id in ids}
        elif (unknown := [column for column in rule if column not in known]) and not synthetic:
            raise InputError(
                f"{place}: no case has a '{unknown[0]}', so this cohort would be trained on. Add the metadata (in "
                f"BraTS, name_mapping.csv), or do without it: --set cohorts.{name}=null."
            )
        else:
            patients = {case.patient for case in rest if _meets(case, rule)}
        cohorts[name] = [case for case in rest if case.patient in patients]
        rest = [case for case in rest if case.patient not in patients]
        if not rest:
            raise InputError(f"{place}: leaves no case to train on. Narrow its rule.")
        if not patients:
            say(f"No case belongs to the cohort {name}.")
    return cohorts


def _meets(case: Case, rule: Mapping[str, str]) -> bool:
    return all(
        column in case.metadata and fnmatchcase(case.metadata[column].casefold(), pattern.casefold())
        for column, pattern in rule.items()
    )
