"""The part of the U-Net method that needs torch: fitting, predicting and timing."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import special

from tumorbench.data.case import Prediction, Scan
from tumorbench.engine.files import write_json
from tumorbench.errors import InputError
from tumorbench.inference.device import best_device, describe_device, explaining_lack_of_memory, wait_for
from tumorbench.inference.tiler import Network, predict_logits
from tumorbench.methods.contract import Fit, Predictor
from tumorbench.networks.unet import UNet
from tumorbench.planning.preprocessing import Frame
from tumorbench.planning.training_case import TrainingCase
from tumorbench.training.checkpoint import load_weights, save_weights
from tumorbench.training.loop import CHECKPOINT, Trainer
from tumorbench.training.loss import SegmentationLoss
from tumorbench.training.optimizers import make_optimizer
from tumorbench.training.sampler import PatchSampler

if TYPE_CHECKING:
    from tumorbench.methods.unet import UNetRecipe


def _network(recipe: UNetRecipe) -> UNet:
    return UNet(recipe.architecture, len(recipe.channels), len(recipe.scheme.outputs), best_device())


def make_trainer(recipe: UNetRecipe, job: Fit) -> Trainer:
    device, settings, scheme = best_device(), recipe.training, recipe.scheme
    network = _network(recipe)
    biases = [0 if index == 0 and not scheme.nested else settings.output_bias for index in range(len(scheme.outputs))]
    network.initialise([job.seed, job.fold], biases)
    roles = [channel.role for channel in recipe.channels]
    masked = [
        recipe.preprocessing.masked and channel.role == "intensity" and channel.name not in recipe.preprocessing.windows
        for channel in recipe.channels
    ]

    def sampler(cases: Sequence[TrainingCase], augment: bool) -> PatchSampler:
        return PatchSampler(cases, roles, masked, settings, job.seed, job.fold, augment, device)

    return Trainer(
        network,
        make_optimizer(list(network.parameters()), network.hidden_kernels(), settings),
        sampler(job.training, settings.augment),
        sampler(job.validation, False) if job.validation else None,
        SegmentationLoss(scheme, settings.batch_dice, settings.deep_supervision, device),
        settings,
        device,
    )


@explaining_lack_of_memory()
def fit(recipe: UNetRecipe, job: Fit, folder: Path) -> None:
    trainer = make_trainer(recipe, job)
    curve = trainer.train(folder, job.label)
    (folder / "model").mkdir(exist_ok=True)
    save_weights(trainer.network, folder / "model")
    write_json(folder / "training.json", {"device": describe_device(), "curve": curve})
    (folder / CHECKPOINT).unlink(missing_ok=True)


def _finest_scale(network: torch.nn.Module) -> Network:
    network.eval()
    return lambda tiles: network(tiles)[0]


def load_predictor(recipe: UNetRecipe, folds: Sequence[Path]) -> Predictor:
    networks = []
    for folder in folds:
        network = _network(recipe)
        load_weights(network, folder)
        networks.append(_finest_scale(network))

    def predict(scan: Scan, upstream: Sequence[Prediction]) -> Prediction:
        frame = Frame.around(scan, recipe.channels, recipe.preprocessing)
        image = np.stack([frame.channel(channel) for channel in recipe.channels])
        with explaining_lack_of_memory():
            logits = frame.restore(predict_logits(networks, image, recipe.tiling, best_device()))
        if not np.isfinite(logits).all():  # it would decode as "no tumour"
            raise InputError(
                f"case {scan.id}: the network's output is not finite. Check the scan and the model; "
                "after a half-precision overflow on a GPU, set CUDA_VISIBLE_DEVICES= to predict on the CPU."
            )
        confidence = special.expit(logits) if recipe.scheme.nested else special.softmax(logits, axis=0)
        return Prediction(confidence, frame.box, scan.grid, recipe.scheme)

    return predict


@explaining_lack_of_memory()
def measure(recipe: UNetRecipe, job: Fit, shape: Sequence[int], seconds: float) -> tuple[float, float, float]:
    """Seconds for a training step, a validation batch, and a voxel of a tile of an image of `shape`."""
    trainer = make_trainer(recipe, job)
    step = _time(lambda call: trainer.step(call % recipe.training.steps), 0.8 * seconds)
    if step > seconds:  # too slow to be worth timing the rest; a forward pass is about a third of a step
        return step, step / 3, step / 3 / (recipe.training.batch * float(np.prod(recipe.training.patch)))
    validation = _time(lambda _: trainer.validate(1), 0.05 * seconds)
    tiling = recipe.tiling.model_copy(update={"flips": 2})
    image = np.random.default_rng(0).standard_normal((len(recipe.channels), *tiling.tile(shape)), np.float32)
    networks = [_finest_scale(trainer.network)]
    tile = _time(lambda _: predict_logits(networks, image, tiling, trainer.device), 0.15 * seconds)
    return step, validation, tile / tiling.voxels_computed(image.shape[1:])


def _time(work: Callable[[int], object], seconds: float) -> float:
    """The mean time of a call, once the first has chosen kernels and allocated memory."""
    work(0)
    wait_for(best_device())
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < seconds:
        calls += 1
        work(calls)
    wait_for(best_device())
    return (time.perf_counter() - began) / calls
