"""The panel: from box to contour to export, top to bottom."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from napari.layers import Image, Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QFileDialog, QFormLayout, QLabel, QSlider, QSpinBox, QWidget

from tumorbench.api.delineating import MODEL, Delineation
from tumorbench.errors import InputError
from tumorbench.methods.delineation import warm_up
from tumorbench.viewer.controls import Display, Status, row
from tumorbench.viewer.files import Files
from tumorbench.viewer.layers import add_masks
from tumorbench.viewer.lesions import Lesions
from tumorbench.viewer.planes import Planes
from tumorbench.viewer.tools import Tools

METHODS = {"ensemble": "GrowCut + fuzzy", "growcut": "GrowCut", "fuzzy": "Fuzzy connectedness"}


class Panel(QWidget):
    def __init__(self, window: QWidget, planes: Planes, image: Image, layer: Labels, work: Delineation) -> None:
        super().__init__()
        self.planes, self.layer, self.work, self.status = planes, layer, work, Status()
        self.files, self.display = Files(window, self.status, work), Display(image, work)
        self.tools, self.table = Tools(planes, layer, work), Lesions(planes, layer, work)
        self.first, self.last = (QSpinBox(maximum=work.grid.shape[0] - 1, keyboardTracking=False) for _ in range(2))
        self.method, self.shown_threshold, self._drag = QComboBox(), QLabel(), ExitStack()
        self.threshold = QSlider(Qt.Orientation.Horizontal, minimum=1, maximum=99, value=50)
        self.opening, self.closing = (QDoubleSpinBox(maximum=10, decimals=1, value=1, suffix=" mm") for _ in range(2))
        self._lay_out()
        self.tools.prompted.connect(self.renew)
        self.tools.refused.connect(self.status.setText)
        for spin in (self.first, self.last):
            spin.valueChanged.connect(self._set_slices)
        self.threshold.valueChanged.connect(self._set_threshold)
        self.threshold.sliderPressed.connect(lambda: self._drag.enter_context(layer.block_history()))  # one undo
        self.threshold.sliderReleased.connect(self._drag.close)
        layer.events.selected_label.connect(self.renew)
        self._list_methods()
        self.renew()
        self.status.worker.submit(warm_up)

    def _lay_out(self) -> None:
        button, files, form = self.status.button, self.files, QFormLayout(self)
        self.runners = row(button("Run", lambda: self._run([self.lesion])), button("Run all", self._run))
        rtstruct = button("Export RTSTRUCT…", files.export_rtstruct)
        rtstruct.setEnabled(self.work.case.series is not None)
        form.addRow(self.display)
        form.addRow(self.tools)
        form.addRow("First, last slice", row(self.first, self.last))
        form.addRow(row(self.method, button("Model…", self._open_model)))
        form.addRow(row(self.runners, button("Clear clicks", self._clear_clicks)))
        form.addRow("Threshold", row(self.threshold, self.shown_threshold))
        form.addRow("Open, close", row(self.opening, self.closing))
        form.addRow(
            row(button("Refine", self._refine), button("Undo", self.layer.undo), button("Redo", self.layer.redo))
        )
        form.addRow(self.table)
        form.addRow(row(button("New", self._new), button("Delete", self._delete), button("From layer", self._adopt)))
        form.addRow(row(button("Export NIfTI…", files.export_nifti), rtstruct))
        loaders = button("Load boxes…", self._load_prompts), button("Import…", self._import)
        form.addRow(row(button("Save boxes…", files.save_prompts), *loaders))
        form.addRow(self.status)

    @property
    def lesion(self) -> int:
        return self.layer.selected_label or 1

    def renew(self, *_: object) -> None:
        prompt, outline = self.work.prompts.get(self.lesion), self.work.outlines.get(self.lesion)
        for control, value in (
            (self.first, prompt and prompt.box[0].start),
            (self.last, prompt and prompt.box[0].stop - 1),
            (self.threshold, outline and round(100 * outline.threshold)),
        ):
            control.blockSignals(True)
            control.setEnabled(value is not None)
            control.setValue(control.value() if value is None else value)
            control.blockSignals(False)
        self.shown_threshold.setText(f"{self.threshold.value() / 100:.2f}")
        self.table.renew()
        self.planes.redraw()

    def _edit(self, change: Callable[[], object]) -> None:
        """As one step of napari's history."""
        with self.layer.block_history():
            change()
        self.layer.refresh()
        self.renew()

    def _list_methods(self) -> None:
        self.method.clear()
        for region in self.work.regions:
            self.method.addItem(f"Model: {region}", (MODEL, region))
        for method, title in METHODS.items():
            self.method.addItem(title, (method, None))

    def _open_model(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a model's folder"):
            self.work.use(folder)
            self._list_methods()

    def _set_slices(self, value: int) -> None:
        _, y, x = self.work.prompts[self.lesion].box
        first, last = min(self.first.value(), value), max(self.last.value(), value)
        self.work.box((first, y.start, x.start), (last, y.stop - 1, x.stop - 1), self.lesion)
        self.renew()

    def _clear_clicks(self) -> None:
        if prompt := self.work.prompts.get(self.lesion):
            self.work.prompts[self.lesion] = replace(prompt, foreground=(), background=())
            self.renew()

    def _run(self, lesions: Sequence[int] | None = None) -> None:
        (method, region), began = self.method.currentData(), time.monotonic()
        job, boxed = self.work.job(method, lesions, region), set(self.work.prompts)

        def finish(future: Future[Any]) -> None:
            self.runners.setEnabled(True)
            deleted = boxed - set(self.work.prompts)
            outlines = {lesion: outline for lesion, outline in future.result().items() if lesion not in deleted}
            self._edit(lambda: self.work.accept(outlines))
            found = any((outline.confidence > outline.threshold).any() for outline in outlines.values())
            self.status.setText(f"{'Done' if found else 'Found nothing'} in {time.monotonic() - began:.1f} s.")

        self.runners.setEnabled(False)
        self.status.setText("Running…")
        self.status.start(job, finish)

    def _set_threshold(self, percent: int) -> None:
        # A block within the drag's block would end the step of history.
        self.work.threshold(self.lesion, percent / 100)
        self.layer.refresh()
        self.renew()

    def _refine(self) -> None:
        self._edit(lambda: self.work.refine(self.lesion, self.opening.value(), self.closing.value()))

    def _new(self) -> None:
        self.layer.selected_label = self.work.new_lesion()
        self.tools.choose("Box")

    def _delete(self) -> None:
        self._edit(lambda: self.work.remove(self.lesion))

    def _adopt(self) -> None:
        source = self.planes.main.layers.selection.active
        if not isinstance(source, Labels) or source is self.layer or source.data.shape != self.work.grid.shape:
            raise InputError("Select a reference, a prediction or a structure in the list of layers first.")
        self._edit(lambda: self.work.adopt(source.data))
        self.tools.choose("Move")

    def _load_prompts(self) -> None:
        if path := self.files.choose("Load boxes and clicks", "Boxes and clicks (*.csv)"):
            self.work.load_prompts(path)
            self.renew()

    def _import(self) -> None:
        if path := self.files.choose("Import a mask or an RTSTRUCT", "All files (*)"):
            known = set(self.work.masks)
            self._edit(lambda: self.work.import_mask(path))
            if apart := [name for name in self.work.masks if name not in known]:
                add_masks(self.planes.main, self.work, apart)
                self.tools.choose("Move")
                self.status.setText(f"Shown as layers, since lesions cannot overlap: {', '.join(apart)}.")
