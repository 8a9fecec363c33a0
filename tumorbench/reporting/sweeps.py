"""The effect of each arm along a sweep, with its interval."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tumorbench.evaluation.comparison import EVERYONE, compare_arms
from tumorbench.reporting.figures import Plot, colour
from tumorbench.reporting.score_tables import headline, headline_tests, interval, interval_note, over_regions
from tumorbench.reporting.stored import Results
from tumorbench.reporting.table import ABSENT, Table

MEAN = "Mean of the regions"
MAX_REGIONS = 3  # with panels of their own


def sweep_items(results: Results, cohort: str) -> Iterator[Table | Plot]:
    if not results.run["config"]["sweep"]:
        return
    dice = results.scores[
        (results.scores["cohort"] == cohort) & (results.scores["metric"] == results.metrics_in(cohort)[0])
    ]
    means = dice.groupby(["arm", "seed", "cohort", "case", "metric"], sort=False)["value"].mean().reset_index()
    overall = compare_arms(means.assign(region=MEAN), results.cases, results.references, ())
    by_region = headline_tests(results, cohort, EVERYONE)
    by_seed = 100 * means.groupby(["arm", "seed"], sort=False)["value"].mean()
    panels = {MEAN: overall} if over_regions(results, cohort) and len(overall) else {}
    yield _figure(results, cohort, by_seed, panels | dict(list(by_region.groupby("region", sort=False))))
    yield _table(results, cohort, by_seed, overall.set_index("arm"))


def _table(results: Results, cohort: str, by_seed: pd.Series, effects: pd.DataFrame) -> Table:
    rows, counts = [], results.case_means(cohort).count()
    for name in results.arms_in(cohort):
        arm, seeds, effect = results.run["arms"][name], by_seed[name], [ABSENT, ABSENT]
        if name in effects.index:
            difference, low, high = 100 * effects.loc[name, ["difference", "ci_low", "ci_high"]]
            effect = [f"{difference:+.2f}", interval(low, high)]
        spread = f"{seeds.std():.2f}" if len(seeds) > 1 else ABSENT
        rows.append(
            [
                arm["of"],
                *arm["point"].values(),
                str(counts[name]),
                str(len(seeds)),
                f"{seeds.mean():.2f}",
                spread,
                *effect,
            ]
        )
    axes = results.run["arms"][results.against]["point"]
    columns = ["Arm", *axes, "n", "Seeds", "Dice", "SD over seeds", "Difference", "95% interval"]
    notes = [f"Differences are from {_reference(results)}.", interval_note(results, cohort)]
    return Table(
        f"sweep-{cohort}",
        f"Mean {headline(results, cohort).label} (%){over_regions(results, cohort)}, {results.title(cohort)}",
        columns,
        rows,
        notes,
    )


def _reference(results: Results) -> str:
    arms = results.run["arms"]
    if len({arm["of"] for arm in arms.values()}) == 1 or not arms[results.against]["point"]:
        return results.against
    return f"{arms[results.against]['of']} at the same point"


def _figure(results: Results, cohort: str, by_seed: pd.Series, effects: dict[str, pd.DataFrame]) -> Plot:
    """A row for each point of the sweep."""
    arms = {name: results.run["arms"][name] for name in results.arms_in(cohort)}
    points = list(dict.fromkeys(", ".join(arm["point"].values()) for arm in arms.values()))
    kinds = list(dict.fromkeys(arm["of"] for arm in arms.values()))
    panels = dict(list(effects.items())[: 1 + MAX_REGIONS])
    figure = Figure(
        (4 + 1.9 * len(panels), min(1.5 + 0.2 * len(points) * (len(kinds) + 0.6), 40)), layout="constrained"
    )
    first, *others = np.atleast_1d(figure.subplots(1, 1 + len(panels), sharey=True))
    marks = {}
    for name, arm in arms.items():
        kind = kinds.index(arm["of"])
        height = points.index(", ".join(arm["point"].values())) + 0.7 * ((kind + 0.5) / len(kinds) - 0.5)
        first.plot(by_seed[name], [height] * len(by_seed[name]), "|", color=colour(kind), alpha=0.6)
        (marks[arm["of"]],) = first.plot(by_seed[name].mean(), height, "o", color=colour(kind), markersize=4)
        for axes, tests in zip(others, panels.values(), strict=True):
            for test in tests[tests["arm"] == name].itertuples():
                axes.plot([100 * test.ci_low, 100 * test.ci_high], [height] * 2, color=colour(kind), linewidth=1.4)
                axes.plot(100 * test.difference, height, "o", color=colour(kind), markersize=4)
    for axes, region in zip(others, panels, strict=True):
        axes.axvline(0, color="black", linewidth=0.7, zorder=0)
        axes.set(title=region, xlabel="Difference in Dice (points)")
    for axes in figure.axes:
        for row in range(1, len(points), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f0f3f6", zorder=-1)
    first.set_yticks(range(len(points)), points)
    first.set(
        title=MEAN if over_regions(results, cohort) else "",
        xlabel="Dice (%)",
        ylabel=", ".join(next(iter(arms.values()))["point"]),
        ylim=(len(points) - 0.5, -0.5),
    )
    figure.legend(marks.values(), marks.keys(), loc="outside upper center", ncols=min(len(marks), 6))
    caption = (
        f"Left: mean {headline(results, cohort).label}, {results.title(cohort)}, with a tick for each seed. "
        f"Right: the paired difference from {_reference(results)}, with its 95% interval. "
        f"{interval_note(results, cohort)}"
    )
    return Plot(f"sweep-effect-{cohort}", caption, figure, list(arms))
