"""The slow drift of brightness across a scan, estimated as a term added to the log intensities.

A polynomial takes the bulk of it and the low-pass filter of Zhang, Brady and Smith (2001) takes the rest.
The filter alone flattens a slope at the brain's edge, and its EM needs classes that a strong field has
already mixed up.
"""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg, ndimage

from tumorbench.priors.mixture import SMALLEST_DEVIATION, Mixture, fit_mixture, quantise

SAMPLE_SPACING_MM = 4.0
FEWEST_SAMPLES = 10_000
DEGREE = 4
SLOPE_ITERATIONS = 10
BRIGHTNESS_WINDOW = 5  # samples
BRIGHTNESS_TOLERANCE = 0.1  # log units
POLYNOMIAL_ITERATIONS = 10
FILTER_ITERATIONS = 4  # FAST's -I
FILTER_FWHM_MM = 20.0  # FAST's -l


def _allowed_polynomials() -> np.ndarray:
    """Columns of Legendre coefficients that span the quartics with no part in radius**4.

    That part is flat in the middle and drops at the rim, as a brain does from white matter to cortex and CSF.
    """
    degrees = np.indices((DEGREE + 1,) * 3).reshape(3, -1).T
    kept = np.flatnonzero(degrees.sum(1) <= DEGREE)
    # The Laplacian applied twice leaves a constant, which measures that part.
    bilaplacians = {(0, 0, 4): 105.0, (0, 2, 2): 18.0}
    radial = [bilaplacians.get(tuple(sorted(term)), 0.0) for term in degrees[kept]]
    columns: np.ndarray = np.eye(len(degrees))[:, kept] @ linalg.null_space([radial])
    return columns


_POLYNOMIALS = _allowed_polynomials()
# For each axis, the lower and the upper ends of all pairs of neighbours along it.
_ENDS = [[(slice(None),) * axis + (end,) for end in (slice(None, -1), slice(1, None))] for axis in range(3)]

# One (position, degree) matrix for each axis. Their outer products are the 3D polynomials.
Basis = list[np.ndarray]


def estimate_log_bias(log_image: np.ndarray, brain: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The field at every voxel, as float32. It is fitted on a sparse lattice, since it is smooth."""
    strides = _strides(brain, spacing)
    lattice = tuple(slice(None, None, stride) for stride in strides)
    samples, inside = log_image[lattice].astype(np.float64), brain[lattice]
    basis = [legvander(np.linspace(-1, 1, length), DEGREE) for length in brain.shape]
    sparse_basis = [matrix[rows] for matrix, rows in zip(basis, lattice, strict=True)]

    coefficients = _fit_to_slopes(samples, inside, sparse_basis)
    field = _transform(coefficients, sparse_basis)
    mixture = _fit_classes((samples - field)[inside])
    for _ in range(POLYNOMIAL_ITERATIONS):
        mixture, residual, precision = _compare_with_classes(samples - field, inside, mixture)
        coefficients += _solve(_normal_equations(residual, precision, sparse_basis))
        field = _transform(coefficients, sparse_basis)

    sigma = FILTER_FWHM_MM / np.sqrt(8 * np.log(2)) / (spacing * strides)
    detail = np.zeros_like(field)
    for _ in range(FILTER_ITERATIONS):
        mixture, residual, precision = _compare_with_classes(samples - field - detail, inside, mixture)
        pull, weight = (
            ndimage.gaussian_filter(volume, sigma, mode="constant")
            for volume in (precision * (residual + detail), precision)
        )
        detail = pull / np.maximum(weight, 1e-12)

    interpolation = [_interpolation(*axis) for axis in zip(brain.shape, strides, strict=True)]
    field = _transform(coefficients, basis, np.float32)
    field += _transform(detail, interpolation, np.float32)
    return field


def _strides(brain: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    strides: np.ndarray = np.maximum(np.rint(SAMPLE_SPACING_MM / spacing), 1).astype(int)
    while strides.max() > 1 and brain[:: strides[0], :: strides[1], :: strides[2]].sum() < FEWEST_SAMPLES:
        strides[strides.argmax()] -= 1
    return strides


def _fit_classes(values: np.ndarray) -> Mixture:
    levels, nearest = quantise(values)
    return fit_mixture(levels, np.bincount(nearest))


def _compare_with_classes(
    corrected: np.ndarray, inside: np.ndarray, mixture: Mixture
) -> tuple[Mixture, np.ndarray, np.ndarray]:
    """One EM step: the new classes, each sample's offset from its classes' means, and its precision."""
    values = corrected[inside]
    posteriors = mixture.posteriors(values)
    mixture = Mixture.from_memberships(values, posteriors)
    weights = posteriors / mixture.variances[:, None]
    residual, precision = np.zeros_like(corrected), np.zeros_like(corrected)
    precision[inside] = weights.sum(0)
    residual[inside] = values - (weights * mixture.means[:, None]).sum(0) / weights.sum(0)
    return mixture, residual, precision


def _fit_to_slopes(samples: np.ndarray, inside: np.ndarray, basis: Basis) -> np.ndarray:
    """A first polynomial that needs no classes: it explains the steps between neighbours in flat regions.

    Adding such a polynomial to the image adds the same one to the fit, so the steps that follow start from
    the same image however strong the field.
    """
    coefficients = np.zeros((DEGREE + 1,) * 3)
    pairs = [inside[lower] & inside[upper] for lower, upper in _ENDS]
    for _ in range(SLOPE_ITERATIONS):
        corrected = samples - _transform(coefficients, basis)
        steps = [np.diff(corrected, axis=axis) * pairs[axis] for axis in range(3)]
        trust = _flatness(steps, inside) * _brightness(corrected, inside)
        equations = []
        for axis, (lower, upper) in enumerate(_ENDS):
            if pairs[axis].any():
                slopes = [*basis[:axis], np.diff(basis[axis], axis=0), *basis[axis + 1 :]]
                equations.append(_normal_equations(steps[axis], trust[lower] * trust[upper], slopes))
        if equations:
            coefficients += _solve(np.sum(equations, axis=0))
    return coefficients


def _flatness(steps: list[np.ndarray], inside: np.ndarray) -> np.ndarray:
    """Robust (Geman-McClure) weights, near 0 at borders between tissues, whose slopes are anatomy."""
    roughness = np.zeros(inside.shape)
    for step, ends in zip(steps, _ENDS, strict=True):
        for end in ends:
            roughness[end] += step**2
    typical = max(float(np.percentile(roughness[inside], 25)), SMALLEST_DEVIATION**2)
    weights: np.ndarray = inside / (1 + roughness / typical) ** 2
    return weights


def _brightness(corrected: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Weights near 1 for the locally brightest tissue: white matter, which is the most uniform."""
    peaks = ndimage.maximum_filter(np.where(inside, corrected, corrected.min()), BRIGHTNESS_WINDOW)
    weights: np.ndarray = np.exp(-0.5 * ((peaks - corrected) / BRIGHTNESS_TOLERANCE) ** 2)
    return weights


def _normal_equations(target: np.ndarray, weights: np.ndarray, basis: Basis) -> np.ndarray:
    """The augmented matrix of weighted least squares, summed axis by axis with no design matrix."""
    size = DEGREE + 1
    products = [(matrix[:, :, None] * matrix[:, None, :]).reshape(-1, size**2).T for matrix in basis]
    gram = _transform(weights, products).reshape((size,) * 6).transpose(0, 2, 4, 1, 3, 5)
    moments = _transform(weights * target, [matrix.T for matrix in basis])
    return np.column_stack([gram.reshape(size**3, -1), moments.ravel()])


def _solve(equations: np.ndarray) -> np.ndarray:
    rows = np.einsum("ia,ij->aj", _POLYNOMIALS, equations)
    gram = np.einsum("aj,jb->ab", rows[:, :-1], _POLYNOMIALS)
    # Not np.linalg.solve: slopes leave the constant term open, and a thin mask leaves others.
    amounts = np.linalg.lstsq(gram, rows[:, -1], rcond=1e-10)[0]
    coefficients: np.ndarray = _POLYNOMIALS @ amounts
    return coefficients.reshape((DEGREE + 1,) * 3)


def _transform(volume: np.ndarray, matrices: Basis, dtype: type[np.floating] = np.float64) -> np.ndarray:
    """Apply one matrix along each axis. By einsum, as BLAS's threads would spin beside the caller's pool."""
    for matrix in matrices:
        # Contracts the first axis and appends the new one, so three passes restore the order.
        columns = np.ascontiguousarray(volume, dtype).reshape(len(volume), -1)
        product = np.einsum("ni,ij->nj", matrix.astype(dtype), columns)
        volume = product.T.reshape(*volume.shape[1:], -1)
    return volume


def _interpolation(length: int, stride: int) -> np.ndarray:
    """The matrix that interpolates linearly from every `stride`-th position to all."""
    known = np.arange(0, length, stride)
    return np.column_stack([np.interp(np.arange(length), known, unit) for unit in np.eye(len(known))])
