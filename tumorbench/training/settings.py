"""Everything that decides how a network is trained. Needs no torch."""

import math
from typing import Literal

from tumorbench.settings import Settings

OptimizerName = Literal["sgd", "adam", "muon", "rmsprop"]
LossName = Literal["dice+entropy", "entropy", "dice"]
Schedule = Literal["polynomial", "constant", "stepped"]
Augmentation = bool | Literal["mirror", "turn"]  # True is nnU-Net's; turning is by right angles, and mirrors too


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
    augment: Augmentation
    shading: float  # the chance of an augmentation that nnU-Net lacks
    loss: LossName = "dice+entropy"
    schedule: Schedule = "polynomial"
    momentum: float = 0.99  # of SGD
    nesterov: bool = True
    tumour_slices: bool = False  # whether a 2D network sees only slices that hold tumour
    margin: int = 0  # of the input around the patch, for a network whose convolutions do not pad
    dropped: tuple[
        tuple[int, ...], ...
    ] = ()  # groups of channels; a sample lacks any one of each, or none, all as often

    @property
    def input_patch(self) -> tuple[int, ...]:
        return tuple(edge + 2 * self.margin for edge in self.patch)

    @property
    def epochs(self) -> int:
        return math.ceil(self.steps / self.epoch_steps)

    def rate_factor(self, step: int) -> float:
        """nnU-Net's polynomial decay moves once an epoch, and the stepped one falls by 3% every five."""
        rising = min((step + 1) / (self.warmup * self.steps), 1) if self.warmup else 1
        epoch = step // self.epoch_steps
        decays = {"polynomial": (1 - epoch / self.epochs) ** 0.9, "constant": 1, "stepped": 0.97 ** (epoch // 5)}
        return rising * decays[self.schedule]


def epoch_lengths(steps: int) -> tuple[int, int]:
    """Steps and validation batches per epoch: nnU-Net's 250 and 50, or fewer, to keep 100 epochs."""
    if steps >= 25_000:
        return 250, 50
    epoch_steps = max(steps // 100, 5)
    return epoch_steps, math.ceil(epoch_steps / 10)
