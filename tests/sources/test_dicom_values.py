"""From stored values to HU, where the header is odd, wrong or incomplete."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import CLEAN, assert_is_clean, grey, hounsfield, save, series, set_pixels
from helpers import assert_same, crop, only_failure, only_scan
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

DERIVED = ["DERIVED", "SECONDARY"]
STORED = np.maximum(hounsfield(), -1024) + 1024  # fits 12 bits, unsigned


def with_text(datasets, **texts):
    """Decimal strings that pydicom would refuse to write."""
    for dataset in datasets:
        for keyword, text in texts.items():
            data = text.encode().ljust(len(text) + len(text) % 2)
            dataset[keyword] = RawDataElement(Tag(keyword), "DS", len(data), data, 0, False, True)
        dataset.set_original_encoding(False, True, "iso8859")
    return datasets


def holding(values, **tags):
    datasets = series(**tags)
    for dataset, plane in zip(datasets, values, strict=True):
        set_pixels(dataset, plane)
    return datasets


@pytest.mark.parametrize("units", ["US", "hu", "Hounsfield Units"])
def test_a_rescale_type_that_does_not_deny_hu(units):
    save("data/scan", series(ImageType=DERIVED, RescaleType=units))
    assert_is_clean(only_scan())


def test_a_series_written_by_simpleitk():
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    folder = save("data/scan", [])
    for index, plane in enumerate(hounsfield()):
        image = sitk.GetImageFromArray(plane)
        tags = {
            "0008|0008": "DERIVED\\SECONDARY",
            "0008|0060": "CT",
            "0020|000e": "1.2.3.4",
            "0020|0032": f"0\\0\\{-20 * index}",
            "0020|0037": "1\\0\\0\\0\\1\\0",
        }
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{index}.dcm"))
        writer.Execute(image)
    assert_same(only_scan(), CLEAN)


@pytest.mark.parametrize(
    "texts",
    [
        {"RescaleSlope": "0,5", "RescaleIntercept": "-1024,0", "PixelSpacing": "3,0\\3,5"},
        {"RescaleSlope": "0.5\\0.5", "RescaleIntercept": "-1024\\-1024.0"},
    ],
)
def test_a_decimal_comma_or_a_repeated_value(texts):
    save("data/scan", with_text(holding((hounsfield() + 1024) * 2), **texts))
    assert_is_clean(only_scan())


@pytest.mark.parametrize(
    ("keyword", "text"),
    [("RescaleSlope", "1\\2"), ("RescaleSlope", "0"), ("RescaleIntercept", "n/a")],
)
def test_a_rescale_that_is_no_number_fails(keyword, text):
    save("data/scan", with_text(series(), **{keyword: text}))
    assert f"scan/0.dcm has the Rescale {keyword[7:]} '{text}'" in only_failure(hu_offset=1024)


@pytest.mark.parametrize(
    ("values", "absent", "offset"),
    [
        (STORED.astype("u2"), ["RescaleSlope", "RescaleIntercept"], 1024),
        (STORED, ["RescaleIntercept"], 1024),
        (STORED - 1024, ["RescaleSlope", "RescaleIntercept"], 0),
        (STORED, ["RescaleSlope"], 0),
    ],
)
def test_an_absent_rescale_fails_naming_the_offset_that_reads_it(values, absent, offset):
    save("data/scan", holding(values, **dict.fromkeys(absent)))
    assert only_failure().endswith(f"--hu-offset {offset}")
    assert_same(only_scan(hu_offset=offset), grey(STORED - 1024))


def test_no_offset_mends_one_slice_without_an_intercept():
    datasets = series()
    del datasets[4].RescaleIntercept
    save("data/scan", datasets)
    assert "scan/4.dcm has no Rescale Intercept" in only_failure(hu_offset=1024)


def test_a_modality_lut_fails():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [2, 0, 16])
    table.add_new("LUTData", "US", [0, 9])
    save("data/scan", series(ModalityLUTSequence=[table]))
    assert "Modality LUT" in only_failure()


@pytest.mark.parametrize(
    "tags", [{"RescaleType": "Z_EFF"}, {"ImageType": [*DERIVED, "Z_EFF"], "RescaleType": "HU"}]
)
def test_a_map_that_claims_to_be_hu_fails(tags):
    save("data/scan", series(**tags))
    assert "is marked Z_EFF" in only_failure()


@pytest.mark.parametrize(("kind", "units"), [("AXIAL", "Z_EFF"), ("RCBF", "US"), ("X", "mg/ml")])
def test_a_declared_map_is_skipped(kind, units):
    save("data/scan", series() + series(number=2, ImageType=[*DERIVED, kind], RescaleType=units))
    assert crop().skipped["maps computed from CT, which are not in HU"].count == 10
    assert_is_clean(only_scan())


@pytest.mark.parametrize(("bits", "high_bit"), [(12, 15), (16, 11), (12, 0)])
def test_a_wrong_high_bit_is_ignored_as_by_pydicom(bits, high_bit):
    save("data/scan", holding(STORED - 1024, BitsStored=bits, HighBit=high_bit, RescaleIntercept=0))
    values = np.stack([pydicom.dcmread(f"data/scan/{i}.dcm").pixel_array for i in range(10)])
    assert_same(only_scan(), grey(values))


def test_values_that_lie_in_the_high_bits_fail():
    save("data/scan", holding(STORED.astype("u2") << 4, BitsStored=12))
    assert "High Bit 15" in only_failure()


def as_jpeg_2000(datasets, planes, precision):
    for dataset, plane in zip(datasets, planes, strict=True):
        stream = imagecodecs.jpeg2k_encode(plane, 0, codecformat="j2k", bitspersample=precision)
        dataset.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
        dataset.PixelData = encapsulate([stream])
        dataset["PixelData"].VR = "OB"
    return datasets


@pytest.mark.parametrize(
    ("planes", "precision", "tags"),
    [
        ((hounsfield() + 5000).astype("u2"), 16, {"BitsStored": 12, "RescaleIntercept": -5000}),
        (hounsfield().astype("u2") & 0x1FFF, 13, {"RescaleIntercept": 0}),
    ],
)
def test_the_precision_of_a_jpeg_2000_stream_overrules_the_header(planes, precision, tags):
    save("data/scan", as_jpeg_2000(series(**tags), planes, precision))
    assert_is_clean(only_scan())


def test_a_compressed_picture_of_another_shape_fails():
    save("data/scan", as_jpeg_2000(series(), STORED.swapaxes(1, 2).copy(), 16))
    assert "its picture is (88, 96)" in only_failure()


@pytest.mark.parametrize("padding", [b"\1\2", bytes(1024)])
def test_padding_after_the_pixels_is_ignored(padding):
    datasets = series()
    for dataset in datasets:
        dataset.PixelData += padding
    save("data/scan", datasets)
    assert_is_clean(only_scan())


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
@pytest.mark.parametrize("tags", [{"Columns": 80}, {"Columns": 89}, {"Rows": 48}])
def test_pixel_data_of_another_length_fails(syntax, tags):
    datasets = series()
    for dataset in datasets:
        dataset.update(tags)
        dataset.DataSetTrailingPadding = bytes(4000)  # enough to pass for the missing pixels
        dataset.file_meta.TransferSyntaxUID = syntax
    save("data/scan", datasets)
    assert "has 16,896 bytes of pixels" in only_failure()
