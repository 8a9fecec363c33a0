"""Predicting new scans with a stored model."""

import re
from collections.abc import Sequence
from pathlib import Path

from tumorbench.data.case import LOW_AGREEMENT, NO_TUMOUR, PROBABILITY, Case, Prediction, Scan, Source
from tumorbench.data.decathlon_layout import task_folder
from tumorbench.data.discovery import LAYOUTS, is_table, recognise, refuse_writing_into
from tumorbench.data.yolo import write_boxes
from tumorbench.engine.files import write_json
from tumorbench.engine.parallel import in_pipeline
from tumorbench.engine.progress import say
from tumorbench.errors import InputError, refuse
from tumorbench.imaging.formats import find_images, stem
from tumorbench.imaging.nifti import write_volume
from tumorbench.imaging.volume import Volume
from tumorbench.intake.returning import write_original
from tumorbench.methods.model import Model
from tumorbench.studies.values import case_values


def predict(
    model: str | Path,
    scans: str | Path,
    out: str | Path,
    *,
    exact: bool = False,
    probabilities: bool = False,
    dataset: str | Path | None = None,
    force: bool = False,
    prompts: str | Path | None = None,
    boxes: bool = False,
) -> list[Path]:
    """Write CASE.nii.gz for a case's folder or a dataset, on each scan's own grid. Returns those files.

    A classifier also writes CASE.json, with the volumes and its probability. `prompts` is a table of boxes and clicks,
    and `boxes` also writes YOLO's text files.

    A case that cannot be read does not stop the others; the error for it comes at the end.
    """
    loaded, source, folder = Model.open(Path(model), exact), Path(scans), Path(out)
    refuse_writing_into(task_folder(source) or source, folder)
    cases = [loaded.bind(case) for case in _find_cases(source, dataset, loaded)]
    refuse([case.lacks(name) for case in cases for name in loaded.lacking(case.images)])
    if loaded.prompted and not prompts:
        raise InputError(f"{model}: this model segments inside boxes. Give them with --prompts FILE.")
    targets = [folder / f"{case.id}.nii.gz" for case in cases]
    if source.resolve() in {target.resolve() for target in targets}:
        raise InputError(f"{source}: its prediction would overwrite it. Give another --out.")

    def read(case: Case) -> dict[Model, Scan]:
        refuse(case.differing_twins())
        scans = loaded.read(case)
        if not force:
            loaded.require_familiar(case, scans)
        return scans

    def segment(case: Case, scans: dict[Model, Scan]) -> Prediction:
        if not prompts:
            return loaded.predict(case, scans)
        from tumorbench.data.prompt_files import read_prompts  # pandas is slow to import

        return loaded.predict(case, scans, read_prompts(Path(prompts), case.id, scans[loaded].grid))

    def write(case: Case, prediction: Prediction) -> None:
        write_volume(folder / f"{case.id}.nii.gz", prediction.labels())
        write_original(folder, case, prediction)
        if boxes:
            write_boxes(folder / "boxes", case.id, prediction)
        if question := loaded.recipe.question:
            chance = prediction.values.get(PROBABILITY)
            result = NO_TUMOUR if chance is None else f"{question.column} {question.positive}: probability {chance:.3f}"
            write_json(folder / f"{case.id}.json", case_values(prediction) | {"result": result, "use": "research only"})
            say(f"Case {case.id}: {result}. For research use only.")
        if prediction.doubt and (agreement := prediction.doubt.agreement) < LOW_AGREEMENT:
            say(f"Case {case.id}: the model's folds agree only at Dice {agreement:.2f}. Look at this mask.")
        if probabilities and prediction.doubt:
            write_volume(folder / "uncertainty" / f"{case.id}.nii.gz", Volume(prediction.doubt.map, prediction.grid))
        if probabilities:
            for name, confidence in zip(prediction.scheme.outputs, prediction.whole_confidence(), strict=True):
                path = folder / "probabilities" / f"{case.id}_{_UNSAFE.sub('_', name)}.nii.gz"
                write_volume(path, Volume(confidence, prediction.grid))

    for part in loaded.parts:
        _ = part.predictor  # so that damaged weights are one error, and not one for each case
    in_pipeline(cases, read, segment, write, "Predicting")
    return targets


_UNSAFE = re.compile(r"[^\w+-]")


def _find_cases(source: Path, description: str | Path | None, model: Model) -> Sequence[Case]:
    """By the named or a known layout, else by that of the training data, else with a file for each case."""
    layout, stacked = model.layout, model.stacked_channels
    images = [source]
    if (task := task_folder(source)) and (whole := recognise(task, description)):
        # Its dataset.json says which file is which channel, and that may not be as in training.
        inside = [
            c
            for c in whole.cases
            if any(s.path.absolute().is_relative_to(source.absolute()) for s in c.images.values())
        ]
        if inside and set(model.scans) <= set(model.bind(inside[0]).images):
            refuse([text for name, text in whole.faults if name in {case.id for case in inside}])
            return inside
    if not source.is_file() or is_table(source):
        images = [] if is_table(source) else find_images(source)
        found = recognise(source, description)
        if description is None and (found is None or not set(model.scans) <= set(found.channels)):
            found = LAYOUTS[layout.layout](source, images, layout) or found
        if found is not None:
            refuse(found.problems)
            if model.by_position:
                ids = {case.id for case in found.cases}
                refuse(
                    [
                        f"{path}: this model takes {len(model.scans)} channels, and this is one more. Check that the "
                        "scans are meant for it."
                        for path in found.ignored
                        if (numbered := re.fullmatch(r"(.+)_\d{4}", stem(path))) and numbered[1] in ids
                    ]
                )
            if found.ignored:
                say(f"{source}: {len(found.ignored)} images belong to no case, such as {found.ignored[0].name}.")
            return found.cases
    if not (stacked and images):
        names = (
            ", ".join(each.replace("{case}", "CASE") for patterns in layout.channels.values() for each in patterns[:1])
            or "the training data's"
        )
        raise InputError(f"{source}: no case found. Give a folder of files named like {names}.")
    cases: dict[str, Case] = {}
    for path in images:
        if (name := stem(path)) in cases:
            raise InputError(f"{path}: a second file of case {name}. Give a folder that holds only the scans.")
        cases[name] = Case(name, name, {channel: Source(path, at, len(stacked)) for channel, at in stacked.items()})
    return list(cases.values())
