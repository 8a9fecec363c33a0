"""nnU-Net's loss: cross-entropy minus soft Dice, with deep supervision. Either term may stand alone."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from tumorbench.data.labels import LabelScheme
from tumorbench.training.settings import LossName
from tumorbench.training.team import ALONE, Team

SMOOTHING = 1e-5


class SegmentationLoss:
    def __init__(
        self,
        scheme: LabelScheme,
        batch_dice: bool,
        deep_supervision: bool,
        device: torch.device,
        team: Team = ALONE,
        terms: LossName = "dice+entropy",
    ) -> None:
        self.team, self.batch_dice, self.terms = team, batch_dice, terms
        self.nested = scheme.nested
        self.membership = torch.tensor(scheme.membership, dtype=torch.float32, device=device)
        self.deep_supervision = deep_supervision
        self.foreground = slice(0 if scheme.nested else 1, None)

    def __call__(self, scales: Sequence[torch.Tensor], classes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss, and for each output the voxel counts (2 x overlap, predicted + true) behind its Dice."""
        # The coarsest scale is not supervised.
        weights = [0.5**level for level in range(max(len(scales) - 1, 1) if self.deep_supervision else 1)]
        flat = classes.reshape(-1).int()
        target = self.membership.index_select(1, flat).view(-1, *classes.shape).transpose(0, 1).contiguous()
        # Float32, since a half-precision sum overflows at 65,504 voxels.
        logits = [scale.float().contiguous() for scale in scales[: len(weights)]]
        losses = [weight / sum(weights) * self._at_scale(s, target) for weight, s in zip(weights, logits, strict=True)]
        return torch.stack(losses).sum(), self._counts(logits[0].detach(), target)

    def _at_scale(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if logits.shape != target.shape:
            target = functional.interpolate(target, logits.shape[2:], mode="nearest-exact")
        if self.nested:
            entropy, confidence = (
                functional.binary_cross_entropy_with_logits(logits, target),
                logits.sigmoid(),
            )
        else:
            logarithm = logits.log_softmax(dim=1)
            entropy, confidence = -(logarithm * target).sum(dim=1).mean(), logarithm.exp()
        loss = entropy if self.terms == "entropy" else entropy * (self.terms != "dice") - self._dice(confidence, target)
        if self.team.size == 1:
            return loss
        weighted, samples = self.team.total(torch.stack([loss, torch.ones_like(loss)]) * len(logits))
        return weighted / samples

    def _dice(self, confidence: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        confidence, target = confidence[:, self.foreground], target[:, self.foreground]
        axes = (0, 2, 3, 4) if self.batch_dice else (2, 3, 4)
        sums = torch.stack([(confidence * target).sum(axes), confidence.sum(axes) + target.sum(axes)])
        overlap, sizes = self.team.total(sums) if self.batch_dice else sums
        return ((2 * overlap + SMOOTHING) / (sizes + SMOOTHING)).mean()

    def _counts(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        chosen = (logits > 0 if self.nested else logits == logits.amax(dim=1, keepdim=True)).float()
        axes = (0, 2, 3, 4)
        counts = torch.stack([2 * (chosen * target).sum(axes), chosen.sum(axes) + target.sum(axes)])
        return self.team.total(counts[:, self.foreground])
