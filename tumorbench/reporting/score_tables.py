"""Tables of one cohort's scores."""

import math
from collections.abc import Iterator

import pandas as pd

from tumorbench.evaluation.comparison import EVERYONE
from tumorbench.evaluation.metrics import PROTOCOL
from tumorbench.evaluation.statistics import MIN_PAIRS
from tumorbench.reporting.stored import Results, cohort_title
from tumorbench.reporting.table import ABSENT, Table

GAIN = 0.05
LABELS = {"dice": "Dice", "hd95": "HD95", "precision": "Precision", "recall": "Recall"}


def scale(metric: str) -> int:
    """Shares are shown in percent."""
    return 1 if metric == "hd95" else 100


def p_value(p: float) -> str:
    return ABSENT if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def score_tables(results: Results, cohort: str) -> Iterator[Table]:
    yield mean_dice(results, cohort)
    yield medians(results, cohort)
    if len(results.arms) > 1:
        yield p_values(results, cohort)
        yield differences(results, cohort)
        yield gains(results, cohort)
    yield other_metrics(results, cohort)


def _means(results: Results, cohort: str, metric: str) -> pd.DataFrame:
    return results.of(cohort, metric).pivot_table("value", "arm", "region").loc[results.arms, results.regions] * scale(
        metric
    )


def _counts(results: Results, cohort: str) -> pd.Series:
    return results.case_means(cohort, "dice").count()


def mean_dice(results: Results, cohort: str) -> Table:
    counts = _counts(results, cohort)
    rows = [
        [arm, str(counts[arm]), *(f"{value:.2f}" for value in (*means, means.mean()))]
        for arm, means in _means(results, cohort, "dice").iterrows()
    ]
    source = "the one fold that did not train on it" if cohort == "cv" else "the ensemble of all folds"
    title = f"Mean Dice (%) by region, {cohort_title(cohort)}"
    return Table(
        f"mean-dice-{cohort}",
        title,
        ["Arm", "n", *results.regions, "Mean"],
        rows,
        [f"Each case is predicted by {source}."],
    )


def other_metrics(results: Results, cohort: str) -> Table:
    means = {metric: _means(results, cohort, metric) for metric in LABELS if metric != "dice"}
    columns = [f"{LABELS[metric]} {region}" for metric in means for region in results.regions]
    counts = _counts(results, cohort)
    rows = [
        [arm, str(counts[arm]), *(f"{v:.2f}" for table in means.values() for v in table.loc[arm])]
        for arm in results.arms
    ]
    title = f"Mean HD95 (mm), precision and recall (%), {cohort_title(cohort)}"
    return Table(f"other-metrics-{cohort}", title, ["Arm", "n", *columns], rows, [PROTOCOL])


def _in_group(name: str, group: str) -> str:
    return name if group == EVERYONE else f"{name} ({group})"


def medians(results: Results, cohort: str) -> Table:
    means = [results.case_means(cohort, metric) * scale(metric) for metric in ("dice", "hd95")]
    rows = [
        [_in_group(arm, group), str(len(cases))]
        + [f"{v.median():.2f} [{v.min():.2f}, {v.max():.2f}]" for v in (table.loc[cases, arm] for table in means)]
        for group, cases in results.groups(cohort).items()
        for arm in results.arms
    ]
    title = f"Median [min, max] of each case's mean over the regions, {cohort_title(cohort)}"
    return Table(f"medians-{cohort}", title, ["Arm", "n", "Dice", "HD95"], rows, ["Dice in %, HD95 in mm.", PROTOCOL])


def _dice_tests(results: Results, cohort: str) -> pd.DataFrame:
    tests = results.comparisons
    return tests[(tests["cohort"] == cohort) & (tests["metric"] == "dice")]


def p_values(results: Results, cohort: str) -> Table:
    rows = [
        [
            _in_group(f"{results.against} - {arm}", group),
            str(tests["n"].iloc[0]),
            *map(p_value, tests.set_index("region")["p"][results.regions]),
        ]
        for (group, arm), tests in _dice_tests(results, cohort).groupby(["group", "arm"], sort=False)
    ]
    note = (
        "Two-sided Wilcoxon signed-rank test as SPSS computes it, not adjusted for multiple tests. "
        f"n counts patients; a group under {MIN_PAIRS} gets no p. A large p does not show that two arms are equal."
    )
    return Table(
        f"p-values-{cohort}",
        f"p-values for Dice, {cohort_title(cohort)}",
        ["Test", "n", *results.regions],
        rows,
        [note],
    )


def differences(results: Results, cohort: str) -> Table:
    tests = _dice_tests(results, cohort)
    rows = [
        [
            f"{test.arm} - {results.against}",
            test.region,
            str(test.n),
            f"{100 * test.difference:+.2f}",
            ABSENT if math.isnan(test.p) else f"[{100 * test.ci_low:.2f}, {100 * test.ci_high:.2f}]",
            p_value(test.p_adjusted),
        ]
        for test in tests[tests["group"] == EVERYONE].itertuples()
    ]
    note = (
        "Bootstrap over patients. Holm's adjustment covers the rows of this table. Each arm was trained "
        "with one seed, so the intervals leave out the variation between training runs."
    )
    title = f"Mean paired difference in Dice (points), {cohort_title(cohort)}"
    return Table(
        f"differences-{cohort}",
        title,
        ["Test", "Region", "n", "Difference", "95% interval", "Adjusted p"],
        rows,
        [note],
    )


def gains(results: Results, cohort: str) -> Table:
    dice = results.of(cohort, "dice").pivot_table("value", ["arm", "case"], "region")[results.regions]
    group_of = {case: group for group, cases in results.groups(cohort).items() for case in cases}
    rows, notes = [], []
    for arm in (arm for arm in results.arms if arm != results.against):
        change = dice.loc[arm] - dice.loc[results.against]
        mean = change.mean(axis=1).round(10).sort_values(ascending=False, kind="stable")
        for case, gain in mean[mean >= GAIN].items():
            rows.append([arm, case, group_of[case], *(f"{100 * value:+.1f}" for value in (*change.loc[case], gain))])
        notes.append(
            f"{arm}: {(mean >= GAIN).sum()} of {len(mean)} cases gain that much; {(mean <= -GAIN).sum()} lose that."
        )
    title = (
        f"Cases whose mean Dice gains {100 * GAIN:.0f} points or more over {results.against}, {cohort_title(cohort)}"
    )
    return Table(f"gains-{cohort}", title, ["Arm", "Case", "Group", *results.regions, "Mean"], rows, notes)
