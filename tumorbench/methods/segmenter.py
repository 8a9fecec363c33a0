"""The settings that every segmenting network takes, and how they become a recipe."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, field_validator, model_validator

from tumorbench.data.labels import LabelScheme
from tumorbench.errors import InputError, refuse
from tumorbench.inference.tiling import Flips, Tiling
from tumorbench.methods.inputs import ImageMethod
from tumorbench.methods.prompted import Boxed, one_label
from tumorbench.methods.stepped import Optimised, SteppedMethod
from tumorbench.planning.architecture import Architecture
from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.planning.ladder import LADDER, Rung
from tumorbench.planning.planner import MASKED_BELOW, target_spacing
from tumorbench.planning.preprocessing import Preprocessing, Window, is_ct
from tumorbench.settings import suggest
from tumorbench.training.settings import Augmentation, LossName, Training

Millimetres = Annotated[float, Field(ge=0.01, le=50)]
Edge = Annotated[int, Field(ge=1, le=4096)]


class SizedMethod(ImageMethod, SteppedMethod):
    """A setting left at None comes from the data."""

    spacing: Millimetres | tuple[Millimetres, Millimetres, Millimetres] | None = None
    patch: Edge | tuple[Edge, ...] | None = None
    batch: int | None = Field(None, ge=1, le=4096)
    width: int = Field(32, ge=1, le=512)
    flips: Flips = 8
    train_cases: PositiveInt | None = None

    @property
    def training_size(self) -> int | None:
        return self.train_cases

    @property
    def asked_spacing(self) -> tuple[float, ...] | None:
        return None if self.spacing is None else tuple(np.broadcast_to(self.spacing, 3).tolist())


class Segmenter(SizedMethod, Optimised, Boxed):
    rungs: ClassVar[tuple[dict[str, Any], ...]] = ()  # its sizes at each rung of a budget but the top one
    antialias: bool = False
    scaling: Literal["zscore", "percentiles", "clipped"] = "zscore"
    loss: LossName = "dice+entropy"
    output_bias: float = 0
    foreground: float = Field(0.33, ge=0, le=1)
    jitter: float = Field(0, ge=0, lt=0.5)
    augment: Augmentation = True
    shading: float = Field(0, ge=0, le=1)
    drop_channels: tuple[tuple[str, ...], ...] = ()
    predict_with: tuple[str, ...] | None = Field(None, min_length=1)
    in_boxes: bool = False
    threshold: float | None = Field(None, gt=0, lt=1)
    start_from: str | None = None
    cases_from: str | None = None
    train_on: str | None = None

    @field_validator("drop_channels", mode="before")
    @classmethod
    def _lone_names(cls, groups: Any) -> Any:
        return [[each] if isinstance(each, str) else each for each in groups] if isinstance(groups, list) else groups

    @model_validator(mode="after")
    def _one_source_of_cases(self) -> Self:
        if self.cases_from and (self.train_on or self.train_cases):
            raise ValueError("cases_from chooses its training cases, so remove train_on and train_cases.")
        return self

    @property
    def sources(self) -> dict[str, str]:
        return {role: arm for role, arm in (("start", self.start_from), ("choice", self.cases_from)) if arm}

    @property
    def training_cohort(self) -> str | None:
        return self.train_on

    def budgeted(
        self, rung: Rung, fingerprint: Fingerprint, optimizer: str | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if not rung.sizes:
            return {}, {}
        return self.rungs[LADDER.index(rung)] | {"spacing": rung.spacing(fingerprint)}, {"antialias": True}

    def edges(self, default: Sequence[float], multiple: int) -> tuple[int, ...]:
        """The patch that was asked for, or else `default`, rounded up."""
        patch = default if self.patch is None else np.atleast_1d(self.patch).tolist()
        if len(patch) not in (1, len(default)):
            raise InputError(f"patch: {self.method} needs one number or {len(default)}. Correct it.")
        return tuple(math.ceil(edge / multiple) * multiple for edge in np.broadcast_to(patch, len(default)))

    def recipe_fields(
        self,
        fingerprint: Fingerprint,
        scheme: LabelScheme,
        architecture: Architecture,
        geometry: dict[str, Any],
        training: dict[str, Any],
        whole: Sequence[int] | None,
    ) -> dict[str, Any]:
        """`geometry` and `training` are what the kind of network decides of those. `whole` is a tile's divisor."""
        channels = self.input_channels(fingerprint.channels)
        scans = [channel.name for channel in channels if not channel.is_context]
        self._check_channels(scans, [name for channel in channels if channel.is_context for name in channel.scans])
        settings = Training.model_validate(
            self.optimisation()
            | self.model_dump(include={"loss", "output_bias", "foreground", "jitter", "augment", "shading"})
            | {"batch_dice": True, "deep_supervision": False}
            | {"dropped": [[scans.index(name) for name in group] for group in self.drop_channels]}
            | training
        )
        windows = {name: Window.of(found) for name, found in fingerprint.intensities.items() if is_ct(name)}
        scalings = {} if self.scaling == "zscore" else dict.fromkeys(scans, self.scaling)
        return {
            "method": self.method,
            "scheme": one_label(scheme) if self.in_boxes or self.threshold else scheme.learned(),
            "channels": channels,
            "prompting": self.prompting if self.in_boxes else None,
            "threshold": self.threshold,
            "preprocessing": Preprocessing(**geometry, antialias=self.antialias, windows=windows, scalings=scalings),
            "architecture": architecture,
            "training": settings,
            "tiling": Tiling(
                patch=settings.patch,
                flips=self.flips,
                whole_in_multiples_of=whole and tuple(whole),
                margin=settings.margin,
            ),
            "droppable": self.drop_channels,
            "withheld": tuple(name for name in scans if name not in (self.predict_with or scans)),
        }

    def _check_channels(self, scans: Sequence[str], behind_context: Sequence[str]) -> None:
        dropped = [name for group in self.drop_channels for name in group]
        named = {"drop_channels": dropped, "predict_with": self.predict_with or ()}
        unknown = [(key, name) for key, names in named.items() for name in names if name not in scans]
        refuse([f"{key}: it has no channel '{name}'. {suggest(name, scans)}" for key, name in unknown])
        if len(set(dropped)) < len(dropped) or not all(self.drop_channels) or len(self.drop_channels) == len(scans):
            raise InputError(
                "drop_channels: each group needs channels of its own, and some scan must be left. Correct it."
            )
        if used := [name for name in behind_context if name in dropped or name not in (self.predict_with or [name])]:
            raise InputError(
                f"its tissue maps are made from {used[0]}, so it cannot do without that. Keep the channel."
            )


def volume_geometry(fingerprint: Fingerprint, spacing: Sequence[float] | None) -> dict[str, Any]:
    """For a network that keeps our axes, at the planned spacing unless one is given."""
    spacing = spacing or target_spacing(fingerprint).tolist()
    return {"transpose": (0, 1, 2), "spacing": spacing, "masked": fingerprint.median_relative_size < MASKED_BELOW}
