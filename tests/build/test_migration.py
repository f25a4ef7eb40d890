"""Stores of format 1 whose sources are at hand. Never regenerate the fixtures."""

import json
import os
import shutil
import zlib
from itertools import count
from pathlib import Path

import pytest
from helpers import contents, failing_writes, run
from people import stack

import ctprep

FIXTURE = Path(__file__).parents[1] / "fixtures" / "sources-of-format-1"


def lay_out(fixture=FIXTURE):
    shutil.copytree(fixture, ".", dirs_exist_ok=True)
    for path in Path("scans").rglob("*"):
        os.utime(path, ns=(10**18, 10**18))  # as they were when cropped


@pytest.fixture(params=["plain", "anonymous"])
def store(request):
    lay_out()
    return f"{request.param}.zarr"


def assert_is_whole(store):
    opened = ctprep.open(store)
    groups = ctprep.patient_groups(opened)
    scans = {
        scan.id: [
            *(scan.label, scan.split, scan.value("centre"), zlib.crc32(scan.read())),
            sorted(other for other in groups if groups[other] == groups[scan.id]),
        ]
        for scan in opened
    }
    expected = json.loads(Path("expected.json").read_text("utf-8"))[Path(store).stem]
    assert {"excluded": opened.excluded, "scans": scans} == expected


def format_of(store):
    return json.loads(Path(store, "zarr.json").read_text("utf-8"))["attributes"]["ctprep"]["format"]


def test_reading_changes_nothing(store):
    before = contents(".")
    assert_is_whole(store)
    for command in ("stats", "verify"):
        run(command, "--store", store)
    assert contents(".") == before


@pytest.mark.parametrize("source", [None, "scans"])
def test_crop_migrates_it_without_cropping_again(store, source):
    params = {"size": 16, "k": 1} if source else {}
    for _ in range(2):
        summary = ctprep.crop(source, store, jobs=1, **params)
        assert (summary.cropped, summary.unchanged, summary.failures) == (0, 7, [])
        assert_is_whole(store)
    assert format_of(store) == 2
    run("verify", "--store", store)
    assert ctprep.crop(source, store, jobs=1, overwrite=True, **params).cropped == 7
    assert_is_whole(store)


def test_a_migration_can_be_killed_at_any_write(store, tmp_path, monkeypatch):
    for moment in count():
        (tmp_path / str(moment)).mkdir()
        monkeypatch.chdir(tmp_path / str(moment))
        lay_out()
        with failing_writes(moment) as outcome:
            ctprep.crop(store=store, jobs=1)
        assert_is_whole(store)
        assert ctprep.crop(store=store, jobs=1).cropped == 0
        assert_is_whole(store)
        if not outcome.failed:
            break
    assert moment > 5


def test_a_new_table_replaces_the_migrated_one(store):
    Path("new.csv").write_text("scan,label\nloose/e,1\n")
    ctprep.crop(store=store, labels="new.csv", jobs=1)
    labels = sorted(str(scan.label) for scan in ctprep.open(store))
    assert labels == ["None"] * 4 + ["negative", "positive", "positive"]


def test_an_empty_root_of_format_1_is_rebuilt_from_the_scans():
    lay_out()
    Path("plain.zarr/zarr.json").write_bytes(b"")
    assert ctprep.open("plain.zarr").params == ctprep.Params(k=1, size=16)
    assert "is damaged" in run("verify", "--store", "plain.zarr", status=1).stdout
    ctprep.crop("scans", "plain.zarr", size=16, k=1, series="best", jobs=1)
    assert format_of("plain.zarr") == 2
    assert ctprep.open("plain.zarr")["loose/d"].split == "test"


def test_an_anonymous_store_keeps_the_folder_names_that_it_holds_and_takes_no_others():
    lay_out(FIXTURE.with_name("folder-names-of-format-1"))
    before = [(scan.split, scan.label) for scan in ctprep.open()]
    assert ("train", "sarcoidosis") in before and ("external", "positive") in before
    assert "own name" not in str(ctprep.crop(jobs=1))
    stack("scans/train/sarcoidosis/d", 1), stack("scans/train/Jane Roe/e", 2)
    assert "For 1 scan, a folder's own name" in str(ctprep.crop(jobs=1))
    after = [(scan.split, scan.label) for scan in ctprep.open()]
    assert after[:3] == before and set(after[3:]) == {("train", "sarcoidosis"), ("train", None)}
    ctprep.crop(layout="{split}/*/{scan}", jobs=1)
    assert "sarcoidosis" not in [scan.label for scan in ctprep.open()]
