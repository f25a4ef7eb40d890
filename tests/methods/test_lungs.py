"""--method lungs."""

import cv2
import numpy as np
import pytest
import zarr
from dicom_files import COLUMN_MM, GAP_MM, ROW_MM, save, series
from helpers import cropped, only_scan, write_stack
from hypothesis import given, settings, strategies as st
from ome_zarr_models.v05.image import Image

import ctprep
from ctprep.methods.cavities import TISSUE, cavities_by_slice, find_cavities
from ctprep.methods.lungs import follow_lungs, lung_box
from ctprep.phantom import Phantom

ROWS, COLUMNS = np.indices((512, 512))


def lungs(volume, **params):
    return ctprep.crop_volume(volume, method="lungs", size=8, **params)


def share_kept(result, mask):
    top, bottom, left, right = result.boxes[0]
    return np.count_nonzero(mask[slice(*result.window), top:bottom, left:right]) / np.count_nonzero(
        mask
    )


def share_removed(result, volume):
    return 1 - share_kept(result, np.ones(volume.shape, bool))


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.booleans(), st.integers(10, 50), st.sampled_from([128, 200, 320]))
def test_a_phantoms_lungs_are_kept_and_its_bowel_gas_is_not(seed, positive, slices, size):
    phantom = Phantom(seed, positive=positive, slices=slices, size=size)
    drawn = [phantom.draw(index) for index in range(slices)]
    mask = np.stack([each.lungs for each in drawn])
    result = lungs(np.stack([each.grey for each in drawn]))
    assert (result.boxes == result.boxes[0]).all() and share_kept(result, mask) >= 0.995
    first, last = np.flatnonzero(mask.any(axis=(1, 2)))[[0, -1]]
    assert first - 2 <= result.window[0] and result.window[1] <= last + 3


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3, 7]))
def test_cavities_do_not_depend_on_the_neighbouring_slices(seed, rows, columns, blur):
    noise = np.random.default_rng(seed).integers(0, 256, (4, rows, columns), np.uint8)
    images = np.stack([cv2.blur(image, (blur, blur)) for image in noise])
    for image, cavities in zip(images, cavities_by_slice(images, TISSUE), strict=True):
        np.testing.assert_equal(tuple(cavities), tuple(find_cavities(image, TISSUE)))
        assert (cavities.mask == (cavities.areas > 0)[cavities.labels]).all()
        labels = np.flatnonzero(cavities.areas)
        assert (cavities.areas[labels] == np.bincount(cavities.labels.ravel())[labels]).all()


def test_a_cavitys_brightness_leaves_out_its_wall_and_counts_bright_lines_little():
    image = np.full((12, 12), 200, np.uint8)
    image[3:7, 3:8] = 100
    image[4:6, 4:7] = [[30, 30, 30], [35, 39, 120]]
    cavities = find_cavities(image, TISSUE)
    assert cavities.areas.tolist() == [0, 20] and cavities.brightness[1] == 36


def test_alpha_caps_the_share_of_the_scans_slices():
    volume = Phantom(0, positive=False, slices=40, size=256).volume()
    (start, stop), capped = lungs(volume).window, lungs(volume, alpha=0.25)
    assert stop - start > 20 and lungs(volume, alpha=0.95).window == (start, stop)
    assert len(capped.pixels) == 10 and start <= capped.window[0] < capped.window[1] <= stop


@pytest.mark.parametrize("part", [slice(-12, None), None])
def test_without_lungs_the_whole_scan_is_kept_and_flagged(part):
    volume = Phantom(0, positive=False, slices=120, size=128).volume()
    write_stack("data/scan", volume[part] if part else 0 * volume[:12])
    scan = only_scan(method="lungs", alpha=0.5)
    assert scan.window == (0, 12) and scan.boxes.tolist() == [[0, 128, 0, 128]] * 12
    assert list(scan.flags) == ["no-lung"]


def test_the_stored_volume_has_its_true_spacing():
    save("data/scan", series())
    scan = only_scan(method="lungs")
    image = Image.from_zarr(zarr.open_group(scan.path, mode="r")).attributes.ome.multiscales[0]
    top, bottom, left, right = scan.boxes[0]
    expected = [GAP_MM, ROW_MM * (bottom - top) / 32, COLUMN_MM * (right - left) / 32]
    assert image.datasets[0].coordinateTransformations[0].scale == pytest.approx(expected)
    assert [axis.unit for axis in image.axes] == ["millimeter"] * 3


@pytest.fixture(scope="module")
def lidc(shared, real):
    return real("lidc-0001"), np.load(shared / "reference/lidc-0001-lobes.npz")["lobes"]


def test_a_real_scan_keeps_its_lungs_and_little_else(lidc):
    volume, lobes = lidc
    result = lungs(volume)
    assert share_kept(result, lobes) >= 0.995 and share_removed(result, volume) >= 0.6


@pytest.mark.parametrize(
    "dense", [[2], [5], [1, 2], [3, 4, 5], [2, 5], [1, 3], [2, 4, 5], "effusion"]
)
def test_the_box_does_not_shrink_around_dense_lung(lidc, dense):
    volume, lobes = lidc
    filled = (lobes > 0) & (ROWS > 320) if dense == "effusion" else np.isin(lobes, dense)
    assert share_kept(lungs(np.where(filled, np.uint8(200), volume)), lobes) >= 0.99


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("solid", ["lower lobes", "upper lobes", "effusion"])
@pytest.mark.parametrize("name", ["4d-lung-113", "lidc-0003", "thca-whole-body"])
def test_solid_lung_is_kept_at_either_end_in_other_patients(real, name, solid, step):
    volume = real(name)[::step, 2::4, 2::4]
    mask = follow_lungs(cavities_by_slice(volume, TISSUE))
    # From 0 to 1 through the lungs: towards the feet, and towards the back.
    down, back = (
        np.interp(index, [index[mask].min(), index[mask].max()], [0, 1])
        for index in np.indices(mask.shape)[:2]
    )
    below_fissure = down > 0.85 - 0.7 * back
    filled = {"lower lobes": below_fissure, "upper lobes": ~below_fissure, "effusion": back > 0.6}
    soft_tissue = np.random.default_rng(0).integers(185, 215, volume.shape, np.uint8)
    result = lungs(np.where(mask & filled[solid], soft_tissue, volume))
    assert share_kept(result, mask) >= 0.99 and share_removed(result, volume) >= 0.3


@pytest.mark.parametrize(
    ("name", "window"),
    [("4d-lung-113", (3, 70)), ("lidc-0001", (5, 115)), ("thca-whole-body", (7, 117))],
)
def test_clear_lungs_do_not_pass_for_solid_ones_however_they_lie(real, name, window):
    small = np.stack([cv2.resize(image, (128, 128)) for image in real(name)])
    assert lung_box(small).window == window
    assert lung_box(small[:, ::-1, ::-1]).window == window  # prone
    assert lung_box(small[::-1]).window == (len(small) - window[1], len(small) - window[0])


def test_a_field_of_view_that_cuts_the_lungs(lidc):
    volume, lobes = lidc
    inside = np.hypot(ROWS - 256, COLUMNS - 256) < 160
    assert share_kept(lungs(volume * inside), lobes * inside) >= 0.995
    assert share_kept(lungs(volume[:, 150:380, 110:400]), lobes[:, 150:380, 110:400]) >= 0.995


def test_a_chest_wall_of_six_millimetres(lidc):
    volume, lobes = lidc
    thin = volume.copy()
    for image, mask in zip(thin, lobes, strict=True):
        if mask.any():
            hull = cv2.fillConvexPoly(np.zeros_like(mask), cv2.convexHull(cv2.findNonZero(mask)), 1)
            image[cv2.dilate(hull, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17))) == 0] = (
                26
            )
    assert share_kept(lungs(thin), lobes) >= 0.99


def test_real_scans_lose_most_of_their_voxels(shared):
    store = cropped(shared / "jpeg-scans", method="lungs")
    removed = [
        1 - s.entry.box_pixels / s.entry.image_pixels * len(s) / s.entry.slices for s in store
    ]
    assert np.mean(removed) >= 0.65 and not any(scan.flags for scan in store)
    assert store["thca-whole-body"].window[1] < 125  # the diaphragm, not the bowel or the thighs
