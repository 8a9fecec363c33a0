"""The CSV files of a results folder."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from tumorbench.data.names import patient_by_name
from tumorbench.engine.files import read_json
from tumorbench.reporting import layout
from tumorbench.studies.finished import Finished
from tumorbench.studies.work import DETAILS

CURVE_COLUMNS = ["arm", "seed", "fold", "epoch", "step", "loss", "dice", "validation_loss", "validation_dice"]
ROW_KEYS = ["arm", "seed", "cohort", "fold", "case"]


def result_tables(done: Finished) -> Iterator[tuple[str, pd.DataFrame]]:
    graph, folder = done.graph, done.store.folder
    scores, values, details = [], [], {"curve": list[dict[str, Any]](), "lesions": []}
    for trial, cohort, step in ((t, cohort, step) for t in done.trials for cohort, step in t.predictions.items()):
        folds = step.inputs["models"]
        keys = {case: (trial.arm, trial.seed, cohort, "all" if n is None else n, case) for case, n in folds.items()}
        if cohort in trial.scores:
            scores += [(*keys[case], *row) for case, *row in read_json(folder(trial.scores[cohort]) / "scores.json")]
        if cohort in trial.scores and (path := folder(trial.scores[cohort]) / DETAILS).exists():
            for case, found in read_json(path).items():
                place = {"arm": trial.arm, "seed": trial.seed, "cohort": cohort, "case": case}
                for kind, rows in found.items():
                    details[kind] += [place | row for row in rows]
        for case, key in keys.items():
            values += [(*key, *item) for item in read_json(folder(step) / "values" / f"{case}.json").items()]
    returned: list[tuple[Any, ...]] = [
        (trial.arm, trial.seed, cohort, "all", *row)
        for cohort, files in graph.site_scores.items()
        for trial in done.trials
        for row in files.get(trial.name, ())
    ]
    scores += returned
    yield layout.SCORES, pd.DataFrame(scores, columns=[*ROW_KEYS, "region", "metric", "value"])
    yield layout.CASE_PREDICTIONS, pd.DataFrame(values, columns=[*ROW_KEYS, "name", "value"])
    for name, kind in ((layout.CONFIDENCE, "curve"), (layout.LESIONS, "lesions")):
        if details[kind]:
            yield name, pd.DataFrame(details[kind])
    target = graph.study.file.target
    cases: dict[tuple[str, str], dict[str, Any]] = {
        (name, case.id): {**case.metadata, "cohort": name, "case": case.id, "patient": case.patient}
        | {layout.VOLUME.format("reference"): mm3 for mm3 in data.surveys[case].volumes_mm3.values() if target}
        for data in dict.fromkeys(graph.data.values())
        for name, cohort in data.cohorts.items()
        for case in cohort.cases
    }
    for _, _, cohort, _, case, *_ in returned:
        cases.setdefault((cohort, case), {"cohort": cohort, "case": case, "patient": patient_by_name(case)})
    yield layout.CASES, pd.DataFrame(cases.values())
    curves = [
        {"arm": trial.arm, "seed": trial.seed, "fold": fold, **epoch}
        for trial, fold, log in done.logs
        for epoch in log["curve"]
    ]
    yield layout.CURVES, pd.DataFrame(curves, columns=CURVE_COLUMNS)
    agreed = graph.agreement and done.store.has(graph.agreement)
    agreement = read_json(folder(graph.agreement) / "agreement.json") if graph.agreement and agreed else []
    yield layout.AGREEMENT, pd.DataFrame(agreement, columns=["case", "differing"])
