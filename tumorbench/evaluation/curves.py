"""ROC and precision-recall curves of a confidence map."""

import numpy as np

RECALLS = np.arange(101) / 100
CURVE_COLUMNS = ("recall", "threshold", "precision", "false_positive_rate")


def confidence_curve(
    confidence: np.ndarray, truth: np.ndarray, further_false: int = 0
) -> tuple[list[dict[str, float]], dict[str, float]]:
    """Rows of `CURVE_COLUMNS`, and the exact `roc_auc` and `pr_auc`. Both are empty unless both classes occur.

    `further_false` more background voxels have confidence 0. The rows lie at fixed recalls, so the curves of many
    cases can be averaged however their confidence is scaled, and the mean curve's area is the mean of the areas.
    """
    truth = np.asarray(truth, bool)
    thresholds, counts = (each[::-1] for each in np.unique(confidence[truth], return_counts=True))
    others = np.sort(confidence[~truth])
    if not (len(thresholds) and (negatives := len(others) + further_false)):
        return [], {}
    above = len(others) - np.searchsorted(others, thresholds, "right") + further_false * (thresholds < 0)
    false = len(others) - np.searchsorted(others, thresholds, "left") + further_false * (thresholds <= 0)
    true = np.cumsum(counts)
    precision, shares = true / (true + false), counts / true[-1]
    areas = {"roc_auc": 1 - shares @ (above + false) / (2 * negatives), "pr_auc": shares @ precision}

    wanted = np.round(RECALLS * true[-1], 6)
    at = np.searchsorted(true, wanted)
    # Among voxels of equal confidence the ROC curve is a straight line.
    rate = (false[at] - (false - above)[at] * (true[at] - wanted) / counts[at]) / negatives
    rows = np.column_stack([RECALLS, thresholds[at], precision[at], rate]).round(8).tolist()
    bounded = {name: float(np.clip(area, 0, 1)) for name, area in areas.items()}
    return [dict(zip(CURVE_COLUMNS, row, strict=True)) for row in rows], bounded
