"""The optimizers. All step without reading anything back from the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from tumorbench.training.settings import Training


def make_optimizers(
    parameters: Sequence[nn.Parameter], hidden_kernels: Sequence[nn.Parameter], settings: Training
) -> list[torch.optim.Optimizer]:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "sgd":
        return [torch.optim.SGD(parameters, rate, momentum=0.99, nesterov=True, weight_decay=decay, fused=True)]
    kernels = set(hidden_kernels) if settings.optimizer == "muon" else set()
    rest = [parameter for parameter in parameters if parameter not in kernels]
    adam = torch.optim.AdamW(rest, rate, betas=(0.9, 0.99), weight_decay=decay, fused=True)
    return [adam, Muon(hidden_kernels, 2 * rate, decay)] if kernels else [adam]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with each kernel's update orthogonalised (Jordan et al. 2024).

    Torch's own Muon takes only matrices, computes in bfloat16, and is absent from torch 2.8.
    """

    _step_supports_amp_scaling = True  # the loss scaler hands over `found_inf` instead of waiting to read it
    MOMENTUM = 0.9

    def __init__(self, kernels: Sequence[nn.Parameter], rate: float, decay: float) -> None:
        super().__init__(kernels, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        overflow = getattr(self, "found_inf", None)
        (group,) = self.param_groups
        for kernel in group["params"]:
            if "momentum" not in self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum, gradient = self.state[kernel]["momentum"], kernel.grad
            if overflow is not None:  # an overflowed step leaves the momentum as it is, and moves nothing
                gradient = torch.where(overflow > 0, momentum, gradient)
            momentum.lerp_(gradient, 1 - self.MOMENTUM)
            update = _orthogonalised(gradient.lerp(momentum, self.MOMENTUM).flatten(1)).reshape(kernel.shape)
            update = update.add(kernel, alpha=group["weight_decay"])
            kernel.sub_(update if overflow is None else update * (overflow == 0), alpha=group["lr"])


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps, which take all singular values to about 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
