"""Which cases each model learns from, where that is not simply its fold."""

from dataclasses import dataclass
from functools import lru_cache

from tumorbench.data.splits import SplitSettings, first_cases, split_cases
from tumorbench.studies.cohorts import StudyData
from tumorbench.studies.study_file import CV

Ids = tuple[str, ...]


@lru_cache(maxsize=4096)
def subset(data: StudyData, cohort: str, ids: Ids, count: int | None, settings: SplitSettings, seed: int) -> Ids:
    return ids if count is None else first_cases(data.cases(cohort, ids), count, settings, seed)


@dataclass(frozen=True)
class InnerFold:
    number: int  # for its random numbers; no outer fold has it
    training: Ids
    held_out: Ids


def inner_folds(data: StudyData, outer: int, settings: SplitSettings, source: str) -> list[InnerFold]:
    """Folds within an outer fold's training cases, for a first stage whose output a second stage learns from.

    They are the other outer folds, so that each pair of those shares a model. Fewer than three are halved instead.
    """
    folds, ids = data.split.folds, data.split.folds[outer].training
    parts = {1000 * (max(outer, n) + 1) + min(outer, n): f.validation for n, f in enumerate(folds) if n != outer}
    if len(folds) < 3 or {name for part in parts.values() for name in part} != set(ids):
        halving = settings.model_copy(update={"test": 0, "folds": 2})
        halves = split_cases(data.cases(CV, ids), halving, f"{source}: tumour_from").folds
        parts = {1000 * (outer + 1) + n: half.validation for n, half in enumerate(halves)}
    return [InnerFold(number, tuple(sorted(set(ids) - set(part))), part) for number, part in parts.items()]
