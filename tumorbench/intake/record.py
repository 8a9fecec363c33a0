"""What a prepared case keeps of its making, and the way back from its grid to the original scans'."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
from nibabel import Nifti1Header

from tumorbench.data.labels import LabelScheme
from tumorbench.engine.files import read_json
from tumorbench.errors import InputError
from tumorbench.imaging.volume import Grid, Volume
from tumorbench.intake.spaces import warp_labels
from tumorbench.settings import Settings

RECORD = "prepared.json"

Row = tuple[float, float, float, float]
Matrix = tuple[Row, Row, Row, Row]


class Geometry(Settings):
    """All of a header that places its voxels, and none of its text."""

    shape: tuple[int, int, int]
    qform: Matrix
    sform: Matrix
    codes: tuple[int, int]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        header, codes = grid.header, (int(grid.header["qform_code"]), int(grid.header["sform_code"]))
        qform = header.get_qform() if codes[0] else header.get_best_affine()
        return cls.model_validate(
            {"shape": grid.stored_shape, "qform": qform.tolist(), "sform": header.get_sform().tolist(), "codes": codes}
        )

    def grid(self) -> Grid:
        header = Nifti1Header()
        header.set_data_shape(self.shape)
        header.set_qform(np.array(self.qform), self.codes[0])
        header.set_sform(np.array(self.sform), self.codes[1])
        header.set_xyzt_units("mm")
        return Grid(header)


class Original(Geometry):
    transform: Matrix  # from the prepared case's world to this scan's


class Record(Settings):
    format: Literal[1] = 1
    case: str
    made_from: str  # a hash of the files and the settings
    reference: str  # the sequence that the others were registered to
    geometry: Geometry
    originals: dict[str, Original]
    scheme: LabelScheme | None = None
    metadata: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    files: dict[str, str] = {}  # their hashes, by their paths in the dataset

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """That of a case's folder, if it is a prepared one."""
        path = folder / RECORD
        return cls.parse(read_json(path), str(path)) if path.is_file() else None

    def onto_original(self, labels: Volume, sequence: str | None = None) -> Volume:
        """A mask of the prepared case on the grid of one of its scans as it came, by default the reference."""
        if (original := self.originals.get(sequence or self.reference)) is None:
            raise InputError(f"Case {self.case} has no {sequence}. Choose among {', '.join(self.originals)}.")
        if difference := labels.grid.difference(self.geometry.grid()):
            raise InputError(
                f"Case {self.case}: not on the grid that it was prepared on ({difference}). Prepare it again."
            )
        grid = original.grid()
        return Volume(warp_labels(labels, grid, np.linalg.inv(original.transform)), grid)
