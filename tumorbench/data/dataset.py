"""A dataset: cases found in place, and what is known to be wrong with them before any is read."""

from dataclasses import dataclass
from pathlib import Path

from tumorbench.data.case import Case
from tumorbench.data.description import Description
from tumorbench.data.labels import LabelScheme


@dataclass(frozen=True, eq=False)
class Dataset:
    root: Path
    description: Description
    channels: tuple[str, ...]
    scheme: LabelScheme
    cases: tuple[Case, ...]
    problems: tuple[str, ...] = ()
    missing_references: tuple[str, ...] = ()  # problems only for those who need the labels
    ignored: tuple[Path, ...] = ()  # images that belong to no case

    @property
    def labelled(self) -> list[Case]:
        return [case for case in self.cases if case.reference is not None]
