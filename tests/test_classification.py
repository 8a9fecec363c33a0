import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from tumorbench.evaluation.classification import Classified, share


@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_scikit_learns_with_one_weight_for_each_patient(seed):
    random = np.random.default_rng(seed)
    patients = random.integers(0, 25, 40)
    truth, weights = patients % 3 > 0, 1 / np.bincount(patients)[patients]
    probability = special.expit(random.normal(truth - 0.5)).round(1)
    scored, said, options = Classified(truth, probability, patients), probability >= 0.5, {"sample_weight": weights}
    assert {name: each.value for name, each in scored.estimates().items()} == pytest.approx(
        {
            "AUC": metrics.roc_auc_score(truth, probability, **options),
            "MCC": metrics.matthews_corrcoef(truth, said, **options),
            "Accuracy": metrics.accuracy_score(truth, said, **options),
            "Sensitivity": metrics.recall_score(truth, said, **options),
            "Specificity": metrics.recall_score(~truth, ~said, **options),
        }
    )
    assert np.allclose(scored.roc(), metrics.roc_curve(truth, probability, drop_intermediate=False, **options)[:2])


def test_the_grading_papers_table_follows_from_its_counts():
    truth, said = np.repeat([1, 1, 0, 0], [31, 3, 42, 4]) > 0, np.repeat([1.0, 0, 0, 1], [31, 3, 42, 4])
    _, *found = Classified(truth, said, np.arange(80)).estimates().values()
    assert [round(100 * each.value, 2) for each in found] == [82.19, 91.25, 91.18, 91.30]


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (3, 4), (4, 4), (31, 34)])
def test_a_shares_interval_is_the_exact_one(hits, count):
    assert share(hits, count)[1:] == pytest.approx(tuple(stats.binomtest(hits, count).proportion_ci()))


def test_a_case_without_an_answer_is_wrong_and_a_perfect_few_prove_little():
    truth = np.array([True, True, False, False])
    missed = Classified(truth, np.array([0.9, np.nan, 0.1, np.nan]), np.arange(4))
    assert [each.value for each in missed.estimates().values()] == [0.25, 0, 0.5, 0.5, 0.5]
    assert [(mean, each.value) for mean, each in missed.calibration()] == [(0.1, 0), (0.9, 1)]
    perfect = Classified(truth, truth * 1.0, np.arange(4)).estimates()
    assert all(value == high == 1 and low < 0.5 for value, low, high in perfect.values())
    alone = Classified(truth[:2], np.ones(2), np.arange(2)).estimates()
    assert [name for name, each in alone.items() if np.isnan(each.value)] == ["AUC", "MCC", "Specificity"]


def coverage(patients, positive, distance, most_scans, runs):
    """Scores are normal with the classes `distance` apart, and a patient's scans are correlated by 0.8."""
    random, right = np.random.default_rng(0), special.ndtr(distance / 2)
    said = positive * right + (1 - positive) * (1 - right)
    mcc = (2 * right - 1) * np.sqrt(positive * (1 - positive) / (said * (1 - said)))
    true, covered = np.array([special.ndtr(distance / np.sqrt(2)), mcc, right, right, right]), []
    for _ in range(runs):
        own = np.repeat(np.arange(patients), random.integers(1, most_scans + 1, patients))
        truth = (random.random(patients) < positive)[own]
        noise = np.sqrt(0.8) * random.normal(size=patients)[own] + np.sqrt(0.2) * random.normal(size=len(own))
        scored = Classified(truth, special.expit(distance * (truth - 0.5) + noise), own)
        _, low, high = np.transpose(list(scored.estimates().values()))
        covered.append(np.where(np.isnan(low), np.nan, (low <= true) & (true <= high)))
    return np.nanmean(covered, axis=0)


@pytest.mark.parametrize("setting", [(80, 0.45, 2.5, 1), (30, 0.7, 1.5, 4), (12, 0.67, 2.5, 1), (40, 0.5, 0, 1)])
def test_intervals_cover_the_truth(setting):
    assert coverage(*setting, runs=250).min() >= 0.92
