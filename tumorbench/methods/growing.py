"""`growcut` and `fuzzy`: regions that grow from a person's clicks, and learn nothing."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field
from scipy import ndimage, special

from tumorbench.data.case import Prediction, Scan
from tumorbench.data.labels import LabelScheme
from tumorbench.data.prompts import Prompt, Voxel
from tumorbench.imaging.volume import Box, box_shape, grown, within
from tumorbench.methods.contract import Predictor, Recipe
from tumorbench.methods.prompted import Clicked, one_label
from tumorbench.planning.fingerprint import Fingerprint

TINY = np.float32(1e-20)
SHARPNESS = 8.0


@dataclass(frozen=True)
class Seeded:
    """A box with a rim of one voxel, which is background as the clicks there are."""

    image: np.ndarray
    foreground: np.ndarray
    background: np.ndarray
    inner: Box

    @classmethod
    def of(cls, scan: Scan, channel: str, prompt: Prompt, smoothing: float) -> Self:
        outer = grown(prompt.box, (1, 1, 1), scan.grid.shape)
        image, inner = scan.floats(channel, outer), within(prompt.box, outer)
        if smoothing:
            image = ndimage.gaussian_filter(image, np.divide(smoothing, scan.grid.spacing), truncate=3)

        def marked(clicks: Sequence[Voxel]) -> np.ndarray:
            mask = np.zeros(image.shape, bool)
            mask[*(np.array(clicks, int).reshape(-1, 3) - [side.start for side in outer]).T] = True
            return mask

        foreground, background = marked(prompt.foreground), np.ones(image.shape, bool)
        background[inner] = marked(prompt.background)[inner]
        if not prompt.foreground:  # a person centres a box on the lesion
            middle = [(size - max(size // 6, 1)) // 2 for size in box_shape(inner)]
            foreground[inner][*(slice(at, size - at) for at, size in zip(middle, box_shape(inner), strict=True))] = True
            foreground &= ~background
        if not background.any():  # the box holds the whole scan
            background[np.ix_(*[(0, -1)] * 3)] = True
        return cls(image, foreground, background & ~foreground, inner)


def neighbours(image: np.ndarray) -> list[tuple[Box, np.ndarray, np.ndarray]]:
    """For each axis: the voxels that have a next one along it, their values, and those of the next."""
    places = [((slice(None),) * axis + (slice(-1),), (slice(None),) * axis + (slice(1, None),)) for axis in range(3)]
    return [(own, image[own], image[following]) for own, following in places]


def growcut(image: np.ndarray, foreground: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strength with which each of the two labels attacks each voxel, once the automaton is at rest."""
    from tumorbench.kernels.paths import strongest_paths

    links, span = np.zeros((3, *image.shape), np.float32), max(np.ptp(image), TINY)
    for link, (place, own, following) in zip(links, neighbours(image), strict=True):
        link[place] = 1 - np.abs(own - following) / span
    return strongest_paths(links, foreground, True), strongest_paths(links, background, True)


def connectedness(image: np.ndarray, likeness: np.ndarray, spread: float, seeds: np.ndarray) -> np.ndarray:
    from tumorbench.kernels.paths import strongest_paths

    links = np.zeros((3, *image.shape), np.float32)
    for link, (place, own, following), (_, *alike) in zip(links, neighbours(image), neighbours(likeness), strict=True):
        link[place] = np.sqrt(np.exp(-0.5 * np.square((own - following) / np.float32(spread))) * np.minimum(*alike))
    return strongest_paths(links, seeds, False)


class GrowingRecipe(Recipe):
    smoothing: float

    @abstractmethod
    def grow(self, seeded: Seeded) -> np.ndarray: ...

    def load(self, folds: Sequence[Path]) -> Predictor:
        return self._predict

    def _predict(self, scan: Scan, upstream: Sequence[Prediction]) -> Prediction:
        seeded = ((p.box, Seeded.of(scan, self.channels[0].name, p, self.smoothing)) for p in scan.prompts)
        return Prediction.of_boxes([(box, self.grow(each)[each.inner]) for box, each in seeded], scan.grid, self.scheme)


class GrowCutRecipe(GrowingRecipe):
    def grow(self, seeded: Seeded) -> np.ndarray:
        own, other = growcut(seeded.image, seeded.foreground, seeded.background)
        near, far = -np.log(np.maximum(own, TINY)), -np.log(np.maximum(other, TINY))
        return special.expit(SHARPNESS * (far - near) / (far + near + TINY))


class FuzzyRecipe(GrowingRecipe):
    def grow(self, seeded: Seeded) -> np.ndarray:
        image = seeded.image
        spread = max(float(image.std()), 1e-6)
        likeness = np.exp(-2 * np.square((image - image[seeded.foreground].mean()) / spread)) * ~seeded.background
        return connectedness(image, likeness, spread, seeded.foreground)


class Growing(Clicked):
    smoothing: float = Field(0, ge=0, le=20)  # mm

    def recipe(self, channels: Sequence[str], scheme: LabelScheme) -> Recipe:
        return self.recipe_type.model_validate(
            self.model_dump(include={"method", "threshold", "smoothing"})
            | {"scheme": one_label(scheme), "channels": self.input_channels(channels), "prompting": self.prompting}
        )

    def resolve(self, fingerprint: Fingerprint, scheme: LabelScheme) -> Recipe:
        return self.recipe(fingerprint.channels, scheme)


class GrowCut(Growing):
    recipe_type = GrowCutRecipe


class Fuzzy(Growing):
    recipe_type = FuzzyRecipe
