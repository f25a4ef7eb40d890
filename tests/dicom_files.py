"""DICOM and NIfTI files of a phantom, written as scanners and converters write them."""

from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from helpers import assert_same
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian

from ctprep.phantom import Phantom

ROOT_UID = "1.2.826.0.1.3680043.8.498"
ORIGIN, ROW_MM, COLUMN_MM, GAP_MM = np.array([-170.0, -150.0, -20.0]), 3.0, 3.5, 20.0
IDENTITY = {"PatientName": "Roe^Jane", "PatientID": "H4471902", "PatientBirthDate": "19570314"}


@cache
def hounsfield(seed=0, slices=10):
    """(slices, 96, 88), head first. It is not square, so that swapped axes show."""
    phantom = Phantom(seed, positive=True, slices=slices, size=96)
    return np.stack([phantom.draw(index).hu[:, 4:-4] for index in range(slices)])


def grey(hu, low=-1150, high=350):
    return np.clip(np.round((hu - float(low)) * 255 / (high - low)), 0, 255).astype(np.uint8)


CLEAN = grey(hounsfield())


def assert_is_clean(scan):
    assert_same(scan, CLEAN)
    assert scan.geometry.spacing == pytest.approx((GAP_MM, ROW_MM, COLUMN_MM))
    np.testing.assert_allclose(scan.geometry.positions[0], ORIGIN, atol=1e-3)


def set_pixels(dataset, values):
    dataset.Rows, dataset.Columns = values.shape[-2:]
    dataset.PixelRepresentation = int(values.dtype.kind == "i")
    dataset.PixelData = values.tobytes()
    dataset["PixelData"].VR = "OW"


def series(hu=None, number=1, study=1, **tags):
    """A dataset for each slice."""
    datasets = []
    for index, values in enumerate(hounsfield() if hu is None else hu):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.update(
            IDENTITY
            | {
                "SOPClassUID": CTImageStorage,
                "SOPInstanceUID": f"{ROOT_UID}.{study}.{number}.{index + 1}",
                "SeriesInstanceUID": f"{ROOT_UID}.{study}.{number}",
                "StudyInstanceUID": f"{ROOT_UID}.{study}",
                "AccessionNumber": "ACC90210",
                "Modality": "CT",
                "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
                "SeriesNumber": number,
                "InstanceNumber": index + 1,
                "ConvolutionKernel": "B40f",
                "SliceThickness": 5,
                "BodyPartExamined": "CHEST",
                "ImagePositionPatient": (ORIGIN - [0, 0, index * GAP_MM]).tolist(),
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [ROW_MM, COLUMN_MM],
                "SamplesPerPixel": 1,
                "PhotometricInterpretation": "MONOCHROME2",
                "BitsAllocated": 16,
                "BitsStored": 16,
                "HighBit": 15,
                "RescaleSlope": 1,
                "RescaleIntercept": -1024,
            }
            | tags
        )
        set_pixels(dataset, (values + 1024).astype(np.int16))
        datasets.append(dataset)
    return datasets


def enhanced(datasets):
    """The slices as frames of one file."""

    def groups(dataset, **sequences):
        item = Dataset()
        for sequence, keywords in sequences.items():
            inner = Dataset()
            inner.update({keyword: dataset.get(keyword) for keyword in keywords})
            setattr(item, sequence, [inner])
        return item

    own = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    shared = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing"],
    }
    whole = series()[0]
    whole.PerFrameFunctionalGroupsSequence = [groups(dataset, **own) for dataset in datasets]
    whole.SharedFunctionalGroupsSequence = [groups(datasets[0], **shared)]
    for keywords in (own | shared).values():
        for keyword in keywords:
            delattr(whole, keyword)
    whole.SOPClassUID, whole.NumberOfFrames = EnhancedCTImageStorage, len(datasets)
    set_pixels(whole, np.stack([dataset.pixel_array for dataset in datasets]))
    return whole


def save(folder, datasets, name="{}.dcm"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, dataset in enumerate(datasets):
        pydicom.dcmwrite(Path(folder, name.format(index)), dataset, enforce_file_format=True)
    return Path(folder)


def nifti(hu=None, kind=nibabel.Nifti1Image):
    """The twin of `series(hu)`."""
    affine = np.diag([-COLUMN_MM, -ROW_MM, -GAP_MM, 1])
    affine[:3, 3] = ORIGIN * [-1, -1, 1]
    return kind((hounsfield() if hu is None else hu).T, affine)


def geometry_flags(scan):
    """Without the flags that scans as small as these get anyway."""
    return [kind for kind in scan.flags if kind not in ("box-cuts-lung", "few-slices")]
