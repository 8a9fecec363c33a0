"""N4 bias-field correction, with SimpleITK."""

import numpy as np
import SimpleITK

from tumorbench.imaging.resampling import resample, resampled_shape
from tumorbench.imaging.volume import Volume

SPACING_MM = 4.0
ITERATIONS = 40


def without_bias(image: Volume, mask: np.ndarray, levels: int = 2) -> np.ndarray:
    """Divided by the field that N4 fits inside the mask, scaled so that the mean there stays.

    Each level halves the spline's mesh. A fine one could take oedema for bias.
    """
    shape = resampled_shape(image.grid.shape, image.grid.spacing, (SPACING_MM,) * 3)
    small = resample(image.array, shape, ["area"] * 3)
    inside = (resample(mask & (image.array > 0), shape, ["area"] * 3) > 0.99) & (small > 0)
    # A field multiplies, which means nothing in a scan that comes z-scored.
    if min(shape) < 2 or inside.sum() < 100 or np.ptp(small[inside]) == 0 or (image.array[mask] < 0).mean() > 0.2:
        return image.array
    n4, coarse = SimpleITK.N4BiasFieldCorrectionImageFilter(), SimpleITK.GetImageFromArray(small)
    n4.SetNumberOfWorkUnits(1)
    n4.SetMaximumNumberOfIterations([ITERATIONS] * levels)
    n4.Execute(coarse, SimpleITK.GetImageFromArray(inside.astype(np.uint8)))
    field = SimpleITK.GetArrayFromImage(n4.GetLogBiasFieldAsImage(coarse))
    field = np.clip(field, field[inside].min() - 0.1, field[inside].max() + 0.1)  # it is a guess outside the mask
    corrected = image.array / np.exp(resample(field, image.grid.shape, ["linear"] * 3))
    return corrected * (image.array[mask].mean() / corrected[mask].mean())
