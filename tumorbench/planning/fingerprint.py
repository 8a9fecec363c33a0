"""A dataset's fingerprint: the few facts that its plans follow from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tumorbench.planning.survey import Survey


@dataclass(frozen=True, eq=False)
class Fingerprint:
    channels: tuple[str, ...]
    classes: int  # labels and the background
    spacings: np.ndarray
    shapes: np.ndarray  # after cropping
    median_relative_size: float
    intensities: dict[str, dict[str, float]]  # of labelled voxels, for the channels where they were surveyed

    def in_nnunet_form(self) -> dict[str, Any]:
        return {
            "spacings": self.spacings.tolist(),
            "shapes_after_crop": self.shapes.tolist(),
            "median_relative_size_after_cropping": self.median_relative_size,
            "foreground_intensity_properties_per_channel": {
                str(self.channels.index(name)): values for name, values in self.intensities.items()
            },
        }


def take_fingerprint(surveys: Sequence[Survey], channels: Sequence[str], classes: int) -> Fingerprint:
    intensities = {}
    for name in channels:
        if rows := [survey.intensities[name] for survey in surveys if name in survey.intensities]:
            intensities[name] = _intensity_properties(np.array(rows))
    return Fingerprint(
        tuple(channels),
        classes,
        np.array([survey.spacing for survey in surveys]),
        np.array([survey.cropped_shape for survey in surveys]),
        float(np.median([math.prod(survey.cropped_shape) / math.prod(survey.shape) for survey in surveys])),
        intensities,
    )


def _intensity_properties(quantiles: np.ndarray) -> dict[str, float]:
    """Every case weighs the same, as in nnU-Net, which draws equally many voxels from each."""
    pooled = quantiles[:, 1:-1]
    low, median, high = np.percentile(pooled, [0.5, 50, 99.5])
    properties = {"mean": pooled.mean(), "median": median, "std": pooled.std()}
    extremes = {
        "min": quantiles.min(),
        "max": quantiles.max(),
        "percentile_00_5": low,
        "percentile_99_5": high,
    }
    return {name: float(value) for name, value in (properties | extremes).items()}
