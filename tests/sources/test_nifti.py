import gzip
import itertools
from pathlib import Path

import nibabel
import numpy as np
import pytest
from dicom_files import geometry_flags, grey, hounsfield, nifti, save, series
from helpers import assert_same, cropped, only_failure, only_scan


def write(image, name="scan.nii.gz"):
    Path("data").mkdir(exist_ok=True)
    image.to_filename(f"data/{name}")
    return Path("data", name)


def test_all_48_orientations_equal_the_dicom_twin():
    twin = only_scan(save("dicom/scan", series()), "twin.zarr")
    turns = itertools.product(
        itertools.permutations(range(3)), itertools.product([1, -1], repeat=3)
    )
    for number, (axes, flips) in enumerate(turns):
        write(
            nifti().as_reoriented(np.transpose([axes, flips])),
            f"{number}.nii{'.gz' * (number % 2)}",
        )
    store = cropped()
    assert len(store) == 48
    for scan in store:
        np.testing.assert_array_equal(scan.read(), twin.read())
        np.testing.assert_array_equal(scan.areas, twin.areas)
        np.testing.assert_allclose(scan.to_patient(1, 3, 29), twin.to_patient(1, 3, 29), atol=1e-3)
        assert not geometry_flags(scan)


def fourth_axis():
    return nibabel.Nifti1Image(np.asarray(nifti().dataobj)[..., None], nifti().affine)


def scaled():
    image = nifti(((hounsfield() + 2048) * 2).astype(np.uint16))
    image.header.set_slope_inter(0.5, -2048)
    return image


def sheared():
    image = nifti()
    image.set_sform(image.affine + np.eye(4, k=1) * [0, 0.01, 0.02, 0])
    return image


def big_endian():
    header = nibabel.Nifti1Header(endianness=">")
    header.set_data_dtype(">i2")
    return nibabel.Nifti1Image(nifti().dataobj, nifti().affine, header)


def floats():
    return nifti(np.where(hounsfield() == -2000, np.nan, hounsfield()).astype(np.float32))


def version_two():
    return nifti(kind=nibabel.Nifti2Image)


def with_extension():
    image = nifti()
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"note" * 99))
    return image


@pytest.mark.parametrize(
    "make", [fourth_axis, scaled, sheared, big_endian, floats, version_two, with_extension]
)
def test_any_encoding_gives_the_same(make):
    write(make())
    scan = only_scan()
    assert_same(scan, grey(hounsfield()))
    assert scan.id == "scan.nii.gz" and not geometry_flags(scan)


def test_the_sform_wins_over_the_qform_and_is_flagged():
    image = nifti()
    image.set_qform(np.diag([1, -1, -1, 1]) @ image.affine, code=1, update_affine=False)
    write(image)
    scan = only_scan()
    assert_same(scan, grey(hounsfield()))
    assert geometry_flags(scan) == ["orientation-conflict"]


def test_another_window():
    write(nifti())
    scan = only_scan(hu_window=(-200, 200), spatial=False, alpha=1, size=96)
    assert (
        scan.read()[5, 50].tolist()
        != only_scan(store="b", spatial=False, alpha=1, size=96).read()[5, 50].tolist()
    )
    np.testing.assert_array_equal(scan.areas, only_scan(store="c").areas)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (grey(hounsfield()) / np.float32(255), "0 to 1, so they are not HU"),
        (np.stack([hounsfield()] * 3), "3 time points"),
    ],
)
def test_volumes_that_are_not_one_ct_fail(values, message):
    write(nifti(values))
    cause = only_failure()
    assert "scan.nii.gz" in cause and message in cause


def test_a_file_without_orientation_needs_the_option():
    write(nibabel.Nifti1Image(hounsfield().T, None))
    assert "--orientation" in only_failure()
    assert_same(only_scan(orientation="IPL"), grey(hounsfield()))


@pytest.mark.parametrize("fault", [{"quatern_b": 2}, {"quatern_c": np.nan}, {"qform_code": 77}])
def test_a_faulty_qform_does_not_spoil_a_good_sform(fault, caplog):
    path = write(nifti(), "scan.nii")
    header = nibabel.Nifti1Header(path.read_bytes()[:348])
    header.set_qform(nifti().affine, code=1)
    for field, value in fault.items():
        header[field] = value
    path.write_bytes(header.binaryblock + path.read_bytes()[348:])
    assert_same(only_scan(), grey(hounsfield()))
    assert not caplog.records


@pytest.mark.parametrize("tail", [b"\0" * 512, b"\n", b"<html>", b"\x1f\x8b junk"])
def test_bytes_after_the_gzip_stream_are_ignored(tail):
    path = write(nifti())
    path.write_bytes(path.read_bytes() + tail)
    assert_same(only_scan(), grey(hounsfield()))


@pytest.mark.parametrize("step", [200, 65_280])
def test_many_gzip_members(step):
    data, path = nifti().to_bytes(), write(nifti())
    path.write_bytes(b"".join(gzip.compress(data[i : i + step]) for i in range(0, len(data), step)))
    assert_same(only_scan(), grey(hounsfield()))


def test_a_wrong_checksum_fails():
    path = write(nifti())
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert "damaged" in only_failure()


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
@pytest.mark.parametrize("length", [0, 100, 30_000, -3])
def test_a_file_cut_short_fails(name, length):
    path = write(nifti(), name)
    path.write_bytes(path.read_bytes()[:length])
    assert name in only_failure(skip_bad_slices=True)


def test_a_header_past_the_limits_is_refused():
    header = nifti().header
    header.set_data_shape((4000, 4000, 4000))
    Path("data").mkdir()
    Path("data/huge.nii").write_bytes(header.binaryblock + bytes(999))
    assert "past the limit" in only_failure()
