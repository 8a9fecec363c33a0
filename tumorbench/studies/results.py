"""The results folder: real files, copied out of the store, that need nothing else."""

import filecmp
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tumorbench.data.tables import write_table
from tumorbench.engine.files import atomic, read_json, write_json, write_text
from tumorbench.engine.step import digest
from tumorbench.imaging.formats import read_volumes
from tumorbench.methods.contract import CHOICE, LOG
from tumorbench.methods.model import MANIFEST, Manifest, model_card
from tumorbench.planning.traits import Traits
from tumorbench.reporting import layout
from tumorbench.reporting.report import write_report
from tumorbench.reporting.stored import read_results
from tumorbench.studies.finished import Finished
from tumorbench.studies.graph import Graph
from tumorbench.studies.result_tables import result_tables
from tumorbench.studies.run_record import run_record
from tumorbench.studies.slices import save_slices
from tumorbench.studies.study_file import CV
from tumorbench.studies.trials import Trial
from tumorbench.studies.work import DOUBT, choice_name


@dataclass
class Publisher:
    """It publishes each trial that is whole, and says what became of the others."""

    graph: Graph
    out: Path
    causes: Mapping[str, str]  # of the steps that failed, by key
    written: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.done = Finished(self.graph, self.causes)
        self.store, self.trials, self.recipes = self.done.store, self.done.trials, self.done.recipes
        self.fit_folders: dict[str, str] = {}

    def publish(self, order: Mapping[str, Any]) -> None:
        """The order's key enters run.json last, and only if nothing is missing."""
        if not self.trials:
            return
        path, tables = self.out / layout.RUN, dict(result_tables(self.done))
        before = read_json(path) if path.exists() else {}
        record = run_record(self.done, order) | {"score_rows": len(tables[layout.SCORES])}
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
        images = (data := self.graph.main).dataset.cases[0].images
        return read_volumes((images.get(data.fingerprint.channels[0]) or next(iter(images.values()))).path)[
            0
        ].grid.stored_as
