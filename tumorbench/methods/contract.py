"""What every kind of arm provides.

A `Method` is what a study says about an arm. Resolved against the data it gives a `Recipe`, which leaves
nothing open, is stored with the model, and loads a predictor. Neither imports torch until it runs a network.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from tumorbench.data.case import Case, Prediction, Scan
from tumorbench.data.labels import LabelScheme
from tumorbench.engine.files import read_json
from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.planning.preprocessing import Preprocessing
from tumorbench.planning.training_case import TrainingCase
from tumorbench.priors.channels import Channel
from tumorbench.priors.prompting import Prompting
from tumorbench.settings import Settings

LOG = "training.json"
CHOSEN = "chosen.json"  # beside the log of a fit that keeps only some of its cases: their names

# Takes a scan with the recipe's channels and prompts, and the predictions of its upstream arms in their order.
Predictor = Callable[[Scan, Sequence[Prediction]], Prediction]


class Recipe(Settings):
    # Whether it makes do where a case lacks the scans of some upstream arms. Another then stands in for them.
    makes_do: ClassVar[bool] = False
    method: str
    scheme: LabelScheme
    channels: tuple[Channel, ...] = ()
    prompting: Prompting | None = None
    threshold: float | None = None  # of the confidence, in place of the prediction's own

    def predictor(self, folds: Sequence[Path]) -> Predictor:
        predict = self.load(folds)
        if (threshold := self.threshold) is None:
            return predict
        return lambda scan, upstream: replace(predict(scan, upstream), threshold=threshold)

    @property
    def portable(self) -> bool:
        """Whether it can predict new scans, and so has a model folder."""
        return not self.sees_reference

    @property
    def sees_reference(self) -> bool:
        """Whether its predictor is given `scan.target`."""
        return False

    @property
    def from_reference(self) -> bool:
        """Whether what it is given in a study tells it something of the truth."""
        return self.sees_reference or (self.prompting is not None and self.prompting.file is None)

    @abstractmethod
    def load(self, folds: Sequence[Path]) -> Predictor:
        """`folds` are folders that `fit` filled; a recipe that learns nothing gets none."""

    def summary(self) -> dict[str, str]:
        """The recipe in words, for reports and model cards."""
        return (
            {"method": self.method}
            | ({"channels": ", ".join(channel.name for channel in self.channels)} if self.channels else {})
            | (self.prompting.summary() if self.prompting else {})
            | ({} if self.threshold in (None, 0.5) else {"threshold": f"{self.threshold:g}"})
        )

    def sentence(self, takes: Sequence[str]) -> str:
        """What it did, to follow "Arm NAME" in a methods paragraph. `takes` names its upstream arms."""
        return f"used {self.method}."

    def exact(self) -> Self:
        """The same model with no shortcuts in prediction."""
        return self

    def quick(self) -> Self:
        """The same model with the shortcuts that cost next to no accuracy."""
        return self

    def predicting_like(self, other: "Recipe") -> Self:
        """This recorded recipe, with the prediction settings of one that was resolved today."""
        return self

    def problems(self, case: Case) -> list[str]:
        """What would keep it from predicting this case, beyond what a survey finds."""
        return []

    def covers(self, case: Case) -> bool:
        """Whether it has a prediction to give for this case."""
        return True

    def identity(self, brief: bool = False) -> dict[str, Any]:
        """What a key hashes: every setting but the paths of channels, whose contents the key covers.

        `brief` leaves out the defaults, so that it stays the same when a later version adds a setting.
        """
        named: dict[str, Any] = {"scheme": self.scheme.identity(), "channels": [c.identity() for c in self.channels]}
        if self.prompting:
            named["prompting"] = self.prompting.identity()
        return self.model_dump(mode="json", exclude_defaults=brief, exclude=set(named)) | named

    @property
    def own_code(self) -> tuple[str, ...]:
        """The import paths that it names."""
        return ()

    def check(self) -> None:
        """Raise what only the user's own code can show to be wrong."""


Sample = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Fit:
    training: Sequence[TrainingCase]
    validation: Sequence[TrainingCase]
    seed: int
    fold: int
    label: str
    start: Path | None = None  # the model whose weights it starts from
    samples: Mapping[str, Sample] | None = None  # by case, for a `SampledRecipe`. Each array is read when asked for.


class LearnedRecipe(Recipe):
    @abstractmethod
    def fit(self, job: Fit, folder: Path) -> None:
        """Write what `load` needs into folder/model, and what a report shows into folder/training.json, last."""

    def tidy(self, folder: Path) -> None:
        """Remove what only an unfinished `fit` needs."""

    def fit_identity(self, brief: bool = False) -> dict[str, Any]:
        """`identity` without the settings that only prediction uses."""
        return {key: value for key, value in self.identity(brief).items() if key != "threshold"}

    @property
    def most_gpus(self) -> int:
        """How many can share a fit."""
        return 1


class PatchRecipe(LearnedRecipe):
    """It learns from preprocessed cases."""

    preprocessing: Preprocessing


class SampledRecipe(LearnedRecipe):
    """It learns from a few numbers of each case, which are worked out once for all folds."""

    @abstractmethod
    def sample(self, scan: Scan) -> Sample:
        """From a scan with its prompts and target."""

    def sample_identity(self) -> dict[str, Any]:
        """What `sample` depends on. Arms that agree in this share their samples."""
        return self.fit_identity()

    @property
    def most_gpus(self) -> int:
        return 0


Choice = dict[str, Any]
# Gives, for each choice, the mean Dice of each region over the cases to choose on.
Judge = Callable[[Sequence[Choice]], np.ndarray]
CHOICE = "choice.json"


class TunedRecipe(Recipe):
    """It makes a choice by the out-of-fold scores of its upstream arms. Each fold folder holds one."""

    judged: LabelScheme

    @abstractmethod
    def choose(self, judge: Judge) -> Choice: ...

    @abstractmethod
    def apply(self, choice: Choice, upstream: Sequence[Prediction]) -> Prediction: ...

    @abstractmethod
    def describe(self, choice: Choice, members: Sequence[str]) -> str: ...

    def load(self, folds: Sequence[Path]) -> Predictor:
        choice = read_json(folds[0] / CHOICE)
        return lambda scan, upstream: self.apply(choice, upstream)


class Method(Settings):
    recipe_type: ClassVar[type[Recipe]]
    method: str

    @property
    def upstream(self) -> tuple[str, ...]:
        """The arms whose predictions this one takes."""
        return ()

    @property
    def training_size(self) -> int | None:
        """How many of a fold's cases it learns from, if not all."""
        return None

    def problems(self, cases: Sequence[Case]) -> list[str]:
        return []

    def input_channels(self, available: Sequence[str]) -> tuple[Channel, ...]:
        return ()

    @abstractmethod
    def resolve(self, fingerprint: Fingerprint, scheme: LabelScheme) -> Recipe: ...
