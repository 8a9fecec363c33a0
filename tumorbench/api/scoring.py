"""Scoring any masks against their references."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tumorbench.data.case import require_grid
from tumorbench.data.dataset import Dataset
from tumorbench.data.decathlon_layout import task_folder
from tumorbench.data.description import load_description
from tumorbench.data.discovery import recognise
from tumorbench.data.labels import MAX_LABELS, LabelScheme, label_values
from tumorbench.data.tables import write_table
from tumorbench.engine.parallel import map_threads
from tumorbench.engine.progress import say
from tumorbench.errors import InputError, refuse
from tumorbench.evaluation.metrics import score_labels
from tumorbench.imaging.nifti import find_images, read_volume, stem
from tumorbench.settings import suggest

PROTOCOLS = ("brats2020",)

_ROLE = re.compile(r"[-_.](seg|pred|prediction|mask|labels?)$", re.IGNORECASE)


def score(
    predictions: str | Path,
    reference: str | Path,
    out: str | Path | None = None,
    *,
    dataset: str | Path | None = None,
    protocol: str = PROTOCOLS[0],
) -> pd.DataFrame:
    """Rows of case, region, metric and value, for two files or two folders. Written to `out` if given."""
    if protocol not in PROTOCOLS:
        raise InputError(f"--protocol {protocol}: unknown. {suggest(protocol, PROTOCOLS)}")
    predictions, reference = Path(predictions), Path(reference)
    refuse(
        [f"{path}: no such file or folder. Check the path." for path in (predictions, reference) if not path.exists()]
    )
    known = _dataset_around(reference, dataset)
    pairs = _pairs(predictions, reference, known)
    scheme = _scheme(dataset, known, list(pairs.values()))

    def score_case(case: str) -> list[tuple[str, str, str, float]] | InputError:
        try:
            predicted, true = (scheme.checked(read_volume(path), path) for path in pairs[case])
            require_grid(predicted.grid, true.grid, pairs[case][0])
        except InputError as error:
            return error
        return [(case, *row) for row in score_labels(predicted, true, scheme)]

    outcomes = map_threads(score_case, list(pairs), "Scoring")
    refuse([problem for outcome in outcomes if isinstance(outcome, InputError) for problem in outcome.problems])
    rows = [row for outcome in outcomes if isinstance(outcome, list) for row in outcome]
    table = pd.DataFrame(rows, columns=["case", "region", "metric", "value"])
    if out is not None:
        write_table(Path(out), table)
    return table


def _dataset_around(reference: Path, description: str | Path | None) -> Dataset | None:
    """The dataset that the references belong to. A Decathlon task says what its labels mean above labelsTr."""
    folder = task_folder(reference) or reference
    return recognise(folder, description) if folder.is_dir() else None


def _by_case(folder: Path) -> dict[str, Path]:
    images = find_images(folder)
    cases: dict[str, Path] = {}
    for path in [path for path in images if path.parent == folder] or images:
        if (other := cases.setdefault(_ROLE.sub("", stem(path)), path)) != path:
            raise InputError(f"{other} and {path}: two masks of one case. Give a folder with one for each.")
    if not cases:
        raise InputError(f"{folder}: holds no NIfTI file. Give the folder of masks.")
    return cases


def _pairs(predictions: Path, reference: Path, known: Dataset | None) -> dict[str, tuple[Path, Path]]:
    if predictions.is_file() and reference.is_file():
        return {_ROLE.sub("", stem(reference)): (predictions, reference)}
    if reference.is_file():
        raise InputError(f"{reference}: one reference for a folder of predictions. Give two files or two folders.")
    predicted = {_ROLE.sub("", stem(predictions)): predictions} if predictions.is_file() else _by_case(predictions)
    true = {case.id: case.reference for case in known.cases if case.reference} if known else {}
    true = true or _by_case(reference)
    refuse(
        [
            f"{path}: {reference} has no case {case}. Name it as its reference."
            for case, path in predicted.items()
            if case not in true
        ]
    )
    if unscored := sorted(set(true) - set(predicted)):
        say(f"{len(unscored)} of {len(true)} references have no prediction and are not scored, such as {unscored[0]}.")
    return {case: (path, true[case]) for case, path in sorted(predicted.items())}


def _values_in(paths: Sequence[Path]) -> set[float]:
    return set().union(*map_threads(lambda path: label_values(read_volume(path).array), paths))


def _scheme(description: str | Path | None, known: Dataset | None, pairs: list[tuple[Path, Path]]) -> LabelScheme:
    if known is not None and (description or known.description.name != "brats"):
        return known.scheme
    if description:
        return load_description(description).scheme()
    predictions, references = zip(*pairs, strict=True)
    values = _values_in(references)
    brats = load_description("brats").scheme()
    named_like_brats = all(stem(path).lower().endswith("_seg") for path in references)
    if values <= set(brats.labels) and (named_like_brats or max(brats.labels) in values):
        return brats
    # A label that only predictions hold is a false positive; fractions there are refused later, with their file.
    values |= {value for value in _values_in(predictions) if value.is_integer() and value > 0}
    if not 0 < len(values) <= MAX_LABELS or not all(value.is_integer() and 0 < value < 2**16 for value in values):
        raise InputError(f"{references[0]}: the references do not hold label values. Give masks, or name a --dataset.")
    # 1, 2 and 3 mean different things in different datasets, so no region is guessed from them.
    say("Nothing says what these labels mean, so each value is scored alone. For regions, name a --dataset.")
    return LabelScheme.of_labels({int(value): f"{value:g}" for value in sorted(values)})
