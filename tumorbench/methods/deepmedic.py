"""`deepmedic`: a 3D network with a fine and a coarse pathway, trained on small segments."""

import math
from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from tumorbench.data.labels import LabelScheme
from tumorbench.inference.tiling import Flips
from tumorbench.methods.network import SegmenterRecipe
from tumorbench.methods.segmenter import Segmenter, volume_geometry
from tumorbench.planning.architecture import Architecture
from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.training.settings import Augmentation, LossName, OptimizerName

if TYPE_CHECKING:
    import torch

    from tumorbench.networks.blocks import Network

FACTOR = 3  # by which the second pathway is coarser
PATHWAY, JOINED = (30, 30, 40, 40, 40, 40, 50, 50), 150


class DeepMedicRecipe(SegmenterRecipe):
    title = "DeepMedic"

    def build(self, device: "torch.device", to_train: bool) -> "Network":
        from tumorbench.networks.deepmedic import DeepMedic

        return DeepMedic(self.architecture, *self.sizes, FACTOR)

    @property
    def divisor(self) -> tuple[int, ...]:
        return (FACTOR,) * 3

    def layers(self) -> dict[str, str]:
        return super().layers() | {"convolutions": f"{len(PATHWAY)} in each pathway, and 3 that join them"}


class DeepMedic(Segmenter):
    recipe_type = DeepMedicRecipe
    family = "deepmedic"
    rungs = (
        {"width": 16, "lean": True, "patch": 9, "batch": 4},
        {"width": 16, "lean": True, "patch": 18, "batch": 6},
        {"width": 32, "lean": True, "patch": 21, "batch": 6},
    )
    width: int = Field(PATHWAY[0], ge=1, le=512)
    lean: bool = False
    batch: int | None = Field(10, ge=1, le=4096)
    steps: PositiveInt = 70_000
    optimizer: OptimizerName = "rmsprop"
    weight_decay: float = Field(1e-4, ge=0)
    loss: LossName = "entropy"
    foreground: float = Field(0.5, ge=0, le=1)
    augment: Augmentation = "mirror"
    flips: Flips = 1

    def resolve(self, fingerprint: Fingerprint, scheme: LabelScheme) -> DeepMedicRecipe:
        features = [math.ceil(self.width * each / PATHWAY[0]) for each in (*PATHWAY, JOINED)]
        if self.lean:
            features = [self.width] * len(PATHWAY) + [2 * self.width]
        count = len(features)
        network = Architecture(
            features=tuple(features),
            kernels=((3, 3, 3),) * len(PATHWAY) + ((1, 1, 1),),
            strides=((1, 1, 1),) * count,
            encoder_convs=(1,) * count,
            decoder_convs=(0,) * (count - 1),
            norm="batch",
        )
        training = {"patch": self.edges((21,) * 3, FACTOR), "batch": self.batch or 10, "margin": FACTOR * len(PATHWAY)}
        geometry = volume_geometry(fingerprint, self.asked_spacing)
        return DeepMedicRecipe(**self.recipe_fields(fingerprint, scheme, network, geometry, training, (FACTOR,) * 3))
