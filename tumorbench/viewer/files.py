"""Dialogs: exporting and importing, and asking before anything is lost."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import QEvent, QObject, QTimer
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

from tumorbench.api.delineating import Delineation, WouldOverwriteError
from tumorbench.viewer.controls import Status

Button = QMessageBox.StandardButton


class Files(QObject):
    def __init__(self, window: QWidget, status: Status, work: Delineation) -> None:
        super().__init__(window)
        self.window, self.status, self.work, self.folder, self.leaving = window, status, work, Path.cwd(), False
        window.installEventFilter(self)

    def choose(self, title: str, kinds: str) -> Path | None:
        name, _ = QFileDialog.getOpenFileName(self.window, title, str(self.folder), kinds)
        return Path(name) if name else None

    def export_nifti(self) -> None:
        self._save(self.work.export, "NIfTI", f"{self.work.case.id}_lesions", ".nii.gz")

    def export_rtstruct(self) -> None:
        self._save(self.work.export, "RTSTRUCT", f"{self.work.case.id}_lesions", ".dcm")

    def save_prompts(self) -> None:
        self._save(self.work.save_prompts, "Boxes and clicks", "prompts", ".csv")

    def _save(self, write: Callable[[Path, bool], Path], kind: str, name: str, suffix: str) -> None:
        # The dialog would ask about the name as it was typed, before it has its suffix.
        start, quiet = str(self.folder / (name + suffix)), QFileDialog.Option.DontConfirmOverwrite
        typed, _ = QFileDialog.getSaveFileName(self.window, f"Save {kind}", start, f"{kind} (*{suffix})", options=quiet)
        if not typed:
            return
        path = Path(typed.removesuffix(suffix).removesuffix(".nii") + suffix)
        try:
            write(path, False)
        except WouldOverwriteError as error:
            answer = QMessageBox.question(self.window, kind, f"{error} Replace?", Button.Yes | Button.No, Button.No)
            if answer != Button.Yes:
                return
            write(path, True)
        self.folder = path.parent
        self.status.setText(f"Saved {path.name}.")

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Close or self.leaving or not self.work.unsaved:
            return False
        choices = Button.Save | Button.Discard | Button.Cancel
        answer = QMessageBox.warning(self.window, "Close", "The lesions have not been exported.", choices, Button.Save)
        if answer == Button.Save:
            self.status.attempt(self.export_rtstruct if self.work.case.series else self.export_nifti)
        self.leaving = answer == Button.Discard or not self.work.unsaved
        if self.leaving and not event.spontaneous():
            return False
        if self.leaving:  # napari would ask again about a close that comes from the window's frame
            QTimer.singleShot(0, self.window.close)
        event.ignore()
        return True
