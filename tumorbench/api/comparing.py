"""Paired statistics on two score files."""

from pathlib import Path

import pandas as pd

from tumorbench.data.tables import read_table
from tumorbench.engine.progress import say
from tumorbench.errors import InputError
from tumorbench.evaluation.comparison import SCORE_KEYS, pair_scores
from tumorbench.evaluation.statistics import compare_pairs
from tumorbench.reporting import layout


def compare(first: str | Path, second: str | Path) -> pd.DataFrame:
    """First minus second, for each region and metric, over the cases that both files score.

    Files with several arms or cohorts are compared arm by arm and cohort by cohort.
    """
    paths = Path(first), Path(second)
    tables = [read_table(path, [*SCORE_KEYS, "value"], ["value"]) for path in paths]
    varying = [[name for name in ("arm", "cohort") if name in table and table[name].nunique() > 1] for table in tables]
    for index, (path, table, names) in enumerate(zip(paths, tables, varying, strict=True)):
        keys = [*names, *SCORE_KEYS]
        if (twice := table.duplicated([*keys, *({"seed"} & set(table))])).any():
            raise InputError(f"{path}: scores {', '.join(table[twice].iloc[0][keys])} twice. Remove one row.")
        tables[index] = table.groupby(keys, sort=False)["value"].mean().reset_index()
    shared = [*(name for name in varying[0] if name in varying[1]), *SCORE_KEYS]
    pairs = pair_scores(tables[0], tables[1], shared)
    if pairs.empty:
        raise InputError(
            f"{first} and {second}: no row has the same {', '.join(shared)} in both. Give matching scores."
        )
    for path, table in zip(paths, tables, strict=True):
        if len(alone := table[~table.set_index(shared).index.isin(pairs.set_index(shared).index)]):
            example = ", ".join(alone.iloc[0][shared])
            say(f"{path}: {len(alone)} scores have no partner and are left out, such as {example}.")
    return compare_pairs(
        pairs.assign(patient=_patients(pairs["case"], paths)), list(dict.fromkeys(varying[0] + varying[1]))
    )


def _patients(cases: pd.Series, paths: tuple[Path, Path]) -> pd.Series:
    """A results folder knows which cases are one patient's; otherwise each case is a patient."""
    for path in (path.parent / layout.CASES for path in paths):
        if path.is_file():
            known = read_table(path, ["case", "patient"])
            return cases.map(dict(zip(known["case"], known["patient"], strict=True))).fillna(cases)
    return cases
