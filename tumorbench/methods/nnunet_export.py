"""A model of ours as a folder that stock nnU-Net predicts with."""

import tempfile
from pathlib import Path

import torch

from tumorbench.data.names import SCAN_NAMES
from tumorbench.engine.files import write_json, write_text
from tumorbench.errors import InputError
from tumorbench.methods.model import Model
from tumorbench.methods.network_runtime import load_network
from tumorbench.methods.nnunet_files import dataset_of, plans_of
from tumorbench.methods.nnunet_import import FINAL
from tumorbench.methods.unet import UNetRecipe
from tumorbench.priors.channels import Channel
from tumorbench.priors.tissues import TISSUES


def export_model(model: Model, source: Path, out: Path) -> None:
    if not isinstance(model.recipe, UNetRecipe):
        kind = "is nnU-Net's already" if model.by_position else f"is of the method {model.recipe.method}"
        raise InputError(f"{source}: this model {kind}. Export the folder of a U-Net that tumorbench trained.")
    if model.recipe.network or model.recipe.refined or model.recipe.architecture.late_inputs:
        raise InputError(f"{source}: nnU-Net has nothing like network, tumour_from or context_joins. Use `predict`.")
    if model.recipe.preprocessing.scalings or model.recipe.withheld or model.recipe.prompting or model.recipe.threshold:
        raise InputError(
            f"{source}: nnU-Net has nothing like scaling, predict_with, in_boxes or threshold. Use `predict`."
        )
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: is not an empty folder. Give another --out.")
    scans, channels = list(SCAN_NAMES), model.recipe.channels
    ranks = [
        (c.is_context, scans.index(c.name) if c.name in scans and not c.is_context else len(scans)) for c in channels
    ]
    order = sorted(range(len(channels)), key=ranks.__getitem__)
    recipe = model.recipe.model_copy(update={"channels": tuple(channels[index] for index in order)})
    values = recipe.scheme.values.tolist() if recipe.scheme.nested else list(range(len(recipe.scheme.values)))
    plans = plans_of(recipe)
    if model.stored_as != "LPS":  # nnU-Net has no reader for LPS. RAS differs by two flips, which it averages over.
        plans["image_reader_writer"] = "NibabelIOWithReorient"

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
        folder = Path(scratch, "model")
        write_json(folder / "plans.json", plans)
        write_json(folder / "dataset.json", dataset_of(recipe, values))
        write_text(folder / "README.md", _instructions(recipe, model, values))
        for number, fold in enumerate(model.folds):
            network = load_network(model.recipe, fold, torch.device("cpu")).stored
            first = next(network.parameters())
            first.data = first.data[:, order]
            checkpoint = {
                "network_weights": network.to(memory_format=torch.contiguous_format).state_dict(),
                "trainer_name": "nnUNetTrainer",
                "init_args": {"configuration": next(iter(plans["configurations"])), "fold": number},
                "inference_allowed_mirroring_axes": tuple(range(recipe.architecture.dimensions)),
            }
            (folder / f"fold_{number}").mkdir()
            torch.save(checkpoint, folder / f"fold_{number}" / FINAL)
        out.mkdir(exist_ok=True)
        for path in sorted(folder.iterdir()):  # plans.json, which makes it a model, comes last
            path.rename(out / path.name)


def _meaning(channel: Channel) -> str:
    if channel.tissues is None:
        return channel.name + f" (a {channel.role} from 0 to 1)" * (channel.role != "intensity")
    tissue, _, kind = channel.name.partition("-")
    index = TISSUES.index(tissue)
    what = f"NAME_pve_{index}" if kind == "probability" else f"1 where NAME_pveseg is {index + 1}, else 0"
    return f"{channel.name}: {what}, from the tissue maps of the T1 ({channel.tissues.summary()})"


def _instructions(recipe: UNetRecipe, model: Model, values: list[int]) -> str:
    names = [recipe.scheme.labels[value] for value in sorted(recipe.scheme.labels)]
    orientation = (
        "Store the scans in LPS orientation, as the training data was: nnU-Net reads them as they lie."
        if model.stored_as == "LPS"
        else "nnU-Net turns the scans to RAS, a mirror image of what the network was trained on. Keep its mirroring on."
    )
    lines = [
        "# A tumorbench model for nnU-Net v2",
        "",
        "For research use only.",
        "",
        "    nnUNetv2_predict_from_modelfolder -m THIS_FOLDER -i SCANS -o PREDICTIONS -f "
        + " ".join(map(str, range(len(model.folds)))),
        "",
        "SCANS holds these files for each case:",
        "",
        *(f"- CASE_{number:04}.nii.gz: {_meaning(channel)}" for number, channel in enumerate(recipe.channels)),
        "",
        f"Labels: 0 background, {', '.join(f'{v} {name}' for v, name in zip(values[1:], names, strict=True))}.",
        "",
        orientation,
    ]
    if recipe.preprocessing.antialias:
        lines += ["Scans finer than the plans' spacing were averaged in training, where nnU-Net samples a spline."]
    if any(channel.is_context for channel in recipe.channels):
        lines += ["Give context that is 0 outside the head, at the planned spacing: nnU-Net treats it like a scan."]
    return "\n".join([*lines, ""])
