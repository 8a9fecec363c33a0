"""Putting the window together."""

import napari
from napari.qt import QtViewer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QDockWidget, QFileDialog, QScrollArea, QVBoxLayout, QWidget

from tumorbench.api.delineating import Delineation, delineate
from tumorbench.viewer.controls import Status
from tumorbench.viewer.layers import add_lesions, add_masks
from tumorbench.viewer.panel import Panel
from tumorbench.viewer.planes import Planes


def show(work: Delineation) -> None:
    """Until the window is closed."""
    open_window(work)
    napari.run()


def open_window(work: Delineation, viewer: napari.Viewer | None = None) -> Panel:
    """In a new window, or in an empty one."""
    viewer = getattr(viewer, "__wrapped__", viewer) or napari.Viewer()  # a plugin is given a proxy
    viewer.title = f"{work.case.id}: tumorbench, for research use only"
    canvas = next(each for each in QApplication.allWidgets() if isinstance(each, QtViewer) and each.viewer is viewer)
    window = canvas.window()
    image = viewer.add_image(work.scan.images[work.channel], name="scan", scale=work.grid.spacing)
    add_masks(viewer, work, work.masks)
    layer = add_lesions(viewer, work)
    planes = Planes(viewer, canvas, work)
    panel = Panel(window, planes, image, layer, work)

    def restore(*_: object) -> None:
        for each in (image, layer):
            if viewer.layers and each not in viewer.layers:
                viewer.layers.insert(0 if each is image else len(viewer.layers), each)

    # The panel cannot do without these two, nor be reopened, so none of them can be removed.
    viewer.layers.events.removed.connect(lambda _: QTimer.singleShot(0, restore))
    scrolling = QScrollArea(widgetResizable=True, minimumWidth=panel.minimumSizeHint().width() + 20)
    scrolling.setWidget(panel)
    docks = []
    for title, widget in (("other planes", planes), ("delineation", scrolling)):
        docks.append(dock := QDockWidget(title, objectName=title))
        dock.setFeatures(QDockWidget.DockWidgetFeature.DockWidgetMovable)
        dock.setWidget(widget)
        window.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, dock)
    window.splitDockWidget(*docks, Qt.Orientation.Horizontal)
    window.setGeometry(window.screen().availableGeometry())

    def arrange() -> None:
        window.resizeDocks(docks, [window.width() // 5, scrolling.minimumWidth()], Qt.Orientation.Horizontal)
        QApplication.sendPostedEvents()
        planes.fit()

    QTimer.singleShot(100, arrange)  # once the window has its size
    return panel


class Opener(QWidget):
    """The entry in napari's menu of plugins."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, status, layout = napari_viewer, Status(), QVBoxLayout(self)
        layout.addWidget(status.button("Open a file…", lambda: self._open(QFileDialog.getOpenFileName(self)[0])))
        layout.addWidget(status.button("Open a folder…", lambda: self._open(QFileDialog.getExistingDirectory(self))))
        layout.addWidget(status)

    def _open(self, path: str) -> None:
        if path:
            work = delineate(path)
            open_window(work, None if self.viewer.layers else self.viewer)
