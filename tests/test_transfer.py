"""Targets, cohorts by rule, splits for one arm, transfer, and the two studies that segment inside boxes."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from support import BRATS, RULES, load, record, settings, write_study

import tumorbench
from tumorbench.api.running import open_run
from tumorbench.data.case import Case
from tumorbench.data.discovery import open_dataset
from tumorbench.data.phantoms import Phantoms, write_phantoms
from tumorbench.data.prompt_files import write_prompts
from tumorbench.data.prompts import Prompt
from tumorbench.data.splits import SplitSettings, split_cases
from tumorbench.errors import InputError
from tumorbench.imaging.volume import bounding_box
from tumorbench.methods.model import Model
from tumorbench.priors.prompting import Prompting
from tumorbench.priors.simulation import simulate_prompts

SMALL = {"width": 16, "stages": 2, "lean": True, "kernel_size": 3, "patch": 8, "batch": 2, "steps": 5}
ROC = {"kind": "roc", "name": "roc", "title": "ROC", "of": ["a"]}
BRIGHT = {"method": "threshold", "rules": {"TC": RULES["ET"]}}


def cases(count, visits=1):
    return [Case(f"c{n}", f"p{n // visits}", {}, metadata={"grade": "ab"[n // visits % 2]}) for n in range(count)]


@pytest.mark.parametrize(("count", "share", "test"), [(45, 0.378, 17), (39, 0.308, 12)])
def test_a_share_gives_the_papers_test_sets(count, share, test):
    assert len(split_cases(cases(count), SplitSettings(test=share, folds=3), "").test) == test


def test_one_fold_validates_on_a_share_and_patients_are_left_out_whole():
    (fold,) = split_cases(cases(157), SplitSettings(folds=1, validation=0.1), "").folds
    assert (len(fold.training), Counter(int(name[1:]) % 2 for name in fold.validation)) == (141, {0: 8, 1: 8})
    folds = split_cases(cases(12, visits=3), SplitSettings(folds="patients"), "").folds
    assert sorted(sorted(int(name[1:]) // 3 for name in fold.validation) for fold in folds) == [
        [n] * 3 for n in range(4)
    ]


def test_a_target_is_that_region_of_the_reference(phantoms, tmp_path):
    run = open_run(write_study(tmp_path, target="TC", arms={"a": BRIGHT}), phantoms, out=tmp_path / "out")
    whole = open_dataset(phantoms).cases[0].read_reference(BRATS).array
    assert np.array_equal(run.main.dataset.cases[0].read_reference(run.main.scored).array, np.isin(whole, [1, 4]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"target": "GTV", "arms": {"a": BRIGHT}}, "has no region GTV.*WT, TC, ET"),
        ({"target": None, "arms": {"a": {"method": "growcut"}}}, "segments one region.*`target: WT`"),
        ({"arms": {"a": BRIGHT, "b": {"method": "refine", "of": "a"}}}, "give a size in mm"),
        ({"arms": {"a": {}, "b": {"start_from": "a", "split": {"folds": 2}}}}, "takes a, which has another split"),
        ({"arms": {"a": {}, "b": {"start_from": "a", "width": 8}}}, "whose network or channels differ"),
        ({"arms": {"a": BRIGHT, "b": {"start_from": "a"}}}, "whose network or channels differ"),
        ({"target": None, "arms": {"a": BRIGHT}, "report": [ROC]}, "curves of arm a are of one region"),
        ({"arms": {"a": {"start_from": "a"}}}, "Break the circle"),
        ({"arms": {"a": {"train_on": "glioma"}}}, "--data glioma=DIR"),
        ({"arms": {"a": {"drop_channels": ["adc"]}}}, "has no channel 'adc'"),
        ({"cohorts": {"all": {"grade": "?GG"}}, "arms": {"a": {}}}, "leaves no case to train on"),
        ({"arms": {"a": {"method": "growcut", "prompts": "none.csv"}}}, "none.csv: no such file"),
    ],
)
def test_mistakes_are_refused_before_any_work(phantoms, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        tumorbench.dry_run(write_study(tmp_path, **{"target": "TC"} | content), phantoms, out=tmp_path / "out")


def test_a_patient_in_both_datasets_is_refused_under_any_name(phantoms, tmp_path):
    write_phantoms(Phantoms(cases=2, spacing=5, seed=3), tmp_path / "glioma")
    for path in (phantoms / "HGG/Phantom_0_004").iterdir():
        shutil.copy(path, tmp_path / "glioma/HGG/Phantom_3_000" / path.name.replace("0_004", "3_000"))
    with pytest.raises(InputError, match=r"patient of case Phantom_(0_004|3_000) is in the training data too"):
        tumorbench.dry_run("metastases", phantoms, cohorts={"pretraining": tmp_path / "glioma"}, out=tmp_path / "out")


def test_a_repeated_patient_is_found_by_the_scans_that_both_have(phantoms, tmp_path):
    (case := tmp_path / "rare/Other_1").mkdir(parents=True)
    for name in ("flair", "seg"):
        shutil.copy(phantoms / f"HGG/Phantom_0_004/Phantom_0_004_{name}.nii.gz", case / f"Other_1_{name}.nii.gz")
    study = write_study(tmp_path, missing_scans=True, arms={"all": {}, "flair": {"channels": ["flair"]}})
    with pytest.raises(InputError, match="patient of case Other_1 is in the training data too, as Phantom_0_004"):
        tumorbench.dry_run(study, phantoms, cohorts={"rare": case.parent}, out=tmp_path / "out")


@pytest.fixture(scope="module")
def metastases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metastases")
    write_phantoms(Phantoms(cases=3, spacing=4, seed=1), folder / "glioma")
    values = SMALL | {"phantoms": "{cases: 11, spacing: 4, lesions: 4}", "learning_rate": 1e-6, "split.folds": 2}
    values["arms.VNet-large.split.min_voxels"] = values["arms.ellipsoid-large.split.min_voxels"] = 20
    cohorts = {"pretraining": folder / "glioma"}
    return tumorbench.run("metastases", cohorts=cohorts, out=folder / "out", settings=settings(values))


def seen(model):
    return set(json.loads((model / "fold_0/seen.json").read_text()))


def test_fine_tuning_starts_from_the_pretrained_weights_and_inherits_their_patients(metastases):
    models = metastases / "models"
    glioma, tuned, scratch = (
        load_file(models / f"VNet-{arm}/weights.safetensors")["falls.0.conv.weight"]
        for arm in ("glioma/fold_0", "tuned/fold_1", "scratch/fold_1")
    )
    assert 0 < np.abs(tuned - glioma).max() < 1e-4 < np.abs(scratch - glioma).max()
    assert len(seen(models / "VNet-glioma")) == 3
    assert seen(models / "VNet-tuned") == seen(models / "VNet-glioma") | seen(models / "VNet-scratch")
    assert sum("VNet-glioma" in step["label"] and step["kind"] == "fit" for step in record(metastases)["steps"]) == 1


def test_only_optimistic_arms_are_scored_on_their_training_cases(metastases):
    arms, scores = record(metastases)["arms"], pd.read_csv(metastases / "scores.csv")
    marked = {name for name, arm in arms.items() if arm["optimistic"]}
    assert marked == {name for name in arms if name.endswith(("optimistic", "M1", "M2"))}
    counts = scores.groupby(["arm", "cohort"])["case"].nunique()
    assert (counts["SVM-six-optimistic"].to_dict(), counts["SVM-six"].to_dict()) == ({"cv": 11}, {"test": 4})
    assert "pretraining" not in set(scores["cohort"])
    for number in range(1, 7):
        assert (metastases / f"tables/table-{number}.csv").exists()
    assert "ptimistic" in (metastases / "tables/table-3.md").read_text()


def test_with_one_dataset_two_fifths_of_the_patients_are_set_aside(phantoms, tmp_path):
    cohorts = open_run("metastases", phantoms, out=tmp_path).main.cohorts
    assert {name: len(cohort.cases) for name, cohort in cohorts.items()} == {"cv": 4, "test": 2, "pretraining": 4}
    assert len({case.patient for cohort in cohorts.values() for case in cohort.cases}) == 10


def test_an_arm_learns_from_the_cases_that_another_kept(phantoms, tmp_path, monkeypatch):
    from tumorbench.methods import network_runtime

    learned, fit = [], network_runtime.fit
    monkeypatch.setattr(network_runtime, "fit", lambda *given: learned.append(given[1].training) or fit(*given))
    arms = {"one": {"method": "svm", "protocol": "one-case"}, "v": {"method": "vnet", "cases_from": "one", **SMALL}}
    out = tumorbench.run(
        write_study(tmp_path, target="TC", split={"test": 5, "folds": 1}, arms=arms), phantoms, out=tmp_path / "out"
    )
    assert [case.id for case in learned[0]] == json.loads(next(out.glob(".store/steps/*/chosen.json")).read_text())


def test_the_ensemble_study_leaves_each_patient_out_and_its_areas_are_exact(tmp_path):
    write_phantoms(Phantoms(cases=6, spacing=5, visits=2), tmp_path / "data")
    fewer = ["sweep.clicks={3-5: [3, 5], 1: 1}", "sweep.seed=[0, 1]"]
    out = tumorbench.run("confidence-ensemble", tmp_path / "data", out=tmp_path / "out", settings=fewer)
    assert [len(fold["validation"]) for fold in record(out)["splits"]["folds"]] == [2, 2, 2]
    scores = pd.read_csv(out / "scores.csv").set_index(["arm", "metric", "seed", "case"])["value"].sort_index()
    assert (scores["GC@clicks=1", "dice", 0] != scores["GC@clicks=1", "dice", 1]).any()
    assert scores["ellipsoid@clicks=1", "dice", 0].equals(scores["ellipsoid@clicks=3-5", "dice", 1])
    assert all((out / f"tables/{name}.csv").exists() for name in ("f-measure", "paired-tests", "repeatability"))

    case = open_dataset(tmp_path / "data").cases[0]
    core, boxed = np.isin(case.read_reference(BRATS).array, [1, 4]), np.zeros(case.read().grid.shape, bool)
    for prompt in (prompts := simulate_prompts(core, (5, 5, 5), Prompting(clicks=(3, 5)), case.id, 0)):
        boxed[prompt.box] = True
    confidence = Model.open(out / "models/FC@clicks=3-5").predict(case, prompts=prompts).foreground()
    assert scores["FC@clicks=3-5", "roc_auc", 0, case.id] == pytest.approx(
        roc_auc_score(core[boxed], confidence[boxed])
    )


def test_drawn_boxes_are_replayed_and_are_no_leak(phantoms, tmp_path):
    def draw(case, box):
        write_prompts(tmp_path / "drawn.csv", case.id, case.read().grid, [Prompt(box)])

    found = open_dataset(phantoms).cases
    for case in found[1:]:
        draw(case, bounding_box(case.read_reference(BRATS).array > 0))
    study = write_study(
        tmp_path, target="WT", split={"folds": 2}, base={"prompts": "drawn.csv"}, arms={"e": {"method": "ellipsoid"}}
    )
    with pytest.raises(InputError, match=f"drawn.csv.*{found[0].id}"):
        tumorbench.run(study, phantoms, out=tmp_path / "out")
    for box in (np.s_[2:9, 2:9, 2:9], np.s_[12:19, 12:19, 12:19]):
        draw(found[0], box)
        out = tumorbench.run(study, phantoms, out=tmp_path / "out")
        mask = load(out / f"predictions/e/cv/{found[0].id}.nii.gz")
        assert mask[box].sum() == mask.sum() > 0
    assert len(list(out.glob(".store/steps/fit-*/model"))) == 3  # the fold that never saw that case is not fitted again
    assert not record(out)["arms"]["e"]["from_reference"]
    assert "drawn.csv" not in (out / "models/e/model.json").read_text()
    with pytest.raises(InputError, match="--prompts"):
        tumorbench.predict(out / "models/e", phantoms, tmp_path / "p")
