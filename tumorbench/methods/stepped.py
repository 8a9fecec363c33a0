"""What every recipe that runs on the training loop has, so that a budget can time it and set its length."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, PositiveInt

from tumorbench.methods.contract import Fit, LearnedRecipe, Method
from tumorbench.planning.architecture import Architecture
from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.planning.ladder import Rung
from tumorbench.training.settings import OptimizerName, Schedule, Training, epoch_lengths

LEARNING_RATES = {"sgd": 1e-2, "adam": 3e-4, "muon": 1e-3, "rmsprop": 1e-3}


class Timing(NamedTuple):
    """Seconds for each of these."""

    step: float
    validation_batch: float
    voxel: float  # of a tile, in prediction
    start: float = 0  # of a fit


class SteppedRecipe(LearnedRecipe):
    architecture: Architecture
    training: Training

    def tidy(self, folder: Path) -> None:
        for path in folder.glob("checkpoint.*"):
            path.unlink()

    @property
    def most_gpus(self) -> int:
        return self.training.batch

    @abstractmethod
    def measure(self, job: Fit, shape: Sequence[int], seconds: float) -> Timing:
        """Time the real work for about `seconds`, with an image of `shape`."""

    @property
    @abstractmethod
    def batch_elements(self) -> int:
        """Those of all feature maps: a measure of a step's work and memory."""

    def with_steps(self, steps: int) -> Self:
        epoch_steps, batches = epoch_lengths(steps)
        lengths = {"steps": steps, "epoch_steps": epoch_steps, "validation_batches": batches}
        return self.model_copy(update={"training": self.training.model_copy(update=lengths)})

    def training_summary(self) -> dict[str, str]:
        training = self.training
        schedule = f", {training.schedule}" * (training.schedule != "polynomial")
        return {
            "steps": f"{training.steps:,} in {training.epochs:,} epochs",
            "optimizer": training.optimizer,
            "learning rate": f"{training.learning_rate:g}{schedule}" + (", with warm-up" if training.warmup else ""),
            "weight decay": f"{training.weight_decay:g}",
        }


class SteppedMethod(Method):
    # A budget gives the arms of one family the same sizes and steps.
    family: ClassVar[str]
    weight: ClassVar[float] = 1  # of each fit, in sharing out the time
    steps: PositiveInt = 250_000

    def budgeted(
        self, rung: Rung, fingerprint: Fingerprint, optimizer: str | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The sizes that replace the study's at this rung, and the settings that fill what it leaves open."""
        return {}, {}


class Optimised(SteppedMethod):
    """On our own loop."""

    optimizer: OptimizerName = "sgd"
    learning_rate: float | None = Field(None, gt=0)
    schedule: Schedule = "polynomial"
    weight_decay: float = Field(3e-5, ge=0)
    warmup: float = Field(0, ge=0, le=1)

    def optimisation(self) -> dict[str, Any]:
        """Its part of a `Training`."""
        epoch_steps, validation_batches = epoch_lengths(self.steps)
        return self.model_dump(include={"steps", "optimizer", "schedule", "weight_decay", "warmup"}) | {
            "epoch_steps": epoch_steps,
            "validation_batches": validation_batches,
            "learning_rate": self.learning_rate or LEARNING_RATES[self.optimizer],
        }
