"""DICOM RT Structure Sets: named masks, as contours on the slices of a series."""

import colorsys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from pydicom import Dataset, uid

from tumorbench.engine.files import atomic
from tumorbench.errors import InputError
from tumorbench.imaging.contours import fill, trace
from tumorbench.imaging.dicom import Series, Slice, find_headers, leniently, read_header
from tumorbench.imaging.volume import Volume

OFF_PLANE = 0.25  # of the distance between slices

# What a planning system matches to the images. The standard wants the first two groups even where empty.
_PATIENT = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PositionReferenceIndicator")
_STUDY = ("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
_IF_KNOWN = ("IssuerOfPatientID", "StudyDescription", "PatientIdentityRemoved", "DeidentificationMethod")
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def find_rtstructs(root: Path) -> list[Path]:
    return [path for path, header in find_headers(root) if header.get("Modality") == "RTSTRUCT"]


def drawn_on(path: Path, candidates: Sequence[Series]) -> list[Series]:
    """The series that a structure set names. Failing that, as after anonymising, those in its frame of reference."""
    with leniently():
        return _drawn_on(_open(path), candidates)


def read_rtstruct(path: Path, series: Series, unreadable: dict[str, InputError] | None = None) -> dict[str, Volume]:
    """A mask of 0 and 1 on the series' grid for each structure, by name. Points and lines are left out.

    A structure that does not fit the slices is an error, unless `unreadable` is given to take it.
    """
    with leniently():
        content = _open(path)
        if not _drawn_on(content, [series]):
            raise InputError(f"The RTSTRUCT was not drawn on {series.name}. Give the series that it refers to.")
        masks: dict[str, Volume] = {}
        try:
            drawn = {roi.ReferencedROINumber: roi.get("ContourSequence") or () for roi in content.ROIContourSequence}
            for roi in content.StructureSetROISequence:
                name, contours = roi.get("ROIName") or f"ROI {roi.ROINumber}", drawn.get(roi.ROINumber, ())
                closed = [each for each in contours if each.ContourGeometricType.startswith("CLOSED")]
                try:
                    if closed or not contours:
                        masks[f"{name} ({roi.ROINumber})" if name in masks else name] = _mask(name, closed, series)
                except InputError as error:
                    if unreadable is None:
                        raise
                    unreadable[name] = error
        except (AttributeError, ValueError, TypeError, OSError, EOFError):
            raise InputError(f"The RTSTRUCT of {series.name} is truncated or damaged. Export it again.") from None
    return masks


def write_rtstruct(path: Path, series: Series, masks: Mapping[str, Volume], algorithm: str = "SEMIAUTOMATIC") -> None:
    """An unapproved structure set of the series' patient and study. `algorithm` may also be AUTOMATIC or MANUAL."""
    header, now = series.header, datetime.now()
    if not (frame := header.get("FrameOfReferenceUID")) or not header.get("StudyInstanceUID"):
        raise InputError(f"{series.name}: has no study or frame of reference for an RTSTRUCT to name. Export NIfTI.")
    for name, mask in masks.items():
        if difference := mask.grid.difference(series.grid):
            raise InputError(f"{name}: not on the grid of {series.name} ({difference}). Resample it to that grid.")
        if not 0 < len(name) <= 64 or "\\" in name:
            raise InputError(f"'{name}': a structure's name has 1 to 64 characters and no backslash. Rename it.")
    with leniently():
        images = [_reference(each) for each in series.slices]
        study = _item(
            ReferencedSOPClassUID=_STUDY_CLASS,
            ReferencedSOPInstanceUID=header.StudyInstanceUID,
            RTReferencedSeriesSequence=[_item(SeriesInstanceUID=header.SeriesInstanceUID, ContourImageSequence=images)],
        )
        content = _item(
            SpecificCharacterSet="ISO_IR 192",
            **{keyword: str(header.get(keyword) or "") for keyword in _PATIENT + _STUDY},
            **{keyword: header.get(keyword) for keyword in _IF_KNOWN if keyword in header},
            SOPClassUID=uid.RTStructureSetStorage,
            SOPInstanceUID=uid.generate_uid(None),
            SeriesInstanceUID=uid.generate_uid(None),
            Modality="RTSTRUCT",
            SeriesNumber=None,
            InstanceNumber=1,
            OperatorsName="",
            Manufacturer="tumorbench",
            SeriesDescription="tumorbench, for research",
            StructureSetLabel="tumorbench",
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ApprovalStatus="UNAPPROVED",
            FrameOfReferenceUID=frame,
            ReferencedFrameOfReferenceSequence=[_item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[
                _item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame, ROIGenerationAlgorithm=algorithm)
                for n, name in enumerate(masks, 1)
            ],
            ROIContourSequence=[_contours(n, mask, series) for n, mask in enumerate(masks.values(), 1)],
            RTROIObservationsSequence=[
                _item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType="", ROIInterpreter="")
                for n in range(1, len(masks) + 1)
            ],
        )
        with atomic(path) as scratch:
            # With explicit types, a contour could not be longer than 64 kB.
            content.save_as(scratch, implicit_vr=True, little_endian=True, enforce_file_format=True)


def _open(path: Path) -> Dataset:
    if not path.is_file() or not (content := read_header(path)) or content.get("Modality") != "RTSTRUCT":
        raise InputError(f"{path}: not a DICOM RTSTRUCT file. Check the path.")
    return content


def _drawn_on(content: Dataset, candidates: Sequence[Series]) -> list[Series]:
    named = [
        each.get("SeriesInstanceUID")
        for frame in content.get("ReferencedFrameOfReferenceSequence", ())
        for study in frame.get("RTReferencedStudySequence", ())
        for each in study.get("RTReferencedSeriesSequence", ())
    ]
    frames = {roi.get("ReferencedFrameOfReferenceUID") for roi in content.get("StructureSetROISequence", ())}
    in_frame = [series for series in candidates if series.header.get("FrameOfReferenceUID", "none") in frames]
    return [series for series in candidates if series.header.SeriesInstanceUID in named] or in_frame


def _mask(name: str, contours: list[Dataset], series: Series) -> Volume:
    stored, to_index = np.zeros(series.grid.stored_shape[::-1], np.uint8), np.linalg.inv(series.affine)
    polygons = defaultdict(list)
    for contour in contours:
        points = apply_affine(to_index, np.array(contour.ContourData, float).reshape(-1, 3))
        index = round(points[:, 2].mean())
        if not 0 <= index < len(stored) or np.abs(points[:, 2] - index).max() > OFF_PLANE:
            raise InputError(
                f"The RTSTRUCT's '{name}' has a contour that lies on no slice of {series.name}. "
                "Give the whole series that it was drawn on."
            )
        polygons[index].append(points[:, :2])
    images = {each.header.get("SOPInstanceUID") for each in series.slices}
    own = any(i.ReferencedSOPInstanceUID in images for each in contours for i in each.get("ContourImageSequence", ()))
    if not own and len(polygons) > 2 and np.diff(sorted(polygons)).min() > 1:
        raise InputError(
            f"The RTSTRUCT's '{name}' was drawn on thicker slices than those of {series.name}, and would be striped. "
            "Give the series that it was drawn on."
        )
    for index, found in polygons.items():
        stored[index] = fill(found, stored.shape[1:])
    return Volume(series.grid.from_stored(stored.T), series.grid)


def _contours(number: int, mask: Volume, series: Series) -> Dataset:
    stored, contours = series.grid.to_stored(mask.array != 0).T, []
    for index in np.flatnonzero(stored.any(axis=(1, 2))).tolist():
        image = series.slices[index]
        for polygon in trace(stored[index]):
            contour = _item(
                ContourImageSequence=[_reference(image)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(polygon),
                ContourData=[f"{value:.4f}" for value in (image.position + polygon @ image.steps).flat],
            )
            contours.append(contour)
    colour = [round(255 * part) for part in colorsys.hsv_to_rgb((number - 1) * 0.382 % 1, 0.9, 1)]
    drawn = {"ContourSequence": contours} if contours else {}
    return _item(ReferencedROINumber=number, ROIDisplayColor=colour, **drawn)


def _reference(image: Slice) -> Dataset:
    header = image.header
    frame = {"ReferencedFrameNumber": image.frame + 1} if "PerFrameFunctionalGroupsSequence" in header else {}
    return _item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID, **frame)


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
