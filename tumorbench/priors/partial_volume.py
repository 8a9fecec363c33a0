"""Tissue fractions: decide which tissues each voxel mixes, then in what proportion.

A voxel with the fraction f of one tissue and 1 - f of another is Gaussian, with the mean and variance of that
weighted sum of the two (Santago and Gage 1993). A Markov field over the kinds of voxel favours neighbours
that have a tissue in common (Shattuck et al. 2001).
"""

import numba
import numpy as np
from scipy.special import logsumexp

from tumorbench.priors.mixture import CLASSES, SMALLEST_DEVIATION, quantise
from tumorbench.priors.neighbourhood import Neighbourhood

# The kinds of voxel, by the tissues in them: three pure, three mixed.
KINDS = ((0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (0, 2))
FRACTION_STEPS = 100
SMOOTHNESS = 0.3  # FAST's -R
LEVELS = 512


def estimate_fractions(intensities: np.ndarray, classes: np.ndarray, grid: Neighbourhood) -> np.ndarray:
    """The fractions (tissue, voxel), from corrected linear intensities and hard classes 0, 1, 2."""
    sizes = np.bincount(classes)
    means = np.bincount(classes, intensities) / sizes
    variances = np.bincount(classes, (intensities - means[classes]) ** 2) / sizes
    variances = np.maximum(variances, (SMALLEST_DEVIATION * means[-1]) ** 2)
    # Far above white matter the widest Gaussian would win, and vessels would become CSF.
    ceiling = np.float32(means[-1] + 2 * np.sqrt(variances[-1]))
    levels, nearest = quantise(np.minimum(intensities, ceiling), LEVELS)
    scores, fractions = _tabulate(levels, means, variances)

    kinds = np.full(grid.size, len(KINDS), np.uint8)
    kinds[grid.voxels] = scores.argmax(1).astype(np.uint8)[nearest]
    affinities = SMOOTHNESS * _affinities()
    _update_kinds(kinds, nearest, scores, affinities, grid.voxels, grid.offsets, grid.weights)
    entries: np.ndarray = nearest * np.intp(len(KINDS)) + kinds[grid.voxels]
    return fractions.reshape(CLASSES, -1).take(entries, axis=1)


def _tabulate(levels: np.ndarray, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log likelihoods (level, kind) and the likeliest fractions (tissue, level, kind)."""
    scores = np.empty((len(levels), len(KINDS)))
    fractions = np.empty((CLASSES, *scores.shape), np.float32)
    pure = np.eye(CLASSES)
    for kind, (first, second) in enumerate(KINDS):
        blends = np.linspace(pure[first], pure[second], 1 if first == second else FRACTION_STEPS + 1)
        variance = blends**2 @ variances
        blend_scores = -0.5 * ((levels[:, None] - blends @ means) ** 2 / variance + np.log(variance))
        scores[:, kind] = logsumexp(blend_scores, axis=1) - np.log(len(blends))
        fractions[:, :, kind] = blends[blend_scores.argmax(1)].T
    return scores, fractions


def _affinities() -> np.ndarray:
    """How much a voxel of one kind is favoured by a neighbour of another: 2, 1 or -1."""
    share_a_tissue = np.array([[bool(set(own) & set(other)) for other in KINDS] for own in KINDS])
    return np.where(share_a_tissue, 1.0, -1.0) + np.eye(len(KINDS))


@numba.njit(nogil=True, cache=True)
def _update_kinds(
    kinds: np.ndarray,
    nearest: np.ndarray,
    scores: np.ndarray,
    affinities: np.ndarray,
    voxels: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """One sweep of iterated conditional modes, in place."""
    count = len(KINDS)
    votes = np.empty(count + 1, np.float32)  # the last collects the neighbours outside the brain
    for index in range(len(voxels)):
        voxel = voxels[index]
        for kind in range(count + 1):
            votes[kind] = 0
        for neighbour in range(len(offsets)):
            votes[kinds[voxel + offsets[neighbour]]] += weights[neighbour]
        best = -np.inf
        for kind in range(count):
            score = scores[nearest[index], kind]
            for other in range(count):
                score += affinities[kind, other] * votes[other]
            if score > best:
                best = score
                kinds[voxel] = kind
