"""Sizes of U-Net for budgets from a laptop's minutes to a cluster's days."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.planning.planner import median_shape, target_spacing

COARSENINGS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16)

# What lets a network learn in thousands of steps instead of hundreds of thousands. Small patches need
# batch norm and a pooled Dice, since a single one says little about the scan and often holds no tumour.
_QUICK = {
    "antialias": True,
    "norm": "batch",
    "tiles": "auto",
    "batch_dice": True,
    "optimizer": "muon",
    "warmup": 0.03,
    "output_bias": -3,
    "foreground": 0.75,
    "jitter": 0.33,
    "shading": 0.8,
}
_QUICK_RATES = {"sgd": 1e-2, "adam": 1e-2, "muon": 1e-2, "rmsprop": 1e-3}


@dataclass(frozen=True)
class Rung:
    min_steps: int  # with fewer, the rung below learns more in the same time
    max_voxels: float = np.inf  # in the median case; the spacing is coarsened to fit
    sizes: dict[str, Any] = field(default_factory=dict)
    planar_patch: int = 0
    rate_factor: float = 1

    def spacing(self, fingerprint: Fingerprint) -> list[float]:
        target = target_spacing(fingerprint)
        spacings = [np.maximum(target, factor * target.min()).tolist() for factor in COARSENINGS]
        return next((s for s in spacings if median_shape(fingerprint, s).prod() <= self.max_voxels), spacings[-1])

    def size_settings(self, fingerprint: Fingerprint, dimensions: int) -> dict[str, Any]:
        """Settings that replace the study's own. The top rung has none."""
        if not self.sizes:
            return {}
        planar = {"patch": self.planar_patch, "batch": 8, "stages": self.sizes["stages"] + 1}
        return self.sizes | {"spacing": self.spacing(fingerprint)} | (planar if dimensions == 2 else {})

    def open_settings(self, optimizer: str | None) -> dict[str, Any]:
        """Settings that fill what the study leaves open, given its optimizer if it names one."""
        return _QUICK | {"learning_rate": _QUICK_RATES[optimizer or "muon"] * self.rate_factor} if self.sizes else {}


LADDER = (
    Rung(20, 6e5, {"width": 16, "stages": 3, "lean": True, "patch": 24, "batch": 4}, 64),
    Rung(4_000, 6e5, {"width": 32, "stages": 4, "lean": True, "patch": 32, "batch": 4}, 96, 0.7),
    Rung(8_000, 5e6, {"width": 32, "stages": 5, "lean": True, "patch": 80, "batch": 2}, 160, 0.4),
    Rung(50_000),
)
