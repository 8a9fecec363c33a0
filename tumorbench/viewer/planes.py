"""Three linked planes. A napari layer shows one slice, so the other planes get twins of it that share its voxels."""

from functools import partial
from typing import Any

import numpy as np
from napari import Viewer
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.qt import QtViewer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QSplitter

from tumorbench.api.delineating import Delineation
from tumorbench.viewer.guides import Guides

_BOTH = ("visible", "opacity", "colormap", "blending")
SHARED = {
    Image: (*_BOTH, "data", "contrast_limits", "gamma", "interpolation2d"),
    Labels: (*_BOTH, "contour", "mode", "selected_label", "brush_size", "n_edit_dimensions", "preserve_labels"),
}


class Planes(QSplitter):
    """The main canvas starts axial, and this widget holds whichever two planes it does not show."""

    def __init__(self, viewer: Viewer, canvas: QtViewer, work: Delineation) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self.main, self.others, self.work = viewer, [ViewerModel(), ViewerModel()], work
        self.viewers = [viewer, *self.others]
        self.twins: dict[Layer, list[Layer]] = {}
        self.guides = [Guides(canvas.canvas.native, viewer, work)]
        for other in self.others:
            self.addWidget(view := QtViewer(other))
            view.setMinimumSize(240, 160)
            view.setAcceptDrops(False)
            view.canvas.native.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # keys, undo above all, go to the main canvas
            self.guides.append(Guides(view.canvas.native, other, work))
        self._mirror()
        self._turn()
        for events in (viewer.layers.events.inserted, viewer.layers.events.removed, viewer.layers.events.reordered):
            events.connect(self._mirror)
        viewer.layers.selection.events.active.connect(self._select)
        viewer.dims.events.order.connect(self._turn)
        for each in self.viewers:
            each.dims.events.point.connect(partial(self._follow, each))
        self.go_to(np.array(work.grid.shape) // 2)

    def voxel(self, position: Any) -> np.ndarray:
        return np.rint(np.divide(position, self.work.grid.spacing)).astype(int)

    def go_to(self, voxel: np.typing.ArrayLike) -> None:
        inside = np.clip(voxel, 0, np.subtract(self.work.grid.shape, 1))
        self.main.dims.point = tuple(inside * self.work.grid.spacing)

    def redraw(self) -> None:
        for guides in self.guides:
            guides.update()

    def fit(self) -> None:
        for each in self.viewers:
            each.fit_to_view(margin=0.02)

    def _follow(self, leader: ViewerModel, *_: object) -> None:
        for each in self.viewers:
            if each.dims.ndim == leader.dims.ndim == 3 and not np.allclose(each.dims.point, leader.dims.point):
                each.dims.point = leader.dims.point

    def _turn(self, *_: object) -> None:
        """As radiologists look: the patient's right on the left, and the head up."""
        if self.main.dims.ndim != 3:
            return
        for other, across in zip(self.others, sorted(self.main.dims.order[1:]), strict=True):
            other.dims.order = (across, *(axis for axis in range(3) if axis != across))
        for each in self.viewers:
            each.scene.camera.orientation2d = ("up" if each.dims.order[1] == 0 else "down", "right")
            each.dims.axis_labels = ("ax", "cor", "sag")

    def _mirror(self, *_: object) -> None:
        layers = [each for each in self.main.layers if type(each) in SHARED and each.ndim == 3]
        for layer in (layer for layer in layers if layer not in self.twins):
            self.twins[layer] = [self._twin(layer) for _ in self.others]
        for number, other in enumerate(self.others):
            wanted = [self.twins[layer][number] for layer in layers]
            for twin in [twin for twin in other.layers if twin not in wanted]:
                other.layers.remove(twin)
            for index, twin in enumerate(wanted):
                if twin not in other.layers:
                    other.layers.insert(index, twin)
                elif other.layers.index(twin) != index:
                    other.layers.move(other.layers.index(twin), index)
        self._select()

    def _select(self, *_: object) -> None:
        for other, twin in zip(self.others, self.twins.get(self.main.layers.selection.active, ()), strict=False):
            other.layers.selection.active = twin if twin in other.layers else None

    def _twin(self, layer: Layer) -> Layer:
        twin = type(layer)(layer.data, name=layer.name, scale=layer.scale, translate=layer.translate)

        def copy(name: str, *_: object) -> None:
            setattr(twin, name, getattr(layer, name))

        for name in SHARED[type(layer)]:
            copy(name)
            getattr(layer.events, name).connect(partial(copy, name))
        if isinstance(layer, Labels):
            refresh = partial(twin.refresh, thumbnail=False, extent=False)
            layer.events.set_data.connect(lambda _: refresh())  # undo announces itself only as a new slice
            # A polygon is announced before it is painted.
            layer.events.paint.connect(lambda _: QTimer.singleShot(0, refresh))
            twin.events.paint.connect(lambda _: QTimer.singleShot(0, partial(_hand_over, twin, layer)))
        return twin


def _hand_over(twin: Labels, layer: Labels) -> None:
    """A stroke moves to the main layer, so that there is one history to undo."""
    painted = twin.data.copy()
    twin.undo()
    changed = np.nonzero(painted != twin.data)
    layer.data_setitem(changed, painted[changed])
    layer.refresh()
