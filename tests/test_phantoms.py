import numpy as np
from scipy import ndimage

from tumorbench.data.discovery import open_dataset
from tumorbench.data.phantoms import Phantoms, make_phantom, write_phantoms


def test_many_small_lesions_stay_apart():
    for number in range(3):
        core = np.isin(make_phantom(Phantoms(lesions=12, spacing=3), number).labels, (1, 4))
        pieces, count = ndimage.label(core, np.ones((3, 3, 3)))
        assert count == 12
        assert np.median(np.bincount(pieces[core])[1:]) * 27 < 1500  # mm3


def test_a_brainstem_tumour_lies_below_the_others_and_hardly_enhances():
    usual = np.any([make_phantom(Phantoms(), number).labels > 0 for number in range(24)], axis=0)
    stems = np.array([make_phantom(Phantoms(place="brainstem"), number).labels for number in range(6)])
    assert (stems > 0).sum(axis=(1, 2, 3)).min() > 100
    assert (usual & (stems > 0)).sum() < 0.02 * (stems > 0).sum()
    assert 0 < (stems == 4).sum() < 0.05 * (stems > 0).sum()


def test_visits_are_one_patient_and_some_cases_lack_one_scan(tmp_path):
    write_phantoms(Phantoms(cases=8, visits=2, missing=0.5, spacing=8), tmp_path)
    dataset = open_dataset(tmp_path)
    assert dataset.description.synthetic
    assert len(dataset.cases) == 8 and len({case.patient for case in dataset.cases}) == 4
    lacking = sorted("".join({"t1", "t1ce", "t2", "flair"} - set(case.images)) for case in dataset.cases)
    assert lacking == ["", "", "", "", "flair", "flair", "t2", "t2"]
    first, second = (make_phantom(Phantoms(visits=2), number) for number in range(2))
    assert np.array_equal(first.tissues, second.tissues)
    assert (second.labels[first.labels > 0] > 0).all() and (second.labels > 0).sum() > 1.3 * (first.labels > 0).sum()
