"""What is drawn over a plane: the patient's sides, where the other planes lie, and the boxes and clicks."""

import numpy as np
from napari.components import ViewerModel
from qtpy.QtCore import QEvent, QLineF, QObject, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from tumorbench.api.delineating import Delineation

SIDES = ("IS", "AP", "RL")  # at the low and at the high end of each axis
BOX, CROSSHAIR, FOREGROUND, BACKGROUND = "#ffd54f", "#5580c8ff", "#43e86b", "#ff5252"


class Guides(QWidget):
    """Painted in screen pixels, since a layer's lines would be as anisotropic as its voxels."""

    def __init__(self, canvas: QWidget, viewer: ViewerModel, work: Delineation) -> None:
        super().__init__(canvas)
        self.viewer, self.work = viewer, work
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.resize(canvas.size())
        canvas.installEventFilter(self)
        for events in (viewer.scene.camera.events, viewer.dims.events):
            events.connect(self.redraw)
        self.show()

    def redraw(self, *_: object) -> None:
        self.update()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(event.size())
        return False

    @property
    def signs(self) -> list[int]:
        """Whether the indices rise downwards, and to the right."""
        return [-1 if str(way) in ("up", "left") else 1 for way in self.viewer.scene.camera.orientation2d]

    @property
    def sides(self) -> str:
        """The letters at the top, the bottom, the left and the right."""
        return "".join(SIDES[axis][::sign] for axis, sign in zip(self.viewer.dims.displayed, self.signs, strict=True))

    def place(self, voxel: np.typing.ArrayLike) -> QPointF:
        camera, world = self.viewer.scene.camera, np.multiply(voxel, self.work.grid.spacing)
        down, right = (world[list(self.viewer.dims.displayed)] - camera.center[-2:]) * self.signs * camera.zoom
        return QPointF(self.width() / 2 + right, self.height() / 2 + down)

    def paintEvent(self, event: QPaintEvent) -> None:
        dims = self.viewer.dims
        if (dims.ndim, dims.ndisplay) != (3, 2) or self.viewer.canvas.grid.enabled:
            return
        here, across = np.rint(np.divide(dims.point, self.work.grid.spacing)), dims.order[0]
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QColor(CROSSHAIR))
            centre = self.place(here)
            painter.drawLine(QLineF(0, centre.y(), self.width(), centre.y()))
            painter.drawLine(QLineF(centre.x(), 0, centre.x(), self.height()))
            painter.setBackground(QColor("black"))  # behind letters and between dashes, for bright tissue
            painter.setBackgroundMode(Qt.BGMode.OpaqueMode)
            for lesion, prompt in self.work.prompts.items():
                if prompt.box[across].start <= here[across] < prompt.box[across].stop:
                    first, last = np.array([(side.start, side.stop) for side in prompt.box]).T - 0.5
                    frame = QRectF(self.place(first), self.place(last)).normalized()
                    painter.setPen(QPen(QColor(BOX), 1, Qt.PenStyle.DashLine))
                    painter.drawRect(frame)
                    painter.drawText(frame.topLeft() - QPointF(0, 3), str(lesion))
                for clicks, colour in ((prompt.foreground, FOREGROUND), (prompt.background, BACKGROUND)):
                    painter.setPen(QPen(QColor(colour), 8, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap))
                    for voxel in (voxel for voxel in clicks if voxel[across] == here[across]):
                        painter.drawPoint(self.place(voxel))
            painter.setPen(QColor(BOX))
            flag = Qt.AlignmentFlag
            middles = flag.AlignHCenter, flag.AlignHCenter, flag.AlignVCenter, flag.AlignVCenter
            edges = flag.AlignTop, flag.AlignBottom, flag.AlignLeft, flag.AlignRight
            for letter, edge, middle in zip(self.sides, edges, middles, strict=True):
                painter.drawText(self.rect().adjusted(6, 4, -6, -4), edge | middle, letter)
