"""The table of lesions, with their sizes."""

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from tumorbench.api.delineating import Delineation
from tumorbench.imaging.volume import bounding_box
from tumorbench.viewer.planes import Planes


class Lesions(QTableWidget):
    """A click selects a lesion and goes there, and a double click renames it."""

    def __init__(self, planes: Planes, layer: Labels, work: Delineation) -> None:
        super().__init__(0, 4)
        self.planes, self.layer, self.work, self.numbers = planes, layer, work, list[int]()
        self.setHorizontalHeaderLabels(["Lesion", "mL", "3D mm", "Axial mm"])
        self.setToolTip("Volume, and the longest diameter in any direction and within an axial slice")
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.verticalHeader().hide()
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self._soon = QTimer(self, singleShot=True, interval=200)  # not for each step of a stroke or a slider
        self._soon.timeout.connect(self._measure)
        for events in (layer.events.paint, layer.events.set_data, layer.events.selected_label):
            events.connect(self.renew)
        self.cellClicked.connect(self._visit)
        self.itemChanged.connect(self._rename)

    def renew(self, *_: object) -> None:
        self._soon.start()

    def _measure(self) -> None:
        if self.state() == QTableWidget.State.EditingState:
            return self.renew()
        sizes = self.work.sizes()
        self.numbers = sorted({*sizes, *self.work.prompts, self.layer.selected_label} - {0})
        self.blockSignals(True)
        self.setRowCount(len(self.numbers))
        for index, lesion in enumerate(self.numbers):
            self.setItem(index, 0, name := QTableWidgetItem(self.work.name(lesion)))
            name.setData(Qt.ItemDataRole.DecorationRole, QColor.fromRgbF(*self.layer.colormap.map(lesion).tolist()))
            for column, (value, places) in enumerate(zip(sizes.get(lesion, (0, 0, 0)), (3, 1, 1), strict=True), 1):
                self.setItem(index, column, cell := QTableWidgetItem(f"{value:.{places}f}"))
                cell.setFlags(cell.flags() & ~Qt.ItemFlag.ItemIsEditable)
            if lesion == self.layer.selected_label:
                self.selectRow(index)
        self.blockSignals(False)

    def _visit(self, index: int, _: int) -> None:
        self.layer.selected_label = lesion = self.numbers[index]
        mask, prompt = self.work.labels == lesion, self.work.prompts.get(lesion)
        if box := bounding_box(mask) if mask.any() else prompt and prompt.box:
            self.planes.go_to(np.array([(side.start + side.stop) // 2 for side in box]))

    def _rename(self, item: QTableWidgetItem) -> None:
        self.work.names[self.numbers[item.row()]] = item.text().strip()
