import re
from functools import cache

import cv2
import numpy as np
import pytest
import SimpleITK
from dicom_files import grey
from helpers import SHARED, assert_same, crop, cropped, only_scan, run, write_stack
from PIL import Image
from scipy import ndimage

import ctprep
from ctprep.methods.crop import measure
from ctprep.methods.flags import flags_of
from ctprep.params import Params
from ctprep.phantom import Phantom
from ctprep.support.vocabulary import UNFIT
from ctprep.volume import ArrayVolume
from train.data.split import make_split
from train.models.settings import recipe

# Every way in which axial slices can lie, but for the standard view and its mirror image.
CODES = [z + plane for z in "IS" for plane in ["PL", "PR", "AL", "AR", "LP", "RP", "LA", "RA"]][2:]


def patient(seed, slices=24, size=256):
    return Phantom(seed, positive=False, slices=slices, size=size).volume()


def flags(slices, read_as="IPL"):
    volume = ArrayVolume(slices, slices)
    volume.orientation = read_as
    return flags_of(measure(volume, Params(k=1)), volume)


def unfit(slices):
    return [kind for kind in flags(slices) if kind in UNFIT]


def laid(volume, code):
    """The files of a clean volume that `--orientation code` describes."""
    turned = volume.transpose(["IPLSAR".index(letter) % 3 for letter in code])
    return np.flip(turned, [axis for axis, letter in enumerate(code) if letter in "SAR"])


def named(detail):
    found = re.search(r"--orientation ([A-Z]{3})", detail or "")
    return found and found[1]


def resized(volume, width, height=None):
    return np.stack([cv2.resize(image, (width, height or width)) for image in volume])


def consolidated(volume, share):
    """With the lung in the back `share` of the body at −180 HU."""
    rows = np.flatnonzero((volume[len(volume) // 2] > 150).mean(axis=1) > 0.3)
    dense = volume.copy()
    for image in dense:
        outlines = cv2.findContours((image > 150).view(np.uint8), cv2.RETR_EXTERNAL, 1)[0]
        body = cv2.drawContours(np.zeros_like(image), outlines, -1, 1, cv2.FILLED).view(bool)
        body[: int(np.quantile(rows, 1 - share))] = False
        image[body] = image[body].clip(165)
    return dense


def solid(volume):
    """With soft tissue in all that the body encloses, but for small holes near its midline."""
    dense = volume.copy()
    for image in dense:
        parts = ndimage.label(ndimage.binary_fill_holes(image > 150))[0]
        body = parts == np.bincount(parts.ravel())[1:].argmax() + 1
        columns = np.flatnonzero(body.any(axis=0))
        holes = ndimage.label(body & (image < 150))[0]
        for number, (down, across) in enumerate(ndimage.find_objects(holes), 1):
            off_midline = abs((across.start + across.stop) / 2 - columns.mean())
            size = max(down.stop - down.start, across.stop - across.start)
            if max(size, off_midline) > np.ptp(columns) / 10:
                image[holes == number] = 195
    return dense


def windowed(volume, low, high):
    return grey(np.rint(volume * (1500 / 255) - 1150).astype(np.int16), low, high)


def cut_to_the_lungs(volume):
    top, bottom, left, right = ctprep.crop_volume(volume, method="lungs", size=8).boxes[0]
    return volume[:, top:bottom, left:right]


@pytest.fixture(scope="module")
def chests(shared, real):
    """The real whole-chest scans, at 64 pixels, which is the size that flags are judged at."""
    scans = {path.name: resized(real(path.name), 64) for path in (shared / "jpeg-scans").iterdir()}
    image = SimpleITK.DICOMOrient(SimpleITK.ReadImage(shared / "annotated/ct-64.nrrd"), "LPI")
    return scans | {"ct-64": grey(SimpleITK.GetArrayFromImage(image))}


@cache
def labelled_stacks():
    folders = sorted((SHARED / "labelled-stacks").glob("*/*/*"))
    files = [sorted(folder.iterdir(), key=lambda path: int(path.stem)) for folder in folders]
    return [[np.asarray(Image.open(path).convert("L")) for path in paths] for paths in files]


def test_every_way_of_lying_is_flagged_with_the_code_that_mends_it(chests):
    assert {name: flags(scan) for name, scan in chests.items()} == {name: {} for name in chests}
    wrong = [
        (name, code)
        for name, scan in chests.items()
        for code in CODES
        if named(flags(laid(scan, code)).get("orientation")) != code
    ]
    assert wrong == []


@pytest.mark.parametrize(
    "change",
    [
        lambda scan: scan[:: len(scan) // 20],
        lambda scan: scan[len(scan) // 8 : -len(scan) // 3],
        lambda scan: np.random.default_rng(0).normal(scan, 15).clip(0, 255).astype(np.uint8),
        lambda scan: consolidated(scan, 0.3),
        lambda scan: windowed(scan, -1350, 150),
        lambda scan: resized(scan, 96, 72),
        cut_to_the_lungs,
    ],
    ids=["thinned", "trimmed", "noisy", "consolidated", "lung window", "oblong", "cropped"],
)
def test_orientation_is_told_in_changed_scans_and_they_stay_fit(chests, change):
    found = []
    for scan in map(change, chests.values()):
        assert flags(scan).keys().isdisjoint(["orientation", "unrelated-slices", *UNFIT])
        found += [flags(laid(scan, code)) for code in ("IRP", "IAL", "SPL")]
    assert all(each.keys().isdisjoint(UNFIT) for each in found)
    assert np.mean(["orientation" in each for each in found]) >= 24 / 27  # all but one scan


def test_parts_of_a_chest_are_not_taken_for_reversed(chests):
    for scan in chests.values():
        length = max(8, len(scan) // 4)
        for start in range(0, len(scan) - length, length // 2):
            assert "orientation" not in flags(scan[start : start + length])


@pytest.mark.parametrize(("code", "stated"), [("SRA", None), ("ILP", "SAR"), ("PIL", "IRP")])
def test_the_named_option_gives_the_clean_pixels(chests, code, stated):
    clean = chests["lidc-0001"][::2]
    write_stack("data/scan", laid(clean, code), "{}.bmp")
    found = only_scan(orientation=stated, k=1).flags
    assert named(found.get("orientation") or found["non-axial"]) == code
    mended = only_scan(store="mended.zarr", orientation=code, k=1)
    assert mended.flags == {}
    assert_same(mended, clean, k=1)


def test_where_headers_are_valid_no_option_is_named_and_the_scan_still_trains(chests):
    for code in ("SAR", "PIL"):
        found = flags(laid(chests["lidc-0001"], code), read_as=None)
        assert list(found) == ["orientation"]
        assert "headers say otherwise" in found["orientation"]
        assert not named(found["orientation"])


def test_a_mirror_image_alone_is_not_flagged(chests):
    assert flags(laid(chests["lidc-0001"], "IPR")) == {}


def test_reformats_of_real_scans_are_not_axial(chests):
    for name, scan in chests.items():
        for code in ("PIL", "LIP", "RAS", "ALS"):
            assert unfit(laid(scan, code)) == ["non-axial"], (name, code)
        for code in ("PIL", "LIP") if name != "ct-64" else ():
            assert unfit(resized(laid(scan, code)[25:45], 64)) == ["non-axial"], (name, code)


def test_no_single_slice_is_kept_out_of_training(chests):
    slices = [image for stack in labelled_stacks() for image in stack]
    assert len(slices) == 1213
    for scan in chests.values():
        slices += [*scan[::10], *laid(scan, "ILP")[::10], *windowed(scan, -160, 240)[::10]]
    for image in slices:
        assert flags(image[None]).keys().isdisjoint(["inverted", "orientation", *UNFIT])


def test_real_stacks_cut_to_the_lungs_are_only_flagged_as_prepared(shared):
    store = cropped(shared / "labelled-stacks", spatial=False, alpha=1)
    assert all("pre-cropped" in scan.flags for scan in store)
    kinds = {kind for scan in store for kind in scan.flags}
    assert kinds.isdisjoint(["inverted", "orientation", "unrelated-slices", *UNFIT])
    assert make_split(store, recipe("e2d")).notes == []
    for stack in labelled_stacks():
        assert flags(resized(stack, 64)).keys().isdisjoint(["orientation", *UNFIT])


def test_abdomen_and_thighs_have_no_lung_but_dense_lung_counts(chests):
    body = chests["thca-whole-body"]
    for part in (body[130:170], body[-30:], body[-8:], chests["lidc-0001"][-20:]):
        assert unfit(part) == ["no-lung"]
    assert [name for name, scan in chests.items() if unfit(consolidated(scan, 0.7))] == []
    hazy = CLEAN.copy()
    hazy[LUNGS] = 145  # −300 HU
    assert unfit(hazy) == []


def test_a_chest_with_no_air_but_its_trachea_still_trains(chests, real):
    for name in ("4d-lung-113", "lidc-0001", "petct-a0001-sharp", "petct-a0002-smooth"):
        assert list(flags(solid(resized(real(name), 256)))) == ["solid-lung"], name
    body = chests["thca-whole-body"]  # the rectum is a tube of air too
    for part in (body[130:], body[180:240], body[205:240], chests["4d-lung-113"][70:]):
        assert "solid-lung" not in flags(part)


@pytest.mark.parametrize("window", [(-1000, 1000), (-1024, 3071), (-160, 240)])
def test_a_chest_in_another_window_still_trains(chests, real, window):
    scans = [*chests.values(), resized(real("4d-lung-113")[::2], 256)]
    assert [found for scan in scans if (found := unfit(windowed(scan, *window)))] == []


def test_masks_and_cut_off_values_are_unfit_for_their_true_cause():
    for mask in (LUNGS * 255, LUNGS * np.where(np.arange(384) < 192, 85, 170)):
        assert "label mask" in flags(mask.astype(np.uint8))["no-lung"]
    assert "cut off" in flags(grey(HU.clip(0)))["no-lung"]


def test_lungs_on_a_background_of_0_hu_are_only_flagged_as_masked(chests):
    for scan in chests["lidc-0001"], chests["lidc-0003"]:
        lungs = np.where((scan > 30) & (scan < 128), scan, 196).astype(np.uint8)
        assert list(flags(lungs)) == ["masked"]


def test_inverted_scans_are_flagged_with_the_true_cause(chests):
    for scan in chests.values():
        assert list(flags(255 - scan)) == ["inverted"]


def test_pictures_that_are_not_one_scan_are_flagged(chests):
    one_of_each = [stack[2] for stack in labelled_stacks()[::5]]
    write_stack("data/pictures", resized(one_of_each, 128))
    write_stack("data/patients", [*chests["lidc-0001"][::3], *chests["lidc-0003"][::3]])
    findings = [f for f in ctprep.check(cropped()) if f.kind in ("unrelated-slices", *UNFIT)]
    assert [(f.kind, f.scans) for f in findings] == [
        ("unrelated-slices", ["patients"]),
        ("unrelated-slices", ["pictures"]),
    ]
    assert "--single-images" in findings[0].advice
    assert "--layout" in findings[0].advice


PHANTOM = Phantom(3, positive=False, slices=24, size=384)
DRAWN = [PHANTOM.draw(index) for index in range(24)]
HU, CLEAN = np.stack([each.hu for each in DRAWN]), np.stack([each.grey for each in DRAWN])
LUNGS = np.stack([each.lungs for each in DRAWN])


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("non-axial", lambda: CLEAN.transpose(1, 0, 2)[::8]),
        ("no-lung", lambda: patient(0, slices=120)[-12:]),
        ("pre-cropped", lambda: ctprep.crop_volume(CLEAN, method="lungs").pixels),
        ("masked", lambda: CLEAN * LUNGS),
        ("masked", lambda: CLEAN * ((HU > -300) | LUNGS)),
        ("other-window", lambda: grey(HU, -1500, 100)),
        ("other-window", lambda: grey(HU, -1024, 3071)),
        ("out-of-order", lambda: np.random.default_rng(0).permutation(patient(0, 40, 384))),
        ("no-lung", lambda: np.zeros((12, 64, 64), np.uint8)),
        ("inverted", lambda: 255 - CLEAN),
        ("orientation", lambda: CLEAN[::-1]),
        ("few-slices", lambda: CLEAN[8:12]),
        ("mixed-sizes", lambda: [*CLEAN[:-1], CLEAN[-1, :300]]),
        ("repeated-slices", lambda: CLEAN[[*range(12), *range(11, 24)]]),
    ],
)
def test_odd_scans_are_flagged_for_what_they_are(kind, make):
    write_stack("data/scan", make(), "{}.bmp")
    assert "1 scan flagged" in str(crop())
    assert list(ctprep.open()["scan"].flags) == [kind]
    assert kind in run("check", status=1).stdout


def test_a_gap_in_the_numbering_is_flagged():
    (write_stack("data/scan", CLEAN, "{}.bmp") / "7.bmp").unlink()
    assert only_scan().flags == {
        "missing-slices": "the numbering has 1 gap, the first after slice 6"
    }


def test_a_box_that_cuts_lung_is_flagged():
    write_stack("data/scan", CLEAN, "{}.bmp")
    assert list(only_scan(k=16).flags) == ["box-cuts-lung"]
