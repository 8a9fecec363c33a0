"""A user's own torch module, in the form that the trainer and the tiler expect."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tumorbench.errors import InputError
from tumorbench.networks.blocks import Network
from tumorbench.own_code import import_named

INPUT_NAMES = ("in_channels", "input_channels", "in_chans", "n_channels", "num_channels")
OUTPUT_NAMES = ("out_channels", "output_channels", "num_classes", "n_classes", "classes")


class OwnNetwork(Network):
    opaque = True

    def __init__(
        self, path: str, arguments: Mapping[str, Any], inputs: int, outputs: int, patch: Sequence[int]
    ) -> None:
        """`patch` has two edges for a 2D network."""
        super().__init__()
        kind = import_named(path)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise InputError(f"network {path}: not a subclass of torch.nn.Module. Name the network's class.")
        self.planar, self.outputs = len(patch) == 2, outputs
        known = inspect.signature(kind).parameters
        offered = {"spatial_dims": len(patch), "img_size": tuple(patch)}
        given: dict[str, Any] = {name: value for name, value in offered.items() if name in known}
        unnamed = iter(name for name in known if name not in (*arguments, *given, *INPUT_NAMES, *OUTPUT_NAMES))
        for names, count in ((INPUT_NAMES, inputs), (OUTPUT_NAMES, outputs)):
            name = next((name for name in names if name in known), None) or next(unnamed, None)
            if name and known[name].kind not in (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL):
                given[name] = count
        self.body = kind(**given | dict(arguments))

    @property
    def stored(self) -> nn.Module:
        return self.body

    def place(self, device: torch.device) -> Self:
        return self.to(device)

    def forward(self, images: torch.Tensor, scales: int | None = None) -> list[torch.Tensor]:
        given = images.squeeze(2) if self.planar else images
        output = self.body(given)
        if isinstance(output, Mapping):
            output = list(output.values())
        logits = list(output) if isinstance(output, list | tuple) else [output]
        expected = (len(given), self.outputs, *given.shape[2:])
        if logits[0].shape != expected:
            raise InputError(
                f"for an input of {tuple(given.shape)} it must give logits of {expected}, or a list of scales that "
                f"starts with those, but it gives {tuple(logits[0].shape)}. Correct the network, or set its patch."
            )
        return [scale.unsqueeze(2) if self.planar else scale for scale in logits[:scales]]

    def hidden_kernels(self) -> list[nn.Parameter]:
        """All but the last, which is taken for the head."""
        return [weight for weight in self.parameters() if weight.ndim > 1][:-1]


def seed_torch(*address: int) -> None:
    """A module draws its first weights and its dropout from torch's global generators."""
    torch.manual_seed(int(np.random.default_rng(address).integers(2**63)))
