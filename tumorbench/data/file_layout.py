"""Datasets with one file for each channel, found by the patterns of a description. BraTS is one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tumorbench.data.case import Case, Source
from tumorbench.data.dataset import Dataset
from tumorbench.data.description import Description, MetadataTable
from tumorbench.errors import InputError
from tumorbench.imaging.nifti import stem

Row = tuple[dict[str, str], tuple[str, ...]]  # a case's metadata, and all its names

_REFERENCE = "reference labels"
_BLANK = {"", "NA"}


def _expression(pattern: str, description: Description) -> re.Pattern[str]:
    """A pattern matches the end of a path, without the suffix, in any letter case."""
    before, found, after = re.escape(pattern).partition(r"\{case\}")
    if not found:
        raise InputError(f"dataset {description.name}: the pattern '{pattern}' lacks {{case}}. Add it.")
    after = after.replace(r"\{case\}", "(?P=case)")
    return re.compile(f"{before}(?P<case>{description.case}){after}", re.IGNORECASE)


def _match_files(images: Sequence[Path], description: Description) -> dict[str, dict[str, list[Path]]]:
    """The files by case and by channel."""
    patterns = [
        (name, pattern.count("/"), _expression(pattern, description))
        for name, several in (description.channels | {_REFERENCE: description.reference}).items()
        for pattern in several
    ]
    files: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in images:
        parts = (*path.absolute().parent.parts, stem(path))
        for name, depth, expression in patterns:
            if match := expression.fullmatch("/".join(parts[-1 - depth :])):
                files[match["case"]][name].append(path)
                break
    # FSL FAST puts CASE_t1_seg beside CASE_t1. It is no case of its own.
    scans = {stem(path) for found in files.values() for paths in found.values() for path in paths}
    return {case: found for case, found in files.items() if set(found) != {_REFERENCE} or case not in scans}


def find_cases(root: Path, images: Sequence[Path], description: Description) -> Dataset | None:
    files = _match_files(images, description)
    if not files:
        return None
    rows = _table_rows(root, description.table, set(files)) if description.table else {}
    cases, problems, missing_references = [], [], []
    for case_id, found in sorted(files.items()):
        problems += [
            f"{' and '.join(map(str, paths))}: both are the {name} of case {case_id}. Remove one."
            for name, paths in found.items()
            if len(paths) > 1
        ]
        first = next(iter(found.values()))[0]
        metadata, aliases = rows.get(case_id, ({}, ()))
        for name, values in description.folders.items():
            folders = [part.casefold() for part in first.absolute().parts[-3:-1]]
            for value in (value for value in values if value.casefold() in folders):
                if metadata.setdefault(name, value) != value:
                    problems.append(
                        f"{first.parent}: its folder says {name} {value}, but the dataset's table says "
                        f"{metadata[name]}. Correct one of them."
                    )
        match = re.fullmatch(description.case, case_id, re.IGNORECASE)
        patient = (match and match.groupdict().get("patient")) or case_id
        sources = {name: Source(found[name][0]) for name in description.channels if name in found}
        reference = found[_REFERENCE][0] if _REFERENCE in found else None
        if not sources:
            problems.append(f"{first}: case {case_id} has labels but no images. Add them, or remove it.")
            continue
        cases.append(Case(case_id, patient, sources, reference, metadata, aliases))
        place = (root.absolute().name / first.relative_to(root)).as_posix()
        if reference is None and not re.search(description.unlabelled or "$^", place, re.IGNORECASE):
            missing_references.append(
                f"{first.parent}: case {case_id} has no reference labels. Add the file, or give the case "
                "in a cohort of its own with --data NAME=DIR."
            )
    used = {path for found in files.values() for paths in found.values() for path in paths}
    return Dataset(
        root,
        description,
        tuple(description.channels),
        description.scheme(),
        tuple(cases),
        tuple(problems),
        tuple(missing_references),
        tuple(path for path in images if path not in used),
    )


def _table_rows(root: Path, table: MetadataTable, case_ids: set[str]) -> dict[str, Row]:
    """By case ID, from each table of that name at the top of the dataset."""
    rows: dict[str, Row] = {}
    for path in (path for depth in range(3) for path in sorted(root.glob("*/" * depth + table.file))):
        from tumorbench.data.tables import read_table  # pandas is slow to import, and rarely needed here

        content = read_table(path)
        id_columns = [name for name in content.columns if re.fullmatch(table.id_columns, name, re.IGNORECASE)]
        if not id_columns:
            raise InputError(
                f"{path}: no column of case IDs ({table.id_columns}). Put the column names on the first line."
            )
        for row in content.rename(columns=str.casefold).to_dict("records"):
            cells = {name: row.get(column.casefold(), "") for name, column in table.columns.items()}
            names = {row[column.casefold()] for column in id_columns} - _BLANK
            for case_id in case_ids & names:
                rows[case_id] = {name: cell for name, cell in cells.items() if cell not in _BLANK}, tuple(sorted(names))
    return rows
