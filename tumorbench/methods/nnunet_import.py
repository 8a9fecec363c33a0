"""An nnU-Net v2 model folder as a recipe. Its files name classes, and none of those is ever imported."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tumorbench.data.labels import LabelScheme
from tumorbench.data.nnunet_layout import channels_of, scheme_of
from tumorbench.engine.files import read_json
from tumorbench.engine.progress import say
from tumorbench.errors import InputError
from tumorbench.inference.tiling import Tiling
from tumorbench.methods.network import NetworkRecipe
from tumorbench.planning.architecture import Architecture
from tumorbench.planning.nnunet_plans import CT, INTENSITIES, RESAMPLING, UNSCALED, Z_SCORE, nnunet_architecture
from tumorbench.planning.preprocessing import Preprocessing, Window
from tumorbench.priors.channels import Channel

PLANS = "plans.json"
FINAL, BEST = "checkpoint_final.pth", "checkpoint_best.pth"

_RESIDUAL = {
    "dynamic_network_architectures.architectures.unet.PlainConvUNet": False,
    "dynamic_network_architectures.architectures.unet.ResidualEncoderUNet": True,
    "dynamic_network_architectures.architectures.residual_unet.ResidualEncoderUNet": True,
    "PlainConvUNet": False,  # before nnU-Net 2.3
    "ResidualEncoderUNet": True,
}
_ORIENTATIONS = {
    "SimpleITKIO": "stored",
    "NibabelIO": "stored",
    "SimpleITKIOWithReorient": "RAS",
    "NibabelIOWithReorient": "RAS",
}
_SCALINGS = {Z_SCORE: None, CT: None, UNSCALED: "none", "RescaleTo01Normalization": "range"}
_STOCK = {"preprocessor_name": "DefaultPreprocessor", "previous_stage": None} | {
    key: value for key, value in RESAMPLING.items() if "_seg" not in key
}


class ImportedRecipe(NetworkRecipe):
    def weights(self, fold: Path) -> Mapping[str, Any]:
        return _checkpoint(fold)["network_weights"]


class _UnsupportedError(Exception):
    """Its arguments are a key and its value."""


def read_model(folder: Path) -> tuple[ImportedRecipe, list[Path]]:
    """The recipe, and the checkpoint of each fold."""
    checkpoints = _checkpoints(folder)
    if not (folder / "dataset.json").is_file():
        raise InputError(f"{folder}: has no dataset.json. Copy the whole of nnU-Net's model folder.")
    plans, dataset = read_json(folder / PLANS), read_json(folder / "dataset.json")
    try:
        return _recipe(plans, dataset, _checkpoint(checkpoints[0]), str(folder)), checkpoints
    except _UnsupportedError as error:
        key, value = error.args
        raise InputError(
            f"{folder}: its {key} is {value!r:.200}, which tumorbench cannot run. Use nnUNetv2_predict."
        ) from None
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError) as error:
        raise InputError(
            f"{folder}: its plans.json, dataset.json and checkpoints do not make an nnU-Net v2 model "
            f"({type(error).__name__}: {str(error).splitlines()[0]}). Copy the folder again."
        ) from None


def _checkpoints(folder: Path) -> list[Path]:
    """Those of the cross-validation where there is one, as in nnU-Net."""
    folds = sorted(path for path in folder.glob("fold_*") if re.fullmatch(r"fold_(\d+|all)", path.name))
    for name in (FINAL, BEST):
        if found := [fold for fold in folds if (fold / name).is_file()]:
            used = [fold for fold in found if fold.name != "fold_all"] or found
            if name == BEST or used != folds:
                say(f"{folder}: using {name} of {', '.join(fold.name for fold in used)}.")
            return [fold / name for fold in used]
    raise InputError(f"{folder}: no fold_N holds a {FINAL}. Finish the training, or copy the whole folder.")


def _checkpoint(path: Path) -> dict[str, Any]:
    from tumorbench.training.checkpoint import read_nnunet_checkpoint

    return read_nnunet_checkpoint(path)


def _look_up(table: Mapping[str, Any], key: str, name: str) -> Any:
    if name not in table:
        raise _UnsupportedError(key, name)
    return table[name]


def _require(found: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for key in (*expected, *found):
        if found.get(key) != expected.get(key):
            raise _UnsupportedError(key, found.get(key))


def _recipe(plans: dict[str, Any], dataset: dict[str, Any], checkpoint: dict[str, Any], source: str) -> ImportedRecipe:
    configuration = _configuration(plans, checkpoint["init_args"]["configuration"])
    _require({key: configuration.get(key) for key in _STOCK}, _STOCK)
    _require({"label_manager": plans.get("label_manager", "LabelManager")}, {"label_manager": "LabelManager"})
    names = [name.casefold() for name in channels_of(dataset)]
    architecture = _architecture(configuration, checkpoint["network_weights"])
    patch = configuration["patch_size"]
    if any(edge % divisor or edge < 1 for edge, divisor in zip(patch, architecture.divisor, strict=True)):
        raise _UnsupportedError("patch_size", patch)
    mirrored = [axis + 3 - len(patch) for axis in checkpoint.get("inference_allowed_mirroring_axes") or ()]
    values = {
        "method": "nnunet",
        "scheme": _scheme(dataset, source),
        "channels": [Channel(name=name) for name in names],
        "preprocessing": _preprocessing(plans, configuration, names),
        "architecture": architecture,
        "tiling": Tiling(patch=(1, *patch)[-3:], mirror_axes=tuple(mirrored)),
    }
    return ImportedRecipe.parse(values, source)


def _configuration(plans: dict[str, Any], name: str) -> dict[str, Any]:
    own = plans["configurations"][name]
    return _configuration(plans, own["inherits_from"]) | own if "inherits_from" in own else own


def _scheme(dataset: dict[str, Any], source: str) -> LabelScheme:
    scheme = scheme_of(dataset, source)
    if scheme.painted is None and sorted(scheme.labels) != list(range(1, len(scheme.labels) + 1)):
        raise _UnsupportedError("list of labels", sorted(scheme.labels))
    if scheme.painted is not None and len(scheme.painted) != len(scheme.regions):
        raise _UnsupportedError("regions_class_order", list(scheme.painted))
    return scheme


def _preprocessing(plans: dict[str, Any], configuration: dict[str, Any], names: list[str]) -> Preprocessing:
    windows, scalings, masked = {}, {}, set()
    schemes = zip(names, configuration["normalization_schemes"], configuration["use_mask_for_norm"], strict=True)
    for number, (name, scheme, mask) in enumerate(schemes):
        if scaling := _look_up(_SCALINGS, "normalisation", scheme):
            scalings[name] = scaling
        elif scheme == CT:
            windows[name] = Window.of(plans[INTENSITIES][str(number)])
        else:
            masked.add(bool(mask))
    if len(masked) > 1:
        raise _UnsupportedError("use_mask_for_norm", configuration["use_mask_for_norm"])
    if sorted(plans["transpose_forward"]) != [0, 1, 2]:
        raise _UnsupportedError("transpose_forward", plans["transpose_forward"])
    return Preprocessing(
        transpose=plans["transpose_forward"],
        spacing=configuration["spacing"],
        masked=any(masked),
        windows=windows,
        scalings=scalings,
        orientation=_look_up(_ORIENTATIONS, "image_reader_writer", plans["image_reader_writer"]),
    )


def _architecture(configuration: dict[str, Any], weights: Mapping[str, Any]) -> Architecture:
    if "architecture" in configuration:
        kind, given = (configuration["architecture"][key] for key in ("network_class_name", "arch_kwargs"))
    else:
        kind, given = configuration["UNet_class_name"], _before_2_3(configuration)
    residual, stages = _look_up(_RESIDUAL, "network", kind), len(given["strides"])
    dimensions = len(configuration["patch_size"])

    def listed(value: Any, count: int) -> list[Any]:
        return value if isinstance(value, list) else [value] * count

    sizes = {
        "features_per_stage": listed(given["features_per_stage"], stages),
        "kernel_sizes": [listed(kernel, dimensions) for kernel in listed(given["kernel_sizes"], stages)],
        "strides": [listed(stride, dimensions) for stride in given["strides"]],
        (convs := "n_blocks_per_stage" if residual else "n_conv_per_stage"): listed(given[convs], stages),
        "n_conv_per_stage_decoder": listed(given["n_conv_per_stage_decoder"], stages - 1),
    }
    fields = dict(
        zip(("features", "kernels", "strides", "encoder_convs", "decoder_convs"), sizes.values(), strict=True)
    )
    architecture = Architecture(
        **fields,
        residual=residual,
        conv_bias=given.get("conv_bias", True),
        norm="batch" if "BatchNorm" in str(given.get("norm_op")) else "instance",
    )
    if "architecture" in configuration:
        _require(given | sizes, nnunet_architecture(architecture)["arch_kwargs"])
    # nnUNetTrainerBN swaps the norm without saying so in the plans.
    batch_norm = any(name.endswith("running_mean") for name in weights)
    return architecture.model_copy(update={"norm": "batch"}) if batch_norm else architecture


def _before_2_3(configuration: dict[str, Any]) -> dict[str, Any]:
    convs = configuration["n_conv_per_stage_encoder"]
    width, most = configuration["UNet_base_num_features"], configuration["unet_max_num_features"]
    return {
        "features_per_stage": [min(width * 2**stage, most) for stage in range(len(convs))],
        "kernel_sizes": configuration["conv_kernel_sizes"],
        "strides": configuration["pool_op_kernel_sizes"],
        "n_conv_per_stage": convs,
        "n_blocks_per_stage": convs,
        "n_conv_per_stage_decoder": configuration["n_conv_per_stage_decoder"],
    }
