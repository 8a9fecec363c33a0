"""What a person draws on a scan: a box around each lesion, and clicks."""

from dataclasses import dataclass

from tumorbench.imaging.volume import Box

Voxel = tuple[int, ...]  # (z, y, x) on the scan's grid


@dataclass(frozen=True)
class Prompt:
    """One lesion. The box lies inside the grid and is not empty, and the clicks lie inside the box."""

    box: Box
    foreground: tuple[Voxel, ...] = ()
    background: tuple[Voxel, ...] = ()
