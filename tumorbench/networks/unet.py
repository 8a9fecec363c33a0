"""nnU-Net's plain and residual-encoder U-Nets, built from an architecture."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from torch import nn
from torch.nn import functional

from tumorbench.networks.blocks import Network
from tumorbench.networks.layers import SLOPE, classify, enlarge, unit
from tumorbench.planning.architecture import Architecture

_CONVOLUTIONS = {2: nn.Conv2d, 3: nn.Conv3d}
_NORMS: dict[str, dict[int, type[nn.Module]]] = {
    "instance": {2: nn.InstanceNorm2d, 3: nn.InstanceNorm3d},
    "batch": {2: nn.BatchNorm2d, 3: nn.BatchNorm3d},
}


class UNet(Network):
    """Takes (batch, channel, z, y, x), with z = 1 in 2D, and gives logits at each scale, finest first.

    `body` is nnU-Net's own network, which holds the weights under its names. `forward` computes the same, faster.
    """

    def __init__(self, architecture: Architecture, inputs: int, outputs: int, device: torch.device) -> None:
        super().__init__()
        dimensions, self.residual = architecture.dimensions, architecture.residual
        self.body = (ResidualEncoderUNet if self.residual else PlainConvUNet)(
            inputs - architecture.late_inputs,
            len(architecture.features),
            architecture.features,
            _CONVOLUTIONS[dimensions],
            architecture.kernels,
            architecture.strides,
            architecture.encoder_convs,
            outputs,
            architecture.decoder_convs,
            conv_bias=architecture.biased,
            norm_op=_NORMS[architecture.norm][dimensions],
            norm_op_kwargs={"eps": 1e-5, "affine": True},
            nonlin=nn.LeakyReLU,
            nonlin_kwargs={"inplace": True},
            deep_supervision=True,
        )
        self.architecture = architecture
        if late := architecture.late_inputs:  # the two convolutions that read the first stage's output
            second = self.body.encoder.stages[1]
            _widen(second.blocks[0].conv1 if self.residual else second[0].convs[0], late)
            _widen(self.body.decoder.stages[-1].convs[0], late)
        self.place(device)

    @property
    def stored(self) -> nn.Module:
        return self.body

    def place(self, device: torch.device) -> Self:
        # Channels-last suits tensor cores and our CPU kernels. A GPU's instance norm then goes sample by sample,
        # which the large batches of 2D would not repay.
        planar = self.architecture.dimensions == 2
        self.channels_last = device.type == "cpu" or not planar or self.architecture.norm == "batch"
        last = torch.channels_last if planar else torch.channels_last_3d
        self.body.to(device, memory_format=last if self.channels_last else torch.contiguous_format)
        return self

    def forward(self, images: torch.Tensor, scales: int | None = None) -> list[torch.Tensor]:
        """Only the finest `scales`, if given."""
        decoder = self.body.decoder
        skips = self._encode(images.contiguous(memory_format=torch.channels_last_3d) if self.channels_last else images)
        (maps,), logits = skips.pop(), []
        for rise, stage, head in zip(decoder.transpconvs, decoder.stages, decoder.seg_layers, strict=True):
            maps = unit(stage.convs[0], enlarge(rise, maps), *skips.pop())
            for block in stage.convs[1:]:
                maps = unit(block, maps)
            if scales is None or len(skips) < scales:
                logits.append(classify(head, maps))
        return logits[::-1]

    def _encode(self, images: torch.Tensor) -> list[list[torch.Tensor]]:
        """Each stage's output, in parts that count as joined along their channels."""
        encoder, late = self.body.encoder, self.architecture.late_inputs
        skips: list[list[torch.Tensor]] = []
        parts = [images[:, :-late] if late else images]
        if self.residual:
            parts = [unit(encoder.stem.convs[0], *parts)]
        for stage in encoder.stages:
            for block in stage.blocks if self.residual else stage[0].convs:
                parts = [_residual_block(block, *parts) if self.residual else unit(block, *parts)]
            if late and not skips:
                parts.append(images[:, -late:].to(parts[0].dtype))
            skips.append(parts)
        return skips

    def hidden_kernels(self) -> list[nn.Parameter]:
        heads = set(self.body.decoder.seg_layers.parameters())
        return [weight for weight in self.parameters() if weight.ndim > 1 and weight not in heads]

    @torch.no_grad()
    def initialise(self, seed: Sequence[int], output_bias: Sequence[float]) -> None:
        """He-normal. Each layer has its own stream, so more input channels change only the first layer."""
        layers = (layer for layer in self.modules() if isinstance(layer, nn.modules.conv._ConvNd))
        for number, layer in enumerate(layers):
            generator = torch.Generator().manual_seed(int(np.random.default_rng([*seed, number]).integers(2**63)))
            layer.weight.copy_(nn.init.kaiming_normal_(torch.empty(layer.weight.shape), a=0.01, generator=generator))
            if layer.bias is not None:
                layer.bias.zero_()
        for head in self.body.decoder.seg_layers:
            head.bias.copy_(torch.tensor(output_bias))


def _widen(block: Any, channels: int) -> None:
    old = block.conv
    sizes = old.in_channels + channels, old.out_channels, old.kernel_size, old.stride, old.padding
    block.conv = block.all_modules[0] = type(old)(*sizes, bias=old.bias is not None)


def _residual_block(block: Any, maps: torch.Tensor, *joined: torch.Tensor) -> torch.Tensor:
    stride = (1, *block.stride)[-3:]
    shortcut = functional.avg_pool3d(maps, stride) if max(stride) > 1 else maps
    if block.input_channels != block.output_channels:
        shortcut = unit(block.skip[-1], shortcut)
    return functional.leaky_relu_(unit(block.conv2, unit(block.conv1, maps, *joined)) + shortcut, SLOPE)
