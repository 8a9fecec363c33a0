"""Spatial augmentation. The transform is drawn first, so only the voxels that it needs are read."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from tumorbench.imaging.resampling import ANISOTROPY
from tumorbench.planning.preprocessing import OUTSIDE

ROTATION_CHANCE = SCALING_CHANCE = 0.2
SCALES = (0.7, 1.4)


def is_planar(patch: Sequence[int]) -> bool:
    """Whether the patch is too thin to be turned or scaled out of its plane."""
    return max(patch) / patch[0] > ANISOTROPY


def draw_transform(random: np.random.Generator, patch: Sequence[int]) -> np.ndarray | None:
    """The matrix from patch offsets to image offsets; None for most samples, which stay as they are."""
    rotate, scale = random.random(2) < (ROTATION_CHANCE, SCALING_CHANCE)
    if not (rotate or scale):
        return None
    limits, scaled = np.array([30, 30, 30]), np.array([True, True, True])
    if is_planar(patch):
        oblong_slice = patch[0] == 1 and max(patch[1:]) / min(patch[1:]) > 1.5
        limits, scaled = np.array([15 if oblong_slice else 180, 0, 0]), np.array([False, True, True])
    rotation = Rotation.from_euler("xyz", random.uniform(-limits, limits) * rotate, degrees=True).as_matrix()
    return rotation * np.where(scaled & scale, random.uniform(*SCALES), 1)


def cut_patch(
    images: Sequence[np.ndarray],
    classes: np.ndarray,
    corner: np.ndarray,
    patch: Sequence[int],
    transform: np.ndarray | None,
    masks: Sequence[bool],
    device: torch.device,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The float32 images and int8 classes of a patch, turned about its centre. `masks` stay binary."""
    half = (np.array(patch) - 1) / 2
    centre = corner + half
    reach = half if transform is None else np.abs(transform) @ half
    low = np.maximum(np.floor(centre - reach + 1e-6), 0).astype(int)
    high = np.minimum(np.ceil(centre + reach - 1e-6) + 1, classes.shape).astype(int)
    box = tuple(map(slice, low, high))
    image, target = (
        _upload([each[box] for each in images], device).float(),
        _upload([classes[box]], device)[0],
    )
    if transform is None:
        padding = np.stack([low - corner, corner + patch - high], axis=1)[::-1].ravel().tolist()
        if any(padding):
            return functional.pad(image, padding), functional.pad(target, padding, value=OUTSIDE)
        return image, target

    grid = _sampling_grid(transform, centre - low, high - low, patch, device)
    return _warp(image, masks, target, int(classes[box].max()), grid)


def _upload(arrays: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """Through pinned memory on a GPU, so that the host need not wait for the copy."""
    kind = getattr(torch, arrays[0].dtype.name)
    staged = torch.empty((len(arrays), *arrays[0].shape), dtype=kind, pin_memory=device.type == "cuda")
    np.stack(arrays, out=staged.numpy())
    return staged.to(device, non_blocking=True)


def _sampling_grid(
    transform: np.ndarray, centre: np.ndarray, shape: np.ndarray, patch: Sequence[int], device: torch.device
) -> torch.Tensor:
    """For `grid_sample`, which wants coordinates from -1 to 1 in the order (x, y, z)."""
    columns = np.column_stack([transform * 2, 2 * centre + 1 - shape]) / shape[:, None]
    vectors = torch.from_numpy(columns[::-1].T.astype(np.float32)).to(device, non_blocking=True)
    z, y, x = ((torch.arange(n, device=device) - (n - 1) / 2)[:, None] * vectors[a] for a, n in enumerate(patch))
    return ((z + vectors[3])[:, None, None] + y[:, None] + x)[None]


def _warp(
    image: torch.Tensor, masks: Sequence[bool], classes: torch.Tensor, highest: int, grid: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each voxel takes the class whose interpolated indicator is largest; what none accounts for is outside."""

    def sample(channels: list[torch.Tensor], mode: str) -> Iterator[torch.Tensor]:
        # One call for all channels, since finding the neighbours costs more than weighing them.
        yield from functional.grid_sample(torch.stack(channels)[None], grid, mode=mode, align_corners=False)[0]

    indicators = [(classes == value).float() for value in range(max(highest, 0) + 1)]
    linear = sample([*compress(image, [not mask for mask in masks]), *indicators], "bilinear")
    nearest = sample(list(compress(image, masks)), "nearest")
    warped = torch.stack([next(nearest if mask else linear) for mask in masks])
    shares = list(linear)
    largest = 1 - sum(shares[1:], shares[0])
    winner = torch.full_like(largest, OUTSIDE, dtype=classes.dtype)
    for value, share in enumerate(shares):
        winner.masked_fill_(share > largest, value)
        largest = torch.maximum(largest, share)
    return warped, winner
