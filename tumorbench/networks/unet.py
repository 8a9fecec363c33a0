"""nnU-Net's plain U-Net, built from an architecture."""

from collections.abc import Sequence

import numpy as np
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from torch import nn
from torch.nn import functional

from tumorbench.planning.architecture import Architecture


class InstanceNorm3d(nn.InstanceNorm3d):
    """Torch's own converts a channels-last tensor back; batch norm of each sample alone does not."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.is_contiguous():
            return super().forward(input)
        samples = [
            functional.batch_norm(sample, None, None, self.weight, self.bias, training=True, eps=self.eps)
            for sample in (input.split(1) if len(input) > 1 else [input])
        ]
        return torch.cat(samples) if len(samples) > 1 else samples[0]


_CONVOLUTIONS = {2: nn.Conv2d, 3: nn.Conv3d}
_NORMS: dict[str, dict[int, type[nn.Module]]] = {
    "instance": {2: nn.InstanceNorm2d, 3: InstanceNorm3d},
    "batch": {2: nn.BatchNorm2d, 3: nn.BatchNorm3d},
}


class UNet(nn.Module):
    """Takes (batch, channel, z, y, x), with z = 1 in 2D, and gives logits at each scale, finest first."""

    def __init__(self, architecture: Architecture, inputs: int, outputs: int, device: torch.device) -> None:
        super().__init__()
        dimensions = architecture.dimensions
        self.planar = dimensions == 2
        self.body = PlainConvUNet(
            inputs,
            len(architecture.features),
            architecture.features,
            _CONVOLUTIONS[dimensions],
            architecture.kernels,
            architecture.strides,
            architecture.encoder_convs,
            outputs,
            architecture.decoder_convs,
            conv_bias=architecture.norm == "instance",
            norm_op=_NORMS[architecture.norm][dimensions],
            norm_op_kwargs={"eps": 1e-5, "affine": True},
            nonlin=nn.LeakyReLU,
            nonlin_kwargs={"inplace": True},
            deep_supervision=True,
        )
        # Channels-last speeds up convolutions. Instance norm then goes sample by sample, which is known to pay
        # only for 3D on a CPU.
        pays = architecture.norm == "batch" or (device.type == "cpu" and not self.planar)
        last = torch.channels_last if self.planar else torch.channels_last_3d
        self.layout = last if pays else torch.contiguous_format
        self.body.to(device, memory_format=self.layout)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        logits = self.body((images.squeeze(2) if self.planar else images).contiguous(memory_format=self.layout))
        return [scale.unsqueeze(2) for scale in logits] if self.planar else logits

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
