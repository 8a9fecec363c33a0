"""Ultralytics' YOLOv5, which is AGPL and so an optional extra, in the form that our trainer and tiler expect."""

import os
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import nn

from tumorbench.errors import InputError
from tumorbench.networks.detector import BoxNetwork

# Without these, importing it probes the internet, sends usage statistics and may install packages.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel, load_checkpoint
from ultralytics.utils.tal import make_anchors


class YOLOv5(BoxNetwork):
    opaque = True

    def __init__(self, size: str, weights: str | None) -> None:
        """`weights` is a file, or the name of one that Ultralytics downloads."""
        super().__init__()
        self.body: Any = DetectionModel(f"yolov5{size}.yaml", nc=1, verbose=False)
        vars(self.body)["args"] = get_cfg()  # the weights of its loss
        if weights:
            try:
                theirs = load_checkpoint(weights)[0].float().state_dict()
            except Exception as error:
                raise InputError(
                    f"weights {weights}: Ultralytics cannot load them ({error}). Give their file."
                ) from error
            own = self.body.state_dict()
            fitting = {name: each for name, each in theirs.items() if name in own and own[name].shape == each.shape}
            if len(fitting) < len(own) / 2:
                raise InputError(f"weights {weights}: are not those of yolov5{size}. Correct them, or the size.")
            self.body.load_state_dict(fitting, strict=False)

    @property
    def stored(self) -> nn.Module:
        return self.body

    def place(self, device: torch.device) -> Self:
        return self.to(device)

    def hidden_kernels(self) -> list[nn.Parameter]:
        return [weight for weight in self.body.model[:-1].parameters() if weight.ndim > 1]

    def initialise(self, seed: Sequence[int], output_bias: Sequence[float]) -> None:
        """It has set its own biases."""

    def _pass(self, images: torch.Tensor) -> Any:
        return self.body(images.squeeze(2).expand(-1, 3, -1, -1))

    def forward(self, images: torch.Tensor, scales: int | None = None) -> list[torch.Tensor]:
        output = self._pass(images)
        raw = output if self.training else output[1]
        return [raw["boxes"], raw["scores"], *raw["feats"]]

    def candidates(self, tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, y, width, height, scores = self._pass(tiles)[0].unbind(1)
        return scores, torch.stack([y - height / 2, x - width / 2, y + height / 2, x + width / 2], -1)

    def loss(
        self, outputs: Sequence[torch.Tensor], boxes: torch.Tensor, size: Sequence[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Its own loss for a box in each slice, empty where there is none; and each cell's box."""
        criterion = vars(self).get("criterion") or vars(self).setdefault("criterion", self.body.init_criterion())
        sides, scores, *features = (each.float() for each in outputs)
        (slices,) = (boxes[:, 2] > boxes[:, 0]).nonzero(as_tuple=True)
        low, high = (boxes[slices] / boxes.new_tensor([*size, *size])).split(2, -1)
        shares = torch.cat([((low + high) / 2).flip(-1), (high - low).flip(-1)], -1)
        batch = {"batch_idx": slices.float(), "cls": torch.zeros_like(slices).float(), "bboxes": shares}
        loss, _ = criterion({"boxes": sides, "scores": scores, "feats": features}, batch)
        anchors, strides = make_anchors(features, criterion.stride, 0.5)
        found = criterion.bbox_decode(anchors, sides.detach().transpose(1, 2).contiguous()) * strides
        return loss.sum() / len(boxes), found[..., [1, 0, 3, 2]]
