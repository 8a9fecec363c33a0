"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tumorbench.engine.progress import progress, say
from tumorbench.engine.stopping import deferring_stops, stop_asked
from tumorbench.errors import InputError
from tumorbench.inference.device import mixed_precision
from tumorbench.training.checkpoint import load_state, save_state
from tumorbench.training.sampler import Batch
from tumorbench.training.settings import Training
from tumorbench.training.team import ALONE, Team

Sampler = Callable[[int], Batch]
Outcome = tuple[torch.Tensor, torch.Tensor]  # the loss, and the counts behind Dice
Loss = Callable[[Any, torch.Tensor], Outcome]
Epoch = dict[str, float | None]

CHECKPOINT = "checkpoint.pt"
CHECKPOINT_SECONDS = (2, 180)  # between these, as often as costs no more than ...
CHECKPOINT_SHARE = 0.005  # ... this share of the time
MAX_GRADIENT_NORM = 12


@dataclass
class Trainer:
    network: nn.Module
    optimizer: torch.optim.Optimizer
    sampler: Sampler
    validation_sampler: Sampler | None
    loss: Loss
    settings: Training
    device: torch.device
    training_pass: Callable[[torch.Tensor], Any]  # the network, in whatever way is fastest
    team: Team = ALONE
    reseed: Callable[[int], object] = lambda step: None  # for a network that draws random numbers itself

    def __post_init__(self) -> None:
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.device.type == "cuda")
        self._parameters = list(self.network.parameters())

    def step(self, number: int) -> Outcome:
        """One update. Nothing here reads a value back from the device."""
        self.reseed(number)
        loss, counts = self._evaluate(self.training_pass, self.sampler(number))
        self.scaler.scale(loss).backward()
        self.team.average_gradients(self._parameters)
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = self.settings.learning_rate * self.settings.rate_factor(number)
        self.scaler.step(self.optimizer)
        self.optimizer.zero_grad()
        self.scaler.update()
        return loss.detach(), counts

    def _evaluate(self, network: Callable[[torch.Tensor], Any], batch: Batch) -> Outcome:
        images, target = batch
        with mixed_precision(self.device):
            output = network(images)
        return self.loss(output, target)

    @torch.no_grad()
    def validate(self, batches: int) -> list[Outcome]:
        """The same patches every time, so that the curve shows the network and not the draw."""
        if self.validation_sampler is None:
            return []
        self.network.eval()
        outcomes = [self._evaluate(self.network, self.validation_sampler(number)) for number in range(batches)]
        self.network.train()
        return outcomes

    def train(self, folder: Path, label: str) -> list[Epoch]:
        """Train to the end, from the checkpoint in `folder` if there is one. Returns the learning curve."""
        settings, checkpoint = self.settings, folder / CHECKPOINT
        start, curve, outcomes = self._restore(checkpoint)
        due, note, leads = time.monotonic() + CHECKPOINT_SECONDS[0], "", self.team.rank == 0
        with deferring_stops(), progress(label if leads else "", settings.steps, start) as advance:
            for done in range(start + 1, settings.steps + 1):
                outcomes.append(self.step(done - 1))
                if done % settings.epoch_steps == 0 or done == settings.steps:
                    epoch = {"epoch": len(curve) + 1, "step": done} | self._close_epoch(outcomes, done)
                    curve, outcomes = [*curve, epoch], []
                    shown = "dice" if epoch["validation_dice"] is None else "validation_dice"
                    note = f"loss {epoch['loss']:.3f}, Dice {epoch[shown]:.3f}"
                try:
                    advance(done, note)
                finally:
                    if leads and (stop_asked() or time.monotonic() > due):
                        due = self._save(checkpoint, {"step": done, "curve": curve, "outcomes": outcomes})
        return curve

    def _close_epoch(self, outcomes: Sequence[Outcome], step: int) -> Epoch:
        loss, dice = _summarise(outcomes)
        validation_loss, validation_dice = _summarise(self.validate(self.settings.validation_batches))
        if not all(math.isfinite(value) for value in (loss, validation_loss) if value is not None):
            raise InputError(
                f"the loss stopped being finite by step {step}, so training has stopped. "
                f"Lower the rate, for example with --set learning_rate={self.settings.learning_rate / 10:g}."
            )
        return {"loss": loss, "dice": dice, "validation_loss": validation_loss, "validation_dice": validation_dice}

    def _save(self, checkpoint: Path, position: dict[str, Any]) -> float:
        """Returns when the next one is due."""
        began, (least, most) = time.monotonic(), CHECKPOINT_SECONDS
        save_state(checkpoint, position | {name: part.state_dict() for name, part in self._parts()})
        return time.monotonic() + min(max((time.monotonic() - began) / CHECKPOINT_SHARE, least), most)

    def _parts(self) -> list[tuple[str, Any]]:
        return [("network", self.network), ("optimizer", self.optimizer), ("scaler", self.scaler)]

    def _restore(self, checkpoint: Path) -> tuple[int, list[Epoch], list[Outcome]]:
        if (state := load_state(checkpoint)) is None:
            return 0, [], []
        if self.team.rank == 0:
            say(f"Resuming from step {state['step']} of {self.settings.steps}.")
        for name, part in self._parts():
            if state[name]:  # the loss scaler of a CPU has no state
                part.load_state_dict(state[name])
        # Fused optimizers take their state to lie in memory as the weights do, which differs between devices.
        for weight, values in self.optimizer.state.items():
            values.update({k: torch.empty_like(weight).copy_(v) for k, v in values.items() if v.shape == weight.shape})
        outcomes = [(loss.to(self.device), counts.to(self.device)) for loss, counts in state["outcomes"]]
        return state["step"], state["curve"], outcomes


def _summarise(outcomes: Sequence[Outcome]) -> tuple[float | None, float | None]:
    """The mean loss, and the Dice of the pooled patches averaged over the outputs that occur."""
    if not outcomes:
        return None, None
    losses, counts = zip(*outcomes, strict=True)
    overlap, sizes = torch.stack(counts).sum(dim=0)
    return torch.stack(losses).mean().item(), (overlap / sizes).nanmean().nan_to_num(1).item()
