"""Synthetic heads with tumours, written in the BraTS layout."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field
from scipy import ndimage

from tumorbench.engine.parallel import map_threads
from tumorbench.imaging.nifti import write_volume
from tumorbench.imaging.volume import Grid, Volume
from tumorbench.settings import Settings

VERSION = 1
FIELD_OF_VIEW_MM = (160, 192, 160)
NECROSIS, OEDEMA, ENHANCING = 1, 2, 4

# Mean intensities of: outside, CSF, grey matter, white matter, oedema, necrosis, enhancing tumour.
_CONTRAST = {
    "t1": (0, 250, 600, 850, 560, 400, 580),
    "t1ce": (0, 260, 620, 850, 580, 400, 1300),
    "t2": (0, 1400, 750, 520, 1050, 1250, 880),
    "flair": (0, 220, 680, 540, 1100, 780, 950),
}


class Phantoms(Settings):
    cases: int = Field(24, ge=1, le=10_000)
    spacing: float = Field(4.0, ge=0.5, le=8)
    seed: int = Field(0, ge=0)
    noise: float = Field(0.05, ge=0)  # relative to white matter on T1
    bias: float = Field(0.2, ge=0, lt=1)  # from the field's weakest point to its strongest
    hidden_tumour: bool = False  # the tumour shows only in CASE_hint.nii.gz, for a positive control


@dataclass(frozen=True)
class Phantom:
    id: str
    grade: str
    grid: Grid
    images: dict[str, np.ndarray]
    labels: np.ndarray
    tissues: np.ndarray  # 1 CSF, 2 grey matter, 3 white matter, as they were before the tumour


def make_phantom(settings: Phantoms, number: int) -> Phantom:
    random = np.random.default_rng([settings.seed, number])
    shape = tuple(round(extent / settings.spacing) for extent in FIELD_OF_VIEW_MM)
    position = np.stack(np.meshgrid(*((np.arange(n) - n / 2) * settings.spacing for n in shape), indexing="ij"))

    def smooth_field(wavelength_mm: float) -> np.ndarray:
        knots = random.standard_normal([round(extent / wavelength_mm) + 2 for extent in FIELD_OF_VIEW_MM])
        return ndimage.zoom(knots, np.divide(shape, knots.shape), order=3)

    def radius(centre: np.ndarray | tuple[float, ...], semi_axes: np.ndarray | tuple[float, ...]) -> np.ndarray:
        return np.linalg.norm((position.T - centre) / semi_axes, axis=-1).T

    brain_axes = np.array([62, 80, 64]) * random.uniform(0.92, 1.05, 3)
    depth = radius((0, 0, 0), brain_axes)
    folded = depth + 0.07 * smooth_field(16)
    tissues = np.select([depth > 1, folded > 0.94, folded > 0.74], [0, 1, 2], 3)
    for side in (-1, 1):
        tissues[radius((0, 8, 24 * side), (13, 17, 10)) < 1] = 2
        tissues[radius((6, 0, 10 * side), (10, 27, 7)) < 1] = 1

    grade = ("HGG", "LGG")[number % 2]
    centre = brain_axes * random.uniform(-0.38, 0.38, 3)
    reach = radius(centre, random.uniform(18, 32, 3)) * (1 + 0.12 * smooth_field(24))
    labels = np.select([reach < 0.7, reach < 1], [NECROSIS, OEDEMA], 0).astype(np.uint8)
    if grade == "HGG":
        labels[(reach < 0.7) & (reach > random.uniform(0.3, 0.45))] = ENHANCING
    elif random.random() < 0.7:  # low grades enhance in a patch or not at all
        labels[(reach < 0.7) & (radius(centre + random.uniform(-6, 6, 3), (11, 11, 11)) < 1)] = ENHANCING
    labels[tissues == 0] = 0

    parts = np.select([labels == OEDEMA, labels == NECROSIS, labels == ENHANCING], [4, 5, 6], tissues)
    images = {}
    for name, means in _CONTRAST.items():
        levels = np.array(means) * random.uniform(0.93, 1.07, len(means))
        image = ndimage.gaussian_filter(levels[tissues if settings.hidden_tumour else parts], 0.45)
        field = smooth_field(120)
        image *= 1 + settings.bias * ((field - field.min()) / np.ptp(field) - 0.5)
        image += random.normal(0, settings.noise * _CONTRAST["t1"][3], shape)
        images[name] = np.where(tissues > 0, np.maximum(image * random.uniform(0.6, 1.6), 1), 0).astype(np.int16)
    if settings.hidden_tumour:
        images["hint"] = np.where(labels > 0, (parts - 3) / 3, 0).astype(np.float32)
    grid = Grid.regular(shape, (settings.spacing,) * 3)
    return Phantom(f"Phantom_{settings.seed}_{number:03}", grade, grid, images, labels, tissues)


def write_phantoms(settings: Phantoms, root: Path) -> None:
    def write(number: int) -> None:
        phantom = make_phantom(settings, number)
        for name, array in (phantom.images | {"seg": phantom.labels}).items():
            path = root / phantom.grade / phantom.id / f"{phantom.id}_{name}.nii.gz"
            write_volume(path, Volume(array, phantom.grid))

    map_threads(write, range(settings.cases), "Making phantoms")
