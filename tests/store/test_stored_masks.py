"""Masks and points follow the pixels onto any grid."""

import json
import tracemalloc
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr
from dicom_files import COLUMN_MM, GAP_MM, ROW_MM, hounsfield, nifti, save, series
from helpers import crop, only_failure, only_scan, run, table
from hypothesis import given, settings, strategies as st
from ome_zarr_models.v05.image import Image
from ome_zarr_models.v05.image_label import ImageLabel

import ctprep
from ctprep.masks.blocks import gather

SHAPE = hounsfield().shape
VOLUME = {"size": None, "hu": True, "k": 1}
NUMBERS = count()


def write_mask(name, where, value=1, dtype="u1"):
    mask = np.zeros(SHAPE, dtype)
    mask[where] = value
    nifti(mask).to_filename(f"{name}.nii.gz")
    return mask


@pytest.fixture(autouse=True)
def _dicom(_in_a_folder_of_its_own):
    save("data/scan", series())


GRIDS = st.one_of(
    st.fixed_dictionaries(
        {"size": st.integers(20, 120), "method": st.sampled_from(["ssfl", "lungs"])}
    ),
    st.fixed_dictionaries(
        {
            "size": st.none(),
            "spacing": st.just("native")
            | st.tuples(st.floats(8, 25), st.floats(2, 5), st.floats(2, 5)),
            "shape": st.none()
            | st.tuples(st.integers(2, 14), st.integers(9, 99), st.integers(9, 99)),
        }
    ),
)


@settings(max_examples=20)
@given(GRIDS, st.sampled_from([0, 12]))
def test_each_stored_voxel_has_its_nearest_source_voxels_value(grid, tilt):
    """The mask numbers every source voxel, so any slip shows."""
    folder, angle = f"case{next(NUMBERS)}", np.radians(tilt)
    down = np.array([0, np.cos(angle), -np.sin(angle)]).round(9)
    save(f"{folder}/scan", series(ImageOrientationPatient=[1, 0, 0, *down]))
    numbered = np.arange(1, np.prod(SHAPE) + 1, dtype="i4").reshape(SHAPE)
    image = nifti(numbered)
    image.set_sform(
        np.hstack(
            [
                image.affine[:, :1],
                [[0], *(ROW_MM * down[1:, None] * [[-1], [1]]), [0]],
                image.affine[:, 2:],
            ]
        )
    )
    image.to_filename("voxels.nii")
    scan = only_scan(folder, f"{folder}.zarr", masks="voxels.nii", hu=True, k=1, **grid)

    stored = scan.read_mask("voxels")
    indices = np.nonzero(stored)
    found = np.stack(np.unravel_index(stored[indices] - 1, SHAPE), axis=-1)
    assert len(found) and np.abs(found - scan.to_source(*indices)).max() <= 0.5 + 1e-6
    if grid.get("spacing") == "native":
        np.testing.assert_array_equal(
            scan.read()[indices], hounsfield().clip(-1024)[tuple(found.T)]
        )
    assert (scan.read()[stored == 0] == -1024).all()
    reached = scan.grid.holds(scan.grid.from_source(np.moveaxis(np.indices(SHAPE), 0, -1)))
    assert scan.entry.masks["voxels"]["cut"] == pytest.approx(1 - reached.mean(), abs=0.01)


def test_masks_keep_their_values_overlap_and_are_ome_labels():
    first = write_mask("a", np.s_[4:6, 40:50, 25:35], 300, "u2")
    second = write_mask("b", np.s_[5, 45:55, 30:40], -2, "i1")
    scan = only_scan(masks=["a.nii.gz", "Lung: left=b.nii.gz"], **VOLUME)
    assert scan.masks == ["Lung: left", "a"] and "mask-cut" not in scan.flags
    for name, mask in (("a", first), ("Lung: left", second)):
        np.testing.assert_array_equal(scan.restore(scan.read_mask(name)), mask)
    group = zarr.open_group(scan.path, mode="r")
    Image.from_zarr(group)
    ImageLabel.from_zarr(group["labels/a"])
    np.testing.assert_array_equal(scan.to_zarr()["labels/a/0"][:], scan.read_mask("a"))
    np.testing.assert_array_equal(
        scan.read_mask("a", np.s_[2:4, 9:30]), scan.read_mask("a")[2:4, 9:30]
    )
    with pytest.raises(ctprep.CtprepError, match="it has Lung: left, a"):
        scan.read_mask("c")

    rows = json.loads(run("stats", "--masks", "--format", "json").stdout)
    millilitres = 200 * GAP_MM * ROW_MM * COLUMN_MM / 1000
    assert (rows[1]["voxels"], rows[1]["millilitres"]) == (200, pytest.approx(millilitres))
    assert "42.00" in run("stats").stdout and scan.show().axes

    Path(scan.path, "labels/a/0/c.0.0.0").write_bytes(b"cut")
    run("verify", status=1)
    assert ctprep.crop(jobs=1).cropped == 1


def test_a_mask_never_moves_the_crop_and_what_is_cut_off_is_flagged():
    plain = only_scan(store="plain.zarr", **VOLUME)
    top = plain.boxes[0, 0]
    write_mask("m", np.s_[5, top - 1 : top + 3, 40:50])
    scan = only_scan(masks="m.nii.gz", **VOLUME)
    np.testing.assert_array_equal(scan.read(), plain.read())
    assert scan.flags["mask-cut"] == "25% of the mask m is cut off"
    assert "mask-cut" in run("check", status=1).stdout


def test_a_mask_that_falls_between_the_voxels_is_flagged():
    write_mask("m", np.s_[5, 41, 41])
    scan = only_scan(masks="m.nii.gz", spacing=(20, 30, 30), **VOLUME)
    assert not scan.read_mask("m").any() and "between the stored voxels" in scan.flags["mask-cut"]


def test_crop_to_takes_the_masks_box_and_a_margin():
    mask = write_mask("m", np.s_[4:6, 2:10, 30:40])
    scan = only_scan(masks="m.nii.gz", crop_to="m", **VOLUME)
    np.testing.assert_array_equal(scan.read_mask("m"), mask[3:7, 0:14, 27:43])
    write_mask("m", np.s_[:0])
    assert "is empty" in only_failure(masks="m.nii.gz", crop_to="m", **VOLUME)


def test_masks_make_lungs_the_default_method_but_leave_an_existing_stores():
    write_mask("m", np.s_[5, 40:50, 25:35])
    assert only_scan(store="new.zarr", masks="m.nii.gz").params.method == "lungs"
    assert crop(store="new.zarr").unchanged == 1
    crop()
    scan = only_scan(masks="m.nii.gz")
    assert scan.params.method == "ssfl" and scan.masks == ["m"]


@pytest.mark.parametrize("grid", [{"size": 64, "method": "ssfl"}, {"size": None, "spacing": 2}])
def test_a_point_lands_on_its_voxel(grid):
    hu = hounsfield().clip(None, 100)
    hu[5, 49:52, 29:32] = 3000
    save("data/scan", series(hu))
    x, y, z = -170 + 30 * COLUMN_MM, -150 + 50 * ROW_MM, -20 - 5 * GAP_MM
    points = table("p.csv", "scan,x,y,z,row", f"scan,{x},{y},{z},7", "scan,0,0,900,8")
    scan = only_scan(points=points, hu=True, k=1, **grid)
    near, far = scan.points
    assert (near["inside"], far["inside"], near["row (table)"]) == (True, False, "7")
    assert scan.read()[tuple(round(near[name]) for name in ("index", "row", "column"))] > 2500


def test_a_label_that_falls_between_the_voxels_is_flagged():
    mask = write_mask("m", np.s_[4:6, 40:60, 30:60])
    mask[5, 41, 41] = 7
    nifti(mask).to_filename("m.nii.gz")
    scan = only_scan(masks="m.nii.gz", spacing=(20, 30, 30), **VOLUME)
    assert scan.flags["mask-cut"] == "no stored voxel of the mask m has its value 7"


def test_crop_to_cuts_nothing_of_a_mask_that_reaches_the_ends_and_heeds_no_spatial():
    write_mask("m", np.s_[:, 40:60, 30:60])
    scan = only_scan(masks="m.nii.gz", crop_to="m", spacing=(90, 3, 3), spatial=False, **VOLUME)
    assert "mask-cut" not in scan.flags and (scan.boxes == [0, 96, 0, 88]).all()


def test_a_large_mask_is_held_once_while_it_is_read():
    plane = np.ones((256, 256), np.uint8)
    gather([plane])  # so that imports do not count
    tracemalloc.start()
    block = gather(plane.copy() for _ in range(50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert block.values.all() and peak < 1.3 * block.values.nbytes
