"""Everything that decides how a network is trained. Needs no torch."""

import math
from typing import Literal

from tumorbench.settings import Settings

OptimizerName = Literal["sgd", "adam", "muon"]


class Training(Settings):
    patch: tuple[int, ...]  # three edges; the first is 1 in 2D
    batch: int
    steps: int
    epoch_steps: int
    validation_batches: int
    optimizer: OptimizerName
    learning_rate: float
    weight_decay: float
    warmup: float  # the share of the steps over which the rate rises
    output_bias: float  # the logit that every foreground output starts at
    foreground: float  # the share of each batch that is centred on a labelled voxel
    jitter: float  # how far that voxel may lie from the centre, as a share of the edge
    batch_dice: bool
    deep_supervision: bool
    augment: bool
    shading: float  # the chance of an augmentation that nnU-Net lacks

    @property
    def epochs(self) -> int:
        return math.ceil(self.steps / self.epoch_steps)

    def rate_factor(self, step: int) -> float:
        """nnU-Net's polynomial decay, which moves once an epoch."""
        rising = min((step + 1) / (self.warmup * self.steps), 1) if self.warmup else 1
        return rising * (1 - step // self.epoch_steps / self.epochs) ** 0.9


def epoch_lengths(steps: int) -> tuple[int, int]:
    """Steps and validation batches per epoch: nnU-Net's 250 and 50, or fewer, to keep 100 epochs."""
    if steps >= 25_000:
        return 250, 50
    epoch_steps = max(steps // 100, 5)
    return epoch_steps, math.ceil(epoch_steps / 10)
