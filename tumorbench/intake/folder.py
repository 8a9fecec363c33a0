"""The prepared dataset on disk: its cases, and the table and description by which it is read."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from tumorbench.data.names import usual_order
from tumorbench.data.tables import read_table, write_table
from tumorbench.engine.files import write_json, write_text
from tumorbench.engine.progress import say
from tumorbench.engine.store import hash_file
from tumorbench.errors import InputError
from tumorbench.imaging.nifti import write_volume
from tumorbench.imaging.volume import Volume
from tumorbench.intake.key import patient_of
from tumorbench.intake.picture import draw
from tumorbench.intake.pipeline import Prepared
from tumorbench.intake.record import RECORD, Geometry, Record
from tumorbench.intake.sequences import LABELS
from tumorbench.intake.visit import Visit
from tumorbench.settings import read_yaml

TABLE, DESCRIPTION, LOCK = "cases.csv", "tumorbench.yaml", ".prepare.lock"


def require_own(out: Path) -> None:
    ours = (out / LOCK).exists() or (out / DESCRIPTION).exists()
    if out.is_file() or (out.is_dir() and any(out.iterdir()) and not ours):
        raise InputError(f"{out}: holds files that `prepare` did not write. Give a new or empty folder as --out.")


def is_done(out: Path, case: str, visit: Visit, made_from: str) -> bool:
    """If it is not, refuses to replace what could not be made again."""
    if (old := Record.find(out / case)) is None:
        return False
    present = [name for name in old.files if (out / name).is_file()]
    if old.made_from == made_from and len(present) == len(old.files):
        return True
    remedy = f"Move {out / case} away to prepare it afresh."
    targets = (_file(case, name) for name in (*visit.scans, LABELS))
    if added := [name for name in targets if name not in old.files and (out / name).exists()]:
        raise InputError(f"{out / added[0]} was added, and preparing the case again would replace it. {remedy}")
    if edited := [name for name in present if hash_file(out / name) != old.files[name]]:
        raise InputError(f"{out / edited[0]} was edited, and preparing the case again would undo that. {remedy}")
    had = {*old.originals, *[LABELS] * (_file(case, LABELS) in old.files)}
    if lost := had - {*visit.scans, *[LABELS] * bool(visit.labels or visit.structures)}:
        raise InputError(f"it was prepared with {', '.join(sorted(lost))}, which this input lacks. {remedy}")
    return False


def _file(case: str, name: str) -> str:
    return f"{case}/{case}_{name}.nii.gz"


def write_case(out: Path, case: str, visit: Visit, made: Prepared, made_from: str) -> None:
    """The record comes last, and so vouches for the rest."""
    (out / case / RECORD).unlink(missing_ok=True)
    brain = None if made.brain is None else made.brain.astype(np.uint8)
    arrays = {_file(case, name): array for name, array in {**made.images, LABELS: made.labels}.items()}
    files = {}
    for name, array in (arrays | {f"brain/{case}.nii.gz": brain}).items():
        if array is None:
            (out / name).unlink(missing_ok=True)
        else:
            write_volume(out / name, Volume(array, made.grid))
            files[name] = hash_file(out / name)
    draw(picture := out / "qc" / f"{case}.png", case, made)
    originals = {
        name: Geometry.of(scan.grid).model_dump() | {"transform": made.transforms[name].tolist()}
        for name, scan in made.originals.items()
    }
    values = {
        "case": case,
        "made_from": made_from,
        "reference": next(iter(originals)),
        "geometry": Geometry.of(made.grid),
        "originals": originals,
        "scheme": made.scheme,
        "metadata": visit.metadata,
        "warnings": made.warnings,
        "files": files | {f"qc/{case}.png": hash_file(picture)},
    }
    write_json(out / case / RECORD, Record.model_validate(values).model_dump(mode="json"))


def write_index(out: Path, visits: dict[str, Visit]) -> None:
    """Of every case in the folder. What the user has added to either file stays."""
    records = [record for folder in sorted(out.iterdir()) if (record := Record.find(folder))]
    if not records:
        return
    earlier = read_table(out / TABLE, ["case"]).to_dict("records") if (out / TABLE).exists() else []
    added = {row["case"]: {name: cell for name, cell in row.items() if cell} for row in earlier}
    names = [*usual_order(sorted({name for record in records for name in record.originals})), LABELS]
    rows: list[dict[str, Any]] = []
    for record in records:
        case = record.case
        files = {name: _file(case, name) if _file(case, name) in record.files else None for name in names}
        metadata = {**record.metadata, **added.get(case, {}), **(visits[case].metadata if case in visits else {})}
        rows.append(
            {"case": case, "patient": patient_of(case), **files} | metadata | {n: f for n, f in files.items() if f}
        )
    # A row of the user's own has no record. One of ours whose folder is gone names files that are not there.
    ours = {record.case for record in records}
    rows += [
        row for case, row in added.items() if case not in ours and not any(_file(case, n) in row.values() for n in row)
    ]
    write_table(out / TABLE, pd.DataFrame(rows, dtype=object).dropna(axis=1, how="all").fillna(""))

    path = out / DESCRIPTION
    description = {"extends": "table", "name": "prepared", "unlabelled": "."} | (
        read_yaml(path) if path.exists() else {}
    )
    schemes = [record.scheme for record in records if _file(record.case, LABELS) in record.files]
    if schemes and schemes[0] and all(scheme == schemes[0] for scheme in schemes):
        if set(description.get("labels", ())) != set(schemes[0].labels):
            regions = {name: list(values) for name, values in schemes[0].regions.items()}
            description |= {"labels": schemes[0].labels, "regions": regions}
    elif any(schemes):
        say(f"{path}: the cases' labels come from different sources. Check that `labels` there fits them all.")
    if not path.exists() or description != read_yaml(path):
        write_text(path, yaml.safe_dump(description, sort_keys=False, allow_unicode=True, default_flow_style=None))
