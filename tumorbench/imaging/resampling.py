"""Resampling between grids that cover the same box.

Every kernel here is separable, so each axis is one matrix product. That equals SciPy's zoom,
which nnU-Net uses, at a fraction of its time.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy import ndimage

Kernel = Literal["nearest", "linear", "cubic", "area"]

ANISOTROPY = 3


def resampled_shape(shape: Sequence[int], spacing: Sequence[float], target: Sequence[float]) -> tuple[int, ...]:
    return tuple(max(1, round(old / new * size)) for size, old, new in zip(shape, spacing, target, strict=True))


def kernels_by_axis(kernel: Kernel, spacing: Sequence[float], target: Sequence[float]) -> list[Kernel]:
    """Thick slices are copied, not interpolated: there is too little between them to estimate."""
    kernels = [kernel] * len(spacing)
    for sizes in (spacing, target):
        if max(sizes) / min(sizes) > ANISOTROPY:
            if list(sizes).count(max(sizes)) == 1:
                kernels[int(np.argmax(sizes))] = "nearest"
            break
    return kernels


@lru_cache(maxsize=256)
def _weights(old: int, new: int, kernel: Kernel) -> np.ndarray:
    if kernel == "area":
        edges = np.linspace(0, old, new + 1)[:, None]
        covered = np.clip(edges - np.arange(old), 0, 1)
        return (np.diff(covered, axis=0) * new / old).astype(np.float32)
    order = {"nearest": 0, "linear": 1, "cubic": 3}[kernel]
    weights = ndimage.zoom(np.eye(old), (new / old, 1), order=order, mode="nearest", grid_mode=True)
    weights[np.abs(weights) < 1e-9] = 0  # denormal tails of the spline would slow the product
    return weights.astype(np.float32)


def resample(array: np.ndarray, shape: Sequence[int], kernels: Sequence[Kernel]) -> np.ndarray:
    """Resample a 3D array to float32, within its own range of values."""
    result = source = array.astype(np.float32, copy=False)
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        if old != new:
            weights = _weights(old, new, kernels[axis])
            if axis == 0:
                result = (weights @ result.reshape(old, -1)).reshape(new, *result.shape[1:])
            else:
                result = weights @ result if axis == 1 else result @ weights.T
    if result is not source and "cubic" in kernels:
        np.clip(result, source.min(), source.max(), out=result)
    return result


def resample_labels(labels: np.ndarray, shape: Sequence[int], kernels: Sequence[Kernel]) -> np.ndarray:
    """Each voxel takes the label whose resampled indicator is largest."""
    if labels.shape == tuple(shape):
        return labels
    result = np.zeros(shape, labels.dtype)
    best = np.zeros(shape, np.float32)
    for value in np.unique(labels):
        share = resample(labels == value, shape, kernels)
        result[share > best] = value
        np.maximum(best, share, out=best)
    return result
