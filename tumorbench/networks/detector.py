"""A one-class detector in YOLO's manner: each cell of three grids gives a score and a box."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tumorbench.errors import InputError
from tumorbench.networks.blocks import Head, Network, Rise, Unit, Units, channels_last
from tumorbench.planning.architecture import Architecture

GRIDS = 3
CELLS_ACROSS = 4  # a grid's typical box
LEAST_SCORE, SAME_BOX = 0.02, 0.3  # what is a candidate, and the overlap from which two are one
KERNEL = (3, 3)


class BoxNetwork(Network):
    def candidates(self, tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Scores from 0 to 1 as (slice, cell), and boxes as (slice, cell, [top, left, bottom, right]) in pixels."""
        raise NotImplementedError

    def main_output(self, tiles: torch.Tensor) -> torch.Tensor:
        """Each box filled with its score, so that the tiler can average boxes like any other map."""
        scores, boxes = (each.float().cpu().numpy() for each in self.candidates(tiles))
        maps = np.zeros((len(tiles), *tiles.shape[-2:]), np.float32)
        for image, own_scores, own_boxes in zip(maps, scores, boxes, strict=True):
            for score, box in reversed(merged(own_scores, own_boxes)):
                top, left, bottom, right = np.rint(box).clip(0).astype(int)
                image[top:bottom, left:right] = score
        maps[~np.isfinite(scores).all(axis=1)] = np.nan
        return torch.from_numpy(np.stack([1 - maps, maps], axis=1)[:, :, None]).to(tiles.device)


def merged(scores: np.ndarray, boxes: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Non-maximum suppression, best first. A box is the weighted mean of those that it suppresses."""
    left, found = scores > LEAST_SCORE, []
    while left.any():
        best = int(np.where(left, scores, 0).argmax())
        shared, union, _ = (each.numpy() for each in areas(torch.from_numpy(boxes), torch.from_numpy(boxes[best])))
        group = left & (shared > SAME_BOX * union)
        group[best] = True
        found.append((float(scores[best]), np.average(boxes[group], axis=0, weights=scores[group] ** 2)))
        left &= ~group
    return found


def areas(first: torch.Tensor, second: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Of the overlap, the union, and the box around both."""

    def area(low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
        height, width = (high - low).clamp(min=0).unbind(-1)
        return height * width

    (low, high), (other_low, other_high) = first.split(2, -1), second.split(2, -1)
    shared = area(low.maximum(other_low), high.minimum(other_high))
    union = area(low, high) + area(other_low, other_high) - shared
    return shared, union, area(low.minimum(other_low), high.maximum(other_high))


def cells(outputs: Sequence[torch.Tensor], height: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For the grids of slices of this height: each cell's logit, its box, and its own (y, x, size)."""
    places = []
    for grid in outputs:
        y, x = torch.meshgrid(*(torch.arange(n, device=grid.device) + 0.5 for n in grid.shape[-2:]), indexing="ij")
        places.append(torch.stack([y, x, torch.ones_like(y)], -1).flatten(0, 1) * (height / grid.shape[-2]))
    place, values = torch.cat(places), torch.cat([grid.float().flatten(2) for grid in outputs], 2).transpose(1, 2)
    middle = place[:, :2] + values[..., 1:3] * place[:, 2:]
    half = values[..., 3:].clamp(max=4).exp() * place[:, 2:] * CELLS_ACROSS / 2
    return values[..., 0], torch.cat([middle - half, middle + half], -1), place


class _Backbone(nn.Module):
    def __init__(self, inputs: int, architecture: Architecture) -> None:
        super().__init__()
        features = architecture.features
        self.widths = features[-GRIDS:]
        self.falls = nn.ModuleList(Unit(above, width, KERNEL, 2) for above, width in pairwise((inputs, *features)))
        sizes = zip(architecture.encoder_convs, features, strict=True)
        self.stages = nn.ModuleList(Units(count - 1, width, width, KERNEL) for count, width in sizes)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        levels = [channels_last(images)]
        for fall, stage in zip(self.falls, self.stages, strict=True):
            maps = fall(levels[-1])
            levels.append(maps + stage(maps) if stage else maps)
        return levels[-GRIDS:]


class _TimmBackbone(nn.Module):
    def __init__(self, inputs: int, name: str, stages: int, pretrained: bool) -> None:
        import timm

        super().__init__()
        try:
            self.body: Any = timm.create_model(name, pretrained, features_only=True, in_chans=inputs)
        except Exception as error:
            raise InputError(f"backbone {name}: timm cannot load it ({error}). Check the name.") from error
        info: Any = self.body.feature_info
        reductions, channels = info.reduction(), info.channels()
        wanted = [2**stage for stage in range(stages - GRIDS + 1, stages + 1)]
        if not set(wanted) <= set(reductions):
            raise InputError(f"backbone {name}: has no maps at strides {wanted}. Name another, such as resnet18.")
        self.levels = [reductions.index(stride) for stride in wanted]
        self.widths = tuple(channels[level] for level in self.levels)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        levels = self.body((images.squeeze(2) - 0.45) / 0.225)  # as ImageNet's pictures were scaled
        return [levels[level].unsqueeze(2) for level in self.levels]


class Detector(BoxNetwork):
    def __init__(self, architecture: Architecture, inputs: int, backbone: str | None, pretrained: bool) -> None:
        super().__init__()
        stages, features = len(architecture.features), architecture.features[-GRIDS:]
        self.opaque = backbone is not None
        self.backbone = (
            _TimmBackbone(inputs, backbone, stages, pretrained) if backbone else _Backbone(inputs, architecture)
        )
        self.rises = nn.ModuleList(Rise(below, width, 2) for below, width in pairwise(features[::-1]))
        joined = [
            own + width * (level < GRIDS - 1)
            for level, (own, width) in enumerate(zip(self.backbone.widths, features, strict=True))
        ]
        self.necks = nn.ModuleList(
            Unit(before, width, KERNEL) for before, width in zip(joined[::-1], features[::-1], strict=True)
        )
        self.heads = nn.ModuleList(Head(width, 5) for width in features[::-1])

    def initialise(self, seed: Sequence[int], output_bias: Sequence[float]) -> None:
        super().initialise(seed, [-4.5, 0, 0, 0, 0])  # about one cell in a hundred holds a box

    def forward(self, images: torch.Tensor, scales: int | None = None) -> list[torch.Tensor]:
        levels = self.backbone(images)
        maps = [self.necks[0](levels.pop())]
        for rise, neck in zip(self.rises, self.necks[1:], strict=True):
            maps.append(neck(rise(maps[-1]), levels.pop()))
        return [head(each) for head, each in zip(self.heads, maps, strict=True)]

    def candidates(self, tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, boxes, _ = cells(self(tiles), tiles.shape[-2])
        return functional.sigmoid(logits), boxes
