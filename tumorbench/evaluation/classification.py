"""Scores of a yes-or-no classifier, with 95% intervals that stay honest for few patients and perfect results."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from tumorbench.evaluation.effects import SAMPLES

THRESHOLD = 0.5
TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def share(hits: float, count: float) -> Estimate:
    """With Clopper and Pearson's interval, which takes fractional counts too."""
    if not count:
        return Estimate()
    misses = max(count - hits, 0)
    low = special.betaincinv(hits, misses + 1, TAILS[0]) if hits > 1e-9 else 0
    high = special.betaincinv(hits + 1, misses, TAILS[1]) if misses > 1e-9 else 1
    return Estimate(hits / count, float(low), float(high))


@dataclass(frozen=True)
class Classified:
    """Each patient has the same weight, shared among their rows. A row without a probability counts as wrong."""

    truth: np.ndarray
    probability: np.ndarray  # NaN where there was no answer
    patients: np.ndarray

    @cached_property
    def weights(self) -> np.ndarray:
        _, codes, counts = np.unique(self.patients, return_inverse=True, return_counts=True)
        return 1 / counts[codes]

    @cached_property
    def _scores(self) -> np.ndarray:
        return np.where(np.isnan(self.probability), np.where(self.truth, -1, 2), self.probability)

    @cached_property
    def _cells(self) -> np.ndarray:
        """True negatives, false positives, false negatives and true positives."""
        return np.bincount(2 * self.truth + (self._scores >= THRESHOLD), self.weights, 4)

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates. Both classes must occur."""
        ranks = np.unique(-self._scores, return_inverse=True)[1]
        false, true = (np.cumsum(np.bincount(ranks + 1, self.weights * (self.truth == side))) for side in (0, 1))
        return false / false[-1], true / true[-1]

    def _auc(self, negatives: float, positives: float) -> Estimate:
        """Newcombe's score interval: all true areas from which the observed one would be no surprise."""
        false, true = self.roc()
        area, others = min(float(np.trapezoid(true, false)), 1), max((negatives + positives) / 2 - 1, 0)

        def surprise(at: float) -> float:
            variance = at * (1 - at) * (1 + others * ((1 - at) / (2 - at) + at / (1 + at))) / (negatives * positives)
            return (at - area) ** 2 - special.ndtri(TAILS[1]) ** 2 * variance

        inner = float(np.clip(area, 1e-9, 1 - 1e-9))
        low, high = (optimize.brentq(surprise, inner, end) if abs(area - end) > 1e-9 else area for end in (0, 1))
        return Estimate(area, low, high)

    def _mcc(self) -> Estimate:
        """The interval is that of the four cells' posterior under Jeffreys' prior, widened to hold the value."""
        samples = np.random.default_rng(0).dirichlet(self._cells + 0.5, SAMPLES)
        tn, fp, fn, tp = np.vstack([self._cells, samples]).T
        values = (tp * tn - fp * fn) / np.sqrt(np.maximum((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn), 1e-300))
        low, high = np.quantile(values[1:], TAILS)
        return Estimate(values[0], min(low, values[0]), max(high, values[0]))

    def estimates(self) -> dict[str, Estimate]:
        tn, fp, fn, tp = self._cells
        both = bool(tn + fp and fn + tp)
        return {
            "AUC": self._auc(tn + fp, fn + tp) if both else Estimate(),
            "MCC": self._mcc() if both else Estimate(),
            "Accuracy": share(tn + tp, self._cells.sum()),
            "Sensitivity": share(tp, tp + fn),
            "Specificity": share(tn, tn + fp),
        }

    def calibration(self, bins: int = 5) -> list[tuple[float, Estimate]]:
        """For each bin of probability that has answers: their mean, and the share that is truly positive."""
        places, found = np.minimum(np.floor(self.probability * bins), bins - 1), []
        for inside in (places == place for place in np.unique(places[~np.isnan(places)])):
            weights = self.weights[inside]
            mean = float(np.average(self.probability[inside], weights=weights))
            found.append((mean, share(weights @ self.truth[inside], weights.sum())))
        return found
