"""Fitting a study into a given wall time."""

import re
import time
from bisect import bisect_right
from dataclasses import dataclass
from typing import get_args

from tumorbench.engine.progress import duration
from tumorbench.errors import InputError
from tumorbench.inference.tiling import Flips
from tumorbench.methods.unet import UNet
from tumorbench.planning.ladder import LADDER, Rung
from tumorbench.studies.costs import Cost, Estimator
from tumorbench.studies.recipes import Choices, resolve_recipes
from tumorbench.studies.study import Study

AIM = 0.97  # of the budget, since the speed of a machine wanders
MAX_PREDICTION_SHARE = 0.1  # flips are given up before prediction takes more of the time

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*(d|h|m(?:in)?|s)\s*"


def parse_budget(text: str) -> float:
    spelled = text.strip().lower()
    seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, spelled))
    if not (re.fullmatch(f"(?:{_PART})+", spelled) and seconds):
        raise InputError(f"--budget {text}: not a length of time. Write it like 90s, 30m, 1h30m or 2d.")
    return seconds


def scalable_arms(study: Study) -> dict[str, UNet]:
    return {arm: method for arm, method in study.methods.items() if isinstance(method, UNet)}


@dataclass
class BudgetPlanner:
    """Climbs the ladder while each network still gets enough steps. All arms get the same."""

    estimator: Estimator
    budget: float
    began: float  # by time.monotonic

    def __post_init__(self) -> None:
        study = self.estimator.study
        self.arms = scalable_arms(study)
        values = [method.model_dump() for method in self.arms.values()]
        differing = {key for key in UNet.model_fields if any(each[key] != values[0][key] for each in values)}
        self.fixed = study.pinned | differing

    def choose(self) -> Choices:
        if not self.arms:
            return {}
        best = LADDER[0]
        for rung in LADDER[1:]:
            # A rung is no faster than the one below, so most are ruled out without being timed.
            if any(self._affordable(tried)[1] < self._wanted(rung) for tried in (best, rung)):
                break
            best = rung
        flips, steps = self._affordable(best)
        if steps < self._wanted(best):
            least = self._cost(best, flips, self._wanted(best)).total + time.monotonic() - self.began
            remedy = (
                "Raise it, or drop the --set that fixes a size." if self.fixed & {"steps", "patch"} else "Raise it."
            )
            raise InputError(
                f"--budget: this study needs {duration(least / AIM + 1)} or more on this machine. {remedy}"
            )
        return self._choices(best, flips, steps)

    @property
    def _most_steps(self) -> int:
        return max(method.steps for method in self.arms.values())

    def _wanted(self, rung: Rung) -> int:
        return self._most_steps if "steps" in self.fixed else min(rung.min_steps, self._most_steps)

    def _choices(self, rung: Rung, flips: int, steps: int) -> Choices:
        choices = {}
        for arm, method in self.arms.items():
            sizes = rung.size_settings(self.estimator.data.fingerprint, method.dimensions)
            asked = {k: v for k, v in self.estimator.study.file.scaled_down.items() if sizes and k not in self.fixed}
            method = UNet.parse(method.model_dump(exclude_unset=True) | asked, "scaled_down")
            named = "optimizer" in method.model_fields_set | self.fixed
            filled = rung.open_settings(method.optimizer if named else None)
            settings = {key: value for key, value in filled.items() if key not in method.model_fields_set}
            if "norm" in method.model_fields_set | self.fixed and method.norm != "batch":
                settings.pop("tiles", None)  # instance norm must see tiles of the size that it was trained on
            settings |= sizes | asked | {"flips": min(flips, method.flips), "steps": steps}
            choices[arm] = {key: value for key, value in settings.items() if key not in self.fixed}
        return choices

    def _cost(self, rung: Rung, flips: int, steps: int) -> Cost:
        choices = self._choices(rung, flips, steps)
        return self.estimator.cost(resolve_recipes(self.estimator.study, self.estimator.data, choices))

    def _affordable(self, rung: Rung) -> tuple[int, int]:
        """The flips and steps that the time left pays for."""
        cheap = [f for f in get_args(Flips) if self._cost(rung, f, 1).prediction <= MAX_PREDICTION_SHARE * self.budget]
        flips = max(cheap, default=1)
        left = AIM * self.budget - (time.monotonic() - self.began)
        if "steps" in self.fixed:
            return flips, self._most_steps if self._cost(rung, flips, 1).total <= left else 0
        candidates = range(1, self._most_steps + 1)
        return flips, bisect_right(candidates, left, key=lambda steps: self._cost(rung, flips, steps).total)
