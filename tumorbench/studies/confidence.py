"""Confidence maps on disk, for the steps that take another's prediction."""

from pathlib import Path
from typing import Any

import numpy as np

from tumorbench.data.case import Doubt, Prediction
from tumorbench.data.labels import LabelScheme
from tumorbench.engine.files import atomic
from tumorbench.imaging.volume import Grid


def save_confidence(path: Path, prediction: Prediction) -> None:
    """Of one label only its own map is kept, which is mostly 0 and packs well."""
    binary = prediction.scheme.binary
    arrays: dict[str, Any] = {
        "confidence": prediction.confidence[binary:],
        "box": [(side.start, side.stop) for side in prediction.box],
        "threshold": prediction.threshold,
    }
    with atomic(path) as scratch:
        save = np.savez_compressed if binary else np.savez
        save(scratch, **arrays, **(vars(prediction.doubt) if prediction.doubt else {}))


def load_confidence(path: Path, grid: Grid, scheme: LabelScheme) -> Prediction:
    with np.load(path) as stored:
        box, maps = tuple(slice(*side) for side in stored["box"].tolist()), stored["confidence"]
        doubt = Doubt(stored["map"], float(stored["agreement"])) if "map" in stored else None
        confidence = np.stack([1 - maps[-1], maps[-1]]) if scheme.binary else maps
        return Prediction(confidence, box, grid, scheme, doubt, float(stored.get("threshold", 0.5)))
