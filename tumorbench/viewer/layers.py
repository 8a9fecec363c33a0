"""A delineation's arrays as napari layers."""

from collections.abc import Iterable
from itertools import cycle, islice

import numpy as np
from napari import Viewer
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap

from tumorbench.api.delineating import Delineation

# Bright enough for a line of one voxel on grey.
COLOURS = ("#ff4d4d", "#2ee6ff", "#b4ff3c", "#ff6bf0", "#ffa62b", "#8c9bff", "#3cffb0", "#fff04d")


def _labels(array: np.ndarray, name: str, work: Delineation, first: int) -> Labels:
    colormap = CyclicLabelColormap(colors=["transparent", *islice(cycle(COLOURS), first, first + len(COLOURS))])
    layer = Labels(array, name=name, scale=work.grid.spacing, opacity=1, colormap=colormap)
    layer.contour = 1
    return layer


def add_masks(viewer: Viewer, work: Delineation, names: Iterable[str]) -> None:
    """Copies, so that a stray stroke changes no reference."""
    for name in names:
        mask = work.masks[name]
        viewer.add_layer(_labels(mask.astype(np.min_scalar_type(mask.max() + 0)), name, work, len(viewer.layers)))


def add_lesions(viewer: Viewer, work: Delineation) -> Labels:
    layer = viewer.add_layer(_labels(work.labels, "lesions", work, 0))
    layer.brush_size, layer.preserve_labels = 5, True
    work.write = lambda indices, values: layer.data_setitem(indices, values, refresh=False)
    return layer
