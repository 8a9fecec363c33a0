"""Model folders: everything needed to predict from the scans alone, on any machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tumorbench.data.case import Case, Prediction, Scan
from tumorbench.data.description import Description
from tumorbench.data.names import SCAN_NAMES, scan_name
from tumorbench.engine.files import read_json
from tumorbench.errors import InputError
from tumorbench.imaging.volume import bounding_box
from tumorbench.methods import nnunet_import
from tumorbench.methods.contract import Predictor, Recipe
from tumorbench.methods.registry import parse_recipe
from tumorbench.own_code import look_in, own_files
from tumorbench.planning.preprocessing import is_ct, nonzero_voxels
from tumorbench.planning.traits import Traits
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
    stored_as: str = "LPS"  # the orientation of the training data's files
    traits: Traits | None = None  # of the training scans


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    folds: Sequence[Path]
    upstream: Sequence["Model"]
    layout: Description
    stacked_channels: Mapping[str, int]
    stored_as: str = "LPS"
    traits: Traits | None = None

    @classmethod
    def open(cls, folder: Path, exact: bool = False) -> "Model":
        """A folder of ours, or of nnU-Net v2."""
        if (folder / MANIFEST).is_file():
            model = cls._ours(folder, exact)
        elif (folder / nnunet_import.PLANS).is_file():
            recipe, checkpoints = nnunet_import.read_model(folder)
            positions = {channel.name: number for number, channel in enumerate(recipe.channels)}
            files = {name: (f"{{case}}_{number:04}",) for name, number in positions.items()}
            layout = Description(name="nnU-Net", channels=files, labels=recipe.scheme.labels)
            model = cls(recipe, checkpoints, [], layout, positions)
        else:
            raise InputError(
                f"{folder}: has no {MANIFEST}. Give a model's folder, such as results/NAME/models/ARM, "
                f"or the folder of nnU-Net's that holds {nnunet_import.PLANS} and the folds."
            )
        return replace(model, recipe=model.recipe.exact() if exact else model.recipe.quick())

    @classmethod
    def _ours(cls, folder: Path, exact: bool) -> "Model":
        path = folder / MANIFEST
        values = read_json(path)
        if isinstance(values, dict) and values.get("format") != FORMAT:
            raise InputError(f"{path}: has format {values.get('format')}, not {FORMAT}. Upgrade tumorbench.")
        manifest = Manifest.parse(values, str(path))
        recipe = parse_recipe(manifest.recipe, str(path))
        for code in recipe.own_code:
            look_in(Path.cwd())
            if any(file.resolve().is_relative_to(folder.resolve()) for file in own_files(code).values()):
                raise InputError(f"{folder}: {code} lies in the model's folder, whose code is never run. Move it out.")
        return cls(
            recipe,
            [folder / f"fold_{number}" for number in range(manifest.folds)],
            [cls.open(folder / f"upstream_{number}", exact) for number in range(manifest.upstream)],
            manifest.layout,
            manifest.stacked_channels,
            manifest.stored_as,
            manifest.traits,
        )

    @property
    def by_position(self) -> bool:
        """Whether it is nnU-Net's, which numbers its channels and lets their names be anything."""
        return isinstance(self.recipe, nnunet_import.ImportedRecipe)

    def bind(self, case: Case) -> Case:
        """The case with its channels under this model's names for them."""
        if not self.by_position:
            return case
        (name, *others), (wanted, *more) = case.images, self.scans
        # A lone channel is often called MRI, zscore or 0. Only a name that says which scan it is must match.
        if not (others or more or wanted in SCAN_NAMES or is_ct(wanted) or is_ct(name)):
            return replace(case, images={wanted: case.images[name]})
        return replace(case, images={scan_name(name): source for name, source in case.images.items()})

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
        return self.recipe.predictor(self.folds)

    def read(self, case: Case) -> dict["Model", Scan]:
        """The input of this model and of each one upstream."""
        upstream = {model: scan for each in self.upstream for model, scan in each.read(case).items()}
        return upstream | {self: read_channels(case, self.recipe.channels)}

    def require_familiar(self, case: Case, scans: Mapping["Model", Scan]) -> None:
        for model, scan in scans.items():
            if model.traits and (
                names := [channel.name for channel in model.recipe.channels if not channel.is_context]
            ):
                head = nonzero_voxels([scan.images[name] for name in names])
                if objection := model.traits.objection(Traits.of(scan, names, head, bounding_box(head))):
                    raise InputError(
                        f"{case.folder}: this model cannot serve case {case.id}: {objection}, or add --force."
                    )

    def predict(self, case: Case, scans: Mapping["Model", Scan] | None = None) -> Prediction:
        """`scans` are what `read` gave, if the case has been read."""
        scans = scans or self.read(case)
        return self.predictor(scans[self], [model.predict(case, scans) for model in self.upstream])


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
