"""From a folder to a dataset: by a named description, or by recognising the layout."""

from pathlib import Path

from tumorbench.data import decathlon_layout, file_layout
from tumorbench.data.dataset import Dataset
from tumorbench.data.description import load_description, shipped_descriptions
from tumorbench.errors import InputError
from tumorbench.imaging.nifti import find_images

LAYOUTS = {"files": file_layout.find_cases, "decathlon": decathlon_layout.find_cases}


def recognise(root: Path, description: str | Path | None = None) -> Dataset | None:
    """The dataset in `root`, or None if no description finds a case there."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Give the folder that holds the data.")
    images = find_images(root)
    descriptions = [load_description(description)] if description else shipped_descriptions()
    found = [dataset for d in descriptions if (dataset := LAYOUTS[d.layout](root, images, d))]
    general = {dataset.description.extends for dataset in found}
    specific = [dataset for dataset in found if dataset.description.name not in general]
    if len(specific) > 1:
        names = ", ".join(dataset.description.name for dataset in specific)
        raise InputError(f"{root}: holds cases of several datasets ({names}). Choose one with --dataset.")
    # Where the general description finds more cases it wins, so that a renamed case is not left out.
    return max([*specific, *found], key=lambda dataset: len(dataset.cases), default=None)


def open_dataset(root: Path, description: str | Path | None = None) -> Dataset:
    dataset = recognise(root, description)
    if dataset is None:
        raise InputError(
            f"{root}: no cases found in the layout of {description or 'BraTS 2017 to 2021 or the Decathlon'}. "
            "Check the path, or describe the layout in a YAML file and name it with --dataset."
        )
    return dataset


def refuse_writing_into(root: Path, *outputs: Path) -> None:
    for output in outputs:
        if output.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{output}: lies in the data folder {root}, which stays untouched. Choose another.")
