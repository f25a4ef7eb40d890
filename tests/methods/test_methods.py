"""The fast path against a plain SciPy oracle, and against the authors' program."""

import json

import numpy as np
import pytest
from helpers import assert_matches_reference, cropped, run
from hypothesis import given, settings, strategies as st
from PIL import Image
from scipy import ndimage

import ctprep
from ctprep.methods import ssfl
from ctprep.methods.window import best_window, window_length


def longest_run(flags):
    labels, count = ndimage.label(flags)
    if not count:
        return [0, len(flags)]
    run_ = max(ndimage.find_objects(labels), key=lambda found: found[0].stop - found[0].start)[0]
    return [run_.start, run_.stop]


def bounds(flags):
    found = np.flatnonzero(flags)
    return [found[0], found[-1] + 1] if len(found) else [0, len(flags)]


def holes(mask):
    return ndimage.binary_fill_holes(mask).sum() - mask.sum()


def oracle(image, k, t):
    mask = ndimage.minimum_filter(image, 2 * k) >= t
    box = longest_run(mask.any(1)) + longest_run(mask.any(0))
    return box, holes(ndimage.minimum_filter(image, k) >= t)


def mean_oracle(image, k, t):
    side = 2 * k + 1
    padded = np.pad(image.astype(np.int64), k, mode="symmetric")
    sums = ndimage.correlate1d(ndimage.correlate1d(padded, np.ones(side), 0), np.ones(side), 1)
    mask = sums[k:-k, k:-k] >= t * side * side
    return bounds(mask.any(1)) + bounds(mask.any(0)), holes(mask)


@st.composite
def stacks(draw):
    """Bright slices with dark patches and specks, so that masks, runs and holes all occur."""
    side = st.integers(1, 200) | st.sampled_from([63, 64, 65, 127, 128])
    shape = draw(side), draw(side)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    images = rng.integers(150, 256, (draw(st.sampled_from([1, 1, 2, 8])), *shape), dtype=np.uint8)
    for image in images:
        for _ in range(rng.integers(10)):
            (top, left), (height, width) = rng.integers(shape), 2 ** rng.integers(0, 7, 2)
            image[top : top + height, left : left + width] = rng.integers(150)
    return images


@pytest.mark.parametrize(
    ("fast", "plain"), [(ssfl.MinimumRule, oracle), (ssfl.MeanRule, mean_oracle)]
)
@settings(max_examples=300)
@given(
    stacks(), st.integers(1, 8) | st.integers(1, 140), st.integers(60, 160) | st.integers(0, 255)
)
def test_fast_path_equals_the_oracle(fast, plain, images, k, t):
    rule = fast(k, t)
    mask = rule.new_mask(images.shape[1:])
    for image in images:
        rule.add(mask, image)
    boxes, areas = rule.measure(mask)
    assert list(zip(map(list, boxes), areas, strict=True)) == [plain(i, k, t) for i in images]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.integers(1, 100))
def test_window_is_the_first_best_run(areas, percent):
    length = -(-percent * len(areas) // 100)
    assert window_length(len(areas), percent / 100) == length
    start = max(range(len(areas) - length + 1), key=lambda s: sum(areas[s : s + length]))
    assert best_window(np.array(areas), length) == (start, start + length)


def test_stored_pixels_are_the_box_resized_bilinearly(volume):
    result = ctprep.crop_volume(volume, size=80)
    for index, pixels in zip(range(*result.window), result.pixels, strict=True):
        top, bottom, left, right = result.boxes[index]
        box = volume[index, top:bottom, left:right].astype(float)
        plain = ndimage.zoom(box, np.divide(80, box.shape), order=1, grid_mode=True, mode="nearest")
        assert np.abs(pixels - plain).max() <= 1


def test_steps_switch_off(volume):
    result = ctprep.crop_volume(volume, spatial=False, alpha=1, size=96)
    np.testing.assert_array_equal(result.pixels, volume)
    np.testing.assert_array_equal(result.areas, ctprep.crop_volume(volume).areas)


@pytest.mark.parametrize(
    "params", [{"k": 0}, {"k": 2.5}, {"t": 256}, {"alpha": 0}, {"alpha": np.nan}, {"method": "x"}]
)
def test_wrong_parameters_are_named(volume, params):
    with pytest.raises(ctprep.CtprepError, match=f"^{next(iter(params))} must"):
        ctprep.crop_volume(volume, **params)


def test_crop_volume_refuses_hounsfield_units(volume):
    with pytest.raises(ctprep.CtprepError, match="uint8"):
        ctprep.crop_volume(volume.astype(np.int16))


def test_real_scans_equal_the_reference(shared):
    store = cropped(shared / "jpeg-scans")
    assert len(store) == 8
    for scan in store:
        assert_matches_reference(scan, f"jpeg-scans/{scan.id}")
    (expected,) = json.loads((shared / "reference" / "table1.json").read_text("utf-8"))
    assert json.loads(run("stats", "--format", "json").stdout) == [pytest.approx(expected)]


def test_mean_method_on_a_real_slice(shared):
    image = np.asarray(Image.open(shared / "jpeg-scans" / "lidc-0001" / "60.jpg"))
    result = ctprep.crop_volume(image[None], method="ssfl-mean")
    assert (result.boxes[0].tolist(), result.areas[0]) == mean_oracle(image, 5, 100)
