"""Reading and writing NIfTI files."""

import gzip
import io
import math
import os
import re
import zlib
from pathlib import Path

import deflate
import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from tumorbench.engine.files import atomic
from tumorbench.errors import InputError
from tumorbench.imaging.volume import Grid, Volume

MAX_VOXELS = 2**30  # a 0.25 mm head is 0.6 of this

_SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, deflate.DeflateError, ImageFileError, HeaderDataError)


def stem(path: Path) -> str:
    return _SUFFIX.sub("", path.name)


def find_images(root: Path) -> list[Path]:
    """Every NIfTI file under `root`, without the litter that archives leave."""
    found = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX")) and not here.is_relative_to((here / name).resolve())
        ]
        found += [Path(folder, name) for name in names if _SUFFIX.search(name) and not name.startswith(".")]
    return sorted(found)


def read_volumes(path: Path) -> list[Volume]:
    """The volumes of a 3D or 4D file, in the stored data type unless the header scales it."""
    try:
        image = nibabel.load(path)
        if not isinstance(image, nibabel.Nifti1Image):
            raise ValueError("it is not NIfTI")
        _check_header(path, image.header)
        array = _read_voxels(path, image)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except _DAMAGE as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: truncated or damaged ({cause}). Copy or download it again.") from None
    grid = Grid(image.header)
    frames = array.reshape((*grid.stored_shape, -1), order="F")
    return [Volume(grid.from_stored(frames[..., index]), grid) for index in range(frames.shape[-1])]


def read_volume(path: Path) -> Volume:
    volumes = read_volumes(path)
    if len(volumes) != 1:
        raise InputError(f"{path}: holds {len(volumes)} volumes where one is expected. Save it as 3D.")
    return volumes[0]


def _check_header(path: Path, header: nibabel.Nifti1Header) -> None:
    shape = header.get_data_shape()
    if not 0 < math.prod(int(size) for size in shape) <= MAX_VOXELS:
        raise InputError(f"{path}: claims {shape} voxels; the limit is {MAX_VOXELS:,}. Export it again.")
    if header.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: its voxels are not real numbers. Export it as a grey-level image.")
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path}: its header has no usable voxel size or orientation. Export it again.")


def _read_voxels(path: Path, image: nibabel.Nifti1Image) -> np.ndarray:
    stored = image.dataobj
    assert isinstance(stored, nibabel.arrayproxy.ArrayProxy)
    size = stored.offset + math.prod(stored.shape) * stored.dtype.itemsize
    content: bytes | bytearray = path.read_bytes()
    if path.suffix.lower() == ".gz":
        content = _unzip(content, size)
    if len(content) < size:
        raise EOFError(f"{len(content):,} bytes of {size:,}")
    array = np.ndarray(stored.shape, stored.dtype, content, stored.offset, order="F")
    if (stored.slope, stored.inter) != (1, 0):
        return (array * np.float64(stored.slope) + stored.inter).astype(np.float32)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _unzip(content: bytes | bytearray, size: int) -> bytes | bytearray:
    # libdeflate is several times faster, but reads only a single gzip member, whose size ends the file.
    if int.from_bytes(content[-4:], "little") == size:
        return deflate.gzip_decompress(content, size)
    return gzip.GzipFile(fileobj=io.BytesIO(content)).read(size + 1)


def write_volume(path: Path, volume: Volume) -> None:
    """Write a .nii.gz with the axis order, qform and sform of the file that the grid came from."""
    header = volume.grid.header.copy()
    header.extensions.clear()
    header.set_data_dtype(volume.array.dtype)
    header["cal_min"] = header["cal_max"] = 0  # the scan's display window would hide a mask
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(volume.grid.to_stored(volume.array), None, header)
    with atomic(path) as scratch:
        scratch.write_bytes(deflate.gzip_compress(image.to_bytes(), 3))
