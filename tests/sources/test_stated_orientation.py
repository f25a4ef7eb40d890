import itertools
from pathlib import Path

import nibabel
import numpy as np
import pytest
from dicom_files import grey, hounsfield, nifti, save, series
from helpers import assert_same, cropped, only_failure, only_scan, write_stack

CODES = [
    "".join(letters)
    for axes in itertools.permutations(["IS", "PA", "LR"])
    for letters in itertools.product(*axes)
]


def lying(clean, code):
    """The IPL array `clean`, with its axes running as `code` says."""
    flipped = np.flip(clean, [axis for axis, letter in enumerate("SAR") if letter in code])
    return np.ascontiguousarray(flipped.transpose(["IPLSAR".index(c) % 3 for c in code]))


@pytest.mark.parametrize("code", CODES)
def test_every_code_gives_the_clean_pixels(code):
    clean = hounsfield()[:, ::3, ::3]
    write_stack("data/stack", lying(grey(clean), code))
    nibabel.Nifti1Image(lying(clean, code).T, np.eye(4)).to_filename("data/eye.nii")
    store = cropped(orientation=code)
    assert len(store) == 2
    for scan in store:
        assert_same(scan, grey(clean))
        assert scan.geometry is None


def test_an_identity_affine_is_read_as_it_stands():
    Path("data").mkdir()
    nibabel.Nifti1Image(lying(hounsfield(), "SAR").T, np.eye(4)).to_filename("data/eye.nii")
    assert_same(only_scan(), grey(hounsfield()))


def test_valid_headers_win():
    save("data/dicom", series())
    nifti().to_filename("data/volume.nii")
    first, second = cropped(orientation="RSA")
    assert_same(first, grey(hounsfield()))
    assert_same(second, grey(hounsfield()))


def test_files_follow_their_slices():
    write_stack("data/scan", grey(hounsfield()))
    assert only_scan(orientation="SPL").files == [f"scan/{9 - i}.png" for i in range(10)]
    assert only_scan(store="b", orientation="PIL").files == ["scan"] * 96


def test_reslicing_needs_sound_slices_of_one_size():
    coronal = lying(grey(hounsfield()), "PIL")
    write_stack("data/scan", coronal)
    Path("data/scan/5.png").write_bytes(b"")
    assert "--skip-bad-slices" in only_failure(orientation="PIL")
    scan = only_scan(orientation="PIL", skip_bad_slices=True)
    assert_same(scan, np.delete(grey(hounsfield()), 5, axis=1))
    assert "5.png" in scan.skipped[0]
    write_stack("data/scan", [coronal[5, :7]], "5.png")
    assert "5.png differs in size" in only_failure(orientation="PIL")
