"""The slices that a report shows, stored so that it can be rebuilt without the scans."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tumorbench.data.case import Case, Scan
from tumorbench.engine.files import atomic
from tumorbench.engine.parallel import map_threads
from tumorbench.imaging.formats import read_volume
from tumorbench.imaging.volume import bounding_box
from tumorbench.reporting.pictures import Wanted, wanted_slices
from tumorbench.reporting.stored import Results
from tumorbench.studies.cohorts import StudyData
from tumorbench.studies.graph import Graph
from tumorbench.studies.study_file import CV
from tumorbench.studies.trials import Trial
from tumorbench.studies.work import DOUBT

MAX_EDGE = 256  # pixels


def save_slices(graph: Graph, trials: Sequence[Trial], results: Results, path: Path) -> None:
    """Of each arm that figures show, its first seed."""
    first, data = {trial.arm: trial for trial in reversed(trials)}, graph.data[results.against]
    # Arms with splits of their own have other cases in a cohort of the same name.
    cohorts = [item for each in dict.fromkeys(graph.data.values()) for item in each.cohorts.items()]
    cases = {(name, case.id): case for name, cohort in cohorts for case in cohort.cases if case.reference}
    wanted = [each for each in wanted_slices(results) if (each.cohort, each.case) in cases]

    def overlay(each: Wanted) -> dict[str, Any]:
        steps = {arm: first[arm].predictions.get(each.cohort) for arm in each.arms}
        folders = {arm: graph.cache.store.folder(step) for arm, step in steps.items() if step}
        view = _overlay(data, folders, cases[each.cohort, each.case], each)
        return {"/".join([*each.key, key]): value for key, value in view.items()}

    arrays = {key: value for view in map_threads(overlay, wanted, "Slices") for key, value in view.items()}
    context = _context(graph, results.shown, max(data.cohorts[CV].labelled, key=lambda case: len(case.images)))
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


def _overlay(data: StudyData, folders: Mapping[str, Path], case: Case, wanted: Wanted) -> dict[str, Any]:
    names = [name for name in data.fingerprint.channels if name in case.images] or list(case.images)
    channel, reference = "flair" if "flair" in names else names[0], case.read_reference(data.scored).array
    file = f"{case.id}.nii.gz"
    labels = {arm: read_volume(folder / file).array for arm, folder in folders.items() if (folder / file).exists()}
    wrong = np.logical_or.reduce([each != reference for each in labels.values()])
    levels = np.flatnonzero(reference.any(axis=(1, 2))) if reference.any() else np.arange(len(reference))
    if wanted.depth is not None:
        levels = levels[int(wanted.depth * len(levels)) :][:1]
    allowed = np.isin(np.arange(len(reference)), levels).reshape(-1, 1, 1)
    view, arrays = _view(case.read([channel]), channel, np.add(reference > 0, wrong, dtype=np.uint8) * allowed)
    for key, each in {"reference": reference, **{f"arm/{arm}": each for arm, each in labels.items()}}.items():
        arrays[key] = np.stack(list(data.scored.region_masks(each[view]).values()))
    doubting = [arm for arm, folder in folders.items() if wanted.listed and (folder / DOUBT / file).exists()]
    for arm in doubting[:1]:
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
