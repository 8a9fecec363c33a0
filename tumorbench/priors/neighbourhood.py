"""The brain's voxels as a flat list, with the 18 neighbours that the Markov fields couple."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Neighbourhood:
    """Positions in a flattened volume with a margin of one voxel, so that kernels need no bounds checks."""

    size: int
    voxels: np.ndarray  # in the order of image[brain]
    offsets: np.ndarray  # from a voxel to those that share a face or an edge with it
    weights: np.ndarray  # 1 / distance in mm

    @classmethod
    def of(cls, brain: np.ndarray, spacing: np.ndarray) -> Self:
        padded = np.pad(brain, 1)
        steps = np.array([step for step in product((-1, 0, 1), repeat=3) if 1 <= np.count_nonzero(step) <= 2])
        offsets = steps @ np.array([padded.shape[1] * padded.shape[2], padded.shape[2], 1])
        weights = 1 / np.linalg.norm(steps * spacing, axis=1)
        return cls(padded.size, np.flatnonzero(padded), offsets, weights.astype(np.float32))
