"""What is told of a prediction as a whole, in a study and by `predict`."""

import math

from tumorbench.data.case import Prediction
from tumorbench.reporting.layout import FOLD_AGREEMENT, VOLUME


def case_values(prediction: Prediction) -> dict[str, float]:
    masks, voxel = (
        prediction.scheme.region_masks(prediction.labels().array[prediction.box]),
        math.prod(prediction.grid.spacing),
    )
    values = {VOLUME.format(name): round(int(mask.sum()) * voxel, 3) for name, mask in masks.items()}
    if prediction.doubt:
        values[FOLD_AGREEMENT] = round(prediction.doubt.agreement, 4)
    return values | dict(prediction.values)
