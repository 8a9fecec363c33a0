"""Pairing the scores of two arms, or of two files."""

from collections.abc import Sequence

import pandas as pd

from tumorbench.evaluation.statistics import COLUMNS, compare_pairs

EVERYONE = "all"
SCORE_KEYS = ["case", "region", "metric"]


def pair_scores(first: pd.DataFrame, second: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """The rows that both have, with `difference` = first - second."""
    pairs = first.merge(second, on=list(keys), suffixes=("", "_second"))
    return pairs.assign(difference=pairs["value"] - pairs["value_second"])


def compare_arms(scores: pd.DataFrame, cases: pd.DataFrame, against: str, by: Sequence[str]) -> pd.DataFrame:
    """Each arm minus `against`, in each cohort, overall and for each value of the metadata in `by`."""
    others, baseline = scores[scores["arm"] != against], scores[scores["arm"] == against]
    pairs = pair_scores(others, baseline, ["cohort", *SCORE_KEYS]).merge(cases, on=["cohort", "case"])
    tables = [
        compare_pairs(members, ["arm"]).assign(cohort=cohort, group=group, against=against)
        for cohort, rows in pairs.groupby("cohort", sort=False)
        for group, members in groups(rows, by)
    ]
    columns = ["cohort", "group", "arm", "against", *COLUMNS]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)


def groups(rows: pd.DataFrame, by: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """All rows, then those of each metadata value. Cases without the metadata form a group of their own."""
    found = [(EVERYONE, rows)]
    for column in by:
        if column in rows and (rows[column] != "").any():
            prefix = f"{column} " if len(by) > 1 else ""
            found += [(f"{prefix}{value or 'unknown'}", members) for value, members in rows.groupby(column)]
    return found
