"""How large a lesion is."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist


class Size(NamedTuple):
    volume_ml: float
    diameter_mm: float  # the longest, in any direction
    axial_mm: float  # the longest within a slice


def size_of(mask: np.ndarray, steps: np.ndarray) -> Size:
    """The columns of `steps` are a voxel's edges in mm. Diameters run between the centres of voxels' faces."""
    z, y = np.nonzero(mask.any(axis=2))
    if not z.size:
        return Size(0.0, 0.0, 0.0)
    # Only the ends of a row can lie on the hull.
    first, last = mask.argmax(axis=2)[z, y], mask.shape[2] - 1 - mask[..., ::-1].argmax(axis=2)[z, y]
    ends = np.concatenate([np.column_stack([z, y, first]), np.column_stack([z, y, last])])

    def longest(voxels: np.ndarray, edges: np.ndarray) -> float:
        half = np.eye(voxels.shape[1]) / 2
        faces = np.concatenate([voxels + offset for offset in (*half, *-half)])
        return float(pdist(faces[ConvexHull(faces).vertices] @ edges.T).max())

    axial = max(longest(ends[ends[:, 0] == index, 1:], steps[:, 1:]) for index in np.unique(z))
    return Size(float(np.count_nonzero(mask) * abs(np.linalg.det(steps)) / 1000), longest(ends, steps), axial)
