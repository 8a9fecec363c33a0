"""The intensities and first-order texture of a voxel's 3 x 3 x 3 neighbourhood."""

import numba
import numpy as np

BINS, BINS_PER_UNIT = 64, 2  # of the histogram whose entropy is taken, centred on 0


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")
def texture(image: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """For each flat index, off the image's edge: 27 intensities, mean, variance, skewness, kurtosis and entropy."""
    _, height, width = image.shape
    flat, rows = image.reshape(-1), np.empty((len(voxels), 32), np.float32)
    offsets = np.array([(z * height + y) * width + x for z in (-1, 0, 1) for y in (-1, 0, 1) for x in (-1, 0, 1)])
    counts, bins = np.zeros(BINS, np.uint8), np.empty(27, np.uint8)
    shares = np.arange(28) / 27
    gains = np.diff(-shares * np.log2(np.maximum(shares, 1e-9)))  # in entropy, as a bin's count goes up by one
    for number, voxel in enumerate(voxels):
        row = rows[number]
        mean = second = third = fourth = entropy = 0.0
        for place in range(27):
            row[place] = flat[np.uint64(voxel + offsets[place])]
            mean += row[place]
        mean /= 27
        for place in range(27):
            off = row[place] - mean
            second, third, fourth = second + off * off, third + off * off * off, fourth + off * off * off * off
            bins[place] = min(max(row[place] * np.float64(BINS_PER_UNIT) + BINS // 2, 0), BINS - 1)
        for place in range(27):
            entropy += gains[counts[bins[place]]]
            counts[bins[place]] += 1
        counts[:] = 0
        variance = second / 27
        row[27], row[28], row[31] = mean, variance, entropy
        row[29] = third / 27 / (variance * np.sqrt(variance)) if variance > 1e-10 else 0
        row[30] = fourth / 27 / (variance * variance) if variance > 1e-10 else 0
    return rows
