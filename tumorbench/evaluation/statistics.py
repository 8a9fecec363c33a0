"""Paired tests on scores."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

MIN_PAIRS = 6  # with fewer, no outcome of an exact two-sided test reaches p < 0.05
BOOTSTRAP_SAMPLES = 10_000
COLUMNS = ["region", "metric", "n", "difference", "ci_low", "ci_high", "z", "p", "p_adjusted"]


def wilcoxon(differences: np.ndarray) -> tuple[float, float]:
    """Z and two-sided p as SPSS gives them: zeros dropped, ties corrected for, no continuity correction."""
    rounded = np.round(differences, 10)  # float noise would break ties
    if not rounded.any():
        return 0.0, 1.0
    result = stats.wilcoxon(rounded, zero_method="wilcox", correction=False, method="asymptotic")
    return -abs(float(result.zstatistic)), float(result.pvalue)


def mean_interval(differences: np.ndarray) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of the mean, the same on every run."""
    random = np.random.default_rng(0)
    draws = random.integers(len(differences), size=(BOOTSTRAP_SAMPLES, len(differences)), dtype=np.int32)
    low, high = np.percentile(differences[draws].mean(axis=1), [2.5, 97.5])
    return float(low), float(high)


def holm(p_values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Holm's adjustment. A missing p stays missing and does not count towards the family."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return p


def compare_pairs(pairs: pd.DataFrame, within: Sequence[str] = ()) -> pd.DataFrame:
    """Test the `difference` column for each region and metric, and each value of the columns `within`.

    The patient is the unit: one's scans are averaged first. Holm's family is all rows of a metric.
    """
    keys = [*within, "region", "metric"]
    rows = []
    for values, group in pairs.groupby(keys, sort=False):
        differences = group.groupby("patient")["difference"].mean().to_numpy()
        enough = len(differences) >= MIN_PAIRS
        tested = (*mean_interval(differences), *wilcoxon(differences)) if enough else (math.nan,) * 4
        rows.append((*values, len(differences), differences.mean(), *tested, math.nan))
    table = pd.DataFrame(rows, columns=[*within, *COLUMNS])
    table["p_adjusted"] = table.groupby("metric")["p"].transform(holm)
    return table
