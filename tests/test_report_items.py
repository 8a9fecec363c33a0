import json
import shutil
import subprocess

import numpy as np
import pytest
from made_up_results import make_results, reference
from pydantic import TypeAdapter, ValidationError
from scipy import stats
from sklearn.metrics import roc_auc_score

from tumorbench.data.tables import read_table
from tumorbench.reporting.items import report_items
from tumorbench.reporting.prose import methods_paragraph
from tumorbench.reporting.report import write_report
from tumorbench.reporting.spec import OUTSIDE, ReportItem
from tumorbench.reporting.stored import read_results
from tumorbench.reporting.table import Table
from tumorbench.settings import read_yaml, shipped

ITEMS = TypeAdapter(tuple[ReportItem, ...])
GRADES = {"classifies": {"column": "grade", "positive": "HGG"}}
ARMS = {
    "net": {"curved": True},
    "boxes": {"boxes": True, "misses": ["pons-1"]},
    "masked": {"inside": "net", "curved": True, "misses": ["pons-1"]},
    "told": {"from_reference": True},
    "told-twice": {"from_reference": True, "optimistic": True, "cohorts": ["cv"]},
    "grader": GRADES | {"misses": ["test-1"]},
}
PAIR = ["net", "masked"]
REPORT = {
    "main": {"kind": "means", "groups": ["a", "b"], "rows": {"U": PAIR, "T": ["told", "gone"], "G": ["gone", None]}},
    "far": {"kind": "means", "cohort": OUTSIDE, "rows": {"U": "masked"}, "failed": {"boxes": "boxes"}},
    "spread": {"kind": "spread", "columns": {"A": "told", "B": {"arm": "told-twice", "cohort": "cv"}, "C": "gone"}},
    "values": {"kind": "spread", "metrics": "held-out dice", "columns": {"A": "net"}},
    "tests": {"kind": "tests", "arm": "masked", "of": ["net", "told", "gone"], "metrics": ["dice", "roc_auc"]},
    "links": {"kind": "correlations", "boxes": "boxes", "of": ["net", "gone"]},
    "masking": {"kind": "masking", "cohort": OUTSIDE, "rows": {"U": PAIR, "Wrong": PAIR[::-1], "G": ["net", "gone"]}},
    "roc": {"kind": "roc", "of": ["gone", *PAIR]},
    "pr": {"kind": "precision-recall", "of": PAIR},
    "by-case": {"kind": "cases", "of": ["told", "gone"]},
    "again": {"kind": "repeatability", "of": ["net", "gone"]},
    "sizes": {"kind": "lesion-sizes", "of": ["net", "gone"]},
    "ends": {"kind": "extreme-lesions", "of": [*PAIR, "gone"]},
    "side": {"kind": "pictures", "of": [*PAIR, "gone"], "boxes": "boxes", "slices": 2},
    "grading": {"kind": "classification", "of": ["grader", "net", "gone"]},
    "settings": {"kind": "means", "cohort": "nowhere", "rows": {"U": "net"}},
}
PAPER = {"title": "A paper", "data": "its own", "cases": 9, "published": {"far": {"U": {"Dice": "0.62"}}}}


def listed(items):
    return [{"name": name, "title": name.title(), **item} for name, item in items.items()]


def write(folder, *arguments, **options):
    made = make_results(folder, *arguments, **options)
    write_report(folder)
    return made


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    config = {"report": listed(REPORT), "paper": PAPER, "compare": {"arms": ["masked", "told", "told-twice"]}}
    sweep = {"seeds": (0, 1), "points": [{"clicks": "3"}, {"clicks": "8"}]}
    cohorts = {"test": 7, "cv": 3, "pons": 4}
    return write(tmp_path_factory.mktemp("items"), config, ARMS, cohorts, outside=["pons"], **sweep)


def table(out, name):
    return read_table(out / "tables" / f"{name}.csv").pipe(lambda rows: rows.set_index(rows.columns[0]))


def dice(made, arm, cases):
    """By seed and case, from the masks."""
    masks = [[(made.masks[f"{arm}@clicks=3", seed, case], reference(case)) for case in cases] for seed in (0, 1)]
    return np.array([[2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in row] for row in masks])


TEST, PONS = [f"test-{n}" for n in range(7)], [f"pons-{n}" for n in range(4)]


def test_means_and_spreads_follow_from_the_masks_at_the_first_point(made):
    own, main = dice(made, "masked", TEST).mean(axis=0), table(made.out, "main")
    assert list(main.index) == ["U", "T†"]
    assert list(main.loc["U", ["n", "Dice, b"]]) == ["7", f"{own.mean():.3f} ± {own.std(ddof=1):.3f}"]
    assert main.loc["T†", "Dice, b"] == "-"
    own, spread = dice(made, "told-twice", ["cv-0", "cv-1", "cv-2"]).mean(axis=0), table(made.out, "spread")
    expected = [f"{each:.3f}" for each in (own.mean(), own.var(ddof=1), own.min(), own.max())]
    assert list(spread["B†‡"][:6]) == ["training cases", "3", *expected]
    assert table(made.out, "values").loc["held-out dice, mean", "A"] == f"{dice(made, 'net', TEST).mean():.3f}"
    assert (made.out / "stored/summary.txt").read_text().startswith("Main, test set")


def test_failed_detections_are_left_out_and_counted(made):
    own, without, counted = dice(made, "masked", PONS), table(made.out, "far-pons"), table(made.out, "far-counted-pons")
    assert (without.loc["U", "n"], without.loc["U", "Dice"][:5]) == ("3", f"{own[:, [0, 2, 3]].mean():.3f}")
    assert (counted.loc["U", "n"], counted.loc["U", "Dice"][:5]) == ("4", f"{own.mean():.3f}")
    assert (without.loc["U", "Dice (published)"], "Dice (published)" in counted) == ("0.62", False)


def test_the_masking_check_equals_a_count_of_voxels(made):
    inside, outside = [], []
    for seed, case in ((seed, case) for seed in (0, 1) for case in PONS):
        whole, kept = (made.masks[f"{arm}@clicks=3", seed, case] for arm in PAIR)
        inside += list(reference(case)[kept])
        outside += list(reference(case)[whole & ~kept])
    found = table(made.out, "masking-pons")
    assert list(found.loc["U"]) == ["4", f"{np.mean(inside):.3f}", f"{np.mean(outside):.3f}", "3 of 3"]
    assert found.loc["Wrong", "Holds in"] == "net is no part of masked"


def test_tests_correlations_and_repeatability_equal_scipys(made):
    net, masked = (dice(made, arm, TEST) for arm in PAIR)
    p = stats.wilcoxon((masked - net).mean(axis=0), method="asymptotic").pvalue
    tests = table(made.out, "tests")
    assert list(tests.index) == ["Dice: masked - net", "Dice: masked - told†", "ROC AUC: masked - net"]
    assert list(tests.iloc[0][["n", "Difference", "p"]]) == ["7", f"{100 * (masked - net).mean():+.2f}", f"{p:.3f}"]
    precision = [reference(case)[made.masks["boxes@clicks=3", 0, case]].mean() for case in TEST]
    r = stats.pearsonr(precision, net.mean(axis=0)).statistic
    assert table(made.out, "links").loc["net", "Box precision and Dice"] == f"{r:.2f}"
    again = table(made.out, "again").set_index("clicks")
    assert list(again.index) == ["3", "8"]
    assert again.loc["3", "Mean SD"] == f"{net.std(axis=0, ddof=1).mean():.3f}"


def test_lesions_are_the_same_for_every_arm(made):
    ends, sizes = table(made.out, "ends"), table(made.out, "sizes")
    assert list(ends["Volume (mL)"].astype(float).rank(method="dense")) == [1, 1, 2, 2]
    assert ends.loc["Largest lesion, net", "Case"] == max(TEST, key=lambda case: reference(case)[:, :28].sum())
    assert sizes.loc["net", "n"] == "14"


def test_a_case_without_tumour_counts_against_the_grader(made):
    values = read_table(made.out / "case_predictions.csv", numbers=["value"])
    rows = values.query("arm == 'grader@clicks=3' and cohort == 'test'")
    truth, chance = rows["case"].str[-1].astype(int) % 3 > 0, rows["value"].where(rows["name"] == "probability", -1)
    found = table(made.out, "grading")
    assert (list(found.index), list(found.iloc[0, :2])) == (["grader"], ["7", "1"])
    assert found.loc["grader", "AUC"].split()[0] == f"{100 * roc_auc_score(truth, chance):.2f}"
    assert found.loc["grader", "Accuracy"].split()[0] == f"{100 * ((chance >= 0.5) == truth).mean():.2f}"
    text = (made.out / "tables/grading.md").read_text()
    assert "With 3 LGG and 4 HGG patients, these figures prove nothing" in text
    assert "research use only" in text
    assert table(made.out, "classification-pons").loc["grader", "n"] == "4"


def test_every_table_marks_an_arm_that_saw_the_reference(made):
    showing = 0
    for path in (made.out / "tables").glob("*.md"):
        lines = [line for line in path.read_text().splitlines() if line.startswith("|")]
        for cell in (cell for line in lines for cell in line.split("|") if "told" in cell):
            showing += 1
            assert ("†‡" if "twice" in cell else "†") in cell, path.name
            assert "† Helped by" in path.read_text()
    assert showing > 50
    assert "<th>told@clicks=3†</th>" in (made.out / "report.html").read_text()


def test_only_the_compared_arms_are_tested_and_ranked(made):
    assert {arm.split("@")[0] for arm in read_table(made.out / "comparisons.csv")["arm"]} == {
        "masked",
        "told",
        "told-twice",
    }
    assert {arm.split("@")[0] for arm in table(made.out, "ranking-test").index} == {"net", "masked", "told"}
    means = table(made.out, "mean-dice-test")
    assert ("boxes@clicks=8§" in means.index, list(means.columns)) == (True, ["n", "WT"])


def test_every_figure_is_drawn_and_no_file_is_overwritten(made):
    names = {"roc", "pr", "by-case", "again", "sizes", "side", "grading-curves", "grading-confusion"}
    assert names <= {path.stem for path in (made.out / "figures").glob("*.pdf")}
    assert "This run has no nowhere cohort." in (made.out / "tables/settings.md").read_text()
    assert "all arms share" in (made.out / "tables/settings.2.md").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_marked_tables_compile(made, tmp_path):
    body = "".join((made.out / f"tables/{name}.tex").read_text() for name in ("spread", "mean-dice-cv", "settings"))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert "U+" not in body


def test_without_its_arms_or_cohorts_each_item_says_what_it_needs(tmp_path):
    write(tmp_path, {"report": listed(REPORT), "paper": PAPER}, {"other": {}}, {"test": 2})
    assert {path.stem for path in (tmp_path / "tables").glob("*.md")} > set(REPORT)
    assert "--data NAME=DIR" in (tmp_path / "tables/far.md").read_text()
    assert table(tmp_path, "far").to_dict() == {"Dice (published)": {"U": "0.62"}}
    assert "no results of gone, net, masked" in (tmp_path / "tables/roc.md").read_text()
    assert (tmp_path / "stored/summary.txt").read_text().startswith("Mean Dice")


def test_a_study_may_classify_and_score_nothing(tmp_path):
    write(tmp_path, {}, {"grader": GRADES}, {"test": 33})
    summary = (tmp_path / "stored/summary.txt").read_text()
    assert (summary.startswith("Classification, test set"), "prove nothing" in summary) == (True, False)


def test_the_methods_paragraph_follows_the_split(tmp_path):
    names, cohorts = ["cv-0", "cv-1", "cv-2"], {"cv": 3, "LGG": 2, "pretraining": 5}
    one = {"test": [], "folds": [{"training": names[:2], "validation": names[2:]}]}
    arms = {"net": {"cohorts": ["cv", "LGG"], "from_reference": True, "train_on": "pretraining"}}
    make_results(tmp_path, {"cohorts": {"LGG": {"grade": "LGG"}, "pretraining": 0.4}}, arms, cohorts, splits=one)
    text = methods_paragraph(results := read_results(tmp_path))
    facts = ["5 labelled cases", "set aside 2 cases by their grade", "2 training and 1 validation cases"]
    facts += ["5 cases served for pre-training only", "Arm net was made up.", "reference labels: net."]
    assert [fact for fact in facts if fact not in text] == []
    assert (results.cohorts, results.title("cv")) == (["LGG", "cv"], "validation set")
    run = json.loads((tmp_path / "run.json").read_text())
    run["splits"]["folds"] = [{"training": [], "validation": [name]} for name in names]
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert "3 folds that each leave one patient out" in methods_paragraph(read_results(tmp_path))


def test_items_tell_what_they_need_and_refuse_a_short_row():
    items = {item.name: item for item in ITEMS.validate_python(listed(REPORT))}
    assert (items["far"].arms, items["far"].curved) == (("masked", "boxes"), ())
    assert (items["tests"].curved[0], items["ends"].by_lesion[0]) == ("masked", "net")
    with pytest.raises(ValidationError, match="row 'U' needs one arm"):
        ITEMS.validate_python(listed({"a": {"kind": "means", "groups": ["a", "b"], "rows": {"U": "net"}}}))


@pytest.mark.parametrize("name", [name for name, path in shipped("experiments").items() if "report" in read_yaml(path)])
def test_each_published_figure_of_a_shipped_study_stands_beside_one_of_ours(name, tmp_path):
    values = read_yaml(shipped("experiments")[name])
    items = ITEMS.validate_python(values["report"])
    arms = {arm: {} for item in items for arm in item.arms} | {arm: {"curved": True} for i in items for arm in i.curved}
    arms |= {arm: GRADES for item in items if item.kind == "classification" for arm in item.of}
    cohorts = dict.fromkeys(["cv", *(item.cohort for item in items)], 3)
    make_results(tmp_path, {"report": values["report"]}, arms, cohorts, outside=[OUTSIDE])
    made = report_items(read_results(tmp_path), {})
    tables = {each.name: each for each in made if isinstance(each, Table)}
    for key, published in values["paper"]["published"].items():
        ours = tables.get(key) or tables[f"{key}-outside"]
        assert set(published) <= {row[0] for row in ours.rows}, key
        assert {column for row in published.values() for column in row} <= set(ours.columns), key
