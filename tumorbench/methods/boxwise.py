"""What the classical methods share: they work box by box, and what they learn fits in a small file."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from tumorbench.data.case import Prediction, Scan
from tumorbench.data.labels import LabelScheme
from tumorbench.engine.files import read_json, write_json
from tumorbench.errors import InputError
from tumorbench.imaging.volume import Box, enclosing, within
from tumorbench.methods.contract import LOG, Fit, Recipe, Sample
from tumorbench.methods.prompted import Boxed, one_label
from tumorbench.settings import Settings

Learned = TypeVar("Learned", bound=Settings)
LEARNED = "learned.json"
MOST_DRAWN = 2000  # voxels of each class in one case


def recipe_of(method: Boxed, kind: type[Recipe], channels: Sequence[str], scheme: LabelScheme) -> Recipe:
    """With every setting that the method and the recipe have in common."""
    settled = {"scheme": one_label(scheme), "channels": method.input_channels(channels), "prompting": method.prompting}
    return kind.model_validate(method.model_dump(include=set(kind.model_fields)) | settled)


def in_boxes(scan: Scan, scheme: LabelScheme, confidence: Callable[[Box], np.ndarray]) -> Prediction:
    return Prediction.of_boxes([(prompt.box, confidence(prompt.box)) for prompt in scan.prompts], scan.grid, scheme)


def radii(shape: Sequence[int]) -> np.ndarray:
    """How far each voxel of a box is from its centre, where the middle of each face is at 1."""
    z, y, x = np.ix_(*((2 * np.arange(size, dtype=np.float32) + 1) / size - 1 for size in shape))
    return np.sqrt(z * z + y * y + x * x)


def standardiser(scan: Scan, channel: str) -> Callable[[Box], np.ndarray]:
    """Reads a box on a scale that scans share: 0 at the brain's median, and 1 for its spread."""
    image = scan.images[channel]
    thinned = image[(slice(None, None, max(round((image.size / 2**19) ** (1 / 3)), 1)),) * 3]
    brain = thinned[thinned != 0] if thinned.any() else image
    low, median, high = np.percentile(brain, (16, 50, 84))
    spread = (high - low) / 2 or brain.std() or 1
    return lambda box: (scan.floats(channel, box) - np.float32(median)) / np.float32(spread)


def boxed_target(scan: Scan) -> tuple[Box, np.ndarray, np.ndarray]:
    """The box around all boxes, and within it the target and which voxels some box holds."""
    assert scan.target is not None
    around = enclosing([prompt.box for prompt in scan.prompts])
    target = scan.target[around].astype(bool)
    boxed = np.zeros_like(target)
    for prompt in scan.prompts:
        boxed[within(prompt.box, around)] = True
    return around, target, boxed


def draw(scan: Scan, around: Box, masks: Sequence[np.ndarray], most: int | None = None) -> list[np.ndarray]:
    """Random voxels of the grid from each mask, in random order. Without `most`, equally many from each."""
    random = np.random.default_rng(zlib.crc32(scan.id.encode()))
    most = most or min(MOST_DRAWN, *(int(mask.sum()) for mask in masks))
    drawn = [random.choice(found, min(most, len(found)), replace=False) for found in map(np.flatnonzero, masks)]
    return [np.transpose(np.unravel_index(flat, masks[0].shape)) + [side.start for side in around] for flat in drawn]


def gather(scan: Scan, voxels: np.ndarray, width: int, features: Callable[[Box, np.ndarray], np.ndarray]) -> np.ndarray:
    """A row for each voxel. `features` takes a box, and indices into it."""
    rows = np.zeros((len(voxels), width), np.float32)
    for prompt in scan.prompts:
        start, stop = [side.start for side in prompt.box], [side.stop for side in prompt.box]
        if (held := ((voxels >= start) & (voxels < stop)).all(axis=1)).any():
            rows[held] = features(prompt.box, voxels[held] - start)
    return rows


def usable_samples(job: Fit, names: Iterable[str]) -> dict[str, Sample]:
    """These arrays of each case that has something to teach, which is when the first is not empty."""
    first, *_ = names = list(names)
    samples = {case: {name: sample[name] for name in names} for case, sample in sorted((job.samples or {}).items())}
    if not (usable := {case: sample for case, sample in samples.items() if sample[first].size}):
        raise InputError(
            f"{job.label}: no training case has a box that holds both lesion and background. "
            "Check the study's `target`, and its boxes."
        )
    return dict(usable)


def write_learned(folder: Path, learned: Settings) -> None:
    write_json(folder / "model" / LEARNED, learned.plain())
    write_json(folder / LOG, {"device": "CPU", "curve": []})


def read_learned(kind: type[Learned], folds: Sequence[Path]) -> list[Learned]:
    return [kind.parse(read_json(fold / LEARNED), str(fold / LEARNED)) for fold in folds]
