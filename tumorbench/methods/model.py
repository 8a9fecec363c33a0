"""Model folders: everything needed to predict from the scans alone, on any machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tumorbench.data.case import Case, Prediction
from tumorbench.data.description import Description
from tumorbench.engine.files import read_json
from tumorbench.errors import InputError
from tumorbench.methods.contract import Predictor, Recipe
from tumorbench.methods.registry import parse_recipe
from tumorbench.priors.channels import read_channels, scans_needed
from tumorbench.settings import Settings

FORMAT = 1
MANIFEST = "model.json"


class Manifest(Settings):
    """Folds lie beside it in fold_N, and the models of upstream arms in upstream_N."""

    format: int = FORMAT
    written_by: str
    recipe: dict[str, Any]
    folds: int
    upstream: int
    layout: Description  # of the training data, so that more of the same is recognised
    stacked_channels: dict[str, int]  # each channel's volume, where one file held them all


@dataclass(frozen=True, eq=False)
class Model:
    manifest: Manifest
    recipe: Recipe
    folds: Sequence[Path]
    upstream: Sequence["Model"]

    @classmethod
    def open(cls, folder: Path, exact: bool = False) -> "Model":
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder}: has no {MANIFEST}. Give a model's folder, such as results/NAME/models/ARM.")
        values = read_json(path)
        if isinstance(values, dict) and values.get("format") != FORMAT:
            raise InputError(f"{path}: has format {values.get('format')}, not {FORMAT}. Upgrade tumorbench.")
        manifest = Manifest.parse(values, str(path))
        recipe = parse_recipe(manifest.recipe, str(path))
        return cls(
            manifest,
            recipe.exact() if exact else recipe,
            [folder / f"fold_{number}" for number in range(manifest.folds)],
            [cls.open(folder / f"upstream_{number}", exact) for number in range(manifest.upstream)],
        )

    @property
    def scans(self) -> list[str]:
        """The channels that a case must have."""
        needed = [
            *scans_needed(self.recipe.channels),
            *(name for model in self.upstream for name in model.scans),
        ]
        return list(dict.fromkeys(needed))

    @cached_property
    def predictor(self) -> Predictor:
        return self.recipe.load(self.folds)

    def predict(self, case: Case) -> Prediction:
        upstream = [model.predict(case) for model in self.upstream]
        return self.predictor(read_channels(case, self.recipe.channels), upstream)


def model_card(arm: str, recipe: Recipe, folds: int, trained_on: str) -> str:
    labels = ", ".join(f"{value} {name}" for value, name in recipe.scheme.labels.items())
    facts = recipe.summary() | {"folds": str(folds), "data": trained_on, "output labels": labels}
    lines = [
        f"# {arm}",
        "",
        "For research use only.",
        "",
        "    tumorbench predict THIS_FOLDER SCANS --out PREDICTIONS",
        "",
    ]
    return "\n".join([*lines, *(f"- {name}: {value}" for name, value in facts.items()), ""])
