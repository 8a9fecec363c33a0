"""What the mouse does, in any of the planes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QButtonGroup, QGridLayout, QPushButton, QWidget

from tumorbench.api.delineating import Delineation
from tumorbench.errors import InputError
from tumorbench.imaging.volume import box_shape, overlap
from tumorbench.viewer.planes import Planes

OWN = {
    "Move": "Click to move the other planes there. Drag to pan, and scroll to zoom.",
    "Box": "Drag a rectangle around the lesion.",
    "Inside": "Click in the lesion. The same click again takes it back.",
    "Outside": "Click on what is not the lesion, within its box.",
}
NAPARIS = {"Brush": "paint", "Eraser": "erase", "Polygon": "polygon", "Fill": "fill"}


class Tools(QWidget):
    prompted = Signal()
    refused = Signal(str)

    def __init__(self, planes: Planes, layer: Labels, work: Delineation) -> None:
        super().__init__()
        self.planes, self.layer, self.work, self.tool = planes, layer, work, "Move"
        self.buttons, grid, group = {}, QGridLayout(self), QButtonGroup(self)
        grid.setContentsMargins(0, 0, 0, 0)
        for index, name in enumerate([*OWN, *NAPARIS]):
            self.buttons[name] = button = QPushButton(name, checkable=True, toolTip=OWN.get(name, ""))
            group.addButton(button)
            grid.addWidget(button, *divmod(index, 4))
        group.buttonClicked.connect(lambda button: self.choose(button.text()))
        layer.events.mode.connect(self._follow_mode)
        for viewer in planes.viewers:
            viewer.mouse_drag_callbacks.append(self._pressed)
        self.choose("Move")

    def choose(self, name: str) -> None:
        self.planes.main.layers.selection.active = self.layer
        self.layer.visible, self.layer.mode = True, NAPARIS.get(name, "pan_zoom")
        self._mark(name)

    def _follow_mode(self, *_: object) -> None:
        self._mark(next((name for name, mode in NAPARIS.items() if mode == self.layer.mode), "Move"))

    def _mark(self, name: str) -> None:
        self.tool = name
        self.buttons[name].setChecked(True)
        for layer in (self.layer, *self.planes.twins[self.layer]):
            layer.mouse_pan = name == "Move" and self.layer.mode == "pan_zoom"

    def _pressed(self, viewer: ViewerModel, event: Any) -> Iterator[None]:
        active, flat = self.planes.main.layers.selection.active, (viewer.dims.ndim, viewer.dims.ndisplay) == (3, 2)
        if event.button != 1 or not flat or (active is not None and active.mode != "pan_zoom"):
            return
        start, pixel = self.planes.voxel(event.position), np.array(event.pos)
        tool, lesion = self.tool if active is self.layer else "Move", self.layer.selected_label or 1
        prompts, dragged = dict(self.work.prompts), False
        yield
        while event.type == "mouse_move":
            dragged = dragged or np.abs(event.pos - pixel).max() > 3
            if dragged and tool == "Box":
                self.work.prompts = dict(prompts)
                self._box(lesion, start, self.planes.voxel(event.position), viewer.dims.order[0])
            yield
        if tool == "Move" and not dragged:
            self.planes.go_to(start)
        elif tool in ("Inside", "Outside"):
            try:
                self.work.click(lesion, start.tolist(), tool == "Inside")
            except InputError as error:
                self.refused.emit(str(error))
        elif tool == "Box" and dragged and (prompt := self.work.prompts.get(self.layer.selected_label)):
            middle = [(side.start + side.stop) // 2 for side in prompt.box]
            middle[viewer.dims.order[0]] = start[viewer.dims.order[0]]
            self.planes.go_to(middle)
        self.prompted.emit()

    def _box(self, lesion: int, first: np.ndarray, last: np.ndarray, across: int) -> None:
        """Over the lesion's box it redraws that, as deep as before. Elsewhere it is new, and as deep as it is wide."""
        first, last, before = np.minimum(first, last), np.maximum(first, last), self.work.prompts.get(lesion)
        drawn, spacing = tuple(map(slice, first, last + 1)), self.work.grid.spacing
        if not all(box_shape(overlap(drawn, tuple(slice(0, size) for size in self.work.grid.shape)))):
            return
        if before and all(box_shape(overlap(drawn, before.box))):
            first[across], last[across] = before.box[across].start, before.box[across].stop - 1
        else:
            half = round(((last - first) * spacing).max() / spacing[across] / 2)
            first[across], last[across] = first[across] - half, last[across] + half
            # A lesion without a box, such as an imported one, keeps its number only if this box is around it.
            around = (self.work.labels[tuple(map(slice, first.clip(0), last + 1))] == lesion).any()
            lesion = lesion if around and not before else self.work.new_lesion()
        self.layer.selected_label = self.work.box(first.tolist(), last.tolist(), lesion)
        self.planes.redraw()
