"""The study file, with the command line's overrides applied and everything validated."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from tumorbench.data.phantoms import Phantoms
from tumorbench.data.splits import SplitSettings
from tumorbench.errors import InputError, refuse
from tumorbench.methods.contract import Method
from tumorbench.methods.registry import DEFAULT_METHOD, method_type, parse_method
from tumorbench.reporting.spec import Comparison, Paper
from tumorbench.settings import Settings, find_yaml, parse_yaml, read_yaml, suggest

NAME = re.compile(r"\w[\w+-]*(?:[. ][\w+-]+)*")  # safe as a folder's name everywhere


class StudyFile(Settings):
    title: str = ""
    needs: str = "a folder of labelled scans"  # shown when no data is given
    phantoms: Phantoms | None = None  # the data when none is given
    seed: int = Field(0, ge=0)
    split: SplitSettings = SplitSettings()
    base: dict[str, Any] = {}
    scaled_down: dict[str, Any] = {}  # replaces settings of the base where a budget cannot pay for full size
    arms: dict[str, dict[str, Any]] = Field(min_length=1)
    compare: Comparison = Comparison()
    tissue_agreement: bool = False  # also make the tissue maps from the other T1 input, and compare
    paper: Paper | None = None

    @field_validator("arms", mode="before")
    @classmethod
    def _usable_names(cls, arms: Any) -> Any:
        if not isinstance(arms, dict):
            return arms
        for name in arms:
            if isinstance(name, bool) or not NAME.fullmatch(str(name)):
                raise ValueError(f"'{name}' cannot name a folder. Use letters, digits and _+- , in quotes if need be.")
        if len({str(name).casefold() for name in arms}) < len(arms):
            raise ValueError("two names differ only in letter case. Rename one.")
        return {str(name): settings or {} for name, settings in arms.items()}


@dataclass(frozen=True, eq=False)
class Study:
    name: str
    source: str
    file: StudyFile
    methods: Mapping[str, Method]  # in the file's order
    pinned: frozenset[str]  # the arm settings given with --set

    @property
    def against(self) -> str:
        return self.file.compare.against or next(iter(self.methods))

    def upstream_first(self) -> list[str]:
        try:
            return list(TopologicalSorter({arm: m.upstream for arm, m in self.methods.items()}).static_order())
        except CycleError as error:
            raise InputError(
                f"{self.source}: arms take each other as input ({' > '.join(error.args[1])}). Break the circle."
            ) from None


def load_study(name: str | Path, overrides: Sequence[str] = ()) -> Study:
    path = find_yaml("experiments", name)
    source = f"{path} (with --set)" if overrides else str(path)
    values = read_yaml(path)
    keys = [_override(values, text) for text in overrides]
    pinned = {key[1] for key in keys if key[0] == "base" and key[1:]} | {
        key[2] for key in keys if key[0] == "arms" and key[2:]
    }
    file = StudyFile.parse(values, source)

    base_type = method_type(file.base.get("method", DEFAULT_METHOD), f"{source}: base")
    problems = [
        f"{source}: {section}: unknown key '{key}'. {suggest(key, [*base_type.model_fields, *StudyFile.model_fields])}"
        for section, keys_given in (("base", file.base), ("scaled_down", file.scaled_down))
        for key in keys_given
        if key not in base_type.model_fields
    ]
    methods = {}
    for arm, own in file.arms.items():
        place = f"{source}: arm {arm}"
        try:
            # An arm of another method takes from the base only the settings that it has.
            known = method_type(own.get("method", file.base.get("method", DEFAULT_METHOD)), place).model_fields
            methods[arm] = parse_method({k: v for k, v in file.base.items() if k in known} | own, place)
        except InputError as error:
            problems += error.problems
    problems += [
        f"--set {key[1]}: every arm has its own value, so this changes nothing. Set arms.NAME.{key[1]}."
        for key in keys
        if key[0] == "base" and key[1:] and all(key[1] in own for own in file.arms.values())
    ]
    named = [file.compare.against, *(arm for method in methods.values() for arm in method.upstream)]
    problems += [
        f"{source}: there is no arm '{arm}'. {suggest(arm, file.arms)}" for arm in named if arm and arm not in file.arms
    ]
    refuse(problems)
    study = Study(path.stem, source, file, methods, frozenset(pinned))
    study.upstream_first()
    return study


def _override(values: dict[str, Any], text: str) -> list[str]:
    """Apply key.path=value. A key that is not a part of the study file is a setting of the base."""
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise InputError(f"--set {text}: expected key=value, such as split.folds=5.")
    key = name.strip().split(".")
    if len(key) == 1 and key[0] not in StudyFile.model_fields:
        key.insert(0, "base")
    parsed = parse_yaml(value, f"--set {name}") if not value.startswith("{case}") else value
    section = values
    adds_arm = len(key) == 2 and parsed is not None
    if key[0] == "arms" and key[1:] and not adds_arm and key[1] not in (arms := values.get("arms") or {}):
        raise InputError(f"--set {text}: there is no arm '{key[1]}'. {suggest(key[1], map(str, arms))}")
    for part in key[:-1]:
        inner = section.get(part) or {}
        if not isinstance(inner, dict):
            raise InputError(f"--set {text}: '{part}' has no keys. Set it as a whole.")
        section[part] = section = dict(inner)  # a copy, since YAML anchors share one mapping among arms
    section[key[-1]] = parsed
    if key[0] == "arms" and len(key) == 2 and parsed is None:
        del section[key[-1]]
    return key
