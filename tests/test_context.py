"""Tissue maps from each of their three sources, as input channels."""

import shutil
import sys

import numpy as np
import pytest
from support import CHANNELS, dice, edit, load

import tumorbench
from tumorbench.data.discovery import open_dataset
from tumorbench.data.phantoms import Phantoms, make_phantom
from tumorbench.errors import InputError
from tumorbench.methods.registry import parse_method
from tumorbench.priors.channels import read_channels

MASKS = ["csf-mask", "gm-mask", "wm-mask"]

# Stands in for FSL's program: takes its arguments, and splits the voxels above 0 into thirds.
FAKE_FAST = """#!{python}
import sys, nibabel, numpy as np
out, *flags, path = sys.argv[1:]
image = nibabel.load(path)
t1 = image.get_fdata()
thirds = np.digitize(t1, np.quantile(t1[t1 > 0], [1 / 3, 2 / 3]))
for index in range(3):
    share = ((thirds == index) & (t1 > 0)) * (0.5 if flags == ["--nobias"] else 1.0)
    nibabel.save(nibabel.Nifti1Image(share, image.affine), f"{{out.removeprefix('--out=')}}_pve_{{index}}.nii.gz")
"""


def context(case, **settings):
    return read_channels(case, parse_method(settings, "test").input_channels(CHANNELS)).images


@pytest.fixture
def case(phantoms):
    return open_dataset(phantoms).cases[0]


@pytest.mark.parametrize("tissue_input", ["raw", "zscore"])
def test_built_in_maps_find_the_phantoms_tissues(case, tissue_input):
    truth = make_phantom(Phantoms(spacing=5), 0)
    images = context(case, context=["tissue-masks", "tissue-probabilities"], tissue_input=tissue_input)
    for names in (MASKS, [name.replace("mask", "probability") for name in MASKS]):
        assert np.allclose(sum(images[name] for name in names), truth.tissues > 0, atol=0.011)
    for value, name in enumerate(MASKS, 1):
        assert dice(images[name][truth.labels == 0] > 0, truth.tissues[truth.labels == 0] == value) > 0.7


def test_maps_from_the_tissues_command_can_be_named(case, tmp_path, cli):
    assert cli("tissues", case.images["t1"].path, "--out", tmp_path).code == 0
    names = {path.name.removeprefix(f"{case.id}_t1_") for path in tmp_path.iterdir()}
    assert names == {f"{name}.nii.gz" for name in ("pve_0", "pve_1", "pve_2", "seg", "pveseg")}
    from_disk = context(case, context="tissue-masks", tissues=f"{tmp_path}/{{case}}_t1_pve_{{index}}.nii.gz")
    built_in = context(case, context="tissue-masks", tissue_input="raw")
    assert all((from_disk[name] == built_in[name]).mean() > 0.999 for name in MASKS)


@pytest.mark.parametrize("bias", [True, False])
def test_fsl_gets_the_whole_brain_of_a_z_scored_scan(case, tmp_path, monkeypatch, bias):
    from fsl.utils.platform import platform

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fast").write_text(FAKE_FAST.format(python=sys.executable))
    (tmp_path / "bin/fast").chmod(0o755)
    monkeypatch.setenv("FSLDIR", str(tmp_path))
    assert platform.fsldir == str(tmp_path)
    images = context(case, context="tissue-probabilities", tissues="fsl", tissue_bias=bias)
    shares = [images[f"{tissue}-probability"] for tissue in ("csf", "gm", "wm")]
    assert np.array_equal(sum(shares), (images["t1"] > 0) * (1 if bias else 0.5))
    assert images["t1"][shares[0] > 0].max() < images["t1"][shares[2] > 0].min()


def test_a_missing_fsl_is_refused_with_the_alternative(case, monkeypatch):
    monkeypatch.delenv("FSLDIR", raising=False)
    with pytest.raises(InputError, match="tissues=builtin"):
        context(case, context="tissue-masks", tissues="fsl")


def test_without_roles_context_is_treated_as_a_scan():
    channels = parse_method({"context": "tissue-masks", "channel_roles": False}, "test").input_channels(CHANNELS)
    assert [channel.role for channel in channels] == ["intensity"] * 7


def test_the_tissues_command_agrees_with_fsl_fast(real_data, tmp_path):
    tumorbench.tissues(shutil.copy(real_data / "fsl-fast/t1_brain.nii.gz", tmp_path), tmp_path / "out", bias=False)
    for name in ("t1_brain_seg.nii.gz", "t1_brain_pveseg.nii.gz"):
        ours, fast = load(tmp_path / "out" / name), load(real_data / "fsl-fast" / name)
        assert min(dice(ours == tissue, fast == tissue) for tissue in (1, 2, 3)) >= 0.95


@pytest.mark.parametrize("background_too", [False, True])
def test_a_scan_that_comes_z_scored_gives_the_maps_of_the_raw_one(own_phantoms, background_too):
    case = open_dataset(own_phantoms).cases[0]
    raw = context(case, context="tissue-masks")
    edit(case.images["t1"].path, lambda t1: (t1 - t1[t1 > 0].mean()) / t1[t1 > 0].std() * (background_too | (t1 > 0)))
    zscored = context(case, context="tissue-masks")
    assert min(dice(raw[name] > 0, zscored[name] > 0) for name in MASKS) > 0.99


def test_maps_beside_the_scans_are_no_cases(own_phantoms):
    case = open_dataset(own_phantoms).cases[0]
    tumorbench.tissues(case.images["t1"].path, case.folder)
    found = tumorbench.check(own_phantoms)
    assert (len(found["cases"]), found["problems"], len(found["ignored"])) == (10, [], 5)


def test_the_tissues_command_overwrites_no_tumour_mask(case, tmp_path):
    shutil.copy(case.reference, tmp_path / "scan_seg.nii.gz")
    with pytest.raises(InputError, match=r"scan_seg\.nii\.gz: exists"):
        tumorbench.tissues(shutil.copy(case.images["t1"].path, tmp_path / "scan.nii.gz"), tmp_path)
