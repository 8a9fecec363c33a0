"""Finding the brain in a scan of the head, on a 1 mm grid: by our own surface, or by FSL's BET."""

import os
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from tumorbench.errors import InputError
from tumorbench.imaging.formats import read_volume
from tumorbench.imaging.nifti import write_volume
from tumorbench.imaging.resampling import resample
from tumorbench.imaging.volume import Volume
from tumorbench.intake.bias import without_bias
from tumorbench.intake.surface import Surface, filled

CRANIUM_MM = 130  # from the top of the scalp; below that the neck would pull the centre down
SCALP_MM, DEEP_MM = 6, 26  # under the skin, nothing above the first is brain; in the vault, all below the second is
EDGE = 0.59  # of the brain's brightness: the surface stops where something darker lies just inside it
LOOK_MM = 7
RANK, LOW = 1, 0.5
STRIPPED_ML = 2400  # a bare brain is smaller
SKULL_SHARE = {False: 0.08, True: 0.15}  # and less of its outer layer is dark; True where all around it is blank


def find_head(image: np.ndarray) -> np.ndarray:
    """All within the skin. Filling each slice closes the airways and the cut through the neck."""
    low, high = np.percentile(image[::2, ::2, ::2], (2, 98))
    solid = ndimage.gaussian_filter(image, 1) > low + 0.12 * (high - low)
    parts = ndimage.label(np.stack([filled(plane) for plane in solid]))[0]
    if not parts.any():
        raise InputError("no head was found in it. Check the scans.")
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax()


def _depth(head: np.ndarray) -> np.ndarray:
    """In mm under the skin, at every other voxel. Where the field of view cuts through the head, there is no skin."""
    return ndimage.distance_transform_edt(head[::2, ::2, ::2], 2).astype(np.float32)


def already_stripped(scan: Volume) -> np.ndarray | None:
    """The brain, if the scan shows nothing else: no dark layer of bone lies under its surface."""
    image, sample = scan.array, scan.array[::2, ::2, ::2]
    values, counts = np.unique(sample, return_counts=True)
    background = values[counts.argmax()]
    support = filled((np.abs(image - background) > 1e-4 * np.ptp(values)) & (image != 0))
    blanked = bool(0 < support.sum() < min(STRIPPED_ML * 1000, 0.9 * support.size))
    if blanked and (image[support] < 0).mean() > 0.2:  # it comes z-scored
        return support
    head = find_head(image)
    depth, floor = _depth(head), np.percentile(sample, 2)
    layer, core = sample[(depth > 4) & (depth <= 14)] - floor, sample[depth > 14] - floor
    dark = (layer < 0.4 * np.median(core)).mean() if core.size else 0
    if head.sum() > STRIPPED_ML * 1000 or dark > SKULL_SHARE[blanked]:
        return None
    return support if blanked else head


def find_brain(scan: Volume) -> np.ndarray:
    head = find_head(scan.array)
    image = ndimage.gaussian_filter(without_bias(scan, head & (scan.array > 0.5 * np.median(scan.array[head]))), 0.6)
    depth = _depth(head)
    voxels = 2 * np.argwhere(depth > 4) if depth.max() > 4 else np.argwhere(head)
    voxels = voxels[voxels[:, 0] > voxels[:, 0].max() - CRANIUM_MM]
    centre, radii = voxels.mean(axis=0), 0.6 * 5**0.5 * voxels.std(axis=0) + 1  # 0.6 of the ellipsoid that they fill
    core = voxels[(((voxels - centre) / radii) ** 2).sum(axis=1) < 1]
    floor, tissue = np.percentile(image[::2, ::2, ::2], 2), np.median(image[tuple((core if len(core) else voxels).T)])
    image, depth = (image - floor) / max(tissue - floor, 1e-9), resample(depth, image.shape, ["linear"] * 3)
    vault = np.s_[int(centre[0]) :]
    image[vault][depth[vault] > DEEP_MM] = 1
    image = np.pad(np.where(depth < SCALP_MM, 0, image), 1)
    surface = Surface(centre, radii)

    def under(depths: range) -> np.ndarray:
        places = surface.points + 1.5 - np.array(depths)[:, None, None] * surface.normals  # rounded, and padded
        return image.take(np.ravel_multi_index(tuple(places.astype(np.intp).transpose(2, 0, 1)), image.shape, "clip"))

    # A stiff surface cannot slip through a gap in the bone. It then gets too few supple steps to get far through one.
    for step in range(460):
        if step % 20 == 0:  # N4 leaves some of a strong field, so the brain's brightness is taken nearby
            nearby = surface.smoothed(np.sort(under(range(2, 16, 2)), axis=0)[RANK], 25).clip(LOW, 1.1)
        darkest = under(range(LOOK_MM)).min(axis=0) / nearby
        surface.move(0.3 * np.clip((darkest - EDGE) / 0.25, -1, 1), 0.4 if step < 400 else 0)
    return surface.inside(scan.grid.shape) & head


def require_bet() -> None:
    if not Path(os.environ.get("FSLDIR", ""), "bin", "bet").is_file():
        raise InputError("--strip bet needs $FSLDIR/bin/bet. Set FSLDIR, or leave the option out.")
    try:
        import fsl.wrappers  # noqa: F401
    except ImportError:
        raise InputError("--strip bet needs fslpy. Install it with: pip install fslpy") from None


def run_bet(scan: Volume) -> np.ndarray:
    from fsl.wrappers import bet

    os.environ.setdefault("FSLOUTPUTTYPE", "NIFTI_GZ")
    with tempfile.TemporaryDirectory() as name:
        write_volume(head := Path(name, "head.nii.gz"), scan)
        try:
            bet(str(head), str(Path(name, "brain")), mask=True, robust=True, log={"tee": False})
        except RuntimeError as error:
            raise InputError(f"FSL BET failed ({error}). Check it, or leave --strip out.") from None
        if not (masks := sorted(Path(name).glob("brain_mask.nii*"))):
            raise InputError("FSL BET wrote no mask. Check it, or leave --strip out.")
        return read_volume(masks[0]).array > 0
