"""A case's quality-control picture."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from scipy import ndimage

from tumorbench.engine.files import atomic
from tumorbench.intake.pipeline import Prepared
from tumorbench.intake.spaces import part_of, warp

BRAIN, LABELS, EDGES = "#D55E00", "#56B4E9", "#F0E442"
SIDES = ("R", "L"), ("R", "L"), ("A", "P")


def draw(path: Path, case: str, made: Prepared) -> None:
    """Three planes of the reference as it came, under the brain mask; then of each result, under the same edges."""
    reference = next(iter(made.originals))
    marked = next(m for m in (made.labels, made.brain, made.images[reference] != 0) if m is not None and m.any())
    centre = np.rint(ndimage.center_of_mass(marked > 0)).astype(int)
    with style.context("default"):
        figure = Figure((2.6 * (len(made.images) + 1) + 1, 8.4), facecolor="black", layout="constrained")
        for axis, row in enumerate(figure.subplots(3, len(made.images) + 1)):
            box = tuple(
                slice(centre[a], centre[a] + 1) if a == axis else slice(0, n) for a, n in enumerate(made.grid.shape)
            )
            head = warp(made.originals[reference], part_of(made.grid, box), made.transforms[reference])
            planes = {f"{reference} as it came": head} | {name: image[box] for name, image in made.images.items()}
            guide = ndimage.gaussian_filter(planes[reference].squeeze(axis), 1)
            for number, (axes, (title, plane)) in enumerate(zip(row, planes.items(), strict=True)):
                top = np.percentile(plane[plane != 0], 99.5) if plane.any() else 1
                axes.imshow(plane.squeeze(axis), "gray", vmax=top, origin="lower" if axis else "upper")
                outlines = [(made.labels, LABELS), (None if number else made.brain, BRAIN)]
                for mask, colour in outlines:
                    if mask is not None and mask[box].any():
                        axes.contour(mask[box].squeeze(axis) > 0, [0.5], colors=colour, linewidths=0.8)
                if number and title != reference and guide.max() > 0:
                    axes.contour(
                        guide, [0.6 * np.median(guide[guide > 0.1 * guide.max()])], colors=EDGES, linewidths=0.4
                    )
                for side, letter in enumerate(SIDES[axis]):
                    axes.text(0.02 + 0.92 * side, 0.5, letter, color="white", transform=axes.transAxes)
                axes.set_title("" if axis else title, color="white")
                axes.set_axis_off()
        legend = f"{case}. Red: brain mask. Blue: labels. Yellow: edges of the {reference}."
        lines = [legend, *(f"Check: {text}" for text in made.warnings)]
        width = int(11 * figure.get_figwidth())
        figure.suptitle("\n".join(textwrap.fill(line, width) for line in lines), color="white", fontsize=10)
        with atomic(path) as scratch:
            figure.savefig(scratch, dpi=100)
