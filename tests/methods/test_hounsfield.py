import io
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
from dicom_files import grey, hounsfield, nifti, save, series, set_pixels
from helpers import assert_same, crop, cropped, only_failure, only_scan, write_stack

from ctprep.errors import ScanError
from ctprep.methods.hounsfield import AS_THEY_ARE, correction

HU = np.maximum(hounsfield(), -1024)


def padded(values, padding):
    rows, columns = np.ogrid[-1 : 1 : values.shape[1] * 1j, -1 : 1 : values.shape[2] * 1j]
    return np.where(rows**2 + columns**2 > 1, padding, values)


@pytest.fixture(scope="module")
def scans(shared, real):
    """Real HU of a chest, a head and thighs, small."""
    with zipfile.ZipFile(shared / "dicom" / "lidc-0001.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".dcm"))[::11]
        chest = np.stack([pydicom.dcmread(io.BytesIO(archive.read(n))).pixel_array for n in names])
    body = real("thca-whole-body")[:, ::8, ::8] * (1500 / 255) - 1150
    body += np.random.default_rng(0).uniform(-3, 3, body.shape)  # undoes the steps of 8 bits
    return [chest[:, ::8, ::8] - 1024.0, body[:20:3], body[-15::3]]


def with_metal(hu):
    return np.where(np.random.default_rng(0).random(hu.shape) < 0.03, 30_000, hu)


REAL_HU = {
    "as it is": lambda hu: hu,
    "metal": with_metal,
    "low dose": lambda hu: hu + np.random.default_rng(0).normal(0, 120, hu.shape),
    **{f"padding {n}": lambda hu, n=n: padded(hu, n) for n in (-2000, -3024, -8192, np.nan)},
    **{
        f"lungs on {n}": lambda hu, n=n: np.where((hu > -960) & (hu < -400), hu, n)
        for n in (0, 170, -1024, -2000)
    },
    **{
        f"clipped to {window}": lambda hu, window=window: hu.clip(*window)
        for window in [(-1000, 400), (-1350, 150), (-160, 240), (0, 80), (0, 300), (-1000, -200)]
    },
}


@pytest.mark.parametrize("kind", REAL_HU)
def test_real_hu_is_never_refused_or_shifted(scans, kind):
    for hu in scans:
        for values in REAL_HU[kind](hu), REAL_HU[kind](hu)[2]:
            assert correction(values.ravel(), 1024) == AS_THEY_ARE


def test_any_tight_field_of_view_is_hu(scans):
    random = np.random.default_rng(0)
    for hu in scans * 200:
        side = random.integers(10, 32)
        top, left = random.integers(0, 64 - side, 2)
        values = hu[random.integers(len(hu)), top : top + side, left : left + side]
        assert correction(values.ravel(), None) == AS_THEY_ARE


@pytest.mark.parametrize("offset", [1024, 2048, 8192, 32768, -1024])
@pytest.mark.parametrize("padding", [None, -2000])
def test_an_offset_is_named_and_mended(scans, offset, padding):
    for hu in scans:
        values = (hu + offset if padding is None else padded(hu + offset, padding)).ravel()
        for wrong in (None, 5000):
            with pytest.raises(ScanError, match=f"pass --hu-offset {offset}$"):
                correction(values, wrong)
        assert correction(values, offset).intercept == correction(values, -offset).intercept
        assert correction(values, offset).intercept == -offset


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda hu: grey(hu) / 255, "0..1"),
        (lambda hu: (hu - hu.mean()) / hu.std(), "z-scored"),
        (lambda hu: np.where(hu > -500, 7.4 + hu / 300, 0), "Z_EFF"),
        (lambda hu: np.where(hu > -500, 740 + hu / 3, 0), "Z_EFF"),
        (lambda hu: hu.round() % 2**16, "lost their sign"),
        (lambda hu: hu.round() % 2**12, "lost its sign"),
        (lambda hu: grey(hu) * 257.0, "rescaled"),
        (lambda hu: hu.round().clip(0), "set to 0"),
    ],
)
def test_values_that_no_offset_mends_fail(scans, spoil, message):
    for hu in scans:
        with pytest.raises(ScanError, match=message):
            correction(spoil(hu).ravel(), None)


def test_a_ten_bit_picture_is_not_taken_for_a_bone_window(scans):
    with pytest.raises(ScanError, match="rescaled"):
        correction(grey(scans[0]).ravel() * 4.0, None)


def test_an_unusual_offset_is_estimated_from_the_air(scans):
    with pytest.raises(ScanError, match=r"--hu-offset (119|120)\d$"):
        correction((scans[0].clip(-1200, 600) + 1200).ravel(), None)


@pytest.mark.parametrize("count", [1, 3])
def test_a_wrong_intercept_on_some_slices_fails(count):
    datasets = series(HU)
    for dataset in datasets[2 : 2 + count]:
        dataset.RescaleIntercept += 1024
    save("data", datasets)
    assert "the Rescale Slope 1 and Intercept 0" in only_failure()


def write_every_format(values):
    save("data/dicom", series(values))
    nifti(values).to_filename("data/volume.nii.gz")
    Path("data/stack").mkdir()
    for index, pixels in enumerate(values):
        cv2.imwrite(f"data/stack/{index}.tif", pixels.astype(np.float32))


@pytest.mark.parametrize("offset", [1024, -1024])
def test_every_format_is_checked_and_mended(offset):
    write_every_format(HU + offset)
    failures = crop(skip_bad_slices=True).failures
    assert [each.cause.endswith(f"--hu-offset {offset}") for each in failures] == [True] * 3
    store = cropped(hu_offset=1024)
    assert len(store) == 3
    for scan in store:
        assert_same(scan, grey(HU))


def test_one_source_may_mix_hu_with_an_offset():
    write_every_format(HU)
    nifti(HU + np.float32(8192)).to_filename("data/8192.nii")
    nifti(HU + 1024).to_filename("data/1024.nii")
    assert only_failure(hu_offset=8192).endswith("pass --hu-offset 1024")
    Path("data/1024.nii").unlink()
    store = cropped(hu_offset=8192)
    assert len(store) == 4
    for scan in store:
        assert_same(scan, grey(HU))
    nifti(HU + 1024).to_filename("data/1024.nii")
    summary = crop(hu_offset=1024)  # a second offset mends the rest, and spoils nothing
    assert (summary.cropped, summary.unchanged, summary.failures) == (1, 4, [])


@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize(("first", "offset"), [(0, 1024), (-5000, 0)])
def test_a_misleading_first_slice_changes_nothing(first, offset, jobs):
    values = HU + offset
    values[0] = first
    save("data", series(values))
    assert_same(only_scan(hu_offset=1024, jobs=jobs), grey(values - offset))


def test_dicom_that_lost_its_sign_fails():
    datasets = series(RescaleIntercept=0)
    for dataset, values in zip(datasets, HU, strict=True):
        set_pixels(dataset, values.astype(np.uint16))
    save("data", datasets)
    assert "lost their sign" in only_failure()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("window", [(-1150, 350), (-160, 240)])
def test_a_windowed_volume_equals_its_slices_as_png(dtype, window):
    write_stack("data/stack", grey(HU, *window))
    nifti(grey(HU, *window).astype(dtype)).to_filename("data/volume.nii.gz")
    stack, volume = cropped(hu_offset=1024)
    np.testing.assert_array_equal(volume.read(), stack.read())
    np.testing.assert_array_equal(volume.areas, stack.areas)
    assert "already windowed" in only_failure("data/volume.nii.gz", store="b", hu_window=(0, 80))
