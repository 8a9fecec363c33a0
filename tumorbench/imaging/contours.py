"""From a slice's mask to polygons and back. A point is (x, y) in pixels, and a pixel's centre is a whole number."""

from collections.abc import Iterable

import contourpy
import numpy as np


def trace(mask: np.ndarray) -> list[np.ndarray]:
    """One polygon for each part, halfway between the pixels inside and outside.

    A channel of no width joins each hole to its part's outline, so that a reader needs no rule for nested polygons.
    """
    tracer = contourpy.contour_generator(z=np.pad(mask, 1).astype(float), fill_type="OuterOffset")
    polygons = []
    for points, offsets in zip(*tracer.filled(0.5, 2), strict=True):
        outline, *holes = (ring[:-1] - 1 for ring in np.split(np.asarray(points), np.asarray(offsets)[1:-1]))
        for hole in sorted(holes, key=lambda ring: ring[:, 0].min()):
            hole = np.roll(hole, -hole[:, 0].argmin(), axis=0)
            # To the left lie only the outline and the holes that are part of it by now.
            at = np.where(outline[:, 0] < hole[0, 0], np.linalg.norm(outline - hole[0], axis=1), np.inf).argmin()
            outline = np.concatenate([outline[: at + 1], hole, hole[:1], outline[at:]])
        polygons.append(outline)
    return polygons


def fill(polygons: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of outlines, so a polygon within another is a hole."""
    crossings = np.zeros((shape[0], shape[1] + 1), np.uint8)
    for polygon in polygons:
        edges = np.stack([polygon, np.roll(polygon, 1, axis=0)])
        # Each edge runs downwards, so that both sides of a channel round alike and cancel.
        top, bottom = np.where((edges[0, :, 1] > edges[1, :, 1])[:, None], edges[::-1], edges)
        rows = np.arange(shape[0])[:, None]
        y, edge = np.nonzero((top[:, 1] <= rows) & (rows < bottom[:, 1]))
        run, rise = (bottom - top)[edge].T
        x = top[edge, 0] + (y - top[edge, 1]) * run / rise
        np.bitwise_xor.at(crossings, (y, np.ceil(x).clip(0, shape[1]).astype(int)), 1)
    return np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1].astype(bool)
