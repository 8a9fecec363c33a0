"""`ensemble`: the weighted mean of other arms' confidence maps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from tumorbench.data.case import Prediction, Scan
from tumorbench.data.labels import LabelScheme
from tumorbench.methods.contract import Method, Predictor, Recipe
from tumorbench.planning.fingerprint import Fingerprint


class EnsembleRecipe(Recipe):
    weights: tuple[float, ...]

    def load(self, folds: Sequence[Path]) -> Predictor:
        return self._predict

    def _predict(self, scan: Scan, upstream: Sequence[Prediction]) -> Prediction:
        sides = zip(*(member.box for member in upstream), strict=True)
        box = tuple(slice(min(s.start for s in side), max(s.stop for s in side)) for side in sides)
        maps = [w * member.whole_confidence()[:, *box] for w, member in zip(self.weights, upstream, strict=True)]
        return Prediction(sum(maps[1:], maps[0]), box, scan.grid, self.scheme)

    def summary(self) -> dict[str, str]:
        return {"method": self.method, "weights": ", ".join(f"{weight:.3g}" for weight in self.weights)}


class Ensemble(Method):
    recipe_type = EnsembleRecipe
    members: tuple[str, ...] = Field(min_length=2)
    weights: tuple[PositiveFloat, ...] | None = None

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.members):
            raise ValueError("give one weight for each member.")
        return self

    @property
    def upstream(self) -> tuple[str, ...]:
        return self.members

    def resolve(self, fingerprint: Fingerprint, scheme: LabelScheme) -> Recipe:
        weights = self.weights or (1,) * len(self.members)
        return EnsembleRecipe(method=self.method, scheme=scheme, weights=tuple(w / sum(weights) for w in weights))
