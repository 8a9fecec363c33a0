"""Intensity augmentations. Parameters come from the host, so nothing waits for the device."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from tumorbench.training.randomness import Streams
from tumorbench.training.spatial import is_planar

# Each changes one channel, given the sample's shared uniform draw and that channel's generator.
Change = Callable[[torch.Tensor, float, np.random.Generator], torch.Tensor]


def _two_sided(random: np.random.Generator, low: float, high: float) -> float:
    """As often below 1 as above it."""
    return random.uniform(low, 1) if random.random() < 0.5 else random.uniform(1, high)


def add_noise(image: torch.Tensor, shared: float, random: np.random.Generator) -> torch.Tensor:
    generator = torch.Generator(image.device).manual_seed(int(random.integers(2**63)))
    return image.add(torch.randn(image.shape, generator=generator, device=image.device), alpha=0.1 * shared)


def blur(image: torch.Tensor, shared: float, random: np.random.Generator) -> torch.Tensor:
    for axis, size in enumerate(image.shape):
        sigma = random.uniform(0.5, 1)
        radius = min(math.ceil(3 * sigma), size - 1)
        if radius:
            weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
            before, after = image.narrow(axis, 1, radius), image.narrow(axis, size - 1 - radius, radius)
            padded = torch.cat([before.flip(axis), image, after.flip(axis)], axis)
            image = torch.zeros_like(image)
            for shift, weight in enumerate((weights / weights.sum()).tolist()):
                image.add_(padded.narrow(axis, shift, size), alpha=weight)
    return image


def scale_brightness(image: torch.Tensor, shared: float, random: np.random.Generator) -> torch.Tensor:
    return image * _two_sided(random, 0.75, 1.25)


def scale_contrast(image: torch.Tensor, shared: float, random: np.random.Generator) -> torch.Tensor:
    mean = image.mean()
    return (image - mean).mul_(_two_sided(random, 0.75, 1.25)).add_(mean).clamp_(*image.aminmax())


def lower_resolution(image: torch.Tensor, shared: float, random: np.random.Generator) -> torch.Tensor:
    factor = random.uniform(0.5, 1)
    shape = [max(round(size * factor), 1) for size in image.shape]
    if is_planar(image.shape):
        shape[0] = image.shape[0]
    coarse = functional.interpolate(image[None, None], shape, mode="nearest-exact")
    return functional.interpolate(coarse, image.shape, mode="trilinear")[0, 0]


def apply_gamma(image: torch.Tensor, shared: float, random: np.random.Generator, sign: int) -> torch.Tensor:
    """Bend the range of `sign * image`, then restore the mean and standard deviation."""
    image = image * sign
    mean, spread = _moments(image)
    low, high = image.aminmax()
    # exp(g log x) is several times faster than pow on a CPU.
    bent = image.sub_(low).div_((high - low).clamp(min=1e-7)).clamp_(min=1e-12)
    bent = bent.log_().mul_(_two_sided(random, 0.7, 1.5)).exp_()
    bent_mean, bent_spread = _moments(bent)
    return bent.sub_(bent_mean).mul_(sign * spread / bent_spread.clamp(min=1e-7)).add_(sign * mean)


def _moments(image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean = image.mean()
    return mean, (image - mean).square_().mean().sqrt()


def shade(image: torch.Tensor, shared: float, random: np.random.Generator) -> torch.Tensor:
    """Scale, shift and a smooth field, as a large tumour or a coil's bias leaves in a z-scored scan."""
    gain = math.exp(random.normal(0, 0.2))
    corners = torch.from_numpy((random.normal(0, 0.3) + random.normal(0, 0.3, (1, 1, 2, 2, 2))).astype(np.float32))
    corners = corners.to(image.device, non_blocking=True)
    return functional.interpolate(corners, image.shape, mode="trilinear", align_corners=True)[0, 0].add_(
        image, alpha=gain
    )


# nnU-Net's list: name, chance per sample, chance per channel, change.
CHANGES: list[tuple[str, float, float, Change]] = [
    ("noise", 0.1, 1, add_noise),
    ("blur", 0.2, 0.5, blur),
    ("brightness", 0.15, 1, scale_brightness),
    ("contrast", 0.15, 1, scale_contrast),
    ("resolution", 0.25, 0.5, lower_resolution),
    ("inverted gamma", 0.1, 1, partial(apply_gamma, sign=-1)),
    ("gamma", 0.3, 1, partial(apply_gamma, sign=1)),
]


def augment_intensities(images: torch.Tensor, channels: list[int], streams: Streams, shading: float = 0) -> None:
    """Change the given channels of (channel, z, y, x) in place. No channel's draws depend on another's."""
    changes: list[tuple[str, float, float, Change]] = [*CHANGES, ("shading", shading, 1, shade)]
    draws = streams.of("intensity").random((len(changes), 2))
    for (name, sample_chance, channel_chance, change), (gate, shared) in zip(changes, draws, strict=True):
        if gate < sample_chance:
            for channel in channels:
                random = streams.of(f"{name} {channel}")
                if random.random() < channel_chance:
                    images[channel] = change(images[channel], float(shared), random)
