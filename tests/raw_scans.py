"""Raw scans for the tests of `prepare`, made with SciPy and nibabel alone."""

import nibabel
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def motion(random, image, degrees=10, mm=10):
    """About the image's centre, by up to so much on each axis."""
    centre = apply_affine(image.affine, np.divide(image.shape, 2))
    turn = Rotation.from_euler("xyz", random.uniform(-degrees, degrees, 3), degrees=True).as_matrix()
    return from_matvec(turn, centre - turn @ centre + random.uniform(-mm, mm, 3))


def moved(image, move, thin=1, order=1):
    """What lay at a point now lies at `move` of it, and each slice is the mean of `thin`."""
    matrix = np.linalg.inv(move @ image.affine) @ image.affine
    array = ndimage.affine_transform(image.get_fdata(dtype=np.float32), matrix, order=order)
    array = array[..., : array.shape[2] // thin * thin].reshape(*array.shape[:2], -1, thin).mean(axis=3)
    return nibabel.Nifti1Image(array, image.affine @ from_matvec(np.diag([1.0, 1, thin]), [0, 0, (thin - 1) / 2]))


def spoil_case(case, folder, random, still=("t1ce",)):
    """A BraTS case with its sequences moved and thinned to 5 mm. Returns their motions, and points of its brain."""
    folder.mkdir(parents=True)
    moves = {}
    for name in ("t1", "t1ce", "t2", "flair"):
        image = nibabel.load(next(case.glob(f"*_{name}.nii*")))
        moves[name] = np.eye(4) if name in still else motion(random, image)
        nibabel.save(image if name in still else moved(image, moves[name], 5), folder / f"{name}.nii")
    return moves, apply_affine(image.affine, np.argwhere(image.get_fdata() > 0)[::50])


def misalignment(record, moves, points):
    """For each moved sequence, the distance in mm of each point from where it should be."""
    reference = apply_affine(moves[record.reference], points)
    return {
        name: np.linalg.norm(
            apply_affine(np.array(each.transform), reference) - apply_affine(moves[name], points), axis=1
        )
        for name, each in record.originals.items()
        if name != record.reference
    }
