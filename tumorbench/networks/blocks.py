"""What our networks share: one interface, and layers that take the fastest kernels."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import nn
from torch.nn import functional

from tumorbench.networks.layers import SLOPE, classify, enlarge, unit

Edges = Sequence[int]  # two of them make a 2D layer


class Network(nn.Module):
    """Takes (batch, channel, z, y, x), with z = 1 in 2D, and gives a list of outputs, the main one first."""

    opaque = False  # whether it runs code of others, which may not be fit to be captured or compiled

    @property
    def stored(self) -> nn.Module:
        """The module whose tensors a model's file names."""
        return self

    def place(self, device: torch.device) -> Self:
        for weight in self.to(device).parameters():
            if weight.ndim > 3:
                layout = torch.channels_last if weight.ndim == 4 else torch.channels_last_3d
                weight.data = weight.data.contiguous(memory_format=layout)
        return self

    def hidden_kernels(self) -> list[nn.Parameter]:
        heads = {layer.weight for layer in self.modules() if isinstance(layer, Head)}
        return [weight for weight in self.parameters() if weight.ndim > 1 and weight not in heads]

    def initialise(self, seed: Sequence[int], output_bias: Sequence[float]) -> None:
        """Its layers drew their weights when they were made."""
        with torch.no_grad():
            for layer in self.modules():
                if isinstance(layer, Head):
                    layer.bias[: len(output_bias)] = torch.tensor(output_bias)

    def main_output(self, tiles: torch.Tensor) -> torch.Tensor:
        """What the tiler averages."""
        return self(tiles, 1)[0]


def channels_last(images: torch.Tensor) -> torch.Tensor:
    return images.contiguous(memory_format=torch.channels_last_3d)


def pooled(maps: torch.Tensor, stride: Edges) -> torch.Tensor:
    """The maximum in each slice's cells."""
    return functional.max_pool2d(maps.squeeze(2), tuple(stride)).unsqueeze(2)


def centre(maps: torch.Tensor, margin: int) -> torch.Tensor:
    return maps[..., margin:-margin, margin:-margin, margin:-margin] if margin else maps


class Unit(nn.Module):
    """Convolution, normalisation and a ReLU that leaks by `slope`; with a slope of 1 there is none."""

    def __init__(
        self, inputs: int, outputs: int, kernel: Edges, stride: int = 1, slope: float = SLOPE, norm: str = "batch"
    ) -> None:
        super().__init__()
        kind = nn.Conv2d if len(kernel) == 2 else nn.Conv3d
        padding = tuple((edge - 1) // 2 for edge in kernel)
        self.conv = kind(inputs, outputs, tuple(kernel), stride, padding, bias=False)  # type: ignore[arg-type]
        self.norm = nn.BatchNorm3d(outputs) if norm == "batch" else nn.InstanceNorm3d(outputs, affine=True)
        self.nonlin = nn.LeakyReLU(slope)

    def forward(self, *parts: torch.Tensor) -> torch.Tensor:
        return unit(self, *parts)


class Units(nn.ModuleList):
    """So many in a row."""

    def __init__(self, count: int, inputs: int, outputs: int, kernel: Edges, slope: float = SLOPE) -> None:
        super().__init__(Unit(outputs if number else inputs, outputs, kernel, slope=slope) for number in range(count))

    def forward(self, *parts: torch.Tensor) -> torch.Tensor:
        for layer in self:
            parts = (layer(*parts),)
        return parts[0]


class Rise(nn.Module):
    """A transposed convolution that doubles each edge."""

    def __init__(self, inputs: int, outputs: int, dimensions: int) -> None:
        super().__init__()
        self.conv = (nn.ConvTranspose2d if dimensions == 2 else nn.ConvTranspose3d)(inputs, outputs, 2, 2, bias=False)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return enlarge(self.conv, maps)


class Head(nn.Linear):
    """From each voxel's features to its outputs."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return classify(self, maps)
