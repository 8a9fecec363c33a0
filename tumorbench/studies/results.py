"""The results folder: real files, copied out of the store, that need nothing else."""

import filecmp
import platform
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from tumorbench.data.names import patient_by_name
from tumorbench.data.tables import write_table
from tumorbench.engine.files import atomic, read_json, write_json, write_text
from tumorbench.engine.parallel import usable_cores
from tumorbench.engine.runner import missing_steps, seconds_taken
from tumorbench.engine.step import digest, in_order
from tumorbench.imaging.formats import read_volumes
from tumorbench.methods.contract import CHOICE, LOG, TunedRecipe
from tumorbench.methods.model import MANIFEST, Manifest, model_card
from tumorbench.planning.nnunet_plans import nnunet_plans
from tumorbench.planning.planner import REFERENCE_GB
from tumorbench.planning.traits import Traits
from tumorbench.reporting import layout
from tumorbench.reporting.report import write_report
from tumorbench.reporting.stored import read_results
from tumorbench.studies.graph import Graph
from tumorbench.studies.recipes import departures
from tumorbench.studies.slices import save_slices
from tumorbench.studies.study_file import CV
from tumorbench.studies.trials import Trial
from tumorbench.studies.work import DETAILS, DOUBT, choice_name

PACKAGES = ("tumorbench", "torch", "numpy", "scipy", "nibabel", "nnunetv2")
CURVE_COLUMNS = ["arm", "seed", "fold", "epoch", "step", "loss", "dice", "validation_loss", "validation_dice"]
ROW_KEYS = ["arm", "seed", "cohort", "fold", "case"]


@dataclass
class Publisher:
    """It publishes each trial that is whole, and says what became of the others."""

    graph: Graph
    out: Path
    causes: Mapping[str, str]  # of the steps that failed, by key
    written: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.store = self.graph.cache.store
        self.trials = [trial for trial in self.graph.trials if all(map(self.store.has, trial.steps))]
        self.recipes = {trial.arm: self.graph.recipes[trial.arm] for trial in self.trials}
        self.fit_folders: dict[str, str] = {}

    def publish(self, order: Mapping[str, Any]) -> None:
        """The order's key enters run.json last, and only if nothing is missing."""
        if not self.trials:
            return
        path, tables = self.out / layout.RUN, dict(self._tables())
        before = read_json(path) if path.exists() else {}
        record = self._record(order) | {"score_rows": len(tables[layout.SCORES])}
        # The earlier model of a trial that has now failed may be all that is left of it.
        failed = {trial.name for trial in self.graph.trials} - {trial.name for trial in self.trials}
        earlier = set(before.get("files", []))
        spared = {name for name in earlier if name.startswith("models/") and name.split("/")[1] in failed}
        write_json(path, record | {"files": sorted(earlier)})
        for trial in self.trials:
            if self._portable(trial):
                self._model(trial, self.out / "models" / trial.name)
            for cohort, step in () if self.recipes[trial.arm].question else trial.predictions.items():
                for name in (f"{case}.nii.gz" for case in step.inputs["models"]):
                    self._copy(self.store.folder(step) / name, self.out / "predictions" / trial.name / cohort / name)
                    if (doubt := self.store.folder(step) / DOUBT / name).exists():
                        self._copy(doubt, self.out / DOUBT / trial.name / cohort / name)
        for name, table in tables.items():
            write_table(self._new(self.out / name), table)
        save_slices(self.graph, self.trials, read_results(self.out), self._new(self.out / layout.SLICES))
        self.written += write_report(self.out)
        files = {file.relative_to(self.out).as_posix() for file in self.written} | spared
        self._remove(earlier - files)
        whole = {} if record["missing"] else {"key": order["key"]}
        write_json(path, record | {"files": sorted(files), "fit_folders": self.fit_folders} | whole)

    def _new(self, path: Path) -> Path:
        self.written.append(path)
        return path

    def _copy(self, source: Path, target: Path) -> None:
        if not (self._new(target).exists() and filecmp.cmp(source, target, shallow=False)):
            with atomic(target) as scratch:
                shutil.copyfile(source, scratch)

    def _remove(self, names: set[str]) -> None:
        """What an earlier run of the study wrote and this one did not. The user's own files stay."""
        for path in (self.out / name for name in names):
            if path.resolve().is_relative_to(self.out.resolve()) and path.is_file():
                path.unlink()
                for folder in path.parents:
                    if any(folder.iterdir()):
                        break
                    folder.rmdir()

    def _portable(self, trial: Trial) -> bool:
        return self.graph.recipes[trial.arm].portable and all(map(self._portable, trial.upstream))

    def _keys(self, trial: Trial) -> list[Any]:
        return [
            self.graph.recipes[trial.arm].identity(),
            [step.key for step in (*trial.fits, *trial.tuning)],
            *map(self._keys, trial.upstream),
        ]

    def _model(self, trial: Trial, folder: Path) -> None:
        data, recipe, fits = self.graph.data[trial.arm], self.graph.recipes[trial.arm], trial.fits
        dataset, upstream = data.dataset, trial.upstream
        sources, method = dataset.cases[0].images, self.graph.study.methods[trial.arm]
        cases = data.cohorts[cohort := method.training_cohort or CV].cases
        manifest = Manifest(
            written_by=f"tumorbench {version('tumorbench')}",
            recipe=recipe.published().plain(),
            key=digest(self._keys(trial)),
            folds=len(fits) + len(trial.tuning),
            upstream=len(upstream),
            layout=dataset.description.model_copy(update={"case": ".+", "table": None}),
            stacked_channels={name: s.index for name, s in sources.items() if s.count == len(dataset.channels)},
            stored_as=self._stored_as,
            traits=Traits.pooled([data.surveys[case].traits for case in cases]) if fits else None,
        )
        write_json(self._new(folder / MANIFEST), manifest.plain())
        count = len({case for step in fits for case in step.inputs["training"]}) or len(cases)
        told = {"start": ", after the weights of {}", "choice": ", of which it used those that {} kept"}
        title = data.outside.get(cohort, dataset.description.title)
        card = model_card(
            trial.name,
            recipe,
            len(fits),
            f"{title}, {count} cases"
            + "".join(told[role].format(arm) for role, arm in reversed(method.sources.items())),
            any(self.graph.recipes[arm].prompting for arm in self.graph.study.behind(trial.arm)),
        )
        write_text(self._new(folder / "README.md"), card)
        for number, step in enumerate(fits):
            self.fit_folders[step.key] = (place := folder / f"fold_{number}").relative_to(self.out).as_posix()
            for file in (*(self.store.folder(step) / "model").iterdir(), self.store.folder(step) / LOG):
                self._copy(file, place / file.name)
        for step in trial.tuning:
            self._copy(self.store.folder(step) / choice_name(None) / CHOICE, folder / "fold_0" / CHOICE)
        for number, each in enumerate(upstream):
            self._model(each, folder / f"upstream_{number}")

    @cached_property
    def _stored_as(self) -> str:
        data = self.graph.main
        return read_volumes(data.dataset.cases[0].images[data.fingerprint.channels[0]].path)[0].grid.stored_as

    @cached_property
    def _training(self) -> list[tuple[Trial, int, dict[str, Any]]]:
        fits = ((trial, fold, step) for trial in self.trials for fold, step in enumerate(trial.fits))
        return [(trial, fold, read_json(self.store.folder(step) / LOG)) for trial, fold, step in fits]

    def _tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        graph, folder = self.graph, self.store.folder
        scores, values, details = [], [], {"curve": list[dict[str, Any]](), "lesions": []}
        for trial, cohort, step in ((t, cohort, step) for t in self.trials for cohort, step in t.predictions.items()):
            folds = step.inputs["models"]
            keys = {case: (trial.arm, trial.seed, cohort, "all" if n is None else n, case) for case, n in folds.items()}
            if cohort in trial.scores:
                scores += [
                    (*keys[case], *row) for case, *row in read_json(folder(trial.scores[cohort]) / "scores.json")
                ]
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
            for trial in self.trials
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
            for trial, fold, log in self._training
            for epoch in log["curve"]
        ]
        yield layout.CURVES, pd.DataFrame(curves, columns=CURVE_COLUMNS)
        done = graph.agreement and self.store.has(graph.agreement)
        agreement = read_json(folder(graph.agreement) / "agreement.json") if graph.agreement and done else []
        yield layout.AGREEMENT, pd.DataFrame(agreement, columns=["case", "differing"])

    def _missing(self) -> Iterator[tuple[str, str]]:
        wanted = {trial.name: trial.steps for trial in self.graph.trials if trial not in self.trials}
        if self.graph.agreement and not self.store.has(self.graph.agreement):
            wanted["tissue agreement"] = [self.graph.agreement]
        for name, steps in wanted.items():
            first, *_ = lacking = missing_steps(steps, self.store)
            step = next((step for step in lacking if step.key in self.causes), first)
            yield name, f"{step.label}: {self.causes.get(step.key, 'did not finish.')}"

    def _arms(self) -> dict[str, Any]:
        study, arms = self.graph.study, dict[str, Any]()
        for trial in self.trials:
            arm = study.arms[trial.arm]
            facts = {
                "of": arm.of,
                "point": arm.point.labels,
                "against": study.reference(arm.name),
                "versions": [],
                "takes": arm.method.upstream,
            } | self._nature(arm.name)
            versions = arms.setdefault(arm.name, facts)["versions"]
            versions.extend(each for each in map(self.graph.versions, trial.fits) if each not in versions)
        return arms

    def _nature(self, name: str) -> dict[str, Any]:
        study, recipes = self.graph.study, self.graph.recipes
        arm, recipe, behind = study.arms[name], recipes[name], [recipes[each] for each in study.behind(name)]
        told = {
            "start": "It started from the weights of {}.",
            "choice": "It learned only from the cases that {} kept.",
        }
        sentences = [recipe.sentence(arm.method.upstream), *(told[r].format(n) for r, n in arm.method.sources.items())]
        if cohort := arm.method.training_cohort:
            sentences.append(f"It was trained once, on the {cohort} cohort.")
        if changes := {k: v for k, v in arm.split.plain().items() if v != arm.point.sections["split"].get(k, v)}:
            sentences.append(f"Its split had {', '.join(f'{key}: {value}' for key, value in changes.items())}.")
        return {
            "sentence": " ".join(sentences),
            "from_reference": any(each.from_reference for each in behind),
            "optimistic": arm.split.optimistic or any(each.sees_reference and not each.gives_boxes for each in behind),
            "boxes": all(each.gives_boxes or each.passes_boxes for each in behind),
            "classifies": recipe.question and recipe.question.plain(),
        }

    def _choices(self) -> Iterator[tuple[str, str, str]]:
        for trial, step in ((each, step) for each in self.trials for step in each.tuning):
            recipe, members = self.recipes[trial.arm], self.graph.study.methods[trial.arm].upstream
            assert isinstance(recipe, TunedRecipe)
            for fold in (*sorted(set(step.inputs["models"].values())), None):
                choice = read_json(self.store.folder(step) / choice_name(fold) / CHOICE)
                yield trial.name, choice_name(fold), recipe.describe(choice, members)

    def _summary(self, arm: str) -> dict[str, str]:
        count = self.graph.study.methods[arm].training_size
        return self.recipes[arm].summary() | ({"training cases in a fold": str(count)} if count else {})

    def _record(self, order: Mapping[str, Any]) -> dict[str, Any]:
        graph, study, data = self.graph, self.graph.study, self.graph.main
        channels = list({channel.name: channel for r in graph.recipes.values() for channel in r.channels}.values())
        description = data.dataset.description
        return {
            "format": layout.FORMAT,
            "study": study.name,
            "config": study.file.plain(),
            **{name: order[name] for name in ("origin", "request", "budget", "settled")},
            "arms": self._arms(),
            "missing": list(self._missing()),
            "choices": list(self._choices()),
            "protocol": {name: getattr(graph.protocol, name) for name in ("title", "text", "metrics")},
            "split_file": data.split_source,
            "joined": data.joined,
            "outside": [name for name in data.outside if name not in data.trained_on],
            "regions": list(data.scored.regions),
            "recipes": {arm: recipe.plain() for arm, recipe in self.recipes.items()},
            "summaries": {arm: self._summary(arm) for arm in self.recipes},
            "departures": departures(study, data, self.recipes),
            "plans": nnunet_plans(description.name, data.fingerprint, REFERENCE_GB),
            "splits": asdict(data.split),
            "data": {
                "name": description.name,
                "title": description.title,
                "synthetic": description.synthetic,
                "hashes": {
                    name: {case.id: graph.cache.content(case, channels, labels=True) for case in cohort.cases}
                    for name, cohort in data.cohorts.items()
                },
            },
            "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
            "hardware": {
                "machine": f"{platform.system()} {platform.machine()}, {usable_cores()} cores",
                "trained_on": sorted({log["device"] for _, _, log in self._training}),
            },
            "steps": [
                {
                    "kind": s.kind,
                    "version": s.version,
                    "key": s.key,
                    "label": s.label,
                    "seconds": seconds_taken(s, self.store),
                }
                for s in in_order([*graph.preparation, *graph.results, *graph.fits])
            ],
        }
