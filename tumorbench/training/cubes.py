"""A classifier's batches, as a pure function of the step, and its loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from tumorbench.training.randomness import Streams
from tumorbench.training.sampler import Batch
from tumorbench.training.settings import Training
from tumorbench.training.spatial import Source, cut_patch
from tumorbench.training.team import ALONE, Team

DEGREES = 20
SCALES = (0.95, 1.25)  # above 1 the tumour shrinks and is padded, as in the box of a looser segmentation


@dataclass
class CubeSampler:
    """Both answers come equally often."""

    cubes: Sequence[Callable[[], np.ndarray]]
    answers: Sequence[bool]
    settings: Training
    seed: int
    fold: int
    augment: bool
    device: torch.device
    team: Team = ALONE

    def __post_init__(self) -> None:
        self._kinds = [np.flatnonzero(np.equal(self.answers, answer)) for answer in sorted(set(self.answers))]
        self._blank = torch.zeros(self.settings.patch, dtype=torch.int8)

    def __call__(self, step: int) -> Batch:
        slots, patch = self.team.slots(self.settings.batch), self.settings.patch
        images, answers = torch.empty((len(slots), 1, *patch), device=self.device), []
        unused = torch.empty(patch, dtype=torch.int8, device=self.device)
        for image, slot in zip(images, slots, strict=True):
            random = Streams(self.seed, self.fold, step, slot).of("cube")
            index = random.choice(self._kinds[(slot + step) % len(self._kinds)])
            turn = Rotation.from_euler("xyz", random.uniform(-DEGREES, DEGREES, 3), degrees=True).as_matrix()
            transform = turn * random.uniform(*SCALES, 3) if self.augment and random.random() < 0.5 else None
            source = Source([torch.from_numpy(self.cubes[index]())], [False], self._blank, 1)
            cut_patch(source, np.zeros(3, int), transform, (random.random(3) < 0.5) & self.augment, image, unused)
            answers.append(self.answers[index])
        return images, torch.tensor(answers, dtype=torch.float32).to(self.device, non_blocking=True)


def classification_loss(outputs: Sequence[torch.Tensor], answers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Cross-entropy, and the counts behind F1, which is Dice over cases."""
    logits = outputs[0].float()
    chosen = (logits.detach() > 0).float()
    counts = torch.stack([2 * (chosen * answers).sum(), (chosen + answers).sum()])
    return functional.binary_cross_entropy_with_logits(logits, answers), counts[:, None]
