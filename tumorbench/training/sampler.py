"""Batches of patches, as a pure function of the step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tumorbench.planning.preprocessing import OUTSIDE
from tumorbench.planning.training_case import TrainingCase
from tumorbench.priors.channels import Role
from tumorbench.training.intensity import augment_intensities
from tumorbench.training.randomness import Streams
from tumorbench.training.settings import Training
from tumorbench.training.spatial import cut_patch, draw_transform

Batch = tuple[torch.Tensor, torch.Tensor]

RESIDENT_BYTES = 2**30  # cases beyond this are mapped anew for each sample, and left to the page cache


@dataclass
class PatchSampler:
    cases: Sequence[TrainingCase]
    roles: Sequence[Role]
    masked: Sequence[bool]  # the channels that are 0 outside the head
    settings: Training
    seed: int
    fold: int
    augment: bool
    device: torch.device

    def __post_init__(self) -> None:
        self._resident: dict[int, tuple[list[np.ndarray], np.ndarray, np.ndarray]] = {}
        self._room = RESIDENT_BYTES

    def __call__(self, step: int) -> Batch:
        """Images as (batch, channel, z, y, x) and classes as (batch, z, y, x)."""
        slots = range(self.settings.batch)
        images, classes = zip(*(self._sample(Streams(self.seed, self.fold, step, s)) for s in slots), strict=True)
        return torch.stack(images), torch.stack(classes).clamp_(min=0)

    def _open(self, index: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        if index in self._resident:
            return self._resident[index]
        images, classes, locations = self.cases[index].open()
        size = sum(array.nbytes for array in (*images, classes, locations))
        if size <= self._room:
            self._room -= size
            self._resident[index] = [image.copy() for image in images], classes.copy(), locations.copy()
        return images, classes, locations

    def _sample(self, streams: Streams) -> Batch:
        random = streams.of("place")
        images, classes, locations = self._open(int(random.integers(len(self.cases))))
        patch = np.array(self.settings.patch)
        spare = np.array(classes.shape) - patch
        lowest = np.minimum(spare // 2, 0)  # an image smaller than the patch sits in its middle
        if len(locations) and streams.slot >= round(self.settings.batch * (1 - self.settings.foreground)):
            voxel = np.unravel_index(locations[tuple(random.integers(locations.shape))], classes.shape)
            reach = (patch * self.settings.jitter).astype(int)
            corner = np.maximum(voxel - patch // 2 + random.integers(-reach, reach + 1), lowest)
        else:
            corner = random.integers(lowest, np.where(spare < 0, lowest, spare) + 1)

        transform = draw_transform(streams.of("transform"), self.settings.patch) if self.augment else None
        masks = [role == "mask" for role in self.roles]
        image, target = cut_patch(images, classes, corner, self.settings.patch, transform, masks, self.device)
        if not self.augment:
            return image, target
        augment_intensities(
            image, [at for at, role in enumerate(self.roles) if role == "intensity"], streams, self.settings.shading
        )
        inside = (target != OUTSIDE).float()
        for channel, masked in zip(image, self.masked, strict=True):
            if masked:
                channel.mul_(inside)
        axes = (np.flatnonzero(streams.of("mirror").random(3) < 0.5) - 3).tolist()
        return image.flip(axes), target.flip(axes)
