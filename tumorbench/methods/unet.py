"""`unet3d` and `unet2d`: nnU-Net's network and training recipe."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, JsonValue, PositiveInt, model_validator

from tumorbench.data.labels import LabelScheme
from tumorbench.errors import InputError
from tumorbench.inference.tiling import Flips, Tiling
from tumorbench.methods.contract import Fit, PatchRecipe, Predictor, Recipe
from tumorbench.methods.inputs import ImageMethod
from tumorbench.own_code import ImportPath
from tumorbench.planning.architecture import Architecture, Norm, fit_architecture
from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.planning.planner import PRESETS, Plan, PresetName, make_plan
from tumorbench.planning.preprocessing import Preprocessing, Window, is_ct
from tumorbench.settings import Settings
from tumorbench.training.settings import OptimizerName, Training, epoch_lengths

LEARNING_RATES = {"sgd": 1e-2, "adam": 3e-4, "muon": 1e-3}

Millimetres = Annotated[float, Field(ge=0.01, le=50)]
Edge = Annotated[int, Field(ge=1, le=4096)]


class OwnClass(Settings):
    path: ImportPath
    arguments: dict[str, JsonValue] = {}


class NetworkRecipe(Recipe):
    """All that predicting with a U-Net takes, whoever trained it."""

    preprocessing: Preprocessing
    architecture: Architecture
    tiling: Tiling
    network: OwnClass | None = None  # in place of the architecture, which then only fixes the patch
    refined: bool = False  # whether an upstream arm's tumour is taken out of the tissue maps

    @property
    def own_code(self) -> tuple[str, ...]:
        return (self.network.path,) if self.network else ()

    def check(self) -> None:
        if self.network:
            from tumorbench.methods.unet_runtime import check_network

            check_network(self)

    def load(self, folds: Sequence[Path]) -> Predictor:
        from tumorbench.methods.unet_runtime import load_predictor

        return load_predictor(self, folds)

    def weights(self, fold: Path) -> Mapping[str, Any]:
        """Torch's tensors, by their names in nnU-Net's network."""
        from tumorbench.training.checkpoint import read_weights

        return {name.removeprefix("body."): tensor for name, tensor in read_weights(fold).items()}

    def predicting_like(self, other: Recipe) -> Self:
        assert isinstance(other, NetworkRecipe)
        multiples = other.tiling.whole_in_multiples_of and (1, *self.architecture.divisor)[-3:]
        tiling = other.tiling.model_copy(update={"patch": self.tiling.patch, "whole_in_multiples_of": multiples})
        return self.model_copy(update={"tiling": tiling})

    def exact(self) -> Self:
        return self.model_copy(update={"tiling": Tiling(patch=self.tiling.patch, mirror_axes=self.tiling.mirror_axes)})

    def quick(self) -> Self:
        shared = self.tiling.model_copy(update={"share_flips": self.tiling.whole_in_multiples_of is None})
        return self.model_copy(update={"tiling": shared})


class Timing(NamedTuple):
    """Seconds for each of these."""

    step: float
    validation_batch: float
    voxel: float  # of a tile, in prediction
    start: float = 0  # of a fit


class UNetRecipe(NetworkRecipe, PatchRecipe):
    training: Training

    def fit(self, job: Fit, folder: Path) -> None:
        from tumorbench.methods.unet_runtime import fit

        fit(self, job, folder)

    def tidy(self, folder: Path) -> None:
        for path in folder.glob("checkpoint.*"):
            path.unlink()

    @property
    def most_gpus(self) -> int:
        return self.training.batch

    def measure(self, job: Fit, shape: Sequence[int], seconds: float) -> Timing:
        """Time the real work for about `seconds`, with an image of `shape`."""
        from tumorbench.methods.unet_runtime import measure

        return measure(self, job, shape, seconds)

    @property
    def batch_elements(self) -> int:
        """Those of all feature maps: a measure of a step's work and memory."""
        return self.training.batch * self.architecture.feature_map_size(self.training.patch, len(self.scheme.outputs))

    def with_steps(self, steps: int) -> Self:
        epoch_steps, batches = epoch_lengths(steps)
        lengths = {"steps": steps, "epoch_steps": epoch_steps, "validation_batches": batches}
        return self.model_copy(update={"training": self.training.model_copy(update=lengths)})

    def fit_identity(self, brief: bool = False) -> dict[str, Any]:
        return super().fit_identity(brief) | {"tiling": None}

    def summary(self) -> dict[str, str]:
        training, network = self.training, self.architecture
        context = {}
        for channel in (channel for channel in self.channels if channel.is_context):
            treated = (
                "z-scored and augmented like scans" if channel.role == "intensity" else "moved with the scans only"
            )
            context["context channels"] = treated
            if channel.tissues:
                context["tissue maps"] = channel.tissues.summary() + ", less the predicted tumour" * self.refined
            if network.late_inputs:
                context["context joins"] = "after the first stage"
        encoder = f"{sum(network.encoder_convs)}{' residual blocks' * network.residual}"
        layers = {
            "features": ", ".join(map(str, network.features)),
            "convolutions": f"{encoder} down, {sum(network.decoder_convs)} up",
            "normalisation": network.norm,
        }
        if self.network:
            arguments = ", ".join(f"{name}={value}" for name, value in self.network.arguments.items())
            layers = {"network": f"{self.network.path}({arguments})"}
        return (
            super().summary()
            | context
            | {
                "spacing (mm)": " x ".join(f"{size:.3g}" for size in self.preprocessing.spacing),
                "patch": " x ".join(map(str, training.patch[-network.dimensions :])),
                "batch": str(training.batch),
                **layers,
                "steps": f"{training.steps:,} in {training.epochs:,} epochs",
                "optimizer": training.optimizer,
                "learning rate": f"{training.learning_rate:g}" + (", with warm-up" if training.warmup else ""),
                "weight decay": f"{training.weight_decay:g}",
                "initial output bias": f"{training.output_bias:g}",
                "foreground share": f"{training.foreground:g}" + (", off centre" if training.jitter else ""),
                "Dice loss": "pooled over the batch" if training.batch_dice else "per sample",
                "deep supervision": "on" if training.deep_supervision else "off",
                "augmentation": ("nnU-Net's" + " and shading" * bool(training.shading)) if training.augment else "off",
                "prediction": "whole image" if self.tiling.whole_in_multiples_of else "sliding window",
                "flips": str(len(self.tiling.mirrors())),
            }
        )


class PlannedMethod(ImageMethod):
    """The sizes of a U-Net. A setting left at None comes from the plan."""

    preset: PresetName = "plain"
    gpu_memory: float | None = Field(None, ge=0.5, le=1000)
    spacing: Millimetres | tuple[Millimetres, Millimetres, Millimetres] | None = None
    patch: Edge | tuple[Edge, ...] | None = None
    batch: int | None = Field(None, ge=1, le=4096)
    width: int = Field(32, ge=1, le=512)
    stages: int | None = Field(None, ge=2)
    steps: PositiveInt = 250_000
    flips: Flips = 8
    train_cases: PositiveInt | None = None

    @property
    def training_size(self) -> int | None:
        return self.train_cases


class UNet(PlannedMethod):
    recipe_type = UNetRecipe
    antialias: bool = False
    lean: bool = False
    norm: Norm = "instance"
    optimizer: OptimizerName = "sgd"
    learning_rate: float | None = Field(None, gt=0)
    weight_decay: float = Field(3e-5, ge=0)
    warmup: float = Field(0, ge=0, le=1)
    output_bias: float = 0
    foreground: float = Field(0.33, ge=0, le=1)
    jitter: float = Field(0, ge=0, lt=0.5)
    batch_dice: bool | None = None
    deep_supervision: bool = True
    augment: bool = True
    shading: float = Field(0, ge=0, le=1)
    tiles: Literal["patch", "whole", "auto"] = "patch"
    context_joins: Literal["input", "features"] = "input"
    tumour_from: str | None = None
    network: ImportPath | None = None
    network_arguments: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.tumour_from and all(entry.file for entry in self.context):
            raise ValueError("tumour_from refines tissue maps, and this arm has none. Add them to its context.")
        if self.network and (self.context_joins != "input" or self.preset != "plain"):
            raise ValueError("context_joins and preset shape our U-Net, not a network of your own. Remove them.")
        if self.network_arguments and not self.network:
            raise ValueError("network_arguments has no network to go to. Name one.")
        return self

    @property
    def upstream(self) -> tuple[str, ...]:
        return (self.tumour_from,) if self.tumour_from else ()

    @property
    def dimensions(self) -> int:
        return 2 if self.method == "unet2d" else 3

    def plan(self, fingerprint: Fingerprint) -> Plan:
        spacing = None if self.spacing is None else tuple(np.broadcast_to(self.spacing, 3).tolist())
        return make_plan(fingerprint, self.dimensions, self.gpu_memory, spacing, self.preset)

    def resolve(self, fingerprint: Fingerprint, scheme: LabelScheme) -> UNetRecipe:
        plan = self.plan(fingerprint)
        network, patch = fit_architecture(
            plan.spacing,
            self._patch(plan),
            self.width,
            self.stages,
            self.lean,
            self.norm,
            PRESETS[self.preset].residual,
        )
        if len(network.features) < 2:
            raise InputError(f"a patch of {patch} voxels is too small for a U-Net. Enlarge it, or lower the spacing.")
        epoch_steps, validation_batches = epoch_lengths(self.steps)
        channels = self.input_channels(fingerprint.channels)
        if self.context_joins == "features":
            network = network.model_copy(update={"late_inputs": sum(channel.is_context for channel in channels)})
        windows = {name: Window.of(found) for name, found in fingerprint.intensities.items() if is_ct(name)}
        training = Training(
            patch=(1, *patch)[-3:],
            batch=self.batch or plan.batch,
            epoch_steps=epoch_steps,
            validation_batches=validation_batches,
            learning_rate=self.learning_rate or LEARNING_RATES[self.optimizer],
            batch_dice=plan.batch_dice if self.batch_dice is None else self.batch_dice,
            **self.model_dump(include=_PASSED_TO_TRAINING),
        )
        # Instance norm must see tiles of the size that it was trained on.
        whole = self.norm == "batch" and not self.network if self.tiles == "auto" else self.tiles == "whole"
        multiples = (1, *network.divisor)[-3:] if whole else None
        return UNetRecipe(
            method=self.method,
            scheme=scheme.learned(),
            channels=channels,
            preprocessing=Preprocessing(
                transpose=plan.transpose,
                spacing=plan.spacing,
                masked=plan.masked,
                antialias=self.antialias,
                windows=windows,
            ),
            architecture=network,
            training=training,
            tiling=Tiling(patch=training.patch, flips=self.flips, whole_in_multiples_of=multiples),
            network=OwnClass(path=self.network, arguments=self.network_arguments) if self.network else None,
            refined=self.tumour_from is not None,
        )

    def _patch(self, plan: Plan) -> Sequence[float]:
        if self.patch is None:
            return plan.patch
        if isinstance(self.patch, int):  # as many voxels as a cube of that edge, as cubic in mm as the data allows
            edges = self.patch * math.prod(plan.spacing) ** (1 / self.dimensions) / np.array(plan.spacing)
            return np.clip(edges.round(), 1, plan.median_shape).tolist()
        if len(self.patch) != self.dimensions:
            raise InputError(f"patch: {self.method} needs one number or {self.dimensions}. Correct it.")
        return self.patch if self.dimensions == 2 else [self.patch[axis] for axis in plan.transpose]


# Settings that the training takes as they are.
_PASSED_TO_TRAINING = {"steps", "optimizer", "weight_decay", "warmup", "output_bias"}
_PASSED_TO_TRAINING |= {"foreground", "jitter", "deep_supervision", "augment", "shading"}
