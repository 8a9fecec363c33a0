"""A study: its arms at each point of its sweep, with everything validated that needs no data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from tumorbench.data.case import Case
from tumorbench.data.splits import SplitSettings
from tumorbench.errors import InputError, refuse
from tumorbench.methods.contract import Method
from tumorbench.methods.registry import DEFAULT_METHOD, METHODS, method_type, parse_method
from tumorbench.own_code import look_in
from tumorbench.settings import find_yaml, read_yaml, suggest
from tumorbench.studies.study_file import StudyFile, locate_files, override
from tumorbench.studies.sweep import Point, points, read_sweep

MAX_NAME = 200  # bytes, so that it fits a folder's name


@dataclass(frozen=True, eq=False)
class Arm:
    """One of the file's arms, at one point of the sweep."""

    of: str
    point: Point
    method: Method
    split: SplitSettings

    @cached_property
    def name(self) -> str:
        return self.of + self.point.suffix

    @property
    def upstream(self) -> list[str]:
        return [name + self.point.suffix for name in self.method.upstream]

    @property
    def sources(self) -> dict[str, str]:
        return {role: name + self.point.suffix for role, name in self.method.sources.items()}

    @cached_property
    def asked(self) -> dict[str, Any]:
        """What the study says of it, which a later version's defaults do not change."""
        return self.method.model_dump(mode="json", exclude_unset=True)


@dataclass(frozen=True, eq=False)
class Study:
    name: str
    source: str  # for messages
    path: str  # of a user's file; empty for a shipped one
    file: StudyFile
    arms: Mapping[str, Arm]  # point by point, in the file's order
    seeds: Sequence[int]
    pinned: frozenset[str]  # the arm settings that are swept, or given with --set; for one arm, ARM.KEY
    written: Mapping[str, Any]  # the base and arms as they were before any --set

    @cached_property
    def methods(self) -> dict[str, Method]:
        return {name: arm.method for name, arm in self.arms.items()}

    def judges(self, case: Case) -> bool:
        """Whether some arm can learn from this case, or be right or wrong about it."""
        return case.reference is not None or any(column in case.metadata for column in self.questions)

    @cached_property
    def questions(self) -> set[str]:
        """The metadata that arms predict."""
        return {method.predicts for method in self.methods.values() if method.predicts}

    def as_written(self, name: str, changes: Mapping[str, Any]) -> Method | None:
        """An arm as its file has it, with these changes to the base."""
        own = (self.written.get("arms") or {}).get(self.arms[name].of, False)
        return None if own is False else _method({**self.written.get("base", {}), **changes}, own or {}, self.source)

    def reference(self, name: str) -> str:
        """What an arm is tested against: its neighbour at the same point or, if it has none, itself at the first."""
        if len(self.file.arms) == 1:
            return next(iter(self.arms))
        return (self.file.compare.against or next(iter(self.file.arms))) + self.arms[name].point.suffix

    def behind(self, name: str) -> list[str]:
        """An arm, and all whose predictions reach it."""
        return list(dict.fromkeys([name, *(each for arm in self.arms[name].upstream for each in self.behind(arm))]))

    def upstream_first(self) -> list[str]:
        try:
            return list(
                TopologicalSorter(
                    {name: [*arm.upstream, *arm.sources.values()] for name, arm in self.arms.items()}
                ).static_order()
            )
        except CycleError as error:
            raise InputError(
                f"{self.source}: arms take each other as input ({' > '.join(error.args[1])}). Break the circle."
            ) from None

    def plain(self) -> dict[str, Any]:
        """The arguments of `build_study`."""
        names = {"name": self.name, "source": self.source, "path": self.path}
        return names | {"values": self.file.plain(), "pinned": sorted(self.pinned), "written": dict(self.written)}


def load_study(name: str | Path, overrides: Sequence[str] = ()) -> Study:
    path = find_yaml("experiments", name)
    own = Path(name).is_file()
    look_in(*[path.parent] * own, Path.cwd())
    values = read_yaml(path)
    written: dict[str, Any] = {key: values[key] for key in ("base", "arms") if values.get("paper") and key in values}
    keys = [override(values, text) for text in overrides]
    locate_files(values, path.parent)
    source = f"{path} (with --set)" if overrides else str(path)
    study = build_study(path.stem, source, str(path.resolve()) * own, values, list(_arm_settings(keys)), written)
    swept = [axis.key for axis in read_sweep(study.file, source)[0]] + [["seed"]] * ("seed" in study.file.sweep)
    refuse(
        [
            f"--set {'.'.join(key)}: the sweep replaces this. Set sweep.KEY=[VALUE] instead."
            for key in keys
            if key in swept
        ]
        + [f"--set {problem}" for problem in _without_effect(keys, study.file)]
    )
    return study


def build_study(
    name: str, source: str, path: str, values: Mapping[str, Any], pinned: Sequence[str], written: Mapping[str, Any]
) -> Study:
    file = StudyFile.parse(values, source)
    axes, seeds = read_sweep(file, source)
    keys = [axis.key for axis in axes]
    problems = [f"{source}: sweep.{problem}" for problem in _without_effect(keys, file)]
    arms: dict[str, Arm] = {}
    for point in points(file, axes, source):
        problems += _unknown_keys(point, file, source)
        for of, own in point.sections["arms"].items():
            try:
                method = _method(point.sections["base"], own, f"{source}: arm {of}")
                arm = Arm(of, point, method, _split(point, of, source))
                arms[arm.name] = arm
            except InputError as error:
                problems += error.problems
    named = [
        file.compare.against,
        *(n for a in arms.values() for n in (*a.method.upstream, *a.method.sources.values())),
    ]
    problems += [
        f"{source}: there is no arm '{arm}'. {suggest(arm, file.arms)}" for arm in named if arm and arm not in file.arms
    ]
    problems += [f"{source}: arm {arm.of}: {problem}" for arm in arms.values() for problem in _mismatches(arm, arms)]
    if len(longest := max(arms, key=len, default="").encode()) > MAX_NAME:
        problems.append(f"{source}: {longest.decode()} is too long to name a folder. Shorten the names in it.")
    refuse(problems)
    study = Study(name, source, path, file, arms, seeds, frozenset([*pinned, *_arm_settings(keys)]), written)
    study.upstream_first()
    return study


def _method(base: Mapping[str, Any], own: Mapping[str, Any], source: str) -> Method:
    """An arm takes from the base only the settings that its method has."""
    known = method_type(own.get("method", base.get("method", DEFAULT_METHOD)), source).model_fields
    return parse_method(
        {key: value for key, value in base.items() if key in known}
        | {key: value for key, value in own.items() if key != "split"},
        source,
    )


def _split(point: Point, of: str, source: str) -> SplitSettings:
    """The study's, with the arm's own changes."""
    if not isinstance(own := point.sections["arms"][of].get("split") or {}, dict):
        raise InputError(f"{source}: arm {of}: split: expected keys, as in {{folds: 3}}. Correct it.")
    return SplitSettings.parse(point.sections["split"] | own, f"{source}: {f'arm {of}: ' * bool(own)}split")


def _mismatches(arm: Arm, arms: Mapping[str, Arm]) -> Iterator[str]:
    """With another split, an arm's folds would have seen the cases that this one's are scored on."""
    for other in (arms[name] for name in (*arm.upstream, *arm.sources.values()) if name in arms):
        if other.name not in arm.upstream and other.method.training_cohort:
            continue
        if other.split != arm.split:
            yield f"it takes {other.of}, which has another split. Give both the same."
        elif arm.method.training_cohort and other.name not in arm.upstream:
            yield f"it is trained once, and {other.of} in folds. Give that a train_on too."


def _unknown_keys(point: Point, file: StudyFile, source: str) -> list[str]:
    base = point.sections["base"]
    names = {str(each.get("method", DEFAULT_METHOD)) for each in (base, file.base, *point.sections["arms"].values())}
    known = [key for name in names & set(METHODS) for key in METHODS[name].model_fields]
    return [
        f"{source}: {'sweep' if section == 'base' and key not in file.base else section}: unknown key '{key}'. "
        + suggest(key, [*known, *StudyFile.model_fields])
        for section, keys in (("base", base), ("scaled_down", file.scaled_down))
        for key in keys
        if known and key not in known
    ]


def _arm_settings(keys: Sequence[Sequence[str]]) -> Iterator[str]:
    """An arm's own are ARM.KEY."""
    return (
        ".".join(key[1 : 2 + (key[0] == "arms")])
        for key in keys
        if key[1 + (key[0] == "arms") :] and key[0] in ("base", "arms")
    )


def _without_effect(keys: Sequence[Sequence[str]], file: StudyFile) -> list[str]:
    return [
        f"{key[1]}: every arm has its own value, so this changes nothing. Name arms.NAME.{key[1]}."
        for key in keys
        if key[0] == "base" and key[1:] and all(key[1] in own for own in file.arms.values())
    ]
