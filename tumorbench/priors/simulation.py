"""Boxes and clicks as a person might draw them, from the reference."""

import zlib
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from tumorbench.data.prompts import Prompt, Voxel
from tumorbench.imaging.volume import Box, bounding_box, box_shape, grown, lying_in, overlap
from tumorbench.priors.prompting import Prompting

GAP_MM = 4  # pieces with no more than this between them, along each axis, are one lesion
INSIDE_MM, OUTSIDE_MM = 2, 4  # how far a click keeps from the contour, where there is room
_BOX, _COUNT, _FOREGROUND, _BACKGROUND = range(4)


def simulate_prompts(
    target: np.ndarray, spacing: Sequence[float], settings: Prompting, case_id: str, seed: int
) -> list[Prompt]:
    """One prompt for each lesion, the largest first. `seed` moves the clicks and nothing else."""
    target, prompts = target.astype(bool, copy=False), []
    for number, tight in enumerate(lesion_boxes(target, spacing)):
        address = [zlib.crc32(case_id.encode()), number]
        shares = np.random.default_rng([*address, _BOX]).uniform(*settings.padding, (3, 2))
        margins = np.maximum(np.rint(shares * np.array(box_shape(tight))[:, None]), shares > 0).astype(int).tolist()
        box = tuple(
            slice(max(side.start - before, 0), min(side.stop + after, size))
            for side, (before, after), size in zip(tight, margins, target.shape, strict=True)
        )
        if settings.clicks is None:
            prompts.append(Prompt(box))
            continue
        fewest, most = settings.clicks
        counts = fewest + (np.random.default_rng([*address, _COUNT]).random(2) * (most - fewest + 1)).astype(int)
        inside = _clear_of_contour(target[tight], spacing, INSIDE_MM, beyond=False) + [s.start for s in tight]
        outside = _clear_of_contour(~target[box], spacing, OUTSIDE_MM, beyond=True) + [s.start for s in box]
        foreground = _scatter(inside, spacing, counts[0], np.random.default_rng([*address, _FOREGROUND, seed]))
        background = _scatter(outside, spacing, counts[1], np.random.default_rng([*address, _BACKGROUND, seed]))
        prompts.append(Prompt(box, foreground, background))
    return prompts


def lesion_boxes(target: np.ndarray, spacing: Sequence[float]) -> list[Box]:
    """The tight box of each lesion, the largest first. A piece that lies within a lesion's box is part of it."""
    if not target.any():
        return []
    reach = [int(GAP_MM / step) + 1 for step in spacing]
    around = grown(bounding_box(target), reach, target.shape)
    groups, _ = ndimage.label(ndimage.maximum_filter(target[around], reach), np.ones((3, 3, 3)))
    found = [lying_in(box, around) for box in ndimage.find_objects(groups * target[around])]
    boxes: list[Box] = []
    for box in sorted(found, key=lambda box: -np.prod(box_shape(box))):
        if all(overlap(box, larger) != box for larger in boxes):
            boxes.append(box)
    return boxes


def _clear_of_contour(mask: np.ndarray, spacing: Sequence[float], margin: float, beyond: bool) -> np.ndarray:
    """The indices of the mask's voxels that lie `margin` deep, or half as deep as its deepest if that is less."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1, constant_values=beyond), spacing)[1:-1, 1:-1, 1:-1]
    return np.argwhere(mask & (depth >= min(margin, depth.max() / 2)))


def _scatter(
    voxels: np.ndarray, spacing: Sequence[float], count: int, random: np.random.Generator
) -> tuple[Voxel, ...]:
    """People spread their clicks: each is drawn with odds that rise with its squared distance from the others."""
    places, clicks = voxels * np.asarray(spacing), []
    nearest = np.full(len(voxels), np.inf)
    for number in range(min(count, len(voxels))):
        chosen = random.choice(len(voxels), p=nearest / nearest.sum() if number else None)
        nearest = np.minimum(nearest, np.square(places - places[chosen]).sum(axis=1))
        clicks.append(tuple(voxels[chosen].tolist()))
    return tuple(clicks)
