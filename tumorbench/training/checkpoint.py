"""Weights as safetensors, and resumable state as plain tensors. Loading either runs no code."""

import os
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from tumorbench.engine.files import atomic
from tumorbench.errors import InputError

WEIGHTS = "weights.safetensors"


def _tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    """Each tensor once; the state dict lists a U-Net's under several names."""
    return dict(network.named_parameters()) | dict(network.named_buffers())


def save_weights(network: nn.Module, folder: Path) -> None:
    save_file({name: t.detach().cpu().contiguous() for name, t in _tensors(network).items()}, folder / WEIGHTS)


@torch.no_grad()
def load_weights(network: nn.Module, folder: Path) -> None:
    try:
        stored = load_file(folder / WEIGHTS)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{folder / WEIGHTS}: missing or damaged ({error}). Copy the model again.") from None
    tensors = _tensors(network)
    if {name: t.shape for name, t in stored.items()} != {name: t.shape for name, t in tensors.items()}:
        raise InputError(f"{folder / WEIGHTS}: these weights are another network's. Copy the whole model again.")
    for name, tensor in tensors.items():
        tensor.copy_(stored[name])


def save_state(path: Path, state: dict[str, Any]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave an empty file in place of the last good one


def load_state(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, OSError, RuntimeError, UnpicklingError):
        raise InputError(f"{path}: this checkpoint is damaged. Delete it to train the fold from its start.") from None
