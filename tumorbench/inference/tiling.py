"""Where tiles lie and how they are mirrored. Needs no torch, so a budget can count passes."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from tumorbench.settings import Settings

Flips = Literal[1, 2, 4, 8]
Pass = tuple[tuple[int, ...], tuple[int, ...]]  # the corner of a tile, and its flipped axes


class Tiling(Settings):
    patch: tuple[int, ...]  # three edges; the first is 1 for a 2D network
    flips: Flips = 8
    # With this, the tile is the whole image rounded up to these multiples, up to `LARGEST_EDGE`. It spares
    # the overlap, and suits only networks whose normalisation does not depend on what a tile holds.
    whole_in_multiples_of: tuple[int, ...] | None = None
    mirror_axes: tuple[int, ...] = (0, 1, 2)
    # With this, overlapping tiles take half of the flips each, and their neighbours the other half.
    share_flips: bool = False
    margin: int = 0  # that a network needs around a tile

    @property
    def is_nnunets(self) -> bool:
        return self.whole_in_multiples_of is None and not self.share_flips

    def tile(self, shape: Sequence[int]) -> tuple[int, ...]:
        if self.whole_in_multiples_of is None:
            return self.patch
        sides = zip(shape, self.whole_in_multiples_of, self.patch, strict=True)
        largest = LARGEST_SLICE if self.patch[0] == 1 else LARGEST_EDGE
        return tuple(1 if edge == 1 else math.ceil(min(size, largest) / step) * step for size, step, edge in sides)

    def _starts(self, shape: Sequence[int]) -> list[list[int]]:
        """Tiles overlap by half or more, and are spread evenly over the image once it is padded to a tile."""
        starts = []
        for size, edge in zip(shape, self.tile(shape), strict=True):
            spare = max(size - edge, 0)
            gaps = math.ceil(spare / max(edge / 2, 1))
            starts.append([round(spare / max(gaps, 1) * index) for index in range(gaps + 1)])
        return starts

    def mirrors(self) -> list[tuple[int, ...]]:
        """The axes of each flip, counted from the end. Two flips are left and right."""
        axes = [axis - 3 for axis in sorted(self.mirror_axes) if self.patch[axis] > 1]
        chosen = itertools.product((False, True), repeat=len(axes))
        return [tuple(itertools.compress(axes, flags)) for flags in chosen][: self.flips]

    def passes(self, shape: Sequence[int]) -> list[Pass]:
        starts, mirrors = self._starts(shape), self.mirrors()
        overlapping = any(len(along) > 1 and edge > 1 for along, edge in zip(starts, self.patch, strict=True))
        halved = self.share_flips and overlapping and len(mirrors) > 2
        return [
            (tuple(start for _, start in place), axes)
            for place in itertools.product(*map(enumerate, starts))
            for axes in mirrors
            if not halved or (len(axes) + sum(index for index, _ in place)) % 2 == 0
        ]

    def voxels_computed(self, shape: Sequence[int]) -> int:
        """A margin costs little, since only a coarse pathway reads all of it."""
        return len(self.passes(shape)) * math.prod(edge + self.margin // 2 for edge in self.tile(shape))


LARGEST_EDGE, LARGEST_SLICE = 192, 1024
