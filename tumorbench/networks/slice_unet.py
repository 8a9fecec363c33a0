"""The classic 2D U-Net, with max-pooling and ReLU, and BB-UNet."""

import torch
from torch import nn

from tumorbench.networks.blocks import Head, Network, Rise, Units, channels_last, pooled
from tumorbench.planning.architecture import Architecture

KERNEL, CELL = (3, 3), (2, 2)


class _Encoder(nn.ModuleList):
    def __init__(self, inputs: int, features: tuple[int, ...], counts: tuple[int, ...]) -> None:
        sizes = zip(counts, (inputs, *features), features, strict=False)
        super().__init__(Units(count, before, after, KERNEL, slope=0) for count, before, after in sizes)

    def forward(self, maps: torch.Tensor) -> list[torch.Tensor]:
        levels: list[torch.Tensor] = []
        for stage in self:
            levels.append(stage(pooled(levels[-1], CELL) if levels else channels_last(maps)))
        return levels


class SliceUNet(Network):
    """With `boxed`, the last input is a mask of boxes. It has a path of its own, which is multiplied into each skip."""

    def __init__(self, architecture: Architecture, inputs: int, outputs: int, boxed: bool) -> None:
        super().__init__()
        features, counts = architecture.features, architecture.encoder_convs
        self.encoder = _Encoder(inputs - boxed, features, counts)
        upwards = list(zip(features[:0:-1], features[-2::-1], architecture.decoder_convs, strict=True))
        self.rises = nn.ModuleList(Rise(below, width, 2) for below, width, _ in upwards)
        self.decoder = nn.ModuleList(Units(count, 2 * width, width, KERNEL, slope=0) for _, width, count in upwards)
        self.head = Head(features[0], outputs)
        # Last, so that the layers which both networks have start from the same weights.
        self.box_path = _Encoder(1, features[:-1], architecture.decoder_convs) if boxed else None

    def forward(self, images: torch.Tensor, scales: int | None = None) -> list[torch.Tensor]:
        *skips, maps = self.encoder(images if self.box_path is None else images[:, :-1])
        if self.box_path is not None:
            skips = [skip * gate for skip, gate in zip(skips, self.box_path(images[:, -1:]), strict=True)]
        for rise, stage in zip(self.rises, self.decoder, strict=True):
            maps = stage(rise(maps), skips.pop())
        return [self.head(maps)]
