import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import nibabel
import numpy as np
import pytest
import yaml
from dicoms import SAGITTAL, write_series
from scipy.spatial.distance import pdist
from support import RULES, save

import tumorbench
from tumorbench.api.delineating import WouldOverwriteError, delineate
from tumorbench.cli.viewing import view
from tumorbench.data.prompt_files import prompted_cases, read_prompts
from tumorbench.errors import InputError
from tumorbench.evaluation.sizes import size_of
from tumorbench.imaging.dicom import find_series
from tumorbench.imaging.formats import read_volume
from tumorbench.imaging.rtstruct import read_rtstruct, write_rtstruct
from tumorbench.imaging.volume import Volume, bounding_box
from tumorbench.viewer import launching

SPACING, SHAPE = (2.0, 0.8, 0.8), (24, 64, 72)
DISTANCES = [np.linalg.norm((np.indices(SHAPE).T - at) * SPACING, axis=-1).T for at in ((12, 24, 26), (11, 46, 56))]
LARGE, SMALL = DISTANCES[0] < 10, DISTANCES[1] < 5
PIXELS = 300 + 500 * (LARGE | SMALL) + np.random.default_rng(0).normal(0, 20, SHAPE)
BOXES = ((5, 8, 10), (19, 40, 42)), ((7, 36, 46), (15, 56, 66))


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


@pytest.fixture
def series(tmp_path):
    write_series(tmp_path / "series", PIXELS, spacing=SPACING)
    return tmp_path / "series"


@pytest.fixture
def work(series):
    work = delineate(series)
    for box in BOXES:
        work.box(*box)
    work.run()
    return work


def run_study(folder, data, **study):
    (folder / "study.yaml").write_text(yaml.safe_dump({"split": {"test": 2, "folds": 1}} | study))
    return tumorbench.run(folder / "study.yaml", data=data, out=folder / "out")


@pytest.fixture(scope="module")
def results(phantoms, tmp_path_factory):
    arms = {"bright": {"method": "threshold", "rules": RULES}}
    arms["flair"] = {"method": "threshold", "channels": ["flair"], "rules": {"WT": RULES["WT"]}}
    return run_study(tmp_path_factory.mktemp("viewed"), phantoms, arms=arms)


def a_case(results):
    return min(results.glob("predictions/bright/test/*")).name.removesuffix(".nii.gz")


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """Runs a scene of viewer_driver.py on a display of its own, and returns what it printed."""
    if not (shutil.which("Xvfb") and find_spec("napari")):
        (pytest.fail if os.environ.get("TUMORBENCH_TEST_VIEWER") else pytest.skip)("needs Xvfb and the viewer extra")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1500x860x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        home = str(tmp_path_factory.mktemp("napari"))
        own = {"DISPLAY": f":{server.stdout.readline().strip()}", "QT_QPA_PLATFORM": "xcb"}
        own |= {"XDG_CONFIG_HOME": home, "XDG_CACHE_HOME": home}

        def run(*arguments):
            driver = [sys.executable, Path(__file__).with_name("viewer_driver.py"), *arguments]
            done = subprocess.run(driver, env=os.environ | own, capture_output=True, text=True, timeout=300)
            assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
            return done.stdout

        yield run
        server.terminate()


def test_the_window_goes_from_a_series_to_an_exported_mask(drive, series, tmp_path):
    drive("whole_session", series, tmp_path)
    image, (found,) = nibabel.load(tmp_path / "taken.nii.gz"), find_series(series)
    assert np.allclose(image.affine, [[-0.8, 0, 0, 20], [0, -0.8, 0, 31], [0, 0, 2, 7], [0, 0, 0, 1]])
    mask = np.asarray(image.dataobj).T
    assert dice(mask == 1, LARGE) > 0.95 and dice(mask == 2, SMALL) > 0.95
    assert mask[12, 50, 10:21].all() and mask[12, 24, 26] and not mask[12, :17, 50:].any()  # brush, and two undone
    structures = read_rtstruct(tmp_path / "rs.dcm", found)
    assert np.array_equal(structures["Lesion 1"].array + 2 * structures["Lesion 2"].array, mask)
    name, volume, diameter, _ = json.loads((tmp_path / "table.json").read_text())[1]
    assert (name, float(volume)) == ("Lesion 2", pytest.approx(np.sum(mask == 2) * 1.28e-3, abs=1e-3))
    assert float(diameter) == pytest.approx(10, abs=1.5)
    first, second = read_prompts(tmp_path / "prompts.csv", *prompted_cases(tmp_path / "prompts.csv"), found.grid)
    assert first.foreground == ((12, 24, 26),) and second.box == (slice(7, 16), slice(36, 57), slice(46, 67))


def test_the_window_shows_a_case_of_a_study_and_runs_its_model(drive, results):
    shown = drive("results", results, a_case(results), results / "models/bright")
    assert json.loads(shown.splitlines()[-1]) == [["scan", "reference", "bright", "flair", "lesions"]] * 3


def test_napari_opens_a_scan_from_its_menu_of_plugins(drive, series):
    drive("plugin", series)


def test_without_the_extra_or_a_display_view_says_what_to_do(series, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(launching, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .*\[viewer\]"):
        view(series)
    monkeypatch.setattr(launching, "find_spec", lambda name: True)
    monkeypatch.setattr(sys, "platform", "linux")
    with pytest.raises(InputError, match=r"no display.*ssh -X"):
        view(series)
    monkeypatch.setenv("QT_QPA_PLATFORM", "absent")
    with pytest.raises(InputError, match=r"cannot open.*system libraries"):
        view(series)


@pytest.mark.parametrize("seed", range(5))
def test_sizes_are_those_of_brute_force(seed):
    random = np.random.default_rng(seed)
    mask, steps = random.random((1 + seed, 7, 9)) < 0.15, np.diag(random.uniform(0.4, 3, 3))
    voxels, half = np.argwhere(mask), np.concatenate([np.eye(3), -np.eye(3)]) / 2
    faces = (voxels[:, None] + half).reshape(-1, 3)
    axial = max(pdist(faces[faces[:, 0] == z] @ steps).max() for z in voxels[:, 0])
    expected = mask.sum() * steps.diagonal().prod() / 1000, pdist(faces @ steps).max(), axial
    assert size_of(mask, steps) == pytest.approx(expected)


def test_a_ball_has_its_volume_and_diameter():
    ball = np.linalg.norm(np.indices((61,) * 3).T - 30.2, axis=-1) < 25
    assert size_of(ball, np.eye(3) * 0.4) == pytest.approx((4.189, 20, 20), rel=0.02)


def test_a_threshold_keeps_what_was_painted_and_erased(work):
    work.labels[12, 24, 26], work.labels[6, 9, 11] = 0, 1
    edited = work.labels.copy()
    for value in (0.99, 0.01):
        work.threshold(1, value)
        assert not np.array_equal(work.labels, edited) and (work.labels[12, 24, 26], work.labels[6, 9, 11]) == (0, 1)
    work.threshold(1, 0.5)
    assert np.array_equal(work.labels, edited)


def test_a_lesion_takes_nothing_from_another_and_refining_cleans_it(work):
    before = work.labels.copy()
    work.run("growcut", [work.box(*BOXES[0])])
    assert np.array_equal(work.labels[before > 0], before[before > 0])
    work.labels[12, 24, 26], work.labels[6, 9, 11] = 0, 1
    with pytest.raises(InputError, match="would delete"):
        work.refine(1, 40, 0)
    work.refine(1, 1, 1)
    assert (work.labels[12, 24, 26], work.labels[6, 9, 11]) == (1, 0) and dice(work.labels == 1, LARGE) > 0.95


def test_boxes_and_clicks_are_checked_saved_and_loaded(work, series, tmp_path):
    for foreground in (True, False):
        work.click(1, (12, 24, 26), foreground)
    work.click(1, (12, 24, 27))
    assert (work.prompts[1].foreground, work.prompts[1].background) == (((12, 24, 27),), ((12, 24, 26),))
    with pytest.raises(InputError, match="outside the box"):
        work.click(2, (12, 24, 26))
    with pytest.raises(InputError, match="outside the scan"):
        work.box((30, 0, 0), (40, 5, 5))
    path, again = work.save_prompts(tmp_path / "prompts.csv"), delineate(series)
    with pytest.raises(WouldOverwriteError):
        work.save_prompts(path)
    again.load_prompts(path)
    assert again.prompts == work.prompts


def test_an_export_overwrites_nothing_unasked_and_never_a_scan(work, series, tmp_path):
    assert work.unsaved
    path = work.export(tmp_path / "mask.nii.gz")
    assert not work.unsaved
    with pytest.raises(WouldOverwriteError):
        work.export(path)
    image = next(series.iterdir()).rename(series / "slice.dcm")
    for opened, target in ((delineate(series), image), (delineate(path), path)):
        with pytest.raises(InputError, match="never overwritten"):
            opened.export(target, overwrite=True)
    with pytest.raises(InputError, match="this scan is none"):
        delineate(path).export(tmp_path / "rs.dcm")
    work.names = {1: "GTV", 2: "GTV"}
    with pytest.raises(InputError, match="a name of its own"):
        work.export(tmp_path / "rs.dcm")


def test_a_mask_lies_on_the_grid_of_a_scan_stored_any_way(tmp_path):
    affine = np.array([[0, 0, 0.8, 3], [0, -0.8, 0, 4], [-2, 0, 0, 5], [0, 0, 0, 1]])
    save(tmp_path / "P1_T1c.nii.gz", PIXELS.astype(np.float32), affine)
    work = delineate(tmp_path / "P1_T1c.nii.gz")
    box = bounding_box(work.grid.from_stored(LARGE))
    work.run("fuzzy", [work.box([side.start - 2 for side in box], [side.stop + 1 for side in box])])
    image = nibabel.load(work.export(tmp_path / "mask.nii.gz"))
    assert (work.case.id, work.channel) == ("P1", "t1ce")
    assert np.allclose(image.affine, affine) and dice(np.asarray(image.dataobj) == 1, LARGE) > 0.95


def test_structures_are_shown_and_those_that_overlap_are_not_merged(series):
    (found,) = find_series(series)
    masks = {"Body": np.ones(SHAPE, bool), "GTV": LARGE, "Met": SMALL}
    write_rtstruct(series / "rs", found, {name: Volume(mask, found.grid) for name, mask in masks.items()})
    work = delineate(series)
    assert list(work.masks) == list(masks)
    work.import_mask(series / "rs")
    assert np.array_equal(work.labels, LARGE + 2 * SMALL) and work.names == {1: "GTV", 2: "Met"}
    assert work.masks["Body (rs)"].all() and not work.unsaved


def test_one_of_several_series_is_chosen_by_number_or_by_a_file(series, tmp_path):
    files = write_series(series / "more", PIXELS[:5], SAGITTAL, SeriesNumber=9)
    with pytest.raises(InputError, match=r"7 \(24 slices\), 9 \(5 slices\).*--series"):
        delineate(series)
    assert delineate(series, series=["9"]).grid.shape == delineate(files[2]).grid.shape == (64, 72, 5)
    with pytest.raises(InputError, match="not on the grid"):
        delineate(series, series=["t1=7", "flair=9"])
    write_series(tmp_path / "other", PIXELS[:2], PatientID="other")
    with pytest.raises(InputError, match="several patients"):
        delineate(tmp_path)


def test_a_study_gives_its_masks_and_its_model_outlines_as_it_predicted(results):
    with pytest.raises(InputError, match="--case Phantom"):
        delineate(results)
    work = delineate(results, case=a_case(results), model=results / "models/bright")
    predicted = read_volume(results / f"predictions/bright/test/{a_case(results)}.nii.gz").array
    assert np.array_equal(work.masks["bright"], predicted) and work.regions == ["WT", "TC", "ET"]
    work.run("model")
    assert np.array_equal(work.labels > 0, predicted > 0)
    for lesion in work.sizes():
        work.remove(lesion)
    half = work.grid.shape[0] // 2
    work.run("model", [work.box((0, 0, 0), (half - 1, 99, 99))])
    assert np.array_equal(work.labels[:half] > 0, predicted[:half] > 0) and not work.labels[half:].any()
    with pytest.raises(InputError, match="needs a t1ce image"):
        delineate(work.case.images["flair"].path, model=results / "models/bright")


def test_predict_reads_dicom_and_writes_an_rtstruct(results, series, tmp_path, cli, phantoms):
    code = cli("predict", results / "models/flair", series, "--out", tmp_path / "out", "--rtstruct").code
    mask = read_volume(*(tmp_path / "out").glob("series-??????.nii.gz")).array
    structures = read_rtstruct(*(tmp_path / "out").glob("series-??????.dcm"), *find_series(series))
    assert code == 0 and mask[LARGE].all() and np.array_equal(structures["WT"].array, mask > 0)
    refused = cli("predict", results / "models/bright", series, "--out", tmp_path / "out")
    assert refused.code == 2 and "--series flair=NUMBER" in refused.err
    refused = cli("predict", results / "models/flair", phantoms, "--out", tmp_path / "out", "--rtstruct")
    assert refused.code == 2 and "no DICOM series" in refused.err


def test_a_study_replays_the_saved_boxes_and_its_models_outline_as_it_did(phantoms, tmp_path):
    works = {folder.name: delineate(folder) for folder in phantoms.glob("*/Phantom*")}
    for work in works.values():
        box = bounding_box(work.masks["reference"])
        work.box([side.start - 1 for side in box], [side.stop for side in box])
        work.save_prompts(tmp_path / "prompts.csv")
    arms = {name: {"method": name, "prompts": str(tmp_path / "prompts.csv")} for name in ("growcut", "svm")}
    out = run_study(tmp_path, phantoms, target="WT", arms=arms)
    name = min(out.glob("predictions/svm/test/*")).name.removesuffix(".nii.gz")
    work, shown = works[name], delineate(out, case=name, model=out / "models/svm")
    assert np.array_equal(shown.masks["reference"], work.masks["reference"] > 0)
    work.run("growcut")
    assert work.labels.any() and np.array_equal(work.labels, shown.masks["growcut"])
    with pytest.raises(InputError, match="no box"):
        shown.run("model")
    shown.load_prompts(tmp_path / "prompts.csv")
    shown.run("model")
    assert shown.labels.any() and np.array_equal(shown.labels, shown.masks["svm"])
