"""The slices that a report shows, stored so that it can be rebuilt without the scans."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tumorbench.data.case import Case, Scan
from tumorbench.engine.files import atomic
from tumorbench.engine.parallel import map_threads
from tumorbench.imaging.formats import read_volume
from tumorbench.imaging.volume import bounding_box
from tumorbench.reporting.stored import Results
from tumorbench.studies.cohorts import StudyData
from tumorbench.studies.graph import Graph
from tumorbench.studies.study_file import CV
from tumorbench.studies.trials import Trial
from tumorbench.studies.work import DOUBT

MAX_EDGE = 256  # pixels


def save_slices(graph: Graph, trials: Sequence[Trial], results: Results, path: Path) -> None:
    """Of each arm that figures show, its first seed."""
    first = {trial.arm: trial for trial in reversed(trials)}
    data, arrays = graph.data[results.against], dict[str, Any]()
    for cohort in (cohort for cohort in results.cohorts if cohort in data.cohorts and data.cohorts[cohort].labelled):
        steps = {arm: first[arm].predictions.get(cohort) for arm in results.shown}
        folders = {arm: graph.cache.store.folder(step) for arm, step in steps.items() if step}
        views = map_threads(partial(_overlay, data, folders), data.cases(cohort, results.pictured(cohort)), "Slices")
        arrays |= {f"cases/{cohort}/{view['case']}/{key}": value for view in views for key, value in view.items()}
    context = _context(graph, results.shown, data.cohorts[CV].cases[0])
    with atomic(path) as scratch:
        np.savez_compressed(scratch, **arrays, **{f"context///{key}": value for key, value in context.items()})


def _view(scan: Scan, channel: str, interest: np.ndarray) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The axial slice with the most voxels of interest, cropped to the head, in 8 bits."""
    counts = interest.sum(axis=(1, 2))
    level = int(counts.argmax()) if counts.any() else len(counts) // 2
    box = bounding_box(np.asarray(scan.images[channel].any(axis=0)))
    stride = math.ceil(max(side.stop - side.start for side in box) / MAX_EDGE)
    view: tuple[Any, ...] = (level, *(slice(side.start, side.stop, stride) for side in box))
    image = scan.floats(channel, view)
    low, high = np.percentile(image, [0, 99.8])
    grey = np.rint(255 * np.clip((image - low) / (high - low or 1), 0, 1)).astype(np.uint8)
    return view, {
        "case": scan.id,
        "channel": channel,
        "aspect": scan.grid.spacing[1] / scan.grid.spacing[2],
        "image": grey,
    }


def _overlay(data: StudyData, folders: Mapping[str, Path], case: Case) -> dict[str, Any]:
    names, file = data.fingerprint.channels, f"{case.id}.nii.gz"
    channel, reference = "flair" if "flair" in names else names[0], case.read_reference(data.scored).array
    labels = {arm: read_volume(folder / file).array for arm, folder in folders.items() if (folder / file).exists()}
    wrong = np.logical_or.reduce([each != reference for each in labels.values()])
    with_tumour = np.reshape(reference.any(axis=(1, 2)) | (not reference.any()), (-1, 1, 1))
    view, arrays = _view(case.read([channel]), channel, np.add(reference > 0, wrong & with_tumour, dtype=np.uint8))
    for key, each in {"reference": reference, **{f"arm/{arm}": each for arm, each in labels.items()}}.items():
        arrays[key] = np.stack(list(data.scored.region_masks(each[view]).values()))
    for arm in [arm for arm, folder in folders.items() if (folder / DOUBT / file).exists()][:1]:
        arrays |= {"doubt": read_volume(folders[arm] / DOUBT / file).array[view], "doubt of": arm}
    return arrays


def _context(graph: Graph, arms: Sequence[str], case: Case) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for arm, recipe in ((arm, graph.recipes[arm]) for arm in arms if not graph.study.arms[arm].upstream):
        if context := [channel.name for channel in recipe.channels if channel.is_context and not channel.is_folder]:
            scan = graph.cache.read(case, recipe.channels)
            shown = "t1" if "t1" in scan.images else recipe.channels[0].name
            view, basics = _view(scan, shown, case.read_reference(recipe.scheme).array > 0)
            arrays |= basics | {f"arm/{arm}/{name}": scan.floats(name, view) for name in context}
    return arrays
