"""A 3D residual classifier: one wide convolution and four residual blocks, with instance norm and ReLU."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from tumorbench.networks.blocks import Head, Network, Unit, channels_last
from tumorbench.planning.architecture import Architecture


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.first = Unit(inputs, outputs, (3, 3, 3), stride, slope=0, norm="instance")
        self.second = Unit(outputs, outputs, (3, 3, 3), slope=1, norm="instance")

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """The shortcut has no norm. Without it, the mean of each map would say the same of every case."""
        residual = self.second(self.first(maps))
        shortcut = functional.avg_pool3d(maps, self.stride) if self.stride > 1 else maps
        return functional.relu(residual + functional.pad(shortcut, (0,) * 7 + (residual.shape[1] - maps.shape[1],)))


class Grader(Network):
    """Gives one logit for each cube."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        features = architecture.features
        self.stem = Unit(1, features[0], architecture.kernels[0], 2, slope=0, norm="instance")
        self.blocks = nn.Sequential(
            *(_Block(before, after, 1 + (after > before)) for before, after in pairwise(features))
        )
        self.head = Head(features[-1], 1)

    def forward(self, images: torch.Tensor, scales: int | None = None) -> list[torch.Tensor]:
        maps = self.blocks(self.stem(channels_last(images)))
        return [self.head(maps.mean(dim=(2, 3, 4), keepdim=True)).flatten()]
