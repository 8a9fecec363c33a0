"""The methods that a study can name."""

from collections.abc import Mapping
from typing import Any

from tumorbench.errors import InputError
from tumorbench.methods.blend import Blend
from tumorbench.methods.boxes import Boxes
from tumorbench.methods.contract import Method, Recipe
from tumorbench.methods.deepmedic import DeepMedic
from tumorbench.methods.detector import Detector
from tumorbench.methods.discriminant import Discriminant
from tumorbench.methods.ellipsoid import Ellipsoid
from tumorbench.methods.ensemble import Ensemble
from tumorbench.methods.grader import Grader
from tumorbench.methods.growing import Fuzzy, GrowCut
from tumorbench.methods.logistic import Logistic
from tumorbench.methods.masks import Masks
from tumorbench.methods.refine import Masked, Refine
from tumorbench.methods.selection import Best, Postprocess
from tumorbench.methods.slice_unet import SliceUNet
from tumorbench.methods.stock import Stock
from tumorbench.methods.svm import Svm
from tumorbench.methods.threshold import Threshold
from tumorbench.methods.unet import UNet
from tumorbench.methods.vnet import VNet
from tumorbench.settings import suggest

METHODS: dict[str, type[Method]] = {
    "unet3d": UNet,
    "unet2d": UNet,
    "nnunet": Stock,
    "slice-unet": SliceUNet,
    "bbunet": SliceUNet,
    "deepmedic": DeepMedic,
    "vnet": VNet,
    "detector": Detector,
    "boxes": Boxes,
    "grader": Grader,
    "logistic": Logistic,
    "threshold": Threshold,
    "ellipsoid": Ellipsoid,
    "growcut": GrowCut,
    "fuzzy": Fuzzy,
    "discriminant": Discriminant,
    "svm": Svm,
    "masks": Masks,
    "ensemble": Ensemble,
    "blend": Blend,
    "masked": Masked,
    "refine": Refine,
    "best": Best,
    "postprocess": Postprocess,
}
DEFAULT_METHOD = "unet3d"


def method_type(name: Any, source: str) -> type[Method]:
    if str(name) not in METHODS:
        raise InputError(f"{source}: unknown method '{name}'. {suggest(str(name), METHODS)}")
    return METHODS[name]


def parse_method(values: Mapping[str, Any], source: str) -> Method:
    values = {"method": DEFAULT_METHOD, **values}
    return method_type(values["method"], source).parse(values, source)


def parse_recipe(values: Mapping[str, Any], source: str) -> Recipe:
    return method_type(values.get("method"), source).recipe_type.parse(values, source)
