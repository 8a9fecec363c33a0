"""What a study asks of its report. Arms are cited by their name in the study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from tumorbench.settings import Settings

OUTSIDE = "outside"  # as an item's cohort: one copy for each cohort given with --data NAME=DIR
OVERLAP = ("dice", "precision", "recall")

Names = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class Comparison(Settings):
    against: str | None = None  # the first arm unless named
    arms: tuple[str, ...] = ()  # if given, the only ones that are tested, ranked and pictured
    by: tuple[str, ...] = ()  # metadata to break the tables down by
    margins: dict[str, PositiveFloat] = {}  # by metric: the largest difference that does not matter


class Paper(Settings):
    title: str
    data: str  # the title of its dataset's description
    cases: int
    # The paper's own settings. The report lists whatever a run does otherwise.
    split: dict[str, Any] = {}
    base: dict[str, Any] = {}
    departures: tuple[str, ...] = ()  # those that no setting shows
    published: dict[str, dict[str, dict[str, str]]] = {}  # table, row, column: the figure as printed
    footnotes: dict[str, tuple[str, ...]] = {}  # by table


class Item(Settings):
    name: str = Field(pattern=r"^\w[\w+-]*$", max_length=100)  # of its files, and its key among the published figures
    title: str
    cohort: str = "test"
    needs: str = "a further dataset"  # what the report asks for while there is no outside cohort
    region: str | None = None  # by default each case's mean over the regions
    labels: dict[str, str] = {}  # by metric: the paper's word for it

    @property
    def arms(self) -> tuple[str, ...]:
        """All that it cites."""
        raise NotImplementedError

    @property
    def curved(self) -> tuple[str, ...]:
        """Those that need confidence curves."""
        return ()

    @property
    def by_lesion(self) -> tuple[str, ...]:
        """Those that need a score for each lesion."""
        return ()


class Listing(Item):
    of: Names

    @property
    def arms(self) -> tuple[str, ...]:
        return self.of


class Failure(Settings):
    boxes: str
    recall: float = Field(0.015, gt=0, le=1)  # under which a detection has failed


class Means(Item):
    """Mean and deviation. A row has one arm for each group of columns; null leaves a group empty."""

    kind: Literal["means"]
    rows: dict[str, Annotated[tuple[str | None, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]]
    groups: Names = ("",)
    metrics: Names = OVERLAP
    percent: bool = False
    failed: Failure | None = None  # gives two tables: without the failed detections, and with them

    @model_validator(mode="after")
    def _one_arm_for_each_group(self) -> Self:
        if wrong := [row for row, arms in self.rows.items() if len(arms) != len(self.groups)]:
            raise ValueError(f"row '{wrong[0]}' needs one arm, or null, for each of {len(self.groups)} groups.")
        return self

    @property
    def arms(self) -> tuple[str, ...]:
        cited = [*(arm for arms in self.rows.values() for arm in arms), self.failed and self.failed.boxes]
        return tuple(dict.fromkeys(arm for arm in cited if isinstance(arm, str)))


class Column(Settings):
    arm: str
    cohort: str | None = None  # by default the item's


class Spread(Item):
    """Mean, variance, minimum and maximum, with a column for each arm."""

    kind: Literal["spread"]
    columns: dict[str, Annotated[Column, BeforeValidator(lambda v: {"arm": v} if isinstance(v, str) else v)]]
    metrics: Names = OVERLAP  # or values that the arms report for each case

    @property
    def arms(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.arm for column in self.columns.values()))


class Tests(Listing):
    """Paired tests of one arm against each of the others."""

    kind: Literal["tests"]
    arm: str
    metrics: Names = ("dice",)

    @property
    def arms(self) -> tuple[str, ...]:
        return (self.arm, *self.of)

    @property
    def curved(self) -> tuple[str, ...]:
        return self.arms if {"roc_auc", "pr_auc"} & set(self.metrics) else ()


class Cases(Listing):
    """One metric, case by case or, as `repeatability`, each case's spread over the seeds along the sweep."""

    kind: Literal["cases", "repeatability"]
    metric: str = "dice"


class Curves(Listing):
    kind: Literal["roc", "precision-recall"]

    @property
    def curved(self) -> tuple[str, ...]:
        return self.of


class Lesions(Listing):
    """Dice against size, or the scores of the smallest and the largest lesion."""

    kind: Literal["lesion-sizes", "extreme-lesions"]

    @property
    def by_lesion(self) -> tuple[str, ...]:
        return self.of


class Correlations(Listing):
    """Between the scores of a detector's boxes and those of each arm."""

    kind: Literal["correlations"]
    boxes: str

    @property
    def arms(self) -> tuple[str, ...]:
        return (self.boxes, *self.of)


class Masking(Item):
    """Whether what a mask keeps of a segmentation is more often tumour than what it removes."""

    kind: Literal["masking"]
    rows: dict[str, tuple[str, str]]  # an arm without the mask, and with it

    @property
    def arms(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(arm for pair in self.rows.values() for arm in pair))


class Pictures(Listing):
    """The arms side by side on the best, median and worst case of the last, or on slices of its median case."""

    kind: Literal["pictures"]
    boxes: str | None = None  # an arm whose outline is drawn in every panel
    slices: int = Field(1, ge=1, le=8)

    @property
    def arms(self) -> tuple[str, ...]:
        return (*self.of, self.boxes) if self.boxes else self.of


class Classification(Listing):
    kind: Literal["classification"]


ReportItem = Annotated[
    Means | Spread | Tests | Cases | Curves | Lesions | Correlations | Masking | Pictures | Classification,
    Field(discriminator="kind"),
]
