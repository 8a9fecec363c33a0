"""Boxes, what is done with them, and the detection-prior study."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage
from support import BRATS, dice, load, record, settings, write_study

import tumorbench
from tumorbench.data.case import Prediction, Scan
from tumorbench.data.discovery import open_dataset
from tumorbench.data.labels import LabelScheme
from tumorbench.data.phantoms import Phantoms, write_phantoms
from tumorbench.data.prompts import Prompt
from tumorbench.data.yolo import read_boxes, write_boxes
from tumorbench.errors import InputError
from tumorbench.imaging.volume import Grid, Volume, bounding_box
from tumorbench.methods.blend import best_weight, disputed
from tumorbench.methods.boxes import filled
from tumorbench.methods.model import Model
from tumorbench.methods.refine import close_and_open_along_z, open_and_close
from tumorbench.planning.preprocessing import Frame, Preprocessing
from tumorbench.priors.channels import Channel, slice_boxes

ONE, GRID = LabelScheme.of_labels({1: "tumour"}), Grid.regular((6, 20, 30), (2, 1, 1))
seeds = pytest.mark.parametrize("seed", range(5))


@seeds
def test_a_slices_box_is_the_smallest_around_its_tumour(seed):
    mask = np.random.default_rng(seed).random((8, 12, 10)) < 0.015
    expected = np.zeros_like(mask)
    for z in np.flatnonzero(mask.any(axis=(1, 2))):
        expected[z][bounding_box(mask[z])] = True
    assert np.array_equal(slice_boxes(mask), expected)


@seeds
@pytest.mark.parametrize("slices", [1, 3, 6])
def test_morphology_along_z_is_scipys_on_the_mask(seed, slices):
    confidence, kernel = np.random.default_rng(seed).random((30, 4, 4)) ** 4, np.ones((slices, 1, 1))
    mask = np.pad(confidence > 0.4, [(9, 9), (0, 0), (0, 0)])
    expected = ndimage.binary_opening(ndimage.binary_closing(mask, kernel), kernel)[9:-9]
    assert np.array_equal(close_and_open_along_z(confidence, slices) > 0.4, expected)


@seeds
def test_morphology_in_slices_is_scipys_with_discs(seed):
    confidence, spacing = ndimage.gaussian_filter(np.random.default_rng(seed).random((3, 40, 50)), 2), (3, 0.47, 0.94)

    def disc(radius):
        y, x = np.ogrid[-10:11, -10:11]
        return ((y * spacing[1]) ** 2 + (x * spacing[2]) ** 2 <= radius**2 + 1e-6)[None]

    mask = np.pad(confidence > 0.5, [(0, 0), (20, 20), (20, 20)])
    expected = ndimage.binary_closing(ndimage.binary_opening(mask, disc(2.35)), disc(4.7))[:, 20:-20, 20:-20]
    assert expected.any() and np.array_equal(open_and_close(confidence, spacing, 2.35, 4.7) > 0.5, expected)
    assert np.array_equal(open_and_close(confidence > 0.5, spacing, 2.35, 4.7), expected)


@seeds
def test_the_weight_is_the_best_of_a_fine_grid_on_the_papers_equation(seed):
    random, box = np.random.default_rng(seed), np.s_[0:6, 0:20, 0:30]
    truth = random.random(GRID.shape) < 0.3
    maps = [1 / (1 + np.exp(random.normal(1 - 2 * truth, spread))) for spread in (1.5, 2)]
    differ, weights = (maps[0] > 0.5) != (maps[1] > 0.5), np.linspace(0, 1, 1001)[:, None]
    mean = weights * maps[0][differ] + (1 - weights) * maps[1][differ]
    losses = -(truth[differ] * np.log(mean) + ~truth[differ] * np.log(1 - mean)).sum(axis=1)
    members = [Prediction.of_foreground(each, box, GRID, ONE) for each in maps]
    assert best_weight(disputed(members, Volume(truth, GRID))) == pytest.approx(losses.argmin() / 1000, abs=2e-3)


def test_scaling_is_the_papers_equation_over_the_head():
    image = np.pad(np.random.default_rng(0).gamma(3, 100, (4, 18, 28)), 1)
    plan = Preprocessing(transpose=(0, 1, 2), spacing=(1, 1), masked=True, scalings={"t2": "percentiles"})
    scaled = Frame.around(Scan("a", GRID, {"t2": image}), [Channel(name="t2")], plan).channel(Channel(name="t2"))
    low, high = np.percentile(image[image > 0], [5, 95])
    assert np.allclose(scaled, ((image[1:-1, 1:-1, 1:-1] - low) / (high - low)).clip(0, 1), atol=1e-5)


def test_yolo_files_hold_shares_of_the_slice_and_read_back(tmp_path):
    boxes = [(np.s_[2:3, 4:8, 15:30], 0.75), (np.s_[2:3, 12:13, 0:1], 0.625), (np.s_[5:6, 0:20, 0:30], 1.0)]
    (tmp_path / "a_001.txt").write_text("0 0.5 0.5 0.1 0.1")  # of an earlier prediction
    write_boxes(tmp_path, "a", filled(boxes, GRID, ONE))
    assert (tmp_path / "a_002.txt").read_text().splitlines()[0] == "0 0.750000 0.300000 0.500000 0.200000 0.750000"
    assert read_boxes(tmp_path, "a", GRID.shape) == boxes


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("a_1.txt", "0 12 30 5 5", "line 1: expected"), ("a_1.txt", "tumour", "line 1"), ("a_6.txt", "", "slices 0 to 5")],
)
def test_bad_yolo_files_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_boxes(tmp_path, "a", GRID.shape)


def test_written_boxes_serve_a_study_and_an_edit_is_noticed(one_region, phantoms, tmp_path):
    masks = tumorbench.predict(one_region.out / "models/smooth", phantoms, tmp_path / "p", boxes=True)
    study = write_study(
        tmp_path, target="WT", split={"folds": 2}, arms={"read": {"method": "boxes", "folder": "p/boxes"}}
    )
    read = tumorbench.run(study, phantoms, out=tmp_path / "out") / "predictions/read/cv"
    assert all(dice(load(path) > 0, load(read / path.name) > 0) > 0.95 for path in masks)
    (tmp_path / "p/boxes/Phantom_0_000_000.txt").write_text("0 0.5 0.5 1 1\r\n")
    tumorbench.run(study, phantoms, out=tmp_path / "out")
    assert load(read / masks[0].name)[..., 0].all()


def test_a_persons_boxes_replace_the_detectors_which_otherwise_runs_once(one_region):
    model, case = Model.open(one_region.out / "models/kept"), open_dataset(one_region.new.with_name("site")).cases[0]
    assert [part.recipe.method for part in model.parts].count("detector") == 1
    z, y, x = bounding_box(case.read_reference(BRATS).array > 0)
    half = (z, y, slice(x.start, (x.start + x.stop) // 2))
    labels = model.predict(case, prompts=[Prompt(half)]).labels().array
    assert labels.sum() == labels[half].sum() > 0.3 * model.predict(case).labels().array.sum()


def test_arms_that_know_the_truth_say_so_and_share_their_network(one_region):
    run = record(one_region.out)
    assert [run["arms"][arm]["from_reference"] for arm in ("boxed", "cheating", "v")] == [False, True, True]
    trained = [step["label"].split()[1] for step in run["steps"] if step["kind"] == "fit"]
    assert len({"boxed,", "cheating,"} & set(trained)) == 1


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """The shipped study, tiny, on phantoms of which two stand in for TCGA-GBM."""
    folder = tmp_path_factory.mktemp("detection")
    write_phantoms(Phantoms(cases=10, spacing=8), folder / "data")
    rows = [f"Phantom_0_{number:03},{'TCGA-02' if number in (0, 4) else 'NA'}" for number in range(10)]
    (folder / "data/name_mapping.csv").write_text("\n".join(["BraTS_2019_subject_ID,TCGA_TCIA_subject_ID", *rows]))
    write_phantoms(Phantoms(cases=6, spacing=8, seed=1, place="brainstem", visits=2), folder / "rare")
    for name in ("000_v1_flair", "001_v2_t2"):
        next((folder / "rare").rglob(f"Phantom_1_{name}.nii.gz")).unlink()
    small = {"steps": 5, "width": 16, "stages": 3, "lean": True, "batch": 2, "flips": 1}
    small |= {"arms.DeepMedic-flair.patch": 3, "arms.DeepMedic-t2": "null", "arms.DeepMedic-all": "null"}
    cohorts = {"rare": folder / "rare"}
    return tumorbench.run(
        "detection-priors", folder / "data", cohorts=cohorts, out=folder / "out", settings=settings(small)
    )


def test_the_study_fills_its_tables_and_trains_no_network_twice(paper):
    run = record(paper)
    assert {name: len(cases) for name, cases in run["data"]["hashes"].items()} == {
        "cv": 3,
        "TCGA-GBM": 2,
        "LGG": 5,
        "rare": 6,
    }
    assert sum(step["kind"] == "fit" for step in run["steps"]) == 10
    for number in range(2, 9):
        assert any("±" in path.read_text().split("\n")[1] for path in paper.glob(f"tables/table-{number}*.csv")), number


def test_with_one_modality_the_ensemble_is_that_one(paper, tmp_path):
    scored = pd.read_csv(paper / "scores.csv").query("cohort == 'rare'").groupby("arm")["case"].nunique()
    assert scored[["UNet-flair", "UNet-t2", "UNet3D", "sYBBU-ens"]].tolist() == [5, 5, 4, 6]
    case, models = open_dataset(paper.with_name("rare")).cases[0], paper / "models"
    both, one = (Model.open(models / arm).predict(case).foreground() for arm in ("UNet-ens", "UNet-t2"))
    assert one.any() and np.array_equal(both, one)
    (written,) = tumorbench.predict(models / "sYBBU-ens", case.folder, tmp_path / "out")
    assert np.array_equal(load(written), load(paper / "predictions/sYBBU-ens/rare" / written.name))
    scans = shutil.copytree(case.folder, tmp_path / case.id, ignore=shutil.ignore_patterns("*_t2.nii.gz"))
    with pytest.raises(InputError, match="has no flair"):
        tumorbench.predict(models / "sYBBU-ens", scans, tmp_path / "out")


def test_a_rule_that_the_metadata_cannot_decide_is_refused(phantoms, tmp_path):
    with pytest.raises(InputError, match=r"no case has a 'tcga'.*cohorts\.TCGA-GBM=null"):
        tumorbench.dry_run("detection-priors", phantoms, out=tmp_path, dataset="brats")


def detector_study(phantoms, tmp_path, **arm):
    arms = {"d": {"method": "detector", "channels": ["flair"], "batch": 8, "steps": 5, **arm}}
    study = write_study(tmp_path, target="WT", split={"test": 2, "folds": 1}, arms=arms)
    return tumorbench.run(study, phantoms, out=tmp_path / "out")


def test_a_timm_backbone_starts_from_its_pretrained_weights_and_predicts_without_them(phantoms, tmp_path, monkeypatch):
    import timm

    asked, create = [], timm.create_model

    def pretend(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, False, **options)

    monkeypatch.setattr(timm, "create_model", pretend)
    out = detector_study(phantoms, tmp_path, backbone="resnet10t", width=16, stages=4)
    assert asked == [True, False]
    assert "resnet10t, pretrained" in record(out)["summaries"]["d"]["detector"]


def test_yolov5_is_fine_tuned_from_given_weights_and_finds_the_tumour(phantoms, tmp_path):
    from tumorbench.networks.yolov5 import YOLOv5

    theirs = YOLOv5("n", None).body
    torch.save({"model": theirs, "train_args": {}}, weights := tmp_path / "start.pt")
    assert torch.equal(next(YOLOv5("n", str(weights)).parameters()), next(theirs.parameters()))
    with pytest.raises(InputError, match="not those of yolov5s"):
        YOLOv5("s", str(weights))
    tuned = {"optimizer": "muon", "learning_rate": 0.005, "steps": 200, "spacing": 2.5, "slices": "tumour"}
    out = detector_study(phantoms, tmp_path, detector="yolov5", size="n", pretrained=str(weights), **tuned)
    assert pd.read_csv(out / "scores.csv").query("metric == 'recall'")["value"].mean() > 0.5
