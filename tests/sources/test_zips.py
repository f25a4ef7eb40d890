import shutil
import zipfile
from pathlib import Path

import pytest
from dicom_files import grey, hounsfield, nifti, save, series
from helpers import assert_same, contents, crop, cropped, only_failure, only_scan, write_stack

from ctprep.sources import folder


def test_a_mixed_tree_gives_the_same_zipped_or_not():
    save("tree/train/covid/dicom", series())
    write_stack("tree/val/non-covid/pictures", grey(hounsfield()))
    write_stack("tree/__MACOSX/val", grey(hounsfield())[:1], "._{}.png")
    nifti().to_filename("tree/train/covid/volume.nii.gz")
    shutil.make_archive("tree", "zip", "tree")
    plain, zipped = cropped("tree", "plain.zarr"), cropped("tree.zip", jobs=2)
    assert len(zipped) == 3
    for first, second in zip(plain, zipped, strict=True):
        assert (first.id, first.label, first.split) == (second.id, second.label, second.split)
        assert_same(second, grey(hounsfield()))
    assert crop("tree.zip").unchanged == 3


def test_a_zip_beside_its_unpacked_folder_counts_once(volume):
    write_stack("data/covid/scan", volume)
    shutil.make_archive("data/covid", "zip", "data", "covid")
    assert only_scan().id == "covid/scan"
    shutil.rmtree("data/covid")
    scan = only_scan()
    assert (scan.id, scan.label) == ("covid.zip/covid/scan", "positive")


@pytest.mark.parametrize("place", ["../../out/{}", "/tmp/out/{}", "..\\..\\out\\{}"])
def test_an_entrys_name_places_no_file(volume, place):
    with zipfile.ZipFile("scans.zip", "w") as archive:
        for path in write_stack("scan", volume).iterdir():
            archive.writestr(place.format(path.name), path.read_bytes())
    before = contents(".")
    scan = only_scan("scans.zip")
    assert_same(scan, volume)
    assert ".." not in scan.id
    assert all(name.startswith("data.zarr/") for name in contents(".").keys() - before.keys())


def test_a_zip_that_expands_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(folder, "ZIP_RATIO_APPLIES_FROM", 2**20)
    with zipfile.ZipFile("scans.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("scan/0.png", bytes(2**22))
    assert "past the limits for a zip" in only_failure("scans.zip")


def test_damaged_and_nested_zips_fail_alone(volume):
    write_stack("data/good", volume)
    save("dicom", series())
    Path("data/cut.zip").write_bytes(
        Path(shutil.make_archive("whole", "zip", "dicom")).read_bytes()[:-99]
    )
    with zipfile.ZipFile("data/outer.zip", "w") as archive:
        archive.write("whole.zip")
    with zipfile.ZipFile("data/flipped.zip", "w") as archive:
        for path in Path("dicom").iterdir():
            archive.write(path)
    data = bytearray(Path("data/flipped.zip").read_bytes())
    data[9000] ^= 1
    Path("data/flipped.zip").write_bytes(data)
    summary = crop()
    assert [f.scan for f in summary.failures] == [
        "cut.zip",
        "flipped.zip/dicom",
        "outer.zip/whole.zip",
    ]
    assert summary.cropped == 1
