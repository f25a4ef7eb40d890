import gzip
import itertools
import os
import shutil
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import nrrd
import numpy as np
import pytest
import SimpleITK
from dicom_files import COLUMN_MM, GAP_MM, ORIGIN, ROW_MM, geometry_flags, grey, hounsfield, nifti
from helpers import assert_same, crop, cropped, only_failure, only_scan

from ctprep.sources.volumes import masks

CLEAN = grey(hounsfield())
STEPS = np.diag([COLUMN_MM, ROW_MM, -GAP_MM])


def itk_image(values=None):
    image = SimpleITK.GetImageFromArray(hounsfield() if values is None else values)
    image.SetSpacing([COLUMN_MM, ROW_MM, GAP_MM])
    image.SetOrigin(ORIGIN)
    image.SetDirection(np.diag([1.0, 1, -1]).ravel())
    return image


def write(name, image=None, compress=False):
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(itk_image() if image is None else image, path, compress)
    return path


def write_nrrd(name="scan.nrrd", values=None, **fields):
    Path("data").mkdir(exist_ok=True)
    header = {"space": "LPS", "space directions": STEPS, "space origin": ORIGIN}
    header |= {key.replace("_", " "): value for key, value in fields.items()}
    header = {key: value for key, value in header.items() if value is not None}
    nrrd.write(f"data/{name}", hounsfield().T if values is None else values, header)
    return Path("data", name)


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize("suffixes", [(".mha", ".mhd"), (".nrrd", ".nhdr")])
def test_all_48_orientations_equal_simpleitk(suffixes):
    image = itk_image(hounsfield()[:, ::3, ::4])
    tilt = SimpleITK.Euler3DTransform([0, 0, 0], 0.1, -0.05, 0.2).GetMatrix()
    image.SetDirection((np.reshape(tilt, (3, 3)) * [1, 1, -1]).ravel())
    axes = itertools.permutations(["IS", "PA", "LR"])
    codes = [code for each in axes for code in itertools.product(*each)]
    for number, code in enumerate(codes):
        turned = SimpleITK.DICOMOrient(image, "".join(code))
        write(f"{number}{suffixes[number % 2]}", turned, compress=number % 3 == 0)
    store = cropped(spatial=False, alpha=1)
    assert len(store) == 48
    for scan in store:
        expected = SimpleITK.DICOMOrient(SimpleITK.ReadImage(f"data/{scan.id}"), "LPI")
        assert_same(scan, grey(SimpleITK.GetArrayFromImage(expected)), spatial=False, alpha=1)
        geometry = scan.geometry
        for index, row, column in [(0, 0, 0), (9, 31, 0), (4, 7, 21)]:
            point = geometry.positions[index] + row * geometry.down + column * geometry.right
            wanted = expected.TransformIndexToPhysicalPoint([column, row, index])
            np.testing.assert_allclose(point, wanted, atol=1e-3)


def big_endian_mha():
    path = write("scan.mha", itk_image(hounsfield().byteswap()))
    edit(path, b"ByteOrderMSB = False", b"ByteOrderMSB = True")


def windows_mhd_with_old_keys():
    path = write("scan.mhd")
    edit(path, b"Offset", b"Position")
    edit(path, b"TransformMatrix", b"Orientation")
    Path("data/my voxels").mkdir()
    Path("data/scan.raw").rename("data/my voxels/scän.raw")
    edit(path, b"scan.raw", "my voxels\\scän.raw".encode())
    edit(path, b"ElementType", b"Comment = a = b\nElementType")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def padded(name, old, new):
    def make():
        edit(write(name), old, new + old)
        Path("data/scan.raw").write_bytes(bytes(77) + Path("data/scan.raw").read_bytes())

    return make


ENCODINGS = {
    "big-endian mha": big_endian_mha,
    "mhd from Windows": windows_mhd_with_old_keys,
    "float mha": lambda: write("scan.mha", itk_image(hounsfield().astype("f8")), True),
    "HeaderSize": padded("scan.mhd", b"ElementType", b"HeaderSize = 77\n"),
    "HeaderSize -1": padded("scan.mhd", b"ElementType", b"HeaderSize = -1\n"),
    "byte skip": padded("scan.nhdr", b"encoding", b"byte skip: 77\n"),
    "byte skip -1": padded("scan.nhdr", b"encoding", b"byteskip: -1\n"),
    "a fourth axis in mha": lambda: write("scan.mha", SimpleITK.JoinSeries(itk_image())),
    "a fourth axis in nrrd": lambda: write("scan.nrrd", SimpleITK.JoinSeries(itk_image())),
    "one channel": lambda: write_nrrd(
        values=hounsfield().T[None], space_directions=np.vstack([[np.nan] * 3, STEPS])
    ),
    "bzip2": lambda: write_nrrd(encoding="bzip2"),
    "detached bzip2": lambda: write_nrrd("scan.nhdr", encoding="bzip2"),
    "big-endian nrrd": lambda: write_nrrd(values=hounsfield().T.astype(">i4")),
    "keys named like fields": lambda: edit(write_nrrd(), b"encoding", b"type:=CT: a\nencoding"),
    "RAS": lambda: write_nrrd(
        space="right-anterior-superior",
        space_directions=STEPS * [-1, -1, 1],
        space_origin=ORIGIN * [-1, -1, 1],
    ),
    "LAS in centimetres": lambda: write_nrrd(
        space="LAS",
        space_directions=STEPS * [0.1, -0.1, 0.1],
        space_origin=ORIGIN * [0.1, -0.1, 0.1],
        space_units=["cm"] * 3,
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_any_encoding_gives_the_same(encoding):
    ENCODINGS[encoding]()
    scan = only_scan()
    assert_same(scan, CLEAN)
    np.testing.assert_allclose(scan.geometry.positions[[0, 1]], [ORIGIN, ORIGIN + STEPS[2]])
    np.testing.assert_allclose(scan.geometry.spacing, [GAP_MM, ROW_MM, COLUMN_MM])
    assert not geometry_flags(scan)


@pytest.mark.parametrize("name", ["scan.mha", "scan.nrrd"])
def test_a_single_slice(name):
    write(name, itk_image()[:, :, 5])
    assert_same(only_scan(), CLEAN[5:6])


@pytest.mark.parametrize("is_zipped", [False, True])
def test_luna16_and_stoic_as_they_ship(is_zipped):
    uid = "1.3.6.1.4.1.14519.5.2.1.6279.6001.105756658031515062000744821260"
    upright = SimpleITK.DICOMOrient(itk_image(), "LPS")
    upright.SetOrigin([0, 0, 0])  # real spacing alone makes a header valid
    write(f"subset0/{uid}.mhd", upright)
    write(f"seg-lungs-LUNA16/{uid}.mhd", SimpleITK.Cast(upright < -500, SimpleITK.sitkInt16), True)
    write("data/mha/10010.mha", upright, True)
    source = shutil.make_archive("all", "zip", "data") if is_zipped else "data"
    Path("table.csv").write_text(f"scan,label\n{uid},1\n10010,0\n")
    summary = crop(source, orientation="RAS", labels="table.csv")
    assert {reason: each.count for reason, each in summary.skipped.items()} == {
        masks.SKIP_REASON: 1
    }
    store = cropped(source, labels="table.csv")
    assert {scan.id: scan.label for scan in store} == {
        "data/mha/10010.mha": "negative",
        f"subset0/{uid}.mhd": "positive",
    }
    for scan in store:
        assert_same(scan, CLEAN)


@pytest.mark.parametrize("name", ["scan.mha", "scan.nrrd"])
def test_a_bare_array_says_nothing_of_its_orientation(name):
    write(name, SimpleITK.GetImageFromArray(hounsfield()))
    scan = only_scan()
    assert_same(scan, CLEAN[::-1])
    assert scan.geometry is None
    assert_same(only_scan(store="b", orientation="IPL"), CLEAN)


def test_nrrd_without_a_space_needs_the_option():
    write_nrrd(space=None, space_directions=None, space_origin=None)
    assert "--orientation" in only_failure()
    assert_same(only_scan(orientation="IPL"), CLEAN)


@pytest.mark.parametrize("name", ["scan.mhd", "scan.nhdr"])
def test_a_lone_header_uses_the_data_file_beside_it(name):
    assert_same(only_scan(write(name)), CLEAN)


def test_a_changed_data_file_is_cropped_again():
    write("scan.mhd")
    assert crop().cropped == 1 and crop().cropped == 0
    Path("data/scan.raw").write_bytes(hounsfield(1).tobytes())
    os.utime("data/scan.raw", (1, 1))
    assert_same(only_scan(), grey(hounsfield(1)))


@pytest.mark.parametrize("name", ["scan.mhd", "scan.nhdr"])
@pytest.mark.parametrize("place", ["../outside.raw", "..\\outside.raw", "a/../../outside.raw", ""])
def test_a_header_never_leads_outside_its_source(name, place):
    path = write(name)
    outside = Path("data/scan.raw").rename("outside.raw").resolve()
    edit(path, b"scan.raw", (place or str(outside)).encode())
    assert "outside the SOURCE" in only_failure()
    assert "outside the SOURCE" in only_failure(path, store="b")


def test_a_data_file_elsewhere_in_the_source():
    edit(write("headers/scan.mhd"), b"scan.raw", b"../scan.raw")
    Path("data/headers/scan.raw").rename("data/scan.raw")
    assert_same(only_scan(), CLEAN)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("scan.mha", b"DimSize = 88 96 10", b"DimSize = 4000 4000 4000", "past the limit"),
        ("scan.mha", b"DimSize = 88", b"DimSize = -88", "size"),
        ("scan.mha", b"DimSize", b"Size", "'DimSize' is missing"),
        ("scan.mha", b"MET_SHORT", b"MET_STRING", "not supported"),
        ("scan.mha", b"BinaryData = True", b"BinaryData = False", "text"),
        ("scan.mha", b"ElementSpacing = 3.5", b"ElementSpacing = 0", "spacing of zero"),
        ("scan.mha", b"ElementType", b"ElementNumberOfChannels = 3\nElementType", "cut short"),
        ("scan.mha", b"LOCAL", b"other.raw", "rename it"),
        ("scan.mhd", b"scan.raw", b"LIST 2D\nscan.raw", "list of files"),
        ("scan.mhd", b"scan.raw", b"gone.raw", "gone.raw is missing"),
        ("scan.nrrd", b"NRRD000", b"<html>", "no valid NRRD header"),
        ("scan.nrrd", b"encoding: raw", b"encoding: hex", "not supported"),
        ("scan.nrrd", b"sizes: 88 96 10", b"sizes: 88 96 ten", "damaged"),
        ("scan.nrrd", b"encoding: raw", b"encoding: gzip", "damaged"),
        ("scan.nhdr", b"scan.raw", b"scan%d.raw 1 10 1", "list of files"),
    ],
)
def test_a_bad_header_fails_with_its_cause(name, old, new, message):
    edit(write(name), old, new)
    cause = only_failure()
    assert name in cause and message in cause


@pytest.mark.parametrize("name", ["scan.mha", "scan.nrrd"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("length", [0, 100, 30_000, -1])
def test_a_file_cut_short_fails(name, compress, length):
    path = write(name, compress=compress)
    path.write_bytes(path.read_bytes()[:length])
    assert name in only_failure(skip_bad_slices=True)


@pytest.mark.parametrize("compress", [zlib.compress, gzip.compress])
def test_a_stream_far_longer_than_its_header_says_is_not_held(compress):
    write("scan.mhd", compress=True)
    Path("data/scan.zraw").write_bytes(compress(hounsfield().tobytes() + bytes(2**25), 1))
    only_scan(store="imports.zarr")
    tracemalloc.start()
    scan = only_scan()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(scan, CLEAN)
    assert peak < 2**24


MASKS = {
    "binary": (hounsfield() > 0).astype("u1"),
    "0 and 255": (hounsfield() > 0).astype("u1") * 255,
    "floats": (hounsfield() > 0).astype("f4"),
    "empty": np.zeros((4, 9, 9), "i2"),
    "117 organs": np.arange(117, dtype="u1").reshape(13, 3, 3).repeat(8, 1).repeat(8, 2),
    "a channel for each label": np.stack([hounsfield() > 0, hounsfield() < 0]).astype("u1"),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_label_mask_is_skipped(kind, monkeypatch):
    write("scan.mha")
    nifti(MASKS[kind]).to_filename("data/labels.nii.gz")
    first = crop()
    monkeypatch.delattr(masks, "is_label_mask")  # the second run knows it from the cache
    for summary in first, crop():
        assert not summary.failures
        assert list(summary.skipped) == [masks.SKIP_REASON]


def test_real_files(shared):
    Path("data").mkdir()
    for name in ("ct-64.nrrd", "ct-64_lungs.nrrd"):
        shutil.copy(shared / "annotated" / name, "data")
    expected = SimpleITK.DICOMOrient(SimpleITK.ReadImage("data/ct-64.nrrd"), "LPI")
    assert_same(only_scan(), grey(SimpleITK.GetArrayFromImage(expected)))
    series, volume = cropped(shared / "annotated" / "ibsi.zip", "ibsi.zarr")
    np.testing.assert_array_equal(series.read(), volume.read())


def test_a_smooth_windowed_volume_is_not_a_mask(real):
    top_of_head = real("thca-whole-body")[:6]
    write("scan.mha", itk_image(top_of_head))
    assert_same(only_scan(), top_of_head)


def test_a_damaged_zip_entry_is_not_a_bad_slice():
    with zipfile.ZipFile("scans.zip", "w") as archive:
        archive.write(write("scan.mha", itk_image(hounsfield().repeat(4, axis=0))), "scan.mha")
    data = bytearray(Path("scans.zip").read_bytes())
    data[-1000] ^= 1
    Path("scans.zip").write_bytes(data)
    cause = only_failure("scans.zip")
    assert "scan.mha cannot be read" in cause and "--skip-bad-slices" not in cause
