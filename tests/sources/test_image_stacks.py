"""Image stacks as users really save them."""

import hashlib
import os
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from dicom_files import nifti
from helpers import assert_same, contents, crop, cropped, only_failure, only_scan, run, write_stack
from PIL import Image

import ctprep
from ctprep.phantom import Phantom
from ctprep.sources.folder import Folder


def decoded(folder, count, name="{}.jpg"):
    return np.stack([Image.open(Path(folder) / name.format(i)).convert("L") for i in range(count)])


@pytest.mark.parametrize(
    "name", ["{}.png", "{:04}.PNG", "IM-0001-{}.png", lambda i: f"slice {3 * i + i // 5}.png"]
)
def test_names_are_read_in_natural_order(volume, name):
    write_stack("data/scan", volume, name)
    assert_same(only_scan(), volume)


@pytest.mark.parametrize(
    ("name", "mode", "save"),
    [
        ("{}.png", "RGB", {}),
        ("{}.png", "RGBA", {}),
        ("{}.png", "LA", {}),
        ("{}.png", "P", {}),
        ("{}.tif", None, {}),
        ("{}.tiff", "RGB", {"compression": "tiff_lzw"}),
        ("{}.bmp", None, {}),
        ("{}.jpg", None, {"format": "PNG"}),
    ],
)
def test_lossless_formats_give_the_same(volume, name, mode, save):
    write_stack("data/scan", volume, name, mode, **save)
    assert_same(only_scan(), volume)


@pytest.mark.parametrize(
    ("name", "mode", "save"),
    [("{}.JPG", None, {}), ("{}.jpeg", "RGB", {}), ("{}.jpg", None, {"progressive": True})],
)
def test_jpeg_equals_pillows_decoding(volume, name, mode, save):
    write_stack("data/scan", volume, name, mode, **save)
    assert_same(only_scan(), decoded("data/scan", 12, name))


def test_exif_rotation_is_followed(volume):
    exif = Image.Exif()
    exif[0x0112] = 3
    write_stack("data/scan", volume[:, ::-1, ::-1], "{}.jpg", exif=exif)
    assert_same(only_scan(), decoded("data/scan", 12)[:, ::-1, ::-1])


@pytest.mark.parametrize(
    ("folder", "label", "split"),
    [
        ("train/covid", "positive", "train"),
        ("Training/Non-COVID", "negative", "train"),
        ("valid/non_covid", "negative", "val"),
        ("positive/Validation", "positive", "val"),
        ("covid/train/negative", "negative", "train"),
        ("test", None, "test"),
        ("Test Set 2/covid", "positive", "test"),
        ("validation_data", None, "val"),
        ("train/test_12", None, "train"),
        ("negative", "negative", None),
        ("covid-study-2020/centre 1", None, None),
        (".", None, None),
    ],
)
def test_labels_and_splits_come_from_folders(volume, folder, label, split):
    write_stack(f"data/{folder}/scan", volume[:1])
    scan = only_scan()
    assert (scan.label, scan.split) == (label, split)


def test_a_folder_beside_a_class_is_a_class(volume):
    for folder in ("covid", "Pneumonia", "unlabelled", "test"):
        write_stack(f"data/{folder}/scan", volume[:1])
    assert [scan.label for scan in cropped()] == ["positive", "pneumonia", None, None]


def test_a_source_inside_a_dataset_keeps_its_label_and_split(dataset):
    scan = only_scan(dataset / "val/covid/ct_scan_0")
    assert (scan.id, scan.label, scan.split) == ("ct_scan_0", "positive", "val")


def test_a_dataset_called_covid_or_test_labels_nothing(volume):
    write_stack("test/covid/scan", volume[:1])
    scan = only_scan("test/covid")
    assert (scan.label, scan.split) == (None, None)


def test_ids_are_distinct_and_stable(volume):
    names = ["a.b", "A.B", "a b", "a-b", "患者", "Müller", "zarr.json_", "x" * 250, "a.b/inner"]
    for shift, name in enumerate(names):
        write_stack(f"data/{name}", np.roll(volume[3:6], shift, axis=2))
    Path("data/link").symlink_to("a b")
    Path("data/a b/loop").symlink_to("..")
    store = cropped()
    assert {scan.id for scan in store} == {*names, "link"}
    for shift, name in enumerate(names):
        assert_same(store[name], np.roll(volume[3:6], shift, axis=2))
    assert crop(Path("data").absolute()).unchanged == len(store)


def test_a_name_that_is_not_utf8_is_stored(volume):
    name = os.fsdecode(b"M\xfcller")
    write_stack(f"data/{name}", volume[:1])
    assert only_scan().id == name
    assert "ller" in run("stats", "--by", "patient").stdout


def test_clutter_is_skipped_and_counted(volume):
    scan = write_stack("data/scan", volume)
    for name in ("._0.png", ".DS_Store", "Thumbs.db", "notes.txt"):
        (scan / name).write_bytes(b"\0\5\26\7")
    for name in ("scan/preview.png", "scan/3 - Copy.png", "scan/3 (1).png", "figure1.png"):
        shutil.copy(scan / "0.png", f"data/{name}")
    write_stack("data/__MACOSX/scan", volume[:2])
    Path("data/empty").mkdir()
    crop(store="data/old.zarr")
    summary = crop(store="data/data.zarr")
    assert {reason: files.count for reason, files in summary.skipped.items()} == {
        "hidden or system files": 4,
        "other files": 1,
        "pictures that are not part of a stack": 2,
        "pictures named as copies of a slice": 2,
        "empty folders": 1,
        "Zarr stores": 1,
    }
    assert_same(only_scan(store="data/data.zarr"), volume)


def test_two_series_in_one_folder_fail(volume):
    write_stack("data/scan", volume, "ct_{}.png")
    write_stack("data/scan", volume, "mask_{}.png")
    assert "mask_0.png has the same number as ct_0.png" in only_failure()


def test_names_that_give_no_order_fail(volume):
    write_stack("data/scan", volume, lambda i: hashlib.md5(bytes([i])).hexdigest() + ".png")
    assert "not named alike" in only_failure()


def test_classes_beside_the_training_folder_are_held_out(volume):
    for folder in ("train/covid", "External/covid", "more/patient"):
        write_stack(f"data/{folder}/scan", volume[:1])
    assert [scan.split for scan in cropped()] == ["external", None, "train"]


def test_loose_images_in_a_class_folder_fail(volume):
    write_stack("data/covid", volume)
    assert "a folder of its own" in only_failure()


def test_loose_images_in_everyday_class_folders_fail(volume):
    for name in ("Normal", "Malignant cases", "Bengin"):
        write_stack(f"data/{name}", volume[:3])
    assert ["--single-images" in each.cause for each in crop().failures] == [True] * 3


def test_many_failures_of_one_kind_are_one_line():
    for number in range(8):
        write_stack(f"data/scan {number}", np.full((2, 8, 8), 500 + number, np.uint16) * 100)
    Path("data/other.nii").write_bytes(b"")
    lines = [line for line in str(crop()).splitlines() if line.startswith("Failed")]
    assert [line[:34] for line in lines] == [
        "Failed: other.nii: it is cut short",
        "Failed in the same way: 8 scans (s",
    ]
    assert len(ctprep.open().failed) == 9


def test_a_multipage_tiff_fails(volume):
    Path("data/scan").mkdir(parents=True)
    first, *rest = map(Image.fromarray, volume)
    first.save("data/scan/stack.tif", save_all=True, append_images=rest)
    assert "12 pages" in only_failure()


@pytest.mark.parametrize(("suffix", "channels"), [("png", 1), ("tif", 1), ("png", 3), ("tif", 3)])
def test_16_bit_images_need_their_offset(suffix, channels):
    phantom = Phantom(2, positive=False, slices=6, size=96)
    Path("data/scan").mkdir(parents=True)
    for index in range(6):
        values = (phantom.draw(index).hu.astype(int) + 32768).astype(np.uint16)
        cv2.imwrite(f"data/scan/{index}.{suffix}", np.dstack([values] * channels))
    cause = only_failure(skip_bad_slices=True)
    assert f"0.{suffix}" in cause and "--hu-offset" in cause
    assert "--hu-offset 32768" in only_failure(hu_offset=1024)
    assert_same(only_scan(hu_offset=32768), phantom.volume())


@pytest.mark.parametrize(
    "shape", [(1, 484, 484), (2, 1024, 1024), (3, 70, 131), (1600, 16, 16), (1, 1, 1)]
)
def test_any_size_is_stored(shape):
    source = Phantom(3, positive=True, slices=3, size=128).draw(1).grey
    volume = np.stack([cv2.resize(source, shape[:0:-1])] * shape[0])
    write_stack("data/scan", volume, "{}.bmp")
    assert_same(only_scan(), volume)


def test_an_all_black_scan_is_kept_whole():
    write_stack("data/scan", np.zeros((3, 20, 30), np.uint8))
    scan = only_scan()
    assert (scan.window, scan.boxes.tolist()) == ((0, 2), [[0, 20, 0, 30]] * 3)


@pytest.mark.parametrize("name", ["{}.png", "{}.jpg"])
def test_mixed_sizes_are_measured_each_at_its_own(volume, name):
    slices = [cv2.resize(s, (128, 110)) if i % 4 == 0 else s for i, s in enumerate(volume)]
    write_stack("data/scan", slices, name)
    scan = only_scan(alpha=1)
    for index in range(12):
        image = np.asarray(Image.open(f"data/scan/{name.format(index)}"))
        alone = ctprep.crop_volume(image[None], size=32)
        np.testing.assert_array_equal(scan.read([index]), alone.pixels)
        assert scan.areas[index] == alone.areas[0]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp"])
@pytest.mark.parametrize(("bad", "share"), [(0, 0), (0, 0.01), (5, 0.6)])
def test_a_bad_image_fails_its_scan_alone(volume, suffix, bad, share):
    write_stack("data/good", volume)
    path = write_stack("data/bad", volume, "{}." + suffix) / f"{bad}.{suffix}"
    rest = np.delete(decoded("data/bad", 12, "{}." + suffix), bad, axis=0)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    message = run("crop", "--size", 32, "--jobs", 1, status=1).stderr
    assert f"bad/{path.name}" in message and "--skip-bad-slices" in message
    assert [scan.id for scan in ctprep.open()] == ["good"]

    scan = cropped(skip_bad_slices=True)["bad"]
    assert_same(scan, rest)
    assert path.name in scan.skipped[0] and f"bad/{path.name}" not in scan.files


def test_a_slice_that_links_to_nothing_fails(volume):
    (write_stack("data/scan", volume) / "12.png").symlink_to("absent")
    assert "12.png cannot be read" in only_failure()


@pytest.mark.parametrize("name", ["{}.png", "{}.jpg"])
def test_a_slice_past_the_limit_is_refused(name):
    write_stack("data/scan", [np.zeros((8, 8), np.uint8), np.zeros((4097, 4096), np.uint8)], name)
    assert "limit of 16,777,216 pixels" in only_failure(skip_bad_slices=True)


def test_a_scan_past_the_limit_is_refused_from_its_first_header():
    first = write_stack("data/scan", np.zeros((1, 4096, 4096), np.uint8)) / "0.png"
    for index in range(1, 257):
        first.with_name(f"{index}.png").touch()
    assert "limit of 4,294,967,296" in only_failure()


def test_sources_are_never_written_to(dataset):
    before = contents(dataset)
    crop()
    crop(overwrite=True, k=3)
    run("crop", "--store", dataset, "--overwrite", status=2)
    run("crop", "--store", dataset / "train", "--overwrite", status=2)
    assert contents(dataset) == before


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"slice_{i * 0.625:g}.png",
        lambda i: f"z_{i * 2.5 - 10:g}.png",
        lambda i: f"{i - 5}.png",
        lambda i: f"{i / 16 + 0.0625:g}.png",
        lambda i: f"2.{i + 1}.png",
        lambda i: f"1.2.840.{i + 1}.png",
        lambda i: f"{i:03}_z-{100 + 2.5 * i}.png",
        lambda i: f"1.2.{120001 + i // 5}.{i}.png",
        lambda i: f"im_-{i + 1}.png",
        lambda i: f"im ({i}).png",
        lambda i: f"a{'abcdefghijkl'[i]}.png",
    ],
)
def test_positions_and_dotted_counts_are_read_in_numeric_order(volume, name):
    write_stack("data/scan", volume, name)
    scan = only_scan()
    assert_same(scan, volume)
    assert "missing-slices" not in scan.flags


@pytest.mark.parametrize("copy", ["{} (1).png", "{} - Copy.png", "Copy of {}.png", "{} copy 2.png"])
def test_copies_of_the_slices_are_dropped(volume, copy):
    write_stack("data/scan", volume)
    write_stack("data/scan", volume, copy)
    assert [files.count for files in crop().skipped.values()] == [12]
    assert_same(only_scan(), volume)


@pytest.mark.parametrize("count", [3, 12])
def test_pictures_that_are_only_named_as_copies_fail(volume, count):
    write_stack("data/scan", volume, "{}.bmp")
    write_stack("data/scan", [*volume[: count - 2], *volume[:2]], "{} (1).bmp")
    assert " (1).bmp is named as a copy" in only_failure()


@pytest.mark.parametrize("copied", [0, 1])
def test_one_copy_is_flagged_if_it_differs(volume, copied):
    write_stack("data/scan", volume)
    write_stack("data/scan", [volume[copied]], "{} (1).png")
    scan = only_scan()
    assert_same(scan, volume)
    assert ("repeated-slices" in scan.flags) == bool(copied)


def write_parts(volume, name, restart=False):
    for index, path in enumerate(write_stack("x", volume) / f"{i}.png" for i in range(12)):
        with zipfile.ZipFile(Path("data", name.format(1 + index // 6)), "a") as archive:
            archive.write(path, f"set/train/covid/a/{index % 6 if restart else index}.png")


@pytest.mark.parametrize(
    "name",
    ["set-20240101T000000Z-00{}.zip", "x-20250101T000000Z-1-00{}.zip", "part{}.zip", "set-{}.zip"],
)
def test_one_scan_over_the_parts_of_a_download(volume, name):
    Path("data").mkdir()
    write_parts(volume, name)
    for layout in (None, "set/{split}/{label}/{scan}"):
        scan = only_scan(layout=layout)
        assert (scan.label, scan.split) == ("positive", "train")
        assert scan.files[-1] == f"{name.format(2)}/set/train/covid/a/11.png"
        assert_same(scan, volume)


@pytest.mark.parametrize(("name", "restart"), [("part{}.zip", True), ("patient-{}.zip", False)])
def test_zips_that_may_hold_different_scans_stay_apart(volume, name, restart):
    Path("data").mkdir()
    write_parts(volume, name, restart)
    store = cropped()
    assert [len(scan.areas) for scan in store] == [6, 6]
    assert ["another zip" in str(scan.flags) for scan in store] == [not restart] * 2
    assert len({scan.patient for scan in store}) == 1 + restart
    anonymous = cropped(store="anonymous.zarr", anonymous_ids=True)
    assert len({scan.patient for scan in anonymous}) == 1 + restart
    assert "covid" not in str([scan.entry for scan in anonymous])
    stated = cropped(store="stated.zarr", layout="{patient}/set/{split}/{label}/{scan}")
    assert len({scan.patient for scan in stated}) == 2


@pytest.mark.parametrize("name", ["scan/5.bmp", "volume.nii"])
def test_only_equal_content_makes_a_zipped_copy(volume, monkeypatch, name):
    write_stack("data/set/scan", volume, "{}.bmp")
    nifti().to_filename("data/set/volume.nii")
    shutil.make_archive("data/set", "zip", "data/set")
    assert crop().cropped == 2
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "open", None)  # a rerun reads no file
        assert [files.count for files in crop().skipped.values()] == [2]
    path = Path("data/set", name)
    path.write_bytes(path.read_bytes()[:-2] + b"\1\1")
    assert f"set.zip/{name.partition('/')[0]}" in [scan.id for scan in cropped()]
    assert len(ctprep.open()) == 3


def test_a_small_first_slice_does_not_hide_a_scan_past_the_limit():
    folder = write_stack("data/scan", [np.zeros((side, side), np.uint8) for side in (64, 4096)])
    for index in range(2, 258):
        os.link(folder / "1.png", folder / f"{index}.png")
    cause = only_failure()
    assert "scan/1.png" in cause and "limit of 4,294,967,296" in cause
