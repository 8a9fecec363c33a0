"""The recipes of networks that map patches to confidence maps. A kind of network says how it is built."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import JsonValue

from tumorbench.inference.tiling import Tiling
from tumorbench.methods.contract import Fit, PatchRecipe, Predictor, Recipe
from tumorbench.methods.stepped import SteppedRecipe, Timing
from tumorbench.own_code import ImportPath
from tumorbench.planning.architecture import Architecture
from tumorbench.planning.preprocessing import Preprocessing
from tumorbench.priors.channels import Channel
from tumorbench.settings import Settings

if TYPE_CHECKING:
    import torch

    from tumorbench.networks.blocks import Network
    from tumorbench.training.loop import Loss
    from tumorbench.training.team import Team

_SCALINGS = {"percentiles": "5th to 95th percentile", "clipped": "z-scored, clipped at 5, from 0 to 1"}
_LOSSES = {"dice+entropy": "Dice and cross-entropy", "entropy": "cross-entropy", "dice": "Dice"}
_AUGMENTATIONS = {True: "nnU-Net's", False: "off", "mirror": "mirroring", "turn": "mirroring and right-angle turns"}


class OwnClass(Settings):
    path: ImportPath
    arguments: dict[str, JsonValue] = {}


class NetworkRecipe(Recipe):
    """All that predicting with a network takes, whoever trained it. Unless a subclass says otherwise, a U-Net."""

    gives_logits: ClassVar[bool] = True  # and not confidence
    preprocessing: Preprocessing
    architecture: Architecture
    tiling: Tiling
    network: OwnClass | None = None  # in place of the architecture, which then only fixes the patch
    refined: bool = False  # whether an upstream arm's tumour is taken out of the tissue maps
    droppable: tuple[tuple[str, ...], ...] = ()  # it was trained to do without one channel of each group
    withheld: tuple[str, ...] = ()  # channels that it is not shown in prediction

    def build(self, device: "torch.device", to_train: bool) -> "Network":
        """Only one that is `to_train` needs pretrained weights."""
        from tumorbench.networks.own import OwnNetwork
        from tumorbench.networks.unet import UNet

        if self.network is None:
            return UNet(self.architecture, *self.sizes, device)
        patch = self.tiling.patch[-self.architecture.dimensions :]
        return OwnNetwork(self.network.path, self.network.arguments, *self.sizes, patch)

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of inputs and outputs."""
        return len(self.channels), len(self.scheme.outputs)

    @property
    def divisor(self) -> tuple[int, ...]:
        """What each of a tile's three edges must be a multiple of."""
        return (1, *self.architecture.divisor)[-3:]

    @property
    def learns_from_upstream(self) -> bool:
        return self.refined

    def in_training(self) -> Self:
        return self.model_copy(update={"withheld": (), "prompting": None})

    def usable(self, scans: Collection[str]) -> tuple[Channel, ...]:
        absent = [[name for name in group if name not in scans or name in self.withheld] for group in self.droppable]
        spared = {*self.withheld, *(names[0] for names in absent if len(names) == 1)}
        return tuple(channel for channel in self.channels if channel.name not in spared)

    @property
    def own_code(self) -> tuple[str, ...]:
        return (self.network.path,) if self.network else ()

    def check(self) -> None:
        if self.network:
            from tumorbench.methods.network_runtime import check_network

            check_network(self)

    def load(self, folds: Sequence[Path]) -> Predictor:
        from tumorbench.methods.network_runtime import load_predictor

        return load_predictor(self, folds)

    def weights(self, fold: Path) -> Mapping[str, Any]:
        """Torch's tensors, by their names in the network's `stored` module."""
        from tumorbench.training.checkpoint import read_weights

        return {name.removeprefix("body."): tensor for name, tensor in read_weights(fold).items()}

    def predicting_like(self, other: Recipe) -> Self:
        assert isinstance(other, NetworkRecipe)
        multiples = other.tiling.whole_in_multiples_of and self.divisor
        tiling = other.tiling.model_copy(update={"patch": self.tiling.patch, "whole_in_multiples_of": multiples})
        today = {name: getattr(other, name) for name in ("prompting", "threshold", "withheld")}
        return self.model_copy(update={"tiling": tiling, **today})

    def exact(self) -> Self:
        kept = self.tiling.model_dump(include={"patch", "mirror_axes", "margin"})
        return self.model_copy(update={"tiling": Tiling(**kept)})

    def quick(self) -> Self:
        shared = self.tiling.model_copy(update={"share_flips": self.tiling.whole_in_multiples_of is None})
        return self.model_copy(update={"tiling": shared})


class SegmenterRecipe(NetworkRecipe, PatchRecipe, SteppedRecipe):
    """One that we train."""

    title: ClassVar[str] = "a U-Net"

    def fit(self, job: Fit, folder: Path) -> None:
        from tumorbench.methods.network_runtime import fit

        fit(self, job, folder)

    def loss(self, network: "Network", device: "torch.device", team: "Team") -> "Loss":
        from tumorbench.training.loss import SegmentationLoss

        training = self.training
        return SegmentationLoss(
            self.scheme, training.batch_dice, training.deep_supervision, device, team, training.loss
        )

    def measure(self, job: Fit, shape: Sequence[int], seconds: float) -> Timing:
        from tumorbench.methods.network_runtime import measure

        return measure(self, job, shape, seconds)

    @property
    def batch_elements(self) -> int:
        patch = [edge + self.training.margin // 2 for edge in self.training.patch]
        return self.training.batch * self.architecture.feature_map_size(patch, len(self.scheme.outputs))

    def fit_identity(self, brief: bool = False) -> dict[str, Any]:
        identity = super().fit_identity(brief) | {"tiling": None}
        return {key: value for key, value in identity.items() if key not in ("prompting", "withheld")}

    def layers(self) -> dict[str, str]:
        network = self.architecture
        if self.network:
            arguments = ", ".join(f"{name}={value}" for name, value in self.network.arguments.items())
            return {"network": f"{self.network.path}({arguments})"}
        encoder = f"{sum(network.encoder_convs)}{' residual blocks' * network.residual}"
        return {
            "features": ", ".join(map(str, network.features)),
            "convolutions": f"{encoder} down, {sum(network.decoder_convs)} up",
            "normalisation": network.norm,
        }

    def _inputs(self) -> dict[str, str]:
        inputs = {}
        for channel in (channel for channel in self.channels if channel.file or channel.tissues):
            treated = (
                "z-scored and augmented like scans" if channel.role == "intensity" else "moved with the scans only"
            )
            inputs["context channels"] = treated
            if channel.tissues:
                inputs["tissue maps"] = channel.tissues.summary() + ", less the predicted tumour" * self.refined
            if self.architecture.late_inputs:
                inputs["context joins"] = "after the first stage"
        optional = {
            "scaling": _SCALINGS.get(next(iter(self.preprocessing.scalings.values()), ""), ""),
            "dropped in training": "; ".join(" or ".join(group) for group in self.droppable),
            "withheld in prediction": ", ".join(self.withheld),
        }
        return inputs | {name: text for name, text in optional.items() if text}

    def summary(self) -> dict[str, str]:
        training, planar = self.training, self.architecture.dimensions == 2
        dice = {"Dice loss": "pooled over the batch" if training.batch_dice else "per sample"}
        return (
            super().summary()
            | self._inputs()
            | {
                "spacing (mm)": " x ".join(f"{size:.3g}" for size in self.preprocessing.spacing),
                "patch": " x ".join(map(str, training.patch[-self.architecture.dimensions :])),
                **({"slices": "with tumour" if training.tumour_slices else "all"} if planar else {}),
                "batch": str(training.batch),
                **self.layers(),
                **self.training_summary(),
                "initial output bias": f"{training.output_bias:g}",
                "foreground share": f"{training.foreground:g}" + (", off centre" if training.jitter else ""),
                "loss": _LOSSES[training.loss],
                **(dice if "dice" in training.loss else {}),
                "deep supervision": "on" if training.deep_supervision else "off",
                "augmentation": _AUGMENTATIONS[training.augment]
                + " and shading" * bool(training.augment is True and training.shading),
                "prediction": "whole image" if self.tiling.whole_in_multiples_of else "sliding window",
                "flips": str(len(self.tiling.mirrors())),
            }
        )

    def sentence(self, takes: Sequence[str]) -> str:
        told = ("features", "patch", "batch", "loss", "steps", "optimizer", "learning rate", "augmentation", "boxes")
        facts = self.summary()
        settings = "; ".join(f"{name}: {facts[name]}" for name in told if name in facts)
        given = f", given the boxes of {takes[0]}" if takes else ""
        return f"was {self.title} on {facts['channels']} at {facts['spacing (mm)']} mm{given} ({settings})."
