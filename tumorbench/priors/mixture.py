"""Three Gaussian intensity classes with equal prior weights, which is what an HMRF is without its field."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tumorbench.errors import InputError

CLASSES = 3
HISTOGRAM_BINS = 2048
THRESHOLD_BINS = 256
MIXTURE_ITERATIONS = 15  # FAST's -W
# In log units, so 1% of the intensity. Keeps a class from shrinking onto one value of a noise-free image.
SMALLEST_DEVIATION = 0.01
SMALLEST_SHARE = 0.001


def too_few_tissues(cause: str) -> InputError:
    return InputError(
        f"The T1 image cannot be split into CSF, grey matter and white matter: {cause}. "
        "Check that it is a skull-stripped T1 scan, not a mask or a label map, and that the brain mask "
        "covers the whole brain."
    )


def require_three_classes(sizes: np.ndarray) -> None:
    if not np.all(sizes > SMALLEST_SHARE * sizes.sum()):
        raise too_few_tissues(f"one of the three classes holds under {SMALLEST_SHARE:.1%} of the brain")


@dataclass(frozen=True)
class Mixture:
    """The mean and variance of each class's log intensity."""

    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def from_moments(cls, sizes: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> Self:
        require_three_classes(sizes)
        means = sums / sizes
        return cls(means, np.maximum(squares / sizes - means**2, SMALLEST_DEVIATION**2))

    @classmethod
    def from_memberships(cls, values: np.ndarray, memberships: np.ndarray) -> Self:
        """The M step, from the weight (class, value) of each value in each class."""
        weighted = memberships * values
        return cls.from_moments(memberships.sum(1), weighted.sum(1), (weighted * values).sum(1))

    def log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        means, variances = self.means[:, None], self.variances[:, None]
        result: np.ndarray = -0.5 * ((values - means) ** 2 / variances + np.log(variances))
        return result

    def posteriors(self, values: np.ndarray) -> np.ndarray:
        scores = self.log_likelihoods(values)
        odds: np.ndarray = np.exp(scores - scores.max(0))
        odds /= odds.sum(0)
        return odds


def quantise(values: np.ndarray, count: int = HISTOGRAM_BINS) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced levels over the values' range, and the index of each value's nearest level."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        raise too_few_tissues("it is constant inside the brain")
    nearest = np.rint((values - low) * ((count - 1) / (high - low))).astype(np.uint16)
    return np.linspace(low, high, count), nearest


def fit_mixture(levels: np.ndarray, counts: np.ndarray) -> Mixture:
    """Fit a histogram of log intensities by EM, starting from Otsu's thresholds."""
    start = _otsu_classes(np.exp(levels), counts)
    mixture = Mixture.from_memberships(levels, (start == np.arange(CLASSES)[:, None]) * counts)
    for _ in range(MIXTURE_ITERATIONS):
        mixture = Mixture.from_memberships(levels, mixture.posteriors(levels) * counts)
    return mixture


def _otsu_classes(intensities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The class of each level under the two thresholds that maximise the variance between classes."""
    # Vessels and fat would otherwise get a class of their own.
    ceiling = intensities[np.searchsorted(np.cumsum(counts), 0.99 * counts.sum())]
    levels, nearest = quantise(np.minimum(intensities, ceiling), THRESHOLD_BINS)
    histogram = np.bincount(nearest, counts, THRESHOLD_BINS)
    size, mass = np.cumsum(histogram), np.cumsum(histogram * levels)
    lower, upper = np.triu_indices(THRESHOLD_BINS, 1)
    sizes = np.stack([size[lower], size[upper] - size[lower], size[-1] - size[upper]])
    masses = np.stack([mass[lower], mass[upper] - mass[lower], mass[-1] - mass[upper]])
    best = np.argmax((masses**2 / np.maximum(sizes, 1)).sum(0))
    return np.searchsorted([lower[best], upper[best]], nearest)
