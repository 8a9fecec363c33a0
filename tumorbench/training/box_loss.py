"""A detector's loss. Its target is the smallest box around the tumour in each slice."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from tumorbench.networks.detector import CELLS_ACROSS, areas, cells

REACH = 1.5  # a cell answers for a box whose middle is within so many cells
SIZE_RANGE = 2.5  # and whose size is within this factor of its grid's typical one
BOX_WEIGHT = 2


def true_boxes(classes: torch.Tensor) -> torch.Tensor:
    """(top, left, bottom, right) for each of (slice, 1, y, x); all 0 without a tumour."""
    tumour = classes[:, 0] > 0
    lines = [tumour.any(dim=2).int(), tumour.any(dim=1).int()]
    lows, highs = [line.argmax(1) for line in lines], [line.shape[1] - line.flip(1).argmax(1) for line in lines]
    return torch.stack([*lows, *highs], 1).float() * lines[0].amax(1, keepdim=True)


def detection_loss(outputs: Sequence[torch.Tensor], classes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Cross-entropy of every cell's score, and generalised IoU of the boxes of those that answer for one."""
    truth, (logits, boxes, places) = true_boxes(classes), cells(outputs, classes.shape[-2])
    (low, high), cell = truth[:, None].split(2, -1), places[:, 2]
    size = (high - low).amax(-1)
    ratio = size.clamp(CELLS_ACROSS * cell.min(), CELLS_ACROSS * cell.max()) / (CELLS_ACROSS * cell)
    near = ((low + high) / 2 - places[:, :2]).norm(dim=-1) < (REACH * cell).minimum((size / 2).maximum(0.75 * cell))
    chosen = (near & (size > 0) & (ratio < SIZE_RANGE) & (ratio > 1 / SIZE_RANGE)).float()
    shared, union, hull = areas(boxes, truth[:, None])
    misfit = 1 - shared / union.clamp(min=1e-6) + (hull - union) / hull.clamp(min=1e-6)
    entropy = functional.binary_cross_entropy_with_logits(logits, chosen, reduction="sum")
    loss = (entropy + BOX_WEIGHT * (misfit * chosen).sum()) / chosen.sum().clamp(min=len(classes))
    return loss, _counts(logits.detach(), boxes.detach(), truth)


def yolov5_loss(
    network: Any, outputs: Sequence[torch.Tensor], classes: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    truth = true_boxes(classes)
    loss, boxes = network.loss(outputs, truth, classes.shape[-2:])
    return loss, _counts(outputs[1].detach()[:, 0], boxes, truth)


def _counts(logits: torch.Tensor, boxes: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The areas behind the Dice between each slice's best box and its true one."""
    logit, best = logits.max(dim=1)
    found = boxes.take_along_dim(best[:, None, None], 1)[:, 0] * (logit > -1)[:, None]
    shared, union, _ = areas(found, truth)
    return torch.stack([2 * shared.sum(), (union + shared).sum()])[:, None]
