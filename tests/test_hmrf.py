"""The tissue classifier, on phantoms with known truth and, where they are at hand, on real scans."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from tumorbench.errors import InputError
from tumorbench.priors.hmrf import classify_tissues

SPACING = (4.0, 4.0, 4.0)
T1_CONTRAST = (150, 400, 600)
FIELDS = {
    "ramp": lambda x, y, z: x + y + z,
    "bowl": lambda x, y, z: x**2 + y**2 + z**2,
    "cosine": lambda x, y, z: np.cos(np.pi * y + 1),
}


def phantom(noise=15.0, contrast=T1_CONTRAST, folds=0.08, blur=0.0):
    """A scan, its mask and its true fractions: a ventricle inside shells of WM, GM and CSF."""
    x, y, z = np.meshgrid(*(np.linspace(-1.1, 1.1, length) for length in (40, 48, 40)), indexing="ij")
    radius = np.sqrt(x**2 + y**2 + z**2)
    depth = radius + folds * np.sin(9 * x) * np.sin(9 * y) * np.sin(9 * z)
    tissue = np.select([depth < 0.2, depth < 0.72, depth < 0.92], [0, 2, 1], 0)
    brain = radius < 1
    fractions = np.stack([ndimage.gaussian_filter(1.0 * (tissue == k), blur) for k in range(3)]) * brain
    t1 = np.tensordot(contrast, fractions, 1) + np.random.default_rng(0).normal(0, noise, brain.shape)
    return (t1 * brain).astype(np.float32), brain, fractions


def with_bias(t1, brain, shape, amplitude):
    """The scan times a field that spans 1 - amplitude to 1 + amplitude over the brain."""
    axes = [
        2 * (np.arange(length) - used.min()) / np.ptp(used) - 1
        for length, used in zip(brain.shape, np.nonzero(brain), strict=True)
    ]
    field = FIELDS[shape](*np.meshgrid(*axes, indexing="ij"))
    field = 2 * (field - field[brain].min()) / np.ptp(field[brain]) - 1
    return (t1 * (1 + amplitude * field)).astype(np.float32)


def z_scored(t1, brain):
    return (t1 - t1[brain].mean()) / t1[brain].std() * brain


def share_changed(labels, others, brain):
    return np.mean(labels[brain] != others[brain])


def share_wrong(maps, truth, brain):
    return share_changed(maps.labels, truth.argmax(0) + 1, brain)


def lowest_dice(labels, others):
    return min(
        2 * np.sum((labels == k) & (others == k)) / (np.sum(labels == k) + np.sum(others == k)) for k in (1, 2, 3)
    )


@pytest.mark.parametrize("correct_bias", [False, True])
@pytest.mark.parametrize("folds", [0, 0.08])
@pytest.mark.parametrize("noise", [0, 15, 30])
@pytest.mark.parametrize("normalise", [False, True])
def test_finds_the_tissues_of_a_phantom(normalise, noise, folds, correct_bias):
    t1, brain, truth = phantom(noise, folds=folds)
    maps = classify_tissues(z_scored(t1, brain) if normalise else t1, brain, SPACING, correct_bias)
    assert share_wrong(maps, truth, brain) < 0.01


def test_maps_keep_their_contract_and_inputs_are_untouched():
    t1, brain, _ = phantom(blur=0.6)
    t1[~brain] = np.nan
    t1.flags.writeable = brain.flags.writeable = False
    maps = classify_tissues(t1, brain, SPACING)
    assert maps.fractions.dtype == np.float32
    assert maps.labels.dtype == maps.dominant.dtype == np.uint8
    assert maps.fractions.min() == 0
    np.testing.assert_allclose(maps.fractions.sum(0), brain, atol=1e-6)
    np.testing.assert_array_equal(maps.labels > 0, brain)
    np.testing.assert_array_equal(maps.dominant, (maps.fractions.argmax(0) + 1) * brain)


def test_blurred_borders_are_not_taken_for_bias():
    t1, brain, truth = phantom(noise=8, blur=0.6)
    assert share_wrong(classify_tissues(t1, brain, SPACING), truth, brain) < 0.05


def test_fractions_are_nearer_the_truth_than_hard_labels():
    t1, brain, truth = phantom(noise=8, blur=0.6)
    maps = classify_tissues(t1, brain, SPACING, correct_bias=False)
    hard = np.stack([maps.labels == k for k in (1, 2, 3)])
    assert np.abs(maps.fractions - truth)[:, brain].mean() < 0.6 * np.abs(hard - truth)[:, brain].mean()


def test_neighbours_outvote_noise_in_small_voxels():
    t1, brain, truth = phantom(noise=50, contrast=(250, 450, 600))
    coupled, independent = (classify_tissues(t1, brain, (mm,) * 3, False) for mm in (1, 1000))
    assert share_wrong(coupled, truth, brain) < 0.7 * share_wrong(independent, truth, brain)


@pytest.mark.parametrize("shape", FIELDS)
def test_removes_a_bias_field(shape):
    t1, brain, truth = phantom()
    biased = with_bias(t1, brain, shape, 0.3)
    assert share_wrong(classify_tissues(biased, brain, SPACING), truth, brain) < 0.01
    assert share_wrong(classify_tissues(biased, brain, SPACING, False), truth, brain) > 0.03


@pytest.mark.parametrize("scale", [1e-3, 3e3])
def test_scale_has_no_effect(scale):
    t1, brain, _ = phantom(blur=0.6)
    plain, scaled = (classify_tissues(image, brain, SPACING).labels for image in (t1, t1 * scale))
    assert share_changed(plain, scaled, brain) < 0.001


def test_threads_and_memory_order_have_no_effect():
    t1, brain, _ = phantom(blur=0.6)
    inputs = [(t1, brain), (np.asfortranarray(t1), np.asfortranarray(brain))] * 2
    with ThreadPoolExecutor(2) as pool:
        first, *others = pool.map(lambda pair: classify_tissues(*pair, SPACING), inputs)
    for maps in others:
        np.testing.assert_array_equal(maps.fractions, first.fractions)
        np.testing.assert_array_equal(maps.labels, first.labels)


def test_classes_follow_brightness_not_anatomy():
    t1, brain, truth = phantom(contrast=T1_CONTRAST[::-1])
    assert share_wrong(classify_tissues(t1, brain, SPACING), truth[::-1], brain) < 0.01


@pytest.mark.parametrize(("value", "label"), [(-5, 1), (1, 1), (1500, 3)])
def test_a_patch_of_outliers_joins_the_nearest_tissue(value, label):
    t1, brain, truth = phantom()
    patch = np.zeros_like(brain)
    patch[18:23, 10:15, 18:23] = True
    t1[patch] = value
    maps = classify_tissues(t1, brain, SPACING)
    assert np.all(maps.labels[patch] == label)
    assert np.all(maps.dominant[patch] == label)
    assert share_wrong(maps, truth, brain & ~patch) < 0.01


def test_a_single_slice_that_fills_its_array():
    t1, brain, truth = (array[..., 8:32, 9:39, 20:21] for array in phantom())
    assert share_wrong(classify_tissues(t1, brain, SPACING), truth, brain) < 0.02


@pytest.mark.parametrize("correct_bias", [False, True])
def test_degenerate_input_is_refused(correct_bias):
    t1, brain, _ = phantom()
    two_valued = np.where(t1 > 500, 2, 1).astype(np.float32)
    one_stray = two_valued.copy()
    one_stray[20, 24, 20] = 1.5
    for image, mask, spacing, cause in [
        (t1, np.zeros_like(brain), SPACING, "mask is empty"),
        (np.ones_like(t1), brain, SPACING, "fewer than three"),
        (np.zeros_like(t1), brain, SPACING, "lowest intensity"),
        (two_valued, brain, SPACING, "fewer than three"),
        (one_stray, brain, SPACING, "one of the three classes"),
        (np.where(t1 > 620, np.nan, t1), brain, SPACING, "NaN"),
        (t1[..., None], brain, SPACING, "one 3D volume"),
        (t1, brain, (4, 0, 4), "spacing"),
    ]:
        with pytest.raises(InputError, match=cause):
            classify_tissues(image, mask, spacing, correct_bias)


def read(pattern):
    root = os.environ.get("TUMORBENCH_TEST_DATA")
    if not root:
        pytest.skip("TUMORBENCH_TEST_DATA is not set")
    (path,) = Path(root).glob(pattern)
    image = nib.load(path)
    return image.get_fdata(dtype=np.float32), image.header.get_zooms()


def test_agrees_with_fsl_fast():
    t1, spacing = read("fsl-fast/t1_brain.nii.gz")
    maps = classify_tissues(t1, t1 > 0, spacing, correct_bias=False)
    assert lowest_dice(maps.labels, read("fsl-fast/t1_brain_seg.nii.gz")[0]) >= 0.95
    assert lowest_dice(maps.dominant, read("fsl-fast/t1_brain_pveseg.nii.gz")[0]) >= 0.95
    for tissue, fractions in enumerate(maps.fractions):
        assert np.abs(fractions - read(f"fsl-fast/t1_brain_pve_{tissue}.nii.gz")[0])[t1 > 0].mean() < 0.05


def test_the_dark_rim_of_a_real_brain_is_not_taken_for_bias():
    t1, spacing = read("fsl-fast/t1_brain.nii.gz")  # has little bias of its own
    maps = classify_tissues(t1, t1 > 0, spacing)
    assert lowest_dice(maps.labels, read("fsl-fast/t1_brain_seg.nii.gz")[0]) > 0.91


# The mask of CBICA_APY_1 takes in a patch of near-black padding.
@pytest.mark.parametrize("case", ["2013_24_1", "CBICA_APY_1", "TCIA02_135_1"])
def test_glioma_labels_are_plausible_and_survive_bias_and_z_scoring(case):
    t1, spacing = read(f"glioma-2mm/*/*/Brats18_{case}_t1.nii.gz")
    brain = t1 > 0
    labels = classify_tissues(t1, brain, spacing).labels
    shares = np.bincount(labels[brain])[1:] / brain.sum()
    assert np.all((shares > (0.1, 0.3, 0.3)) & (shares < (0.3, 0.5, 0.55)))
    for image in [z_scored(t1, brain), *(with_bias(t1, brain, shape, 0.3) for shape in FIELDS)]:
        assert share_changed(classify_tissues(image, brain, spacing).labels, labels, brain) < 0.03
