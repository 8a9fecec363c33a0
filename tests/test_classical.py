import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage, stats

from tumorbench.data.case import Scan
from tumorbench.data.discovery import open_dataset
from tumorbench.data.phantoms import Phantoms, make_phantom
from tumorbench.data.prompts import Prompt
from tumorbench.errors import InputError
from tumorbench.imaging.volume import Grid
from tumorbench.methods import growing
from tumorbench.methods.contract import CHOSEN, LOG, Fit, SampledRecipe
from tumorbench.methods.delineation import LESION, delineate
from tumorbench.methods.derivatives import derivatives, eigenvalues
from tumorbench.methods.discriminant import Discriminant
from tumorbench.methods.ellipsoid import Ellipsoid
from tumorbench.methods.least_squares import Machine
from tumorbench.methods.svm import Svm, near_contour, neighbourhoods
from tumorbench.priors.prompting import Prompting
from tumorbench.priors.simulation import simulate_prompts

METHODS = [Ellipsoid, growing.GrowCut, growing.Fuzzy, Discriminant, Svm]


def prompted(name, grid, image, labels):
    core = np.isin(labels, (1, 4))
    prompts = simulate_prompts(core, grid.spacing, Prompting(clicks=(3, 5)), name, 0)
    return Scan(name, grid, {"t1ce": image}, prompts, core)


@pytest.fixture(scope="module")
def scans():
    phantoms = [make_phantom(Phantoms(lesions=5, spacing=3), number) for number in range(5)]
    return [prompted(each.id, each.grid, each.images["t1ce"], each.labels) for each in phantoms]


def resolved(kind, **settings):
    return kind(method=kind.__name__.lower(), **settings).resolve(SimpleNamespace(channels=("t1", "t1ce")), LESION)


def fitted(recipe, scans, folder, samples=None):
    if isinstance(recipe, SampledRecipe):
        recipe.fit(Fit([], [], 0, 0, "arm", samples=samples or {s.id: recipe.sample(s) for s in scans}), folder)
    predict = recipe.predictor([folder / "model"])
    return lambda scan: predict(scan if recipe.sees_reference else replace(scan, target=None), [])


def dice(mask, scan):
    return 2 * (mask & scan.target).sum() / (mask.sum() + scan.target.sum())


def score(predict, scans):
    return np.mean([dice(predict(scan).labels().array > 0, scan) for scan in scans])


def small_volume(seed):
    random = np.random.default_rng(seed)
    image = random.normal(size=random.permutation([random.integers(1, 5), 5, 6])).astype(np.float32)
    order = random.permutation(image.size).reshape(image.shape)
    places = list(np.ndindex(image.shape))
    pairs = [(p, q) for p in places for q in places if np.abs(np.subtract(p, q)).sum() == 1]
    return image, order < 3, order >= image.size - 4, pairs


@pytest.mark.parametrize("seed", range(8))
def test_growcut_equals_the_cellular_automaton(seed):
    image, foreground, background, pairs = small_volume(seed)
    labels, strength, before = foreground.copy(), 1.0 * (foreground | background), None
    while not np.array_equal(strength, before):
        old, before = labels.copy(), strength.copy()
        for p, q in pairs:
            if (attack := (1 - abs(image[p] - image[q]) / np.ptp(image)) * before[q]) > strength[p]:
                labels[p], strength[p] = old[q], attack
    assert np.array_equal(growing.growcut(image, foreground, background) > 0.5, labels)
    links = growing.linked(image, lambda a, b: 1 - abs(a - b) / np.ptp(image))
    assert growing._strongest_paths(links, foreground | background, True) == pytest.approx(strength, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_connectedness_is_the_weakest_link_of_the_best_path(seed):
    image, seeds, _, pairs = small_volume(seed)
    likeness = np.random.default_rng(seed + 100).random(image.shape, np.float32).round(1)  # with ties
    number, best = np.arange(image.size).reshape(image.shape), np.eye(image.size)
    for p, q in pairs:
        best[number[p], number[q]] = np.exp(-((image[p] - image[q]) ** 2) / 2) * min(likeness[p], likeness[q])
    for via in range(image.size):
        best = np.maximum(best, np.minimum.outer(best[:, via], best[via]))
    assert growing.connectedness(image, likeness, seeds).ravel() == pytest.approx(best[seeds.ravel()].max(0), abs=1e-6)


def test_holes_are_filled_at_every_threshold():
    inner = np.random.default_rng(0).random((7, 8, 9), np.float32)
    filled = growing.filled(np.pad(inner, 1), np.pad(inner < 0, 1, constant_values=True))[1:-1, 1:-1, 1:-1]
    assert (filled > inner + 0.01).any()
    for level in (0.2, 0.3, 0.6):
        assert np.array_equal(filled > level, ndimage.binary_fill_holes(inner > level))


@pytest.mark.parametrize("kernel", ["linear", "quadratic", "cubic", "fine-gaussian", "coarse-gaussian"])
def test_the_svm_solves_its_dual_system(kernel):
    random = np.random.default_rng(0)
    rows, new = random.normal(3, (1, 2, 5, 9), (70, 4)), random.normal(3, 3, (9, 4))
    rows[:30] += 1
    y, cost = np.repeat([1, -1], [30, 40]), 3.0
    x, z = ((each - rows.mean(0)) / rows.std(0) for each in (rows, new))
    k = {
        "linear": lambda a, b: a @ b,
        "quadratic": lambda a, b: (1 + a @ b / 4) ** 2,
        "cubic": lambda a, b: (1 + a @ b / 4) ** 3,
        "fine-gaussian": lambda a, b: np.exp(-np.sum((a - b) ** 2) / 0.5**2),
        "coarse-gaussian": lambda a, b: np.exp(-np.sum((a - b) ** 2) / 8**2),
    }[kernel]
    omega = np.outer(y, y) * [[k(a, b) for b in x] for a in x]
    system = np.block([[np.zeros((1, 1)), y[None]], [y[:, None], omega + np.eye(70) / cost]])
    bias, *alphas = np.linalg.solve(system, np.r_[0, np.ones(70)])
    expected = [bias + (alphas * y) @ [k(a, b) for b in x] for a in z]
    assert Machine.fit(rows[:30], rows[30:], kernel, cost).scorer()(new) == pytest.approx(expected, abs=1e-6)


def test_texture_equals_scipys():
    image = np.random.default_rng(0).normal(size=(5, 6, 7)).astype(np.float32)
    box = (slice(0, 3), slice(2, 6), slice(1, 5))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3, 3))[box].reshape(-1, 27)
    entropy = [stats.entropy(np.unique_counts(np.floor(2 * each)).counts, base=2) for each in windows]
    moments = windows.mean(1), windows.var(1), stats.skew(windows, 1), stats.kurtosis(windows, 1, fisher=False)
    rows = neighbourhoods(image.__getitem__, box, image.shape)(np.arange(48))
    assert rows == pytest.approx(np.column_stack([windows, *moments, entropy]), abs=1e-4)


def test_the_band_is_8_pixels_wide_and_never_empty():
    half = np.indices((3, 3, 20))[2] < 10
    assert np.flatnonzero(near_contour(half, (2.67, 0.47, 0.47), 3.8)[1, 1]).tolist() == list(range(6, 14))
    assert np.flatnonzero(near_contour(half, (5, 5, 5), 3.8)[1, 1]).tolist() == [9, 10]


def test_derivatives_of_a_quadratic_are_right_in_millimetres():
    grid, random = Grid.regular((15, 33, 41), (3, 1, 0.8)), np.random.default_rng(0)
    slope, hessian = random.normal(size=3), np.cov(random.normal(size=(3, 4))) - np.eye(3)
    places = (np.moveaxis(np.indices(grid.shape), 0, -1) - (7, 16, 20)) * grid.spacing
    image = (places @ slope + np.einsum("...i,ij,...j", places, hessian, places) / 2).astype(np.float32)
    found = np.reshape(list(derivatives(image.__getitem__, np.s_[7:8, 16:17, 20:21], grid, (1, 2, 4))), (3, 14))
    second = [*hessian.diagonal(), *hessian[np.triu_indices(3, 1)], *np.linalg.eigvalsh(hessian)[::-1]]
    for scale, row in zip((1, 2, 4), found, strict=True):
        assert row[1:5] / scale == pytest.approx([np.linalg.norm(slope), *slope], abs=1e-3)
        assert row[5:] / scale**2 == pytest.approx(second, abs=1e-3)
        smooth = ndimage.gaussian_filter(image, np.divide(scale, grid.spacing), radius=None, truncate=3)
        assert row[0] == pytest.approx(smooth[7, 16, 20], abs=1e-3)
    assert np.array(eigenvalues(*np.array([[0.0, 2]] * 3 + [[0, 0]] * 3))).tolist() == [[0, 2]] * 3


def test_the_discriminant_is_fishers(tmp_path):
    random, recipe = np.random.default_rng(0), resolved(Discriminant, scales=[1])
    cases = random.normal(size=(3, 2, 200, 14)) @ random.normal(size=(14, 14)) + random.normal(size=(3, 2, 1, 14))
    samples = {str(n): {"means": c.mean(1), "moment": np.einsum("cvi,cvj", c, c) / 400} for n, c in enumerate(cases)}
    fitted(recipe, [], tmp_path, samples)
    rest, lesion = cases.swapaxes(0, 1).reshape(2, -1, 14)
    weights = np.linalg.solve((np.cov(rest.T, ddof=0) + np.cov(lesion.T, ddof=0)) / 2, lesion.mean(0) - rest.mean(0))
    learned = json.loads((tmp_path / "model/learned.json").read_text())
    expected = (lesion - (lesion.mean(0) + rest.mean(0)) / 2) @ weights
    assert lesion @ learned["weights"] + learned["bias"] == pytest.approx(expected, abs=0.05)


def test_no_other_size_of_ellipsoid_scores_better(scans, tmp_path):
    recipe = resolved(Ellipsoid)
    best = score(fitted(recipe, scans, tmp_path), scans)
    for size in np.arange(0.3, 1.2, 0.05):
        (tmp_path / "model/learned.json").write_text(json.dumps({"size": size}))
        other = recipe.predictor([tmp_path / "model"])
        assert score(lambda scan, other=other: other(replace(scan, images={}), []), scans) <= best + 1e-9


@pytest.mark.parametrize("kind", METHODS)
def test_each_method_finds_small_lesions_and_only_in_boxes(kind, scans, tmp_path):
    recipe, (scan, *others) = resolved(kind, **{"sampling": "band"} if kind is Svm else {}), scans
    assert type(recipe).model_validate_json(recipe.model_dump_json()) == recipe
    healthy = replace(scan, id="healthy", prompts=[], target=scan.target & False)
    predict = fitted(recipe, [*others, healthy], tmp_path)
    confidence = predict(scan).foreground()
    assert score(predict, [scan]) > (0.55 if kind is Ellipsoid else 0.7)
    rescanned = replace(scan, images={"t1ce": scan.images["t1ce"] * 4.0})
    assert predict(rescanned).foreground() == pytest.approx(confidence, abs=1e-3)
    assert confidence.min() >= 0 and confidence.max() <= 1
    for prompt in scan.prompts:
        confidence[prompt.box] = 0
    assert not confidence.any() and not predict(healthy).labels().array.any()
    flat = Scan("flat", Grid.regular((1, 4, 5), (1, 1, 1)), {"t1ce": np.zeros((1, 4, 5), np.int16)})
    for box in (np.s_[0:1, 0:4, 0:5], np.s_[0:1, 3:4, 0:1]):
        assert np.isfinite(predict(replace(flat, prompts=[Prompt(box)])).confidence).all()
    if isinstance(recipe, SampledRecipe):
        assert json.loads((tmp_path / LOG).read_text()) == {"device": "CPU", "curve": []}
        with pytest.raises(InputError, match="no training case has a box"):
            fitted(recipe, [healthy], tmp_path)


@pytest.mark.parametrize(("protocol", "size"), [("one-case", 1), ("six-of-ten", 3)])
def test_protocols_keep_the_candidate_with_the_best_dice(protocol, size, scans, tmp_path):
    kept = score(fitted(resolved(Svm, protocol=protocol), scans, tmp_path), scans)
    pooled = resolved(Svm)
    assert pooled.sample_identity() == resolved(Svm, protocol=protocol).sample_identity()
    samples = {scan.id: pooled.sample(scan) for scan in scans}
    tried = {
        names: score(fitted(pooled, [], tmp_path / "other", {name: samples[name] for name in names}), scans)
        for names in itertools.combinations(samples, size)
    }
    assert kept == pytest.approx(max(tried.values()))
    assert kept == pytest.approx(tried[tuple(json.loads((tmp_path / CHOSEN).read_text()))])
    assert "Phantom" not in (tmp_path / "model/learned.json").read_text()


def test_six_of_ten_tries_120_subsets_of_the_most_separable_cases():
    noise = np.random.default_rng(0).normal(size=(13, 2, 100, 32))
    samples = {f"{n:02}": {"lesion": a + 2 * (n >= 3), "background": b} for n, (a, b) in enumerate(noise)}
    subsets = resolved(Svm, protocol="six-of-ten").candidates(samples, 0)
    assert len(set(map(frozenset, subsets))) == 120 and set(map(len, subsets)) == {6}
    assert set().union(*subsets) == set(list(samples)[3:])


def test_within_patient_scores_only_voxels_that_it_did_not_learn(scans, tmp_path):
    recipe = resolved(Svm, protocol="within-patient", kernel="fine-gaussian", cost=1e6)
    assert recipe.sees_reference and not recipe.portable
    noise = replace(scans[0], images={"t1ce": np.random.default_rng(0).normal(size=scans[0].grid.shape)})
    assert fitted(recipe, [], tmp_path)(noise).values["held-out dice"] < 0.8  # it knows the others by heart
    values = fitted(resolved(Svm, protocol="within-patient"), [], tmp_path)(scans[0]).values
    assert values["held-out dice"] > 0.9
    assert values["held-out dice"] == pytest.approx(
        stats.hmean([values["held-out precision"], values["held-out recall"]])
    )


@pytest.mark.parametrize("method", ["growcut", "fuzzy", "ensemble"])
def test_a_box_alone_is_enough_to_delineate(method, scans):
    boxed = [replace(scan, prompts=[Prompt(prompt.box) for prompt in scan.prompts]) for scan in scans]
    assert score(lambda scan: delineate(scan, method), boxed) > 0.6


def test_the_mean_of_three_maps_beats_the_ellipsoid_on_real_scans(real_data, tmp_path):
    dataset = open_dataset(real_data / "glioma-2mm")
    read = [(case.read(["t1ce"]), case.read_reference(dataset.scheme).array) for case in dataset.cases]
    scans = [prompted(scan.id, scan.grid, scan.images["t1ce"], labels) for scan, labels in read]
    maps = {}
    for kind in METHODS[:4]:
        recipe = resolved(kind)
        samples = {scan.id: recipe.sample(scan) for scan in scans} if isinstance(recipe, SampledRecipe) else {}
        for scan in scans:
            others = {name: sample for name, sample in samples.items() if name != scan.id}
            maps[kind, scan.id] = fitted(recipe, [], tmp_path, others)(scan)
    ellipsoid = score(lambda scan: maps[Ellipsoid, scan.id], scans)
    mean = np.mean([dice(sum(maps[k, s.id].foreground() for k in METHODS[1:4]) / 3 > 0.3, s) for s in scans])
    assert mean >= max(0.68, ellipsoid + 0.10)
