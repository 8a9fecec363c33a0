"""The settings that choose a method's input channels."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, field_validator

from tumorbench.errors import InputError, refuse
from tumorbench.methods.contract import Method
from tumorbench.priors.channels import Channel, Role, tissue_channels
from tumorbench.priors.tissues import Tissues
from tumorbench.settings import Settings, suggest

TISSUE_CONTEXT: dict[str, Literal["mask", "probability"]] = {
    "tissue-masks": "mask",
    "tissue-probabilities": "probability",
}


class Context(Settings):
    """Tissue maps by their name alone, or any image that each case has."""

    name: str
    file: str | None = None
    role: Role = "intensity"


class ImageMethod(Method):
    channels: tuple[str, ...] | None = Field(None, min_length=1)
    context: tuple[Context, ...] = ()
    tissues: str = "builtin"
    tissue_input: Literal["zscore", "raw"] = "zscore"
    tissue_bias: bool = True
    channel_roles: bool = True

    @field_validator("context", mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        entries = [] if value is None else value if isinstance(value, list | tuple) else [value]
        return [{"name": entry} if isinstance(entry, str) else entry for entry in entries]

    @field_validator("context")
    @classmethod
    def _context_has_a_source(cls, entries: tuple[Context, ...]) -> tuple[Context, ...]:
        for entry in entries:
            if entry.file is None and entry.name not in TISSUE_CONTEXT:
                raise ValueError(
                    f"'{entry.name}' is not built in and has no file. {suggest(entry.name, TISSUE_CONTEXT)}"
                )
        return entries

    @field_validator("tissues")
    @classmethod
    def _known_source(cls, source: str) -> str:
        if not Tissues(source=source).computed and "{index}" not in source:
            raise ValueError("use builtin, fsl, or a pattern such as /maps/{case}_pve_{index}.nii.gz.")
        return source

    def input_channels(self, available: Sequence[str]) -> tuple[Channel, ...]:
        channels = [Channel(name=name) for name in self.channels or available]
        tissues = Tissues(source=self.tissues, input=self.tissue_input, bias=self.tissue_bias)
        for entry in self.context:
            if entry.file is None:
                channels += tissue_channels(TISSUE_CONTEXT[entry.name], tissues)
            else:
                channels.append(Channel(name=entry.name, role=entry.role, file=entry.file))
        absent = [name for channel in channels for name in channel.scans if name not in available]
        refuse([f"needs the channel '{name}', which the data lacks. {suggest(name, available)}" for name in absent])
        names = [channel.name for channel in channels]
        if len({*names, *available}) < len(available) + sum(c.is_context for c in channels) or len(set(names)) < len(
            names
        ):
            raise InputError(f"a name is used twice among the channels {', '.join(names)}. Rename one.")
        if not self.channel_roles:
            channels = [channel.model_copy(update={"role": "intensity"}) for channel in channels]
        return tuple(channels)
