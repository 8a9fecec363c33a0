"""`vnet`: a residual 3D network that segments inside a person's boxes."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, PositiveInt

from tumorbench.data.labels import LabelScheme
from tumorbench.inference.tiling import Flips
from tumorbench.methods.network import SegmenterRecipe
from tumorbench.methods.segmenter import Segmenter, volume_geometry
from tumorbench.planning.architecture import halving
from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.training.settings import Augmentation, LossName, OptimizerName, Schedule

if TYPE_CHECKING:
    import torch

    from tumorbench.networks.blocks import Network

CONVOLUTIONS = (1, 2, 3, 3, 3, 3, 3)


class VNetRecipe(SegmenterRecipe):
    title = "a V-Net"

    def build(self, device: "torch.device", to_train: bool) -> "Network":
        from tumorbench.networks.vnet import VNet

        return VNet(self.architecture, *self.sizes)

    def layers(self) -> dict[str, str]:
        return super().layers() | {"kernel": str(self.architecture.kernels[0][0])}


class VNet(Segmenter):
    recipe_type = VNetRecipe
    family = "vnet"
    rungs = (
        {"stages": 3, "lean": True, "kernel_size": 3, "patch": 24, "batch": 4},
        {"stages": 4, "kernel_size": 3, "patch": 32, "batch": 4},
        {"kernel_size": 3, "patch": 48, "batch": 4},
    )
    width: int = Field(16, ge=1, le=512)
    stages: int = Field(5, ge=2, le=7)
    lean: bool = False
    kernel_size: Literal[3, 5] = 5
    batch: int | None = Field(8, ge=1, le=4096)
    scaling: Literal["zscore", "percentiles", "clipped"] = "clipped"
    steps: PositiveInt = 50_000
    optimizer: OptimizerName = "adam"
    learning_rate: float | None = Field(1e-3, gt=0)
    schedule: Schedule = "stepped"
    weight_decay: float = Field(1e-4, ge=0)
    loss: LossName = "dice"
    foreground: float = Field(1, ge=0, le=1)
    jitter: float = Field(0.4, ge=0, lt=0.5)
    augment: Augmentation = "turn"
    flips: Flips = 1
    in_boxes: bool = True

    def resolve(self, fingerprint: Fingerprint, scheme: LabelScheme) -> VNetRecipe:
        features, multiple = [self.width * 2**stage for stage in range(self.stages)], 2 ** (self.stages - 1)
        down, up = ([min(count, most) if self.lean else count for count in CONVOLUTIONS] for most in (2, 1))
        network = halving(3, features, down, up, self.kernel_size)
        training = {"patch": self.edges((64,) * 3, multiple), "batch": self.batch or 8}
        geometry = volume_geometry(fingerprint, self.asked_spacing)
        return VNetRecipe(**self.recipe_fields(fingerprint, scheme, network, geometry, training, (multiple,) * 3))
