"""The names of the files in a results folder."""

FORMAT = 1

RUN = "run.json"
PAGE = "report.html"
SCORES = "scores.csv"
COMPARISONS = "comparisons.csv"
CASE_PREDICTIONS = "case_predictions.csv"
METHODS = "methods.txt"
CASES = "stored/cases.csv"
CURVES = "stored/curves.csv"
CONFIDENCE = "stored/confidence.csv"  # arm, seed, cohort, case and evaluation.curves.CURVE_COLUMNS
LESIONS = "stored/lesions.csv"  # the same four, and evaluation.lesions.LESION_COLUMNS
AGREEMENT = "stored/tissue_agreement.csv"
SLICES = "stored/slices.npz"
SUMMARY = "stored/summary.txt"  # the main table, as a run prints it

# Names in CASE_PREDICTIONS.
FOLD_AGREEMENT = "fold agreement"
VOLUME = "{} volume mm3"  # of a region

TOP_LEVEL = (
    METHODS,
    "uncertainty",
    PAGE,
    SCORES,
    COMPARISONS,
    CASE_PREDICTIONS,
    "stored",
    "tables",
    "figures",
    "models",
    "predictions",
)
