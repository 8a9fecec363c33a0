"""Works the real window with mouse and keys, as a person would: `python viewer_driver.py SCENE ARGUMENTS...`."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog, QLineEdit, QMessageBox, QPushButton

from tumorbench.api.delineating import delineate
from tumorbench.imaging.formats import read_volume
from tumorbench.imaging.volume import bounding_box
from tumorbench.viewer.window import open_window

LEFT, Button = Qt.MouseButton.LeftButton, QMessageBox.StandardButton
AXIAL, CORONAL, SAGITTAL = range(3)


def pause(seconds=0.05):
    # QTest.qWait keeps Python's lock, and would starve the thread that runs a method.
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        QApplication.processEvents()
        time.sleep(0.002)


def until(condition, patience=120):
    end = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        pause(0.002)


class Person:
    def __init__(self, panel):
        self.panel, self.work, self.planes, self.window = panel, panel.work, panel.planes, panel.window()
        self.window.activateWindow()
        pause(0.3)

    def press(self, text):
        (button,) = (each for each in self.panel.findChildren(QPushButton) if each.text() == text)
        assert button.isEnabled(), text
        QTest.mouseClick(button, LEFT)

    def drag(self, plane, *voxels):
        guides = self.planes.guides[plane]
        canvas, points = guides.parent(), [guides.place(voxel).toPoint() for voxel in voxels]
        QTest.mousePress(canvas, LEFT, pos=points[0])
        for point in points[1:]:
            pause()
            QTest.mouseMove(canvas, point)
        pause()
        QTest.mouseRelease(canvas, LEFT, pos=points[-1])
        pause()

    def type(self, field, value):
        field.selectAll()
        QTest.keyClicks(field, str(value))
        QTest.keyClick(field, Qt.Key.Key_Return)

    def box(self, first, last):
        self.planes.go_to(middle := (np.add(first, last) // 2))
        self.press("Box")
        self.drag(AXIAL, (middle[0], *first[1:]), middle, (middle[0], *last[1:]))
        self.type(self.panel.first, first[0])
        self.type(self.panel.last, last[0])

    def run(self, text="Run"):
        self.press(text)
        until(self.panel.runners.isEnabled)
        assert self.panel.status.text().startswith("Done"), self.panel.status.text()

    def undo(self):
        QTest.keyClick(self.planes.guides[AXIAL].parent(), Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)

    def answering(self, action, *answers):
        """Each answer is a path for a file dialog, or a button of a message box. All must be asked for."""
        left = list(answers)

        def answer():
            if (dialog := QApplication.activeModalWidget()) is None:
                return
            if isinstance(dialog, QFileDialog):
                dialog.findChild(QLineEdit, "fileNameEdit").setText(str(left.pop(0)))
                dialog.accept()
            else:
                dialog.button(left.pop(0)).click()

        (timer := QTimer(interval=30, timeout=answer)).start()
        action()
        timer.stop()
        assert not left, left

    def red_pixels(self):
        """Of the first lesion's contour, as each plane shows it on the screen."""
        counts = []
        for guides in self.planes.guides:
            image = guides.parent().grabFramebuffer()
            pixels = np.frombuffer(image.constBits(), np.uint8).reshape(-1, 4).astype(int)
            counts.append(int((np.abs(pixels[:, :3] - (77, 77, 255)).max(axis=1) < 20).sum()))
        return counts


def whole_session(folder, out):
    """The scan is a DICOM series with the two balls of test_viewer.py."""
    out, person = Path(out), Person(open_window(delineate(folder)))
    panel, work, labels = person.panel, person.work, person.work.labels
    assert [guides.sides for guides in person.planes.guides] == ["APRL", "SIRL", "SIAP"]
    person.press("Run")
    assert "no box" in panel.status.text() and person.red_pixels() == [0, 0, 0]

    person.box((5, 8, 10), (19, 40, 42))
    assert work.prompts[1].box == (slice(5, 20), slice(8, 41), slice(10, 43)), work.prompts
    person.press("Inside")
    person.drag(AXIAL, (12, 24, 26))
    person.press("Outside")
    person.drag(CORONAL, (18, 24, 13))
    assert (work.prompts[1].foreground, work.prompts[1].background) == (((12, 24, 26),), ((18, 24, 13),))
    person.run()
    outlined = labels.copy()
    assert min(person.red_pixels()) > 100, person.red_pixels()

    panel.threshold.setSliderDown(True)
    for value in (70, 90, 99):
        panel.threshold.setValue(value)
    panel.threshold.setSliderDown(False)
    assert labels.sum() < outlined.sum()
    person.undo()
    assert np.array_equal(labels, outlined)

    person.press("Brush")
    person.drag(AXIAL, (12, 50, 10), (12, 50, 20))
    assert labels[12, 50, 10:21].all()
    edited = labels.copy()
    person.press("Eraser")
    person.drag(SAGITTAL, (12, 24, 26))
    assert not labels[12, 24, 26]
    person.undo()
    assert np.array_equal(labels, edited)
    person.press("Polygon")
    for corner in ((12, 4, 50), (12, 4, 66), (12, 16, 66), (12, 16, 50)):
        person.drag(AXIAL, corner)
    QTest.keyClick(person.planes.guides[AXIAL].parent(), Qt.Key.Key_Return)
    assert labels[12, 5:16, 51:66].all()
    person.press("Undo")
    for corner in ((2, 32, 50), (2, 32, 66), (6, 32, 66)):
        person.drag(CORONAL, corner)
    guides = person.planes.guides[CORONAL]
    QTest.mouseDClick(guides.parent(), LEFT, pos=guides.place((6, 32, 50)).toPoint())
    pause()
    assert labels[3, :, 60:65].any()
    person.undo()
    assert np.array_equal(labels, edited)
    person.press("Refine")
    assert not np.array_equal(labels, edited)
    person.press("Undo")
    assert np.array_equal(labels, edited)

    person.box((7, 36, 46), (15, 56, 66))
    person.run()
    until(lambda: panel.table.rowCount() == 2 and float(panel.table.item(1, 1).text()) > 0)
    table = [[panel.table.item(row, column).text() for column in range(4)] for row in range(2)]
    (out / "table.json").write_text(json.dumps(table))
    person.press("Move")
    person.drag(CORONAL, (9, 46, 30))
    assert all(each.dims.current_step == (9, 46, 30) for each in person.planes.viewers)

    person.answering(person.window.close, Button.Cancel)
    assert person.window.isVisible()
    (taken := out / "taken.nii.gz").write_text("mine")
    person.answering(lambda: person.press("Export NIfTI…"), out / "taken", Button.No)
    assert taken.read_text() == "mine" and work.unsaved
    person.answering(lambda: person.press("Export NIfTI…"), taken, Button.Yes)
    person.answering(lambda: person.press("Export RTSTRUCT…"), out / "rs")
    person.answering(lambda: person.press("Save boxes…"), out / "prompts.csv")
    exported = labels.copy()
    person.press("Delete")
    assert labels.max() == 1
    person.answering(lambda: person.press("Import…"), out / "rs.dcm")
    assert np.array_equal(labels, exported) and [each.name for each in person.planes.others[0].layers][-1] != "lesions"
    person.press("Delete")
    person.answering(person.window.close, Button.Save, out / "last")
    assert (out / "last.dcm").exists()


def results(folder, case, model):
    """Through the command itself."""
    from tumorbench.cli.viewing import view
    from tumorbench.viewer import window

    def look():
        (panel,) = (each for each in QApplication.allWidgets() if isinstance(each, window.Panel))
        person = Person(panel)
        print(json.dumps([[layer.name for layer in each.layers] for each in person.planes.viewers]))
        person.run()
        assert person.work.labels.any()
        person.answering(person.window.close, Button.Discard)

    window.napari.run = look
    view(Path(folder), case, Path(model))


def plugin(folder):
    import napari
    import npe2

    from tumorbench.viewer import window

    manifest, plugins = Path(window.__file__).with_name("napari.yaml"), npe2.PluginManager.instance()
    viewer = napari.Viewer()
    if "tumorbench" not in plugins:  # the checkout is not installed
        plugins.register(npe2.PluginManifest.from_file(manifest))
    _, opener = viewer.window.add_plugin_dock_widget("tumorbench", "Delineate a scan")
    Person.answering(None, opener.findChildren(QPushButton)[1].click, folder)
    person = Person(opener.window().findChild(window.Panel))
    viewer.layers.remove("lesions")
    viewer.dims.roll()
    pause(0.3)
    assert [layer.name for layer in viewer.layers] == ["scan", "lesions"]
    assert sorted(each.dims.order[0] for each in person.planes.viewers) == [0, 1, 2]
    viewer.close()


def timed(folder):
    """Seconds from pressing Run until every plane has drawn the contour, around the whole tumour core."""
    person = Person(open_window(delineate(folder)))
    box = bounding_box(np.isin(read_volume(person.work.case.reference).array, (1, 4)))
    person.box([side.start - 4 for side in box], [side.stop + 3 for side in box])
    person.panel.status.worker.submit(int).result()  # the warm-up, which ends while a person draws the box
    seconds = {}
    for index in range(person.panel.method.count()):
        person.panel.method.setCurrentIndex(index)
        began = np.array([time.monotonic(), time.process_time()])
        person.run()
        shown = person.red_pixels()
        seconds[person.panel.method.currentText()] = ([time.monotonic(), time.process_time()] - began).round(2).tolist()
        assert min(shown) > 0, shown
        person.press("Undo")
    print(
        json.dumps(
            {"box": [side.stop - side.start for side in person.work.prompts[1].box], "wall and CPU seconds": seconds}
        )
    )
    person.window.close()


if __name__ == "__main__":
    failures = []
    sys.excepthook = lambda *error: (failures.append(error), sys.__excepthook__(*error))  # Qt swallows those of slots
    globals()[sys.argv[1]](*sys.argv[2:])
    sys.exit(bool(failures))
