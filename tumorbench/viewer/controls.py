"""Small parts that the panel is made of."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from napari.layers import Image
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QFormLayout, QHBoxLayout, QLabel, QPushButton, QWidget

from tumorbench.api.delineating import Delineation
from tumorbench.engine.failures import explain
from tumorbench.errors import InputError

COLOUR_MAPS = ("gray", "gray_r", "viridis", "inferno", "turbo")


def row(*widgets: QWidget) -> QWidget:
    layout = QHBoxLayout(holder := QWidget())
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


class Status(QLabel):
    """Does things, at once or in the background, and says what became of them."""

    _ended = Signal(object, object)

    def __init__(self) -> None:
        super().__init__(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.worker = ThreadPoolExecutor(1)
        self._ended.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def attempt(self, action: Callable[[], object]) -> None:
        try:
            self.clear()
            action()
        except Exception as error:
            self.setText(explain(error))
            if not isinstance(error, InputError | OSError):
                raise

    def button(self, text: str, action: Callable[[], object]) -> QPushButton:
        button = QPushButton(text)
        button.clicked.connect(lambda *_: self.attempt(action))
        return button

    def start(self, job: Callable[[], Any], then: Callable[[Future[Any]], None]) -> None:
        self.worker.submit(job).add_done_callback(lambda future: self._ended.emit(then, future))

    def _deliver(self, then: Callable[[Future[Any]], None], future: Future[Any]) -> None:
        self.attempt(lambda: then(future))


class Display(QWidget):
    """The channel, which is also the one that the classical methods work on, with its colours and window."""

    def __init__(self, layer: Image, work: Delineation) -> None:
        super().__init__()
        self.layer, self.work = layer, work
        self.channel, self.colours = QComboBox(), QComboBox()
        self.channel.addItems(list(work.scan.images))
        self.channel.setCurrentText(work.channel)
        self.colours.addItems(COLOUR_MAPS)
        self.level, self.span = (QDoubleSpinBox(minimum=-1e9, maximum=1e9, keyboardTracking=False) for _ in range(2))
        form = QFormLayout(self)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Show", row(self.channel, self.colours))
        form.addRow("Level, width", row(self.level, self.span))
        self.channel.currentTextChanged.connect(self._show)
        self.colours.currentTextChanged.connect(lambda name: setattr(layer, "colormap", name))
        for spin in (self.level, self.span):
            spin.setMinimumWidth(70)
            spin.valueChanged.connect(self._set_window)
        layer.events.contrast_limits.connect(self._read_window)
        self._show(work.channel)

    def _show(self, channel: str) -> None:
        self.work.channel, image = channel, self.work.scan.images[channel]
        low, high, sample = float(image.min()), float(image.max()), image.flat[:: image.size // 200_000 + 1]
        # With room above the tissue: a small enhancing lesion is too few voxels for a percentile to see.
        usual = float(np.percentile(sample[sample > low], 99)) if (sample > low).any() else high
        bright = min(low + 1.5 * (usual - low), high)
        for spin in (self.level, self.span):
            spin.blockSignals(True)
            spin.setDecimals(max(0, 3 - int(np.log10(bright - low))))
            spin.setSingleStep((bright - low) / 50)
            spin.blockSignals(False)
        self.layer.data = image
        self.layer.contrast_limits_range, self.layer.contrast_limits = (low, high), (low, bright)

    def _set_window(self, *_: object) -> None:
        level, half = self.level.value(), max(self.span.value(), 10 ** -self.span.decimals()) / 2
        self.layer.contrast_limits = level - half, level + half

    def _read_window(self, *_: object) -> None:
        low, high = self.layer.contrast_limits
        for spin, value in ((self.level, (low + high) / 2), (self.span, high - low)):
            spin.blockSignals(True)
            spin.setValue(value)
            spin.blockSignals(False)
