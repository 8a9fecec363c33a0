"""A finished study, six months later."""

import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from support import RULES, TINY, dice, edit, load, record, snapshot, write_study

import tumorbench
from tumorbench.data.phantoms import Phantoms, write_phantoms
from tumorbench.errors import InputError
from tumorbench.methods import network_runtime, stepped
from tumorbench.studies import cohorts, graph

SMALL = {"split": {"test": 2, "folds": 2}, "base": TINY | {"steps": 10}, "arms": {"a": {}, "b": {"width": 4}}}


@pytest.fixture(scope="module")
def original(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return tumorbench.run(write_study(folder, **SMALL), phantoms, out=folder / "out")


@pytest.fixture
def later(original, own_phantoms, tmp_path):
    """The results, the data and the study file have all moved."""
    out, study = shutil.copytree(original, tmp_path / "out"), write_study(tmp_path, **SMALL)

    def run(*changes, **options):
        return tumorbench.run(study, own_phantoms, out=out, settings=changes, **options)

    return SimpleNamespace(out=out, run=run, data=own_phantoms)


def upgrade(monkeypatch):
    """New step versions, another planner and another way to split."""
    for kind in ("fit", "preprocess", "predict"):
        monkeypatch.setitem(graph.VERSIONS, kind, graph.VERSIONS[kind] + 1)
    monkeypatch.setattr(stepped, "epoch_lengths", lambda steps: (2, 1))
    split = cohorts.split_cases
    monkeypatch.setattr(
        cohorts, "split_cases", lambda cases, s, source: split(cases, s.model_copy(update={"seed": 9}), source)
    )


@pytest.mark.parametrize("store", ["cleaned", "deleted"])
def test_a_new_arm_trains_alone_on_the_recorded_splits(later, original, trained, monkeypatch, store):
    if store == "cleaned":
        assert tumorbench.clean(later.out, dry_run=True) == tumorbench.clean(later.out) > 10**6
        assert not list(later.out.rglob("*.npy"))
    else:
        shutil.rmtree(later.out / ".store")
    upgrade(monkeypatch)
    later.run("arms.c={augment: false}")
    assert trained == ["train c, fold 0", "train c, fold 1"]
    assert record(later.out)["splits"] == record(original)["splits"]
    assert (later.out / "scores.csv").read_text().startswith((original / "scores.csv").read_text())
    assert "different step versions (fit 2: a, b; fit 3: c" in (later.out / "tables/mean-dice-test.md").read_text()

    if store == "cleaned":
        trained.clear()
        later.run("arms.c={augment: false}", retrain=True)
        assert {label.split()[1] for label in trained} == {"a,", "b,"}
        assert "step versions" not in (later.out / "report.html").read_text()


def test_a_new_metric_region_cohort_and_ensemble_train_nothing(later, trained, monkeypatch, tmp_path):
    tumorbench.clean(later.out)
    upgrade(monkeypatch)
    write_phantoms(Phantoms(cases=1, spacing=5, seed=3), tmp_path / "outside")
    (tmp_path / "more.yaml").write_text("extends: brats\nregions: {WT: [1, 2, 4], TC: [1, 4], ET: [4], NCR: [1]}")
    changes = ["metrics=own_nets.volume_bias", "regions.ED=[oedema]", "arms.both={method: ensemble, members: [a, b]}"]
    later.run(*changes, cohorts={"outside": tmp_path / "outside"}, dataset=tmp_path / "more.yaml")
    assert trained == []
    scores = pd.read_csv(later.out / "scores.csv")
    assert len(scores) == 3 * 11 * 5 * 5
    (value,) = scores.query("arm == 'both' and cohort == 'outside' and region == 'ED' and metric == 'dice'")["value"]
    masks = later.out / "predictions/both/outside/Phantom_3_000.nii.gz", next(tmp_path.glob("outside/*/*/*_seg*"))
    assert value == pytest.approx(dice(*(load(path) == 2 for path in masks)))


def test_an_ensemble_of_finished_predictions_recalls_their_confidence(later, trained, capsys):
    later.run("arms.same={method: ensemble, members: [a, a]}")
    scores = pd.read_csv(later.out / "scores.csv").groupby("arm")["value"].agg(list)
    assert (trained, scores["same"]) == ([], scores["a"])
    assert "score a," not in capsys.readouterr().err


def test_an_interrupted_retraining_goes_on_and_does_not_start_over(later, trained, monkeypatch):
    fit = network_runtime.fit

    def interrupted(*arguments):
        if len(trained) == 3:
            raise KeyboardInterrupt
        fit(*arguments)

    monkeypatch.setattr(network_runtime, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        later.run(retrain=True)
    later.run(retrain=True)
    later.run()
    assert (len(trained), len(set(trained))) == (5, 4)


@pytest.mark.parametrize("budget", ["10m", None])
def test_a_new_arm_gets_the_recorded_steps_of_a_budget(phantoms, tmp_path, trained, monkeypatch, budget):
    monkeypatch.setattr(network_runtime, "measure", lambda *_: stepped.Timing(25, 0, 0))
    tumorbench.run("baseline", phantoms, out=tmp_path, settings=["split.folds=1"], budget="10m")
    monkeypatch.setattr(network_runtime, "measure", None)
    tumorbench.run(
        "baseline", phantoms, out=tmp_path, settings=["split.folds=1", "arms.thin={width: 4}"], budget=budget
    )
    first, second = record(tmp_path)["recipes"].values()
    assert trained == ["train unet, fold 0", "train thin, fold 0"]
    assert (first["training"], second["architecture"]["features"][0]) == (second["training"], 4)


@pytest.mark.parametrize("change", ["gone", "changed"])
def test_other_data_does_not_replace_results_unasked(later, original, trained, change):
    folder = next(later.data.rglob(record(original)["splits"]["folds"][0]["training"][0]))
    shutil.rmtree(folder) if change == "gone" else edit(next(folder.glob("*_t2*")), lambda image: image * 2)
    with pytest.raises(InputError, match=f"other cases .1 {change}, such as {folder.name}"):
        later.run()
    assert trained == []
    later.run(retrain=True)
    assert len(trained) == 4


def test_another_study_of_the_same_name_overwrites_nothing(original, phantoms, tmp_path):
    before, other = snapshot(original), write_study(tmp_path, arms={"a": {"method": "threshold", "rules": RULES}})
    with pytest.raises(InputError, match="holds the results of the study 'study' from"):
        tumorbench.run(other, phantoms, out=original)
    assert snapshot(original) == before


def test_clean_frees_superseded_training_and_spares_other_users_of_the_store(phantoms, tmp_path, trained):
    study = write_study(tmp_path, split={"folds": 1}, base=TINY, arms={"a": {}})
    for out, steps in (("first", 1), ("second", 2), ("first", 3)):
        tumorbench.run(study, phantoms, out=tmp_path / out, store=tmp_path / "store", settings=[f"steps={steps}"])
    tumorbench.clean(tmp_path / "first")
    kept = {
        f"fit-{s['key']}" for out in ("first", "second") for s in record(tmp_path / out)["steps"] if s["kind"] == "fit"
    }
    assert {path.name for path in (tmp_path / "store/steps").iterdir()} == kept
    assert len(kept) == 2


def test_a_dropped_arm_comes_back_untrained_even_if_its_model_was_the_only_copy(later, trained, monkeypatch):
    shutil.rmtree(later.out / ".store")
    later.run("title=now at this path")
    later.run("arms.b=null")
    upgrade(monkeypatch)
    later.run("flips=1")
    assert (trained, list(record(later.out)["recipes"])) == ([], ["a", "b"])


def test_a_change_that_is_taken_back_keeps_the_budget_and_the_store(phantoms, tmp_path, trained, monkeypatch):
    monkeypatch.setattr(network_runtime, "measure", lambda *_: stepped.Timing(25, 0, 0))
    study = write_study(tmp_path, split={"folds": 1}, arms={"a": {}, "b": {}})
    tumorbench.run(study, phantoms, out=tmp_path / "out", store=tmp_path / "store", budget="10m")
    for changes in (["arms.b.augment=false"], []):
        tumorbench.run(study, phantoms, out=tmp_path / "out", settings=changes)
    assert trained == ["train a, fold 0", "train b, fold 0"]
    assert not (tmp_path / "out/.store").exists()
