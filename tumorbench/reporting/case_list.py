"""The page's list of cases: sortable, each with its outlines and a warning where the folds disagree."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor
from scipy import ndimage

from tumorbench.data.case import LOW_AGREEMENT
from tumorbench.reporting.figures import region_colours
from tumorbench.reporting.marks import marked
from tumorbench.reporting.score_tables import headline, number, over_regions
from tumorbench.reporting.stored import CASES, MAX_PICTURED, Results, Slices, View
from tumorbench.reporting.table import Table

HEIGHT = 130
GREYS = 64
RED = "#e61a33"


@dataclass(frozen=True)
class CaseList:
    table: Table
    pictures: Sequence[str | None]  # a PNG for each row, in base 64
    legend: dict[str, str]


def case_list(results: Results, cohort: str, slices: Slices) -> Iterator[CaseList]:
    means, agreement = 100 * results.shown_means(cohort), results.fold_agreement(cohort).filter(items=results.shown)
    if means.empty:
        return
    lowest, rows = agreement.min(axis=1).reindex(means.index), []
    for case, values in means.iterrows():
        folds = [number(100 * lowest[case], ".0f"), "folds disagree" * bool(lowest[case] < LOW_AGREEMENT)]
        rows.append([case, *(number(value, ".1f") for value in values), *folds * (not agreement.empty)])
    columns = ["Case", *means.columns, *["Fold agreement", "Warning"] * (not agreement.empty)]
    note = (
        f"Mean {headline(results, cohort).label} (%){over_regions(results, cohort)}. Click a heading to sort. "
        "Pictures show the reference, then each arm, then in red where folds disagree; "
        f"the worst {MAX_PICTURED} cases have them."
    )
    views, colours = [slices.get((CASES, cohort, case)) for case in means.index], region_colours(results)
    title = f"All {len(rows)} cases, {results.title(cohort)}"
    yield CaseList(
        marked(Table(f"cases-{cohort}", title, columns, rows, [note], folded=True), results),
        [_picture(view, list(means.columns), colours) if view else None for view in views],
        dict(zip(results.regions, colours, strict=True)),
    )


def doubtful_cases(results: Results) -> Iterator[Table]:
    """In every cohort, since a case without labels has no other sign of failure."""
    rows = [
        [case, cohort, arm, number(100 * value, ".0f")]
        for cohort in results.case_values["cohort"].unique()
        for (case, arm), value in results.fold_agreement(cohort)
        .filter(items=results.shown)
        .stack()
        .sort_values()
        .items()
        if value < LOW_AGREEMENT
    ]
    if rows:
        note = f"The Dice between two folds' masks, averaged over the regions, is under {100 * LOW_AGREEMENT:.0f}%."
        yield Table(
            "doubtful-cases",
            "Cases on which the folds disagree",
            ["Case", "Cohort", "Arm", "Agreement (%)"],
            rows,
            [note],
        )


def _picture(view: View, arms: Sequence[str], colours: Sequence[str]) -> str:
    height, width = view["image"].shape
    shown = HEIGHT, int(np.clip(HEIGHT * width / height / float(view["aspect"]), 8, 2 * HEIGHT))
    pixels = np.ix_(*((np.arange(new) * old) // new for new, old in zip(shown, (height, width), strict=True)))
    grey, panels = view["image"][pixels] // (256 // GREYS), []
    for masks in (view["reference"], *(view.get(f"arm/{arm}", ()) for arm in arms)):
        panels.append(grey.copy())
        for index, mask in enumerate(masks):
            panels[-1][mask[pixels] & ~ndimage.binary_erosion(mask[pixels])] = GREYS + 1 + index
    if "doubt" in view:
        panels.append(np.where(view["doubt"][pixels] >= 50, np.uint8(GREYS), grey))
    image = Image.fromarray(np.hstack(panels))
    named = [part for colour in (RED, *colours) for part in ImageColor.getrgb(colour)]
    image.putpalette([*np.repeat(np.linspace(0, 255, GREYS).astype(int), 3).tolist(), *named])
    image.save(content := io.BytesIO(), "PNG")
    return base64.b64encode(content.getvalue()).decode()
