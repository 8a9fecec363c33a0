import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK
from dicoms import AXIAL, SAGITTAL, write_series
from matplotlib.path import Path as Outline
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

from tumorbench.errors import InputError
from tumorbench.imaging.contours import fill, trace
from tumorbench.imaging.dicom import find_series, read_series
from tumorbench.imaging.formats import read_volume
from tumorbench.imaging.rtstruct import drawn_on, find_rtstructs, read_rtstruct, write_rtstruct
from tumorbench.imaging.volume import Grid, Volume

OBLIQUE = tuple(Rotation.from_euler("xyz", (100, 15, -20), degrees=True).as_matrix()[:2].flat)
PIXELS = np.random.default_rng(0).integers(0, 999, (8, 20, 24))


def edit(path, **tags):
    content = pydicom.dcmread(path)
    content.update(tags)
    content.save_as(path)


def only(root):
    (series,) = find_series(root)
    return series


def hole_and_two_parts(grid):
    stored = np.zeros(grid.stored_shape, np.uint8)
    stored[0:13, 2:15, 1:7] = 1
    stored[3:10, 5:12, 2:6] = 0
    stored[6, 8, 3] = stored[18:, 16:, 5:] = 1
    return Volume(grid.from_stored(stored), grid)


@pytest.mark.parametrize("cosines", [AXIAL, SAGITTAL, OBLIQUE])
def test_a_series_reads_as_itk_converts_it(tmp_path, cosines):
    files = write_series(tmp_path / "a", PIXELS, cosines, RescaleSlope=0.5, RescaleIntercept=-3, Modality="MR")
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "a"))
    SimpleITK.WriteImage(SimpleITK.ReadImage(names), tmp_path / "peer.nii.gz")
    series, peer = only(tmp_path), read_volume(tmp_path / "peer.nii.gz")
    volume = read_series(series)
    assert series.files == files and "PixelData" not in series.header
    assert np.allclose(volume.grid.affine, peer.grid.affine, atol=1e-3) and np.array_equal(volume.array, peer.array)
    assert np.array_equal(volume.grid.to_stored(volume.array).T, PIXELS * 0.5 - 3)


def test_series_are_found_across_folders_and_among_litter(tmp_path):
    files = write_series(tmp_path / "x", PIXELS)
    write_series(tmp_path / "x" / "y", PIXELS[:3], SeriesNumber=2)
    write_series(
        tmp_path / "scout", PIXELS[:1], SAGITTAL, SeriesInstanceUID=pydicom.dcmread(files[0]).SeriesInstanceUID
    )
    shutil.copytree(tmp_path / "x", tmp_path / "__MACOSX")
    files[3].rename(tmp_path / "moved.txt")
    packed = pydicom.dcmread(files[5])
    packed.compress(uid.RLELossless)
    packed.save_as(files[5])
    for name, content in {"empty": b"", "notes.dcm": b"text", "odd": b"\x08\x00" + b"\xff" * 300}.items():
        (tmp_path / name).write_bytes(content)
    short, long = find_series(tmp_path)
    assert len(short.files) == 3 and np.array_equal(read_series(long).array, PIXELS)


def test_the_frames_of_an_enhanced_file_are_put_in_order(tmp_path):
    def group(name, **tags):
        holder, item = Dataset(), Dataset()
        item.update(tags)
        setattr(holder, name, [item])
        return holder

    files = write_series(tmp_path / "plain", PIXELS, SAGITTAL)
    order, content = [3, 1, 0, 2, 7, 6, 5, 4], pydicom.dcmread(files[0])
    positions = [pydicom.dcmread(files[index]).ImagePositionPatient for index in order]
    shared = group("PlaneOrientationSequence", ImageOrientationPatient=list(SAGITTAL))
    shared.update(group("PixelMeasuresSequence", PixelSpacing=content.PixelSpacing))
    del content.ImagePositionPatient, content.ImageOrientationPatient, content.PixelSpacing
    content.SOPClassUID, content.SharedFunctionalGroupsSequence = uid.EnhancedMRImageStorage, [shared]
    content.PerFrameFunctionalGroupsSequence = [
        group("PlanePositionSequence", ImagePositionPatient=p) for p in positions
    ]
    content.set_pixel_data(PIXELS[order].astype(np.int16), "MONOCHROME2", 16)
    content.save_as(tmp_path / "enhanced", enforce_file_format=True)
    volume, plain = read_series(only(tmp_path / "enhanced")), read_series(only(tmp_path / "plain"))
    assert np.array_equal(volume.array, plain.array) and not volume.grid.difference(plain.grid)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda files: files[3].unlink(), "1 of its slices are missing"),
        (lambda files: shutil.copy(files[3], files[3].with_name("copy")), "duplicate"),
        (lambda files: [edit(file, EchoTime=90) for file in files[::2]], "2 echoes"),
        (lambda files: edit(files[2], PixelSpacing=[1, 1]), "differ in size"),
        (lambda files: edit(files[2], ImagePositionPatient=[-20, -31, 11.4]), "unevenly"),
        (lambda files: files[7].write_bytes(files[7].read_bytes()[:-100]), "slice 8 is truncated"),
    ],
)
def test_a_broken_series_is_refused_without_naming_the_patient(tmp_path, spoil, words):
    spoil(write_series(tmp_path / "Müller_ID4711_19990203", PIXELS, EchoTime=10, SeriesDescription="Müller"))
    with pytest.raises(InputError, match=f"series 7: .*{words}") as error:
        read_series(only(tmp_path))
    assert not any(secret in str(error.value) for secret in ("Müller", "4711", "1999"))


@pytest.mark.parametrize("seed", range(20))
def test_any_mask_survives_tracing_and_any_polygon_fills_as_matplotlib_does(seed):
    random = np.random.default_rng(seed)
    mask = random.random((17, 23)) < random.uniform(0.1, 0.95)
    assert np.array_equal(fill(trace(mask), mask.shape), mask)
    polygon, centres = random.uniform(-5, 28, (9, 2)), np.indices(mask.shape)[::-1].reshape(2, -1).T
    assert np.array_equal(fill([polygon], mask.shape).ravel(), Outline(polygon).contains_points(centres))


def test_a_polygon_within_another_is_a_hole():
    square = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
    assert fill([4 + 3.5 * square, 4 + 1.5 * square], (9, 9)).sum() == 7**2 - 3**2


@pytest.mark.parametrize("cosines", [AXIAL, SAGITTAL, OBLIQUE])
def test_a_mask_with_a_hole_and_two_parts_survives_export_and_import(tmp_path, cosines):
    write_series(tmp_path, PIXELS, cosines)
    series = only(tmp_path)
    mask = hole_and_two_parts(series.grid)
    masks = {"Läsion": mask, "none": Volume(0 * mask.array, mask.grid), "rest": Volume(1 - mask.array, mask.grid)}
    write_rtstruct(tmp_path / "rs", series, masks)
    assert find_rtstructs(tmp_path) == [tmp_path / "rs"]
    back = read_rtstruct(tmp_path / "rs", only(tmp_path))
    assert list(back) == list(masks) and all(np.array_equal(back[name].array, masks[name].array) for name in masks)

    content = pydicom.dcmread(tmp_path / "rs")
    assert (content.PatientName, content.StudyInstanceUID) == ("Müller^Phantom", series.header.StudyInstanceUID)
    images = {each.header.SOPInstanceUID: each.header for each in series.slices}
    for contour in content.ROIContourSequence[0].ContourSequence:
        origin = images[contour.ContourImageSequence[0].ReferencedSOPInstanceUID].ImagePositionPatient
        heights = (np.reshape(contour.ContourData, (-1, 3)) - origin) @ np.cross(cosines[:3], cosines[3:])
        assert np.abs(heights).max() < 1e-3


def test_structures_of_another_series_or_grid_are_refused(tmp_path):
    files = write_series(tmp_path / "a", PIXELS)
    write_series(tmp_path / "b", PIXELS)
    series, other, path = only(tmp_path / "a"), only(tmp_path / "b"), tmp_path / "rs.dcm"
    write_rtstruct(path, series, {"GTV": hole_and_two_parts(series.grid)})
    frame = series.header.FrameOfReferenceUID
    write_series(tmp_path / "c", PIXELS.repeat(2, axis=0), spacing=(1, 0.8, 0.5), FrameOfReferenceUID=frame)
    finer = only(tmp_path / "c")
    assert drawn_on(path, [other, finer, series]) == [series] and drawn_on(path, [other, finer]) == [finer]
    with pytest.raises(InputError, match="thicker slices"):
        read_rtstruct(path, finer)
    with pytest.raises(InputError, match="not drawn on"):
        read_rtstruct(path, other)
    with pytest.raises(InputError, match="not a DICOM RTSTRUCT"):
        read_rtstruct(files[0], series)
    with pytest.raises(InputError, match="not on the grid"):
        write_rtstruct(path, series, {"GTV": Volume(PIXELS, Grid.regular(PIXELS.shape, (1, 1, 1)))})
    files[-1].unlink()
    with pytest.raises(InputError, match="lies on no slice"):
        read_rtstruct(path, only(tmp_path / "a"))
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="truncated"):
        read_rtstruct(path, series)


def test_a_real_series_and_its_rtstruct_match_their_nifti_mask(real_data, tmp_path):
    root = real_data / "dicom-rtstruct"
    files = sorted((root / "series").iterdir())
    for name, file in zip(np.random.default_rng(0).permutation(len(files)), files, strict=True):
        shutil.copy(file, tmp_path / str(name))
    series, truth = only(tmp_path), read_volume(root / "mask.nii.gz")
    volume = read_series(series)
    assert not volume.grid.difference(truth.grid) and np.array_equal(volume.array, read_series(only(root)).array)
    (mask,) = read_rtstruct(*find_rtstructs(root), series).values()
    dice = 2 * (mask.array * truth.array).sum() / (mask.array.sum() + truth.array.sum())
    print(f"Dice {dice:.5f}")
    assert dice >= 0.98
