"""A network's shape as plain numbers, so that planning needs no torch."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from nnunetv2.experiment_planning.experiment_planners.network_topology import get_pool_and_conv_props

from tumorbench.settings import Settings

MIN_EDGE = 4
MAX_FEATURES = {2: 512, 3: 320}
Norm = Literal["instance", "batch"]


class Architecture(Settings):
    features: tuple[int, ...]
    kernels: tuple[tuple[int, ...], ...]
    strides: tuple[tuple[int, ...], ...]
    encoder_convs: tuple[int, ...]
    decoder_convs: tuple[int, ...]
    norm: Norm = "instance"
    residual: bool = False  # with this, `encoder_convs` counts blocks of two
    conv_bias: bool | None = None  # by default with instance norm, as nnU-Net has it
    late_inputs: int = 0  # the last input channels, which skip the first stage and join its output

    @property
    def biased(self) -> bool:
        return self.norm == "instance" if self.conv_bias is None else self.conv_bias

    @property
    def dimensions(self) -> int:
        return len(self.strides[0])

    @property
    def divisor(self) -> tuple[int, ...]:
        """What each edge of an input must be a multiple of."""
        return tuple(math.prod(axis) for axis in zip(*self.strides, strict=True))

    def feature_map_size(self, patch: Sequence[int], outputs: int) -> int:
        """The elements that all convolutions put out: nnU-Net's measure of GPU memory."""
        voxels = math.prod(patch)
        total = outputs * voxels + self.residual * self.features[0] * voxels  # a residual encoder has a stem
        # Each decoder stage also has its transposed convolution; the bottleneck has no decoder stage.
        decoder = [*(convs + 1 for convs in reversed(self.decoder_convs)), 0]
        for features, stride, down, up in zip(self.features, self.strides, self.encoder_convs, decoder, strict=True):
            voxels //= math.prod(stride)
            total += ((2 * down + (max(stride) > 1) if self.residual else down) + up) * features * voxels
        return total

    def weight_count(self) -> int:
        """Roughly, for a forecast of the disk."""
        convs = zip(self.encoder_convs, [*reversed(self.decoder_convs), 0], strict=True)
        stages = zip(self.features, self.kernels, convs, strict=True)
        return sum(
            width**2 * math.prod(kernel) * ((1 + self.residual) * down + up + bool(up))
            for width, kernel, (down, up) in stages
        )


def halving(
    dimensions: int,
    features: Sequence[int],
    encoder_convs: Sequence[int],
    decoder_convs: Sequence[int],
    kernel: int = 3,
) -> Architecture:
    """A network with batch norm, each of whose stages halves every edge of the one before."""
    return Architecture(
        features=tuple(features),
        kernels=((kernel,) * dimensions,) * len(features),
        strides=tuple((2 if stage else 1,) * dimensions for stage in range(len(features))),
        encoder_convs=tuple(encoder_convs[: len(features)]),
        decoder_convs=tuple(decoder_convs[: len(features) - 1][::-1]),
        norm="batch",
    )


def fit_architecture(
    spacing: Sequence[float],
    patch: Sequence[float],
    width: int = 32,
    stages: int | None = None,
    lean: bool = False,
    norm: Norm = "instance",
    residual: bool = False,
) -> tuple[Architecture, tuple[int, ...]]:
    """The network for a patch by nnU-Net's rule, and the patch padded to fit it.

    A lean network has one convolution in its first stage and in each decoder stage, where they cost most.
    """
    _, strides, kernels, _, _ = get_pool_and_conv_props(spacing, patch, MIN_EDGE, 999)
    count = min(len(strides), stages or len(strides))
    architecture = Architecture(
        features=tuple(min(width * 2**stage, max(width, MAX_FEATURES[len(patch)])) for stage in range(count)),
        kernels=kernels[:count],
        strides=strides[:count],
        encoder_convs=((1, 3, 4, *(6,) * count) if residual else (1 if lean else 2, *(2,) * count))[:count],
        decoder_convs=(1 if lean or residual else 2,) * (count - 1),
        norm=norm,
        residual=residual,
    )
    divisor = np.array(architecture.divisor)
    return architecture, tuple(int(edge) for edge in np.ceil(np.array(patch) / divisor) * divisor)
