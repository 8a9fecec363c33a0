"""Writes DICOM series for tests."""

import numpy as np
from pydicom import Dataset, uid

AXIAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1)


def write_series(folder, pixels, cosines=AXIAL, spacing=(2.0, 0.8, 0.5), origin=(-20, -31, 7), seed=0, **tags):
    """`pixels` and `spacing` run (slice, row, column). Returns the files in slice order; their names are in none."""
    folder.mkdir(parents=True, exist_ok=True)
    tags = {
        "PatientName": "Müller^Phantom",
        "PatientID": "ID4711",
        "StudyDate": "19990203",
        "SeriesNumber": 7,
        "Modality": "MR",
        **{key: uid.generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        **tags,
    }
    normal, files = np.cross(cosines[:3], cosines[3:]), []
    for index, name in enumerate(np.random.default_rng(seed).permutation(len(pixels))):
        image = Dataset()
        image.update({"SpecificCharacterSet": "ISO_IR 100", "SOPClassUID": uid.MRImageStorage, **tags})
        image.InstanceNumber = int(name)
        image.ImageOrientationPatient = [f"{value:.8f}" for value in cosines]
        image.ImagePositionPatient = [f"{value:.5f}" for value in np.add(origin, normal * spacing[0] * index)]
        image.PixelSpacing, image.SliceThickness = list(spacing[1:]), spacing[0]
        image.set_pixel_data(pixels[index].astype(np.int16), "MONOCHROME2", 16)
        files.append(folder / f"IM{name}")
        image.save_as(files[-1], enforce_file_format=True)
    return files
