import shutil
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from dicom_files import assert_is_clean, grey, hounsfield, nifti, save, series
from helpers import assert_same, contents, crop, cropped, only_failure, only_scan, write_stack

from ctprep.errors import BadSliceError
from ctprep.sources import zips
from ctprep.sources.folder import Folder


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
    monkeypatch.setattr(zips, "ZIP_RATIO_APPLIES_FROM", 2**20)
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


def patched(path, signature, offset, value):
    """Set a 16-bit field in each of a zip's records of one kind."""
    data = bytearray(Path(path).read_bytes())
    start = -1
    while (start := data.find(signature, start + 1)) >= 0:
        struct.pack_into("<H", data, start + offset, value)
    Path(path).write_bytes(data)


CENTRAL, LOCAL = b"PK\1\2", b"PK\3\4"


def test_a_long_seek_in_an_uncompressed_zip_keeps_the_checksum():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("file", bytes(10**5) + b"mark")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"mark", b"dark"))
    with pytest.raises(BadSliceError, match="CRC"), Folder("", "a.zip", "").open("file") as file:
        file.seek(90_000)
        file.read()


def test_a_zip_is_read_rightly_while_another_thread_reads_it(monkeypatch):
    """The other thread's read comes at the worst time: before every seek."""
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in "ab":
            info = zipfile.ZipInfo(name)
            info.extra = b"\xfe\xca\0\0"
            archive.writestr(info, name * 20_000)
    on_disk = zips.open_zip("a.zip")[0].fp
    seek = on_disk.seek
    with ThreadPoolExecutor(1) as other:

        def interrupted(*where):
            other.submit(lambda: (seek(30_000), on_disk.read(9))).result()
            return seek(*where)

        monkeypatch.setattr(on_disk, "seek", interrupted)
        with Folder("", "a.zip", "").open("a") as file:
            file.seek(15_000)
            assert file.read() == b"a" * 5_000


def test_utf8_names_without_the_flag(volume):
    write_stack("tree/Müller 肺", volume)
    shutil.make_archive("tree", "zip", "tree")
    patched("tree.zip", CENTRAL, 8, 0)
    patched("tree.zip", LOCAL, 6, 0)
    assert only_scan("tree.zip").id == "Müller 肺"


@pytest.mark.parametrize(("offset", "value", "cause"), [(10, 9, "Deflate64"), (34, 1, "is split")])
def test_a_deflate64_or_spanned_zip_fails_with_advice(offset, value, cause):
    save("tree/scan", series())
    shutil.make_archive("tree", "zip", "tree")
    patched("tree.zip", CENTRAL, offset, value)
    message = only_failure("tree.zip")
    assert cause in message and "7-Zip" in message and "again" not in message


def test_a_zip_cut_into_numbered_parts_fails_once():
    Path("data").mkdir()
    for part in ("001", "002", "003"):
        Path(f"data/scans.zip.{part}").write_bytes(bytes(200))
    assert "is split" in only_failure()
    assert "is split" in only_failure("data/scans.zip.001", store="other.zarr")


@pytest.mark.parametrize("unpacked", [False, True])
def test_a_series_over_the_parts_of_a_download_keeps_its_label_and_split(unpacked):
    datasets = series()
    for part in (1, 2):
        name = f"set-20240101T000000Z-00{part}"
        save(f"parts/{name}/set/val/covid/scan", datasets[part - 1 :: 2], f"{part}{{}}.dcm")
        shutil.make_archive(f"zips/{name}", "zip", f"parts/{name}")
    scan = only_scan("parts" if unpacked else "zips")
    assert_is_clean(scan)
    assert (scan.label, scan.split) == ("positive", "val") and scan.id.endswith("covid/scan")
