import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from support import ONE_REGION_STUDY, STUDY

import tumorbench
from tumorbench.cli.app import main
from tumorbench.data.phantoms import Phantoms, write_phantoms
from tumorbench.methods.network import SegmenterRecipe


@pytest.fixture(scope="session")
def real_data():
    if "TUMORBENCH_TEST_DATA" not in os.environ:
        pytest.skip("TUMORBENCH_TEST_DATA names no folder of real scans")
    return Path(os.environ["TUMORBENCH_TEST_DATA"])


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """Ten phantoms that no test may change."""
    root = tmp_path_factory.mktemp("phantoms")
    write_phantoms(Phantoms(cases=10, spacing=5), root)
    return root


@pytest.fixture
def own_phantoms(phantoms, tmp_path):
    return Path(shutil.copytree(phantoms, tmp_path / "data"))


def _finish(content, phantoms, folder):
    """With a cohort `site`, whose scans lie without their labels in `new`."""
    write_phantoms(Phantoms(cases=2, spacing=5, seed=1), folder / "site")
    shutil.copytree(folder / "site", folder / "new", ignore=shutil.ignore_patterns("*_seg.nii.gz"))
    study = folder / "small.yaml"
    study.write_text(yaml.safe_dump(content, sort_keys=False))
    options = {"data": phantoms, "cohorts": {"site": folder / ("site" if "target" in content else "new")}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("nnUNet_n_proc_DA", "0")  # without workers, the stock trainer repeats itself
        out = tumorbench.run(study, out=folder / "out", **options)
    return SimpleNamespace(study=study, out=out, options=options, new=folder / "new")


@pytest.fixture(scope="session")
def finished(phantoms, tmp_path_factory):
    """A finished study with an arm of every method that takes several regions, and an unlabelled cohort."""
    return _finish(STUDY, phantoms, tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="session")
def one_region(phantoms, tmp_path_factory):
    """A finished study with an arm of every other method, and a labelled cohort."""
    return _finish(ONE_REGION_STUDY, phantoms, tmp_path_factory.mktemp("one-region"))


@pytest.fixture
def trained(monkeypatch):
    """The labels of the fits that run in this process."""
    labels, fit = [], SegmenterRecipe.fit
    monkeypatch.setattr(
        SegmenterRecipe, "fit", lambda self, job, folder: labels.append(job.label) or fit(self, job, folder)
    )
    return labels


@pytest.fixture
def cli(monkeypatch, capsys):
    def invoke(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tumorbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        captured = capsys.readouterr()
        return SimpleNamespace(code=exit_.value.code, out=captured.out, err=captured.err)

    return invoke
