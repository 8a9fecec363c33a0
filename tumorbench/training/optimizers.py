"""The optimizers. All but RMSprop are fused, so that loss scaling skips an overflowed step without the host waiting."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from tumorbench.training.settings import Training

BETAS = (0.9, 0.99)


def make_optimizer(
    parameters: Sequence[nn.Parameter], hidden_kernels: Sequence[nn.Parameter], settings: Training
) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(
            parameters, rate, momentum=settings.momentum, nesterov=settings.nesterov, weight_decay=decay, fused=True
        )
        # Torch would leave the momentum uninitialised if the first step overflowed.
        sgd.state.update({parameter: {"momentum_buffer": torch.zeros_like(parameter)} for parameter in parameters})
        return sgd
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(
            parameters, rate, alpha=0.9, eps=1e-4, weight_decay=decay, momentum=0.6, foreach=True
        )
    if settings.optimizer == "adam":
        return torch.optim.AdamW(parameters, rate, BETAS, weight_decay=decay, fused=True)
    return Muon(parameters, hidden_kernels, rate, decay)


class Muon(torch.optim.AdamW):
    """Orthogonalised Nesterov momentum for the hidden kernels (Jordan et al. 2024), and Adam for the rest.

    Torch's own Muon takes only matrices, computes in bfloat16, and is absent from torch 2.8.
    """

    MOMENTUM = 0.9
    KERNEL_RATE = 2  # relative to Adam's

    def __init__(
        self, parameters: Sequence[nn.Parameter], kernels: Sequence[nn.Parameter], rate: float, decay: float
    ) -> None:
        super().__init__(parameters, rate, BETAS, weight_decay=decay, fused=True)
        self.kernels = kernels

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        overflow = getattr(self, "found_inf", None)  # set by the loss scaler
        (group,) = self.param_groups
        for kernel in (kernel for kernel in self.kernels if kernel.grad is not None):
            if not self.state[kernel]:
                # Adam expects a step count in every state that it loads.
                self.state[kernel] = {"momentum": torch.zeros_like(kernel), "step": torch.zeros(())}
            momentum, gradient = self.state[kernel]["momentum"], kernel.grad
            assert gradient is not None
            if overflow is not None:
                gradient = torch.where(overflow > 0, momentum, gradient)
            momentum.lerp_(gradient, 1 - self.MOMENTUM)
            update = _orthogonalised(gradient.lerp(momentum, self.MOMENTUM).flatten(1)).reshape(kernel.shape)
            update = update.add(kernel, alpha=group["weight_decay"])
            kernel.sub_(update if overflow is None else update * (overflow == 0), alpha=self.KERNEL_RATE * group["lr"])
            kernel.grad = None  # so that Adam passes it by
        super().step()


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps, which take all singular values to about 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
