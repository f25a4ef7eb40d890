"""True volumes: Hounsfield units, millimetres, and the way back."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import zarr
from dicom_files import (
    COLUMN_MM,
    GAP_MM,
    ORIGIN,
    ROW_MM,
    grey,
    hounsfield,
    nifti,
    save,
    series,
    set_pixels,
)
from helpers import cropped, only_failure, only_scan, run, write_stack
from hypothesis import example, given, settings, strategies as st
from ome_zarr_models.v05.image import Image
from scipy.ndimage import map_coordinates

import ctprep
from ctprep import CtprepError

HU = hounsfield().clip(-1024)
SPACING = (GAP_MM, ROW_MM, COLUMN_MM)


def volume_of(source="data", store="data.zarr", **options):
    return only_scan(source, store, **{"size": None, "hu": True, "k": 1} | options)


def box_of(scan):
    top, bottom, left, right = scan.boxes[scan.window[0]]
    return np.s_[slice(*scan.window), top:bottom, left:right]


def patient_points(scan):
    return np.moveaxis(np.indices(scan.shape), 0, -1) @ scan.affine[:3, :3].T + scan.affine[:3, 3]


@pytest.fixture
def dicom():
    save("data/scan", series())


@pytest.mark.parametrize("form", ["dicom", "unsigned", "halves", "nifti", "float"])
def test_native_hu_are_the_sources_with_padding_as_air_and_no_upper_clip(form):
    hu = hounsfield().copy()
    hu[4:6, 40:50, 40:48] = 9000
    datasets = series(hu)
    for dataset, values in zip(datasets, hu, strict=True):
        if form == "unsigned":
            set_pixels(dataset, (values.clip(-1024) + 1024).astype(np.uint16))
        elif form == "halves":
            dataset.RescaleSlope = 0.5
            set_pixels(dataset, (2 * (values + 1024)).astype(np.int16))
    save("data/scan", datasets)
    if form in ("nifti", "float"):
        nifti(hu.astype("f4" if form == "float" else "i2")).to_filename("scan.nii.gz")
    scan = volume_of("scan.nii.gz" if form in ("nifti", "float") else "data")
    assert (scan.params.method, scan.params.spacing, scan.read().dtype) == ("lungs", "native", "i2")
    np.testing.assert_array_equal(scan.read(), hu.clip(-1024)[box_of(scan)])
    assert scan.read().max() == 9000 and scan.spacing == pytest.approx(SPACING)
    corner = np.array([part.start for part in box_of(scan)]) * SPACING
    np.testing.assert_allclose(scan.affine[:3, 3], ORIGIN + corner[::-1] * [1, 1, -1], atol=1e-3)


def test_real_hu_equal_pydicoms_and_resampled_ones_simpleitks(shared):
    path = shared / "dicom/lidc-0001.zip"
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".dcm")]
        datasets = [pydicom.dcmread(io.BytesIO(archive.read(name))) for name in names]
    datasets.sort(key=lambda dataset: dataset.ImagePositionPatient[2])
    hu = np.stack([d.pixel_array + int(d.RescaleIntercept) for d in datasets]).clip(-1024)
    native = volume_of(path, k=5)
    np.testing.assert_array_equal(native.read(), hu[::-1][box_of(native)])

    image = sitk.GetImageFromArray(hu.astype(np.float32))
    image.SetOrigin([*map(float, datasets[0].ImagePositionPatient)])
    image.SetSpacing([*map(float, datasets[0].PixelSpacing), 2.5])
    scan = volume_of(path, "mm.zarr", k=5, spacing=(2, 1, 0.6))
    assert np.abs(scan.read() - by_simpleitk(image, scan)).max() <= 2


def by_simpleitk(image, scan):
    direction = (scan.affine[:3, 2::-1] / scan.spacing[::-1]).ravel().tolist()
    grid = (scan.shape[::-1], sitk.Transform(), sitk.sitkLinear, scan.affine[:3, 3].tolist())
    return sitk.GetArrayFromImage(sitk.Resample(image, *grid, scan.spacing[::-1], direction, -1024))


@settings(max_examples=40)
@given(
    st.tuples(st.floats(4, 50), st.floats(1, 9), st.floats(1, 9))
    | st.just(SPACING)
    | st.just((40, 6, 7)),
    st.sampled_from(["lungs", "ssfl"]),
    st.booleans(),
)
@example((GAP_MM, ROW_MM * 1.004, COLUMN_MM * 0.996), "lungs", True)  # no size changes
def test_any_spacing_equals_simpleitk(spacing, method, spatial):
    options = {"method": method, "spatial": spatial, "k": 1}
    found = ctprep.crop_volume(HU, spacing=spacing, source_spacing=SPACING, **options)
    image = sitk.GetImageFromArray(HU.astype(np.float32))
    image.SetSpacing(SPACING[::-1])
    image.SetDirection([1, 0, 0, 0, 1, 0, 0, 0, -1])
    assert found.spacing == pytest.approx(spacing)
    assert np.abs(found.pixels - by_simpleitk(image, found.grid)).max() <= 2


def awkward(kind):
    """The datasets, and each slice's position and steps."""
    down, right = np.array([0, 1.0, 0]), np.array([1.0, 0, 0])
    depths = np.delete(np.arange(11), 4) * GAP_MM if kind == "gap" else np.arange(10) * GAP_MM
    angle = np.radians({"tilt": 15, "slight tilt": 0.6, "turned": 10}.get(kind, 0))
    if kind == "turned":
        down, right = np.array(
            [[-np.sin(angle), np.cos(angle), 0], [np.cos(angle), np.sin(angle), 0]]
        )
    else:
        down = np.array([0, np.cos(angle), -np.sin(angle)])
    if kind == "prone":
        down, right = -down, -right
    positions = ORIGIN - depths[:, None] * [0, 0, 1]
    values = HU[:, ::-1, ::-1] if kind == "prone" else HU
    datasets = series(values, ImageOrientationPatient=[*right.round(9), *down.round(9)])
    for dataset, position in zip(datasets, positions, strict=True):
        dataset.ImagePositionPatient = position.tolist()
    return datasets, values, positions, down * ROW_MM, right * COLUMN_MM


@pytest.mark.parametrize("kind", ["tilt", "slight tilt", "turned", "gap", "prone"])
def test_awkward_series_equal_scipy_from_the_true_positions(kind, monkeypatch):
    monkeypatch.setattr("ctprep.methods.interpolation.BAND_PIXELS", 5000)
    datasets, values, positions, down, right = awkward(kind)
    save("data/scan", datasets)
    scan = volume_of(spacing=(7, 2.5, 2.5))
    steps = np.stack([[0, 0, -1], down, right])
    depth, row, column = np.moveaxis(
        (patient_points(scan) - positions[0]) @ np.linalg.inv(steps), -1, 0
    )
    depths = positions[0, 2] - positions[:, 2]
    where = [np.interp(depth, depths, range(10)), row, column]
    expected = map_coordinates(values.astype(float), where, order=1, mode="nearest")
    inside = (
        (depth > 0) & (depth < depths[-1]) & (row > 0) & (row < 95) & (column > 0) & (column < 87)
    )
    assert inside.mean() > 0.6 and np.abs(scan.read() - expected)[inside].max() <= 2
    axes = scan.affine[:3, :3] / scan.spacing
    np.testing.assert_allclose(axes, [[0, 0, 1], [0, 1, 0], [-1, 0, 0]], atol=0.02)
    np.testing.assert_allclose(axes.T @ axes, np.eye(3), atol=1e-9)
    assert "tilt" not in scan.flags

    # A smooth field comes back onto the source's own voxels.
    field = patient_points(scan) @ [1.0, 2.0, 3.0]
    restored = scan.restore(field, fill=np.nan)
    slices, rows, columns = np.indices(HU.shape)
    true = scan.geometry.to_patient(np.stack([slices, rows, columns], axis=-1)) @ [1.0, 2.0, 3.0]
    assert np.isnan(restored).any() and np.nanmedian(np.abs(restored - true)) < 1e-3


def test_the_grid_holds_the_whole_box_of_slices_that_are_shifted_against_one_another():
    datasets = series()
    for number, dataset in enumerate(datasets):
        dataset.ImagePositionPatient[1] += 8 * number
    save("data/scan", datasets)
    scan = volume_of(spacing=(GAP_MM, 2, 2))
    assert scan.restore(np.ones(scan.shape, bool))[box_of(scan)].all()


def test_ssfl_with_a_spacing_records_the_one_box_that_it_stores(dicom):
    boxes = volume_of(store="b.zarr", method="ssfl", size=32)
    kept, scan = boxes.boxes[slice(*boxes.window)], volume_of(method="ssfl")
    around = [kept[:, 0].min(), kept[:, 1].max(), kept[:, 2].min(), kept[:, 3].max()]
    assert (kept != around).any() and (scan.boxes == around).all()
    np.testing.assert_array_equal(scan.read(), HU[box_of(scan)])


def test_uneven_slices_and_differing_boxes_have_no_affine():
    save("data/scan", awkward("gap")[0])
    for options, message in (({}, "unevenly"), ({"size": 32}, "another box")):
        scan = volume_of(overwrite=True, **options)
        with pytest.raises(CtprepError, match=message):
            _ = scan.affine
        np.testing.assert_allclose(scan.from_patient(*scan.to_patient(2, 3, 4.5)), [2, 3, 4.5])


@pytest.mark.parametrize("options", [{}, {"spacing": 4}, {"size": 40, "method": "lungs"}])
@pytest.mark.parametrize("hu", [True, False])
def test_one_grid_serves_coordinates_ome_zarr_and_raw_scans(dicom, options, hu):
    scan = volume_of(**{"hu": hu, "spacing": None if "size" in options else "native"} | options)
    indices = np.moveaxis(np.indices(scan.shape), 0, -1)
    points = scan.to_patient(*np.moveaxis(indices, -1, 0))
    np.testing.assert_allclose(points, patient_points(scan), atol=1e-6)
    np.testing.assert_allclose(scan.from_patient(*np.moveaxis(points, -1, 0)), indices, atol=1e-6)
    assert scan.spacing == pytest.approx(np.linalg.norm(scan.affine[:3, :3], axis=0))
    assert len(scan.kept_areas) == len(scan) and scan.kept_areas.max() > 0

    group = zarr.open_group(scan.path, mode="r")
    scale, shift = (
        Image.from_zarr(group).attributes.ome.multiscales[0].datasets[0].coordinateTransformations
    )
    assert scale.scale == pytest.approx(scan.spacing)
    assert shift.translation == pytest.approx(scan.to_source(0, 0, 0) * SPACING)
    (raw,) = ctprep.RawScans("data", scan.params)
    for pixels in (
        group["0"][:],
        scan.to_zarr()["0"][:],
        raw.read(),
        pickle.loads(pickle.dumps(scan)).read(),
    ):
        np.testing.assert_array_equal(pixels, scan.read())
    np.testing.assert_array_equal(raw.kept_areas, scan.kept_areas)


def test_restoring_a_native_crop_is_exact(dicom):
    scan = volume_of()
    expected = np.full(HU.shape, -1024)
    expected[box_of(scan)] = HU[box_of(scan)]
    np.testing.assert_array_equal(scan.restore(scan.read(), fill=-1024), expected)
    np.testing.assert_array_equal(scan.restore(scan.read() > 0), expected > 0)
    with pytest.raises(CtprepError, match="shaped like"):
        scan.restore(HU)
    with pytest.raises(CtprepError, match="cannot hold fill=nan"):
        scan.restore(scan.read(), fill=np.nan)


@pytest.mark.parametrize("spacing", ["native", 4])
def test_a_shape_cuts_or_pads_with_air_around_the_centre(dicom, spacing):
    whole = volume_of(spacing=spacing)
    z, y, x = whole.shape
    scan = volume_of(store="b.zarr", spacing=spacing, shape=(z + 4, y - 20, x + 6))
    np.testing.assert_array_equal(scan.read()[2:-2, :, 3:-3], whole.read()[:, 10:-10])
    assert (scan.read()[:2] == -1024).all() and (scan.read()[..., -3:] == -1024).all()
    seen = scan.restore(np.ones(scan.shape, bool))  # the padding shows nothing of the source
    assert not (seen & ~whole.restore(np.ones(whole.shape, bool))).any()
    np.testing.assert_allclose(scan.to_patient(2, 0, 3), whole.to_patient(0, 10, 0))
    assert f"needs {z},{y},{x}" in scan.flags["shape-cuts-lung"] and scan.kept_areas[0] == 0
    assert (
        "shape-cuts-lung"
        not in volume_of(store="c.zarr", spacing=spacing, shape=(z, y - 2, 200)).flags
    )


def test_windows_and_parts_on_reading(dicom):
    store = cropped(size=None, hu=True, k=1)
    scan, hu = store[0], store[-1].read()
    np.testing.assert_array_equal(scan.read(hu_window=(-200, 300)), grey(hu, -200, 300))
    both = scan.read([1, 2], hu_window=["mediastinum", (-1150, 350)])
    np.testing.assert_array_equal(both, np.stack([grey(hu, -160, 240), grey(hu)], axis=1)[1:3])
    for part in (3, -1, np.s_[1:4, 5:20, ::2], np.s_[2, :, 7], np.s_[..., 3], np.s_[1, ...]):
        np.testing.assert_array_equal(scan.read(part), hu[part])
    np.testing.assert_array_equal(scan.to_zarr()["0"][2:4, 5:9], hu[2:4, 5:9])
    with pytest.raises(CtprepError, match="one of standard, lung"):
        scan.read(hu_window="liver")
    with pytest.raises(CtprepError, match="crop it with --hu"):
        only_scan(store="grey.zarr").read(hu_window="bone")


def test_every_command_takes_such_a_store_and_damage_is_mended(dicom):
    run("crop", "--hu", "--spacing", "10,3,3", "--k", 1, "--jobs", 1)
    for command in (["stats", "--plot"], ["verify"], ["report"], ["crop"]):
        run(*command)
    scan = ctprep.open()[0]
    assert scan._repr_png_().startswith(b"\x89PNG")
    shard = Path(scan.path, "0/c.0.0.0")
    assert shard.stat().st_size < scan.read().nbytes
    shard.write_bytes(shard.read_bytes()[:-1])
    run("verify", status=1)
    shard.unlink()
    with pytest.raises(ctprep.DamagedScanError):
        scan.to_zarr()["0"][0]
    assert ctprep.crop(jobs=1).cropped == 1


def test_pictures_hold_no_hu_and_no_millimetres():
    write_stack("data/scan", grey(HU))
    assert "8-bit image" in only_failure(size=None, hu=True)
    assert "--spacing native" in only_failure(store="b.zarr", size=None, spacing=1)
    scan = volume_of(store="c.zarr", hu=False, spacing="native")
    np.testing.assert_array_equal(scan.read(), grey(HU)[box_of(scan)])
    assert scan.spacing is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--spacing", "0"], "millimetres from"),
        (["--spacing", "1,5"], "with a point"),
        (["--spacing", "nan"], "millimetres from"),
        (["--shape", "9000,4096,4096"], "past the limit"),
        (["--shape", "10,10"], "three whole numbers"),
        (["--spacing", "1", "--size", "64"], "cannot go with"),
        (["--hu", "--hu-window", "0", "100"], "choose it on reading"),
        (["--crop-to", "GTV"], "no scan has that mask"),
    ],
)
def test_wrong_grids_are_refused(dicom, options, message):
    assert message in run("crop", *options, status=2).stderr and not Path("data.zarr").exists()


def test_a_grid_past_the_limits_fails_before_it_is_made(dicom):
    assert "past the limit" in only_failure(size=None, spacing=0.05)
    assert volume_of(store="part.zarr", spacing=0.05, shape=(2, 8, 8)).shape == (2, 8, 8)


def test_arrays_of_hu_are_cropped_as_files_are(dicom):
    np.testing.assert_array_equal(
        ctprep.crop_volume(HU, size=32).pixels, ctprep.crop_volume(grey(HU), size=32).pixels
    )
    found = ctprep.crop_volume(hounsfield().astype(float), spacing=4, source_spacing=SPACING, k=1)
    np.testing.assert_array_equal(found.pixels, volume_of(spacing=4).read())
    with pytest.raises(CtprepError, match="not HU"):
        ctprep.crop_volume(HU + 1024)
    with pytest.raises(CtprepError, match="source_spacing"):
        ctprep.crop_volume(HU, spacing=1)
