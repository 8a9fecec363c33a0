"""A dataset: cases found in place, and what is known to be wrong with them before any is read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tumorbench.data.case import Case
from tumorbench.data.description import Description
from tumorbench.data.labels import LabelScheme, Translation
from tumorbench.data.names import name_key
from tumorbench.engine.progress import say
from tumorbench.errors import InputError
from tumorbench.imaging.formats import named_as, stem

Fault = tuple[str, str]  # a case, and what is wrong with it


@dataclass(frozen=True, eq=False)
class Dataset:
    root: Path
    description: Description
    channels: tuple[str, ...]
    scheme: LabelScheme
    cases: tuple[Case, ...]
    faults: tuple[Fault, ...] = ()
    unreferenced: tuple[Fault, ...] = ()  # problems only for those who need the labels
    ignored: tuple[Path, ...] = ()  # images that belong to no case
    folds_file: Path | None = None  # that came with it
    held_out: tuple[str, ...] = ()  # labelled cases that it keeps for testing

    @property
    def labelled(self) -> list[Case]:
        return [case for case in self.cases if case.reference is not None]

    @property
    def problems(self) -> list[str]:
        return [text for _, text in self.faults]

    @property
    def missing_references(self) -> list[str]:
        return [text for _, text in self.unreferenced]

    @property
    def names(self) -> list[str]:
        """Those of broken cases too."""
        return list(dict.fromkeys([*(case.id for case in self.cases), *(name for name, _ in self.faults)]))

    def without(self, names: Collection[str]) -> "Dataset":
        keys = set(map(name_key, names))
        return replace(
            self,
            cases=tuple(case for case in self.cases if name_key(case.id) not in keys),
            faults=tuple(fault for fault in self.faults if name_key(fault[0]) not in keys),
            unreferenced=tuple(fault for fault in self.unreferenced if name_key(fault[0]) not in keys),
        )

    def in_labels_of(self, scheme: LabelScheme, to_learn: bool) -> "Dataset":
        translation = Translation.between(self.scheme, scheme, to_learn, self.root) if self.labelled else None
        return replace(self, scheme=scheme, cases=tuple(replace(case, translation=translation) for case in self.cases))

    def targeting(self, region: str) -> "Dataset":
        """With that region as its only label, 1. Where it has just one label, that is taken for the region."""
        regions = {"all": tuple(self.scheme.labels)} | {key.casefold(): own for key, own in self.scheme.regions.items()}
        inside = regions["all"] if len(self.scheme.labels) == 1 else regions.get(region.casefold(), ())
        if self.labelled and not inside:
            raise InputError(
                f"{self.root}: has no region {region}, the study's target. Its regions are "
                f"{', '.join(self.scheme.regions)}: name one with --set target=NAME, or `all` for every label."
            )
        translation = Translation(self.scheme, {value: int(value in inside) for value in self.scheme.labels})
        cases = tuple(replace(case, translation=translation) for case in self.cases)
        return replace(self, scheme=LabelScheme.of_labels({1: region}), cases=cases)


def combine(parts: Sequence[Dataset]) -> Dataset:
    """They have the same labels. Each case gets the metadata `dataset`, and a name that is taken gets a number."""
    if len(parts) == 1:
        return parts[0]
    cases: list[Case] = []
    faults, unreferenced, held_out, taken = list[Fault](), list[Fault](), list[str](), set[str]()
    sources = [part.root.stem for part in parts]
    for number, part in enumerate(parts, 1):
        source = part.root.stem + f" {number}" * (sources.count(part.root.stem) > 1)
        new = {name: name + f"@{number}" * (name_key(name) in taken) for name in part.names}
        taken.update(map(name_key, new))
        cases += [replace(case, id=new[case.id], metadata={**case.metadata, "dataset": source}) for case in part.cases]
        faults += [(new[name], text) for name, text in part.faults]
        unreferenced += [(new[name], text) for name, text in part.unreferenced]
        held_out += [new[name] for name in part.held_out]
        if part.folds_file:
            say(f"{part.folds_file}: not used, since the folds must span several datasets.")
    facts = {
        "title": " and ".join(dict.fromkeys(part.description.title for part in parts)),
        "synthetic": any(part.description.synthetic for part in parts),
    }
    return replace(
        parts[0],
        description=parts[0].description.model_copy(update=facts),
        cases=tuple(cases),
        faults=tuple(faults),
        unreferenced=tuple(unreferenced),
        ignored=tuple(path for part in parts for path in part.ignored),
        folds_file=None,
        held_out=tuple(held_out),
    )


def one_each(case: str, found: Mapping[str, Sequence[Path]]) -> tuple[dict[str, Path], dict[Path, Path], list[Fault]]:
    """The file for each channel, its twin where .nii lies beside .nii.gz, and the channels that have rival files."""
    chosen, twins, faults = {}, {}, []
    for name, paths in found.items():
        chosen[name], *others = sorted(paths, key=lambda path: path.suffix.lower() != ".gz")
        if len(others) == 1 and len({(named_as(path).parent, name_key(stem(path))) for path in paths}) == 1:
            twins[chosen[name]] = others[0]
        elif others:
            remedy = "Remove one, or choose with a description."
            faults.append((case, f"{' and '.join(map(str, paths))}: both are the {name} of case {case}. {remedy}"))
    return chosen, twins, faults


def lacks_reference(case: Case) -> Fault:
    return case.id, (
        f"{case.folder}: case {case.id} has no reference labels. Add the file, name the case under `exclude`, "
        "or give it in a cohort of its own with --data NAME=DIR."
    )
