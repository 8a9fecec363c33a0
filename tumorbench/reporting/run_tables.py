"""Tables about the run itself: training, tissue maps, settings and departures from a paper."""

from collections.abc import Iterator

import numpy as np

from tumorbench.evaluation.convergence import PATIENCE, convergence
from tumorbench.reporting.stored import Results
from tumorbench.reporting.table import ABSENT, Table


def training_tables(results: Results) -> Iterator[Table]:
    validated = results.curves.dropna(subset="validation_loss")
    if len(validated):
        rows = []
        for arm, curves in validated.groupby("arm", sort=False):
            best, stops = zip(
                *(convergence(list(fold["validation_loss"])) for _, fold in curves.groupby("fold")),
                strict=True,
            )
            stopped = [stop for stop in stops if stop is not None]
            mean = f"{np.mean(stopped):.0f}" if len(stopped) == len(stops) else "not reached"
            by_fold = [", ".join(str(epoch or ABSENT) for epoch in epochs) for epochs in (best, stops)]
            rows.append([arm, str(curves["epoch"].max()), *by_fold, mean])
        note = (
            f"Training would have stopped once the validation loss had not improved for {PATIENCE} epochs; "
            f"a dash marks a fold that ended before that. An epoch here is {validated['step'].min()} steps."
        )
        columns = ["Arm", "Epochs run", "Best epoch by fold", "Stopping epoch by fold", "Stopping epoch"]
        yield Table("convergence", "Convergence", columns, rows, [note])
    if len(differing := 100 * results.agreement["differing"]):
        rows = [
            ["Cases", str(len(differing))],
            ["Cases with under 10% of voxels differing (%)", f"{100 * (differing < 10).mean():.0f}"],
            ["Voxels differing, median (%)", f"{differing.median():.2f}"],
            ["Voxels differing, maximum (%)", f"{differing.max():.2f}"],
        ]
        title = "Agreement between tissue masks from raw and from z-scored T1"
        yield Table("tissue-agreement", title, ["Measure", "Value"], rows, ["Voxels are those of the brain."])


def setting_tables(results: Results) -> Iterator[Table]:
    if (paper := results.paper) is not None:
        notes = ["The paper's sizes are what its settings give on this run's data.", *paper.departures]
        yield Table(
            "departures",
            "Departures from the paper",
            ["Setting", "Paper", "This run"],
            results.run["departures"],
            notes,
        )
    summaries = results.run["summaries"]
    names = dict.fromkeys(name for summary in summaries.values() for name in summary)
    rows = [[name, *(summary.get(name, ABSENT) for summary in summaries.values())] for name in names]
    yield Table("settings", "Settings of each arm", ["Setting", *summaries], rows)
