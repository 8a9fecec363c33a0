"""Missing channels, and classifiers of a case's metadata."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import TINY, dice, edit, load, record, settings, write_study

import tumorbench
from tumorbench.data.phantoms import Phantoms, write_phantoms
from tumorbench.errors import InputError

SMALL_GRADER = {
    "size": 32,
    "kernel_size": 3,
    "width": 16,
    "batch": 4,
    "steps": 60,
    "optimizer": "muon",
    "learning_rate": 0.005,
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """The shipped study, tiny. A third of its cases have no mask, some lack a scan, and another centre has no masks."""
    folder = tmp_path_factory.mktemp("grading")
    write_phantoms(Phantoms(cases=24, spacing=5, missing=0.25), folder / "data")
    write_phantoms(Phantoms(cases=16, spacing=5, seed=1), folder / "centre")
    masks = sorted((folder / "data").rglob("*_seg.nii.gz"))
    for path in (*masks[::3], *(folder / "centre").rglob("*_seg.nii.gz")):
        path.unlink()
    values = (
        TINY
        | {"width": 16, "loss": "dice+entropy", "steps": 120}
        | {f"arms.grader.{k}": v for k, v in SMALL_GRADER.items()}
    )
    cohorts = {"centre": folder / "centre"}
    out = tumorbench.run(
        "glioma-grading", folder / "data", cohorts=cohorts, out=folder / "out", settings=settings(values)
    )
    return SimpleNamespace(out=out, folder=folder, unmasked={path.parent.name for path in masks[::3]})


@pytest.fixture
def new_case(graded, tmp_path):
    return shutil.copytree(graded.folder / "centre/HGG/Phantom_1_000", tmp_path / "Phantom_1_000")


def probabilities(out, arm, cohort):
    values = pd.read_csv(out / "case_predictions.csv").query(
        "arm == @arm and cohort == @cohort and name == 'probability'"
    )
    return values.set_index("case")["value"]


@pytest.mark.parametrize("arm", ["grader", "logistic"])
def test_another_centre_is_graded_without_masks(graded, arm):
    found = probabilities(graded.out, arm, "centre")
    assert len(found) == 16
    assert roc_auc_score([int(name[-1]) % 2 == 0 for name in found.index], found) > 0.9


def test_cases_without_a_mask_train_and_test_the_grader_alone(graded):
    split, models = record(graded.out)["splits"], graded.out / "models"
    training, test = set(split["folds"][0]["training"]), set(split["test"])
    assert training & graded.unmasked and test & graded.unmasked
    seen = [len(json.loads((models / arm / "fold_0/seen.json").read_text())) for arm in ("all-four", "grader")]
    assert seen == [len(training - graded.unmasked), len(training)]
    assert set(probabilities(graded.out, "grader", "test").index) == test
    scores = pd.read_csv(graded.out / "scores.csv").query("cohort == 'test'")
    assert set(scores["case"]) == test - graded.unmasked
    assert not {"grader", "logistic"} & set(scores["arm"])


def test_subsets_of_channels_are_scored_with_one_network(graded, new_case, tmp_path):
    assert sum(step["kind"] == "fit" for step in record(graded.out)["steps"]) == 3
    for name in ("t1", "t2"):
        (new_case / f"Phantom_1_000_{name}.nii.gz").unlink()
    (written,) = tumorbench.predict(graded.out / "models/all-four", new_case, tmp_path / "out")
    fewer, every = (
        load(graded.out / "predictions" / arm / "centre" / written.name) for arm in ("t1ce-flair", "all-four")
    )
    assert np.array_equal(load(written), fewer)
    assert 0.7 < dice(fewer > 0, every > 0) < 1


@pytest.mark.parametrize("gone", [["t1ce"], ["flair", "t2"]])
def test_a_channel_that_training_never_dropped_is_named(graded, new_case, tmp_path, gone):
    for name in gone:
        (new_case / f"Phantom_1_000_{name}.nii.gz").unlink()
    with pytest.raises(InputError, match=f"has no {gone[0]} image"):
        tumorbench.predict(graded.out / "models/grader", new_case, tmp_path / "out")


def test_predict_writes_the_mask_the_volume_and_the_probability(graded, new_case, tmp_path):
    (written,) = tumorbench.predict(graded.out / "models/grader", new_case, tmp_path / "out")
    told = json.loads((tmp_path / "out/Phantom_1_000.json").read_text())
    assert told["probability"] == pytest.approx(
        probabilities(graded.out, "grader", "centre")["Phantom_1_000"], abs=1e-5
    )
    assert told["WT volume mm3"] == 125 * load(written).sum() > 0


def test_no_tumour_gets_no_grade(own_phantoms, tmp_path):
    arms = {
        "none": {"method": "threshold", "rules": {"WT": {"channel": "flair", "above": 50}}},
        "grade": {"method": "logistic", "tumour_from": "none"},
    }
    edit(own_phantoms / "HGG/Phantom_0_000/Phantom_0_000_seg.nii.gz", np.zeros_like)
    out = tumorbench.run(
        write_study(tmp_path, target="WT", split={"folds": 2}, arms=arms), own_phantoms, out=tmp_path / "out"
    )
    assert probabilities(out, "grade", "cv").empty
    tumorbench.predict(out / "models/grade", own_phantoms / "HGG/Phantom_0_002", tmp_path / "p")
    told = json.loads((tmp_path / "p/Phantom_0_002.json").read_text())
    assert told["result"] == "no tumour found" and "probability" not in told


@pytest.mark.parametrize(
    ("change", "message"), [("positive=GBM", "no grade is GBM, only HGG, LGG"), ("column=idh", "no case has a 'idh'")]
)
def test_a_question_that_the_data_cannot_answer_is_refused(phantoms, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        tumorbench.dry_run("glioma-grading", phantoms, out=tmp_path, settings=[change])
