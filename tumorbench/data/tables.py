"""CSV files in and out. Text stays text, also when a spreadsheet opens it."""

import csv
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tumorbench.engine.files import atomic
from tumorbench.errors import InputError

# Spreadsheets run a cell that starts like a formula, unless an apostrophe leads it. Numbers are safe.
_FORMULA = r"(?=[=@\t\r]|[+-](?![\d.]*$))"


def write_table(path: Path, table: pd.DataFrame) -> None:
    guarded = table.replace(f"^{_FORMULA}", "'", regex=True)
    guarded.columns = guarded.columns.str.replace(f"^{_FORMULA}", "'", regex=True)
    with atomic(path) as scratch:
        guarded.to_csv(scratch, index=False, lineterminator="\n")


def read_table(path: Path, required: Iterable[str] = (), numbers: Iterable[str] = ()) -> pd.DataFrame:
    """Every cell as text, so that the ID 007 is not 7, except in the columns named in `numbers`."""
    try:
        table = pd.read_csv(path, sep=None, engine="python", dtype=str, na_filter=False, encoding="utf-8-sig")
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: not a readable table ({error}). Save it as CSV in UTF-8.") from None
    table = table.rename(columns=str.strip).fillna("").apply(lambda column: column.str.strip())
    table = table[(table != "").any(axis=1)].replace(f"^'{_FORMULA}", "", regex=True)
    if missing := [name for name in required if name not in table.columns]:
        raise InputError(
            f"{path}: no column {', '.join(missing)}; its first line has {', '.join(table.columns)}. "
            "Put the column names on the first line."
        )
    for name in numbers:
        parsed = pd.to_numeric(table[name], errors="coerce").astype(float)
        if len(wrong := table[name][~parsed.abs().lt(float("inf"))]):
            raise InputError(
                f"{path}: line {wrong.index[0] + 2} has '{wrong.iloc[0]}' as its {name}. "
                "Write a finite number, with a decimal point."
            )
        table[name] = table[name].astype(float)
    return table.reset_index(drop=True)
