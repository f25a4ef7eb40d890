"""Listing and grouping in the workers, with nothing held for each file."""

import gc
import gzip
import os
import pickle
import random
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from dicom_files import hounsfield, save, series
from helpers import crop
from hypothesis import given, strategies as st

import ctprep
from ctprep.identity import uid_digest
from ctprep.sources import header_cache, inventory
from ctprep.sources.contents import read_contents
from ctprep.sources.dicom import grouping, parsing
from ctprep.sources.folder import Folder
from ctprep.sources.header_cache import HeaderCache, entry_value, packed_entry
from ctprep.sources.scan import SourceScan
from ctprep.support.spool import Parcel, pack
from ctprep.support.workers import Workers

TINY = hounsfield()[:, :4, :4]


def found(source="data", jobs=1, cache=None):
    contents = read_contents(os.path.abspath(source), cache or HeaderCache(), Workers(jobs))
    scans = [each for each in contents.found if isinstance(each, SourceScan)]
    return {scan.id: [each.path for each in scan.reader.slices()] for scan in scans}


@pytest.mark.parametrize("jobs", [1, 2])
def test_series_that_are_scattered_over_folders_and_bundles_are_whole(monkeypatch, jobs):
    monkeypatch.setattr(inventory, "BUNDLE_FILES", 1)
    monkeypatch.setattr(inventory, "WEIGHT_WORTH_WORKERS", 0)
    monkeypatch.setattr(parsing, "NEW_FILES_WORTH_WORKERS", 0)
    monkeypatch.setattr(grouping, "SLICES_WORTH_WORKERS", 0)
    choose, expected = random.Random(0).choice, []
    for number in range(8):
        datasets, paths = series(TINY, number=number), []
        for index, dataset in enumerate(datasets):
            if number % 2:  # as some anonymisers leave them
                dataset.SeriesInstanceUID = dataset.SOPInstanceUID
            folder, name = choose(["a", "a/b", "c/d/e"]), uid_digest(f"{number}.{index}")
            save(f"data/{folder}", [dataset], name)
            paths.append(f"{folder}/{name}")
        expected.append(paths)
    cache = HeaderCache()
    first = found(jobs=jobs, cache=cache)
    assert sorted(first.values()) == sorted(expected)
    again = HeaderCache(cache.parts())
    assert found(jobs=jobs, cache=again) == first and not again.has_changed


def test_what_is_held_does_not_grow_with_the_files():
    held = {}
    for length in (10, 10, 100):  # the first loads the modules
        shutil.rmtree("data", ignore_errors=True)
        for number in range(3):
            save(f"data/{number}", series(TINY.repeat(length // 10, axis=0), number=number))
        tracemalloc.start()
        contents = read_contents("data", cache := HeaderCache(), Workers(1))
        gc.collect()
        held[length] = tracemalloc.get_traced_memory()[0]
        del contents, cache
        gc.collect()
        held[length] -= tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert 0 < held[100] < held[10] + 1000


def test_a_new_entry_changes_one_part_of_the_cache(monkeypatch):
    monkeypatch.setattr(header_cache, "PART_BYTES", 1000)
    cache, keys = HeaderCache(), [uid_digest(str(number)) for number in range(500)]
    for key in keys[1:]:
        cache.put(key, packed_entry([key, "a\nb"]))
    before = list(cache.parts())
    cache.put(keys[0], packed_entry([keys[0], "a\nb"]))
    after = list(cache.parts())
    assert len(before) > 10 and len(set(before) - set(after)) == 1
    assert all(entry_value(HeaderCache(after).get(key)) == [key, "a\nb"] for key in keys[:20])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:40] + bytes(9) + data[49:],
        lambda data: gzip.compress(b"[5, [], {}]"),
    ],
)
def test_a_damaged_cache_is_written_again(damage):
    save("data/a", series())
    crop()
    (part,) = Path("data.zarr/index").glob("headers-*")
    sound = part.read_bytes()
    part.write_bytes(damage(sound))
    assert crop().unchanged == 1
    assert [each.read_bytes() for each in Path("data.zarr/index").glob("headers-*")] == [sound]


@given(st.lists(st.lists(st.binary(max_size=9000), max_size=3), max_size=4))
def test_parcels_come_back_from_a_spool_and_from_another_process(contents):
    parcels = [Parcel(*map(pack, values)).spooled() for values in contents]
    assert [list(parcel) for parcel in parcels] == contents
    assert [list(pickle.loads(pickle.dumps(parcel))) for parcel in parcels] == contents


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the open files in /proc")
def test_sources_share_one_temporary_file():
    save("data", series(TINY[:3]))
    held = [read_contents("data", HeaderCache(), Workers(1))]
    before = len(os.listdir("/proc/self/fd"))
    held += [read_contents("data", HeaderCache(), Workers(1)) for _ in range(5)]
    assert len(os.listdir("/proc/self/fd")) <= before


def test_raw_scans_can_be_sent_to_another_process():
    save("data/a", series())
    sent = pickle.loads(pickle.dumps(ctprep.RawScans("data", jobs=1)))
    assert [scan.id for scan in sent] == ["a"]


WITHOUT_ROOM = """
import resource
from ctprep.errors import StorageError
from ctprep.support.spool import Parcel

resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    Parcel(bytes(150)).spooled()
except StorageError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
def test_a_full_temporary_folder_is_one_clear_error():
    done = subprocess.run([sys.executable, "-Bc", WITHOUT_ROOM], capture_output=True, text=True)
    assert "set TMPDIR" in done.stdout and not done.stderr


def unlinked(datasets):
    """With new UIDs for each slice, as SimpleITK writes them."""
    for dataset in datasets:
        dataset.SeriesInstanceUID = dataset.StudyInstanceUID = dataset.SOPInstanceUID
    return datasets


def test_copies_above_a_folder_do_not_split_its_unlinked_slices():
    datasets = unlinked(series(TINY))
    save("data/a", datasets)
    save("data", datasets[4:7])
    assert [len(paths) for paths in found().values()] == [10]


def test_the_cache_has_no_quick_digest_of_a_folders_name():
    folder = Folder("smith", os.path.abspath(save("data/smith", unlinked(series(TINY)))))
    found(cache=(cache := HeaderCache()))
    kept = b"".join(map(gzip.decompress, cache.parts()))
    assert b"pixels" in kept and uid_digest(f"folder/{folder}").encode() not in kept
    found(cache=(again := HeaderCache(cache.parts())))
    assert not again.has_changed


def test_a_zips_entry_with_a_damaged_name_fails_alone():
    save("unpacked/a", series(TINY), "é{}.dcm")
    path = Path(shutil.make_archive("data/scans", "zip", "unpacked"))
    path.write_bytes(path.read_bytes().replace("é0.dcm".encode(), b"\xff\xff0.dcm", 1))
    assert [len(paths) for paths in found().values()] == [9]


def test_a_series_that_cannot_be_grouped_fails_alone(monkeypatch):
    def too_large(slices, link, by_uid=grouping.by_uid):
        if slices[0].tags.number == 2:
            raise MemoryError
        return by_uid(slices, link)

    monkeypatch.setattr(grouping, "by_uid", too_large)
    save("data/a", series())
    save("data/a", series(TINY, number=2), "large{}.dcm")
    summary = crop()
    assert summary.cropped == 1 and [each.scan for each in summary.failures] == ["a/large0.dcm"]
