"""Where an arm's boxes and clicks come from."""

from typing import Annotated, Any

from pydantic import Field

from tumorbench.settings import Settings

Count = Annotated[int, Field(ge=1, le=100)]
Share = Annotated[float, Field(ge=0, le=5)]


class Prompting(Settings):
    file: str | None = None  # without one, they are simulated from the reference
    padding: tuple[Share, Share] = (0.1, 0.5)  # of each side of a box, as a share of the lesion's extent
    clicks: tuple[Count, Count] | None = None  # the fewest and most of each kind; None for a method that takes none

    def identity(self) -> dict[str, Any]:
        """Everything but the path."""
        return {"file": True, "clicks": bool(self.clicks)} if self.file else self.plain()

    def summary(self) -> dict[str, str]:
        if self.file:
            return {"boxes": "from a file"} | ({"clicks": "from a file"} if self.clicks else {})
        low, high = (f"{100 * share:g}" for share in self.padding)
        clicks = {"clicks": " to ".join(map(str, dict.fromkeys(self.clicks))) + ", simulated"} if self.clicks else {}
        return {"boxes": f"simulated, padded by {low} to {high}%"} | clicks
