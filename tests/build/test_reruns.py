"""Running `crop` again on a store."""

import shutil
from pathlib import Path

import pytest
from helpers import assert_same, contents, crop, cropped, only_failure, run, table, write_stack

import ctprep

SCAN = "train/covid/ct_scan_0"


def test_a_rerun_does_only_new_and_changed_scans(dataset, volume):
    assert crop().cropped == 4
    written = {path: path.stat().st_mtime_ns for path in Path("data.zarr").rglob("*.json")}
    assert (crop().cropped, crop().unchanged) == (0, 4)
    assert written == {path: path.stat().st_mtime_ns for path in written}

    write_stack(dataset / SCAN, volume)
    write_stack(dataset / "test/new", volume[:3])
    summary = crop()
    assert (summary.cropped, summary.unchanged) == (2, 3)
    assert_same(ctprep.open()[SCAN], volume)
    crop(store="fresh.zarr")
    assert contents("data.zarr") == contents("fresh.zarr")


def test_other_parameters_are_refused_by_name(dataset):
    crop()
    before = contents("data.zarr")
    message = run("crop", "--size", 32, "--k", 3, "--no-spatial", status=2).stderr
    assert "k is 5, not 3; spatial is True, not False" in message and "--overwrite" in message
    assert contents("data.zarr") == before


def test_overwrite_gives_a_fresh_store_and_spares_other_files(dataset):
    crop()
    Path("data.zarr/notes.txt").write_text("mine")
    shutil.rmtree(dataset / "val")
    crop(k=3, overwrite=True)
    crop(store="fresh.zarr", k=3)
    assert contents("data.zarr") == contents("fresh.zarr") | {"notes.txt": b"mine"}


def test_overwrite_from_an_empty_source_erases_nothing(dataset):
    crop()
    Path("empty").mkdir()
    assert "found no scans" in run("crop", "empty", "--overwrite", status=2).stderr
    assert len(ctprep.open()) == 4


@pytest.mark.parametrize("name", ["thesis.txt", "zarr.json", "index/page.html"])
def test_a_folder_that_is_not_a_store_is_left_alone(dataset, name):
    Path("mine", name).parent.mkdir(parents=True)
    Path("mine", name).write_text("{}")
    assert "not a ctprep store" in run("crop", "--store", "mine", "--overwrite", status=2).stderr
    assert contents("mine") == {name: b"{}"}


def test_a_scan_moved_to_the_other_class_is_counted_once(dataset):
    pixels = cropped()[SCAN].read()
    (dataset / SCAN).rename(dataset / "train/non-covid/ct_scan_1")
    summary = crop()
    assert summary.gone == [SCAN] and f"gone from the source: {SCAN}" in str(summary)
    Path("data.zarr/index/zarr.json").unlink()
    store = ctprep.open()
    assert [scan.label for scan in store].count("negative") == 3 and len(store) == 4
    assert (store.retired[SCAN].read() == pixels).all()

    (dataset / "train/non-covid/ct_scan_1").rename(dataset / SCAN)
    assert crop().cropped == 0
    assert SCAN in ctprep.open()


def test_a_scan_whose_source_turned_bad_is_not_served_stale(dataset):
    crop()
    (dataset / SCAN / "1.png").write_bytes(b"")
    assert "1.png is empty" in only_failure()
    assert list(ctprep.open().retired) == [SCAN]


def test_a_second_source_adds_to_the_store(dataset, volume):
    crop()
    write_stack("more/extra", volume)
    assert len(cropped("more")) == 5


def test_an_id_clash_between_sources_is_refused(dataset, volume):
    write_stack(f"more/{SCAN}", volume)
    assert SCAN in run("crop", "data", "more", status=2).stderr
    crop()
    with pytest.raises(ctprep.CtprepError, match=SCAN):
        crop("more")
    assert ctprep.open()[SCAN].entry.slices == 8


def test_overlapping_sources_are_refused(dataset):
    crop()
    with pytest.raises(ctprep.CtprepError, match="the same files"):
        crop("data/train")


def test_a_moved_source_is_not_cropped_again(dataset):
    crop()
    dataset.rename("elsewhere")
    assert crop("elsewhere").unchanged == 4


def test_a_rerun_replaces_deleted_and_cut_scans(dataset):
    first, second, third, fourth = cropped()
    before = contents("data.zarr")
    shutil.rmtree(first.path)
    Path(second.path, "0/c.0.0.0").write_bytes(b"short")
    Path(third.path, "zarr.json").unlink()
    Path(fourth.path, "thumbnails/zarr.json").write_bytes(b"")
    assert crop().cropped == 4
    assert contents("data.zarr") == before


def test_a_missing_source_names_the_remedy():
    assert "ctprep demo" in run("crop", status=2).stderr
    assert not Path("data.zarr").exists()


def test_the_summary_names_the_scans_that_lose_a_patient_or_split(volume):
    write_stack("data/a", volume), write_stack("data/b", volume[2:])
    whole = table("t.csv", "scan,label,patient,split", "a,1,P1,test", "b,0,P1,")
    assert "lost" not in str(crop(labels=whole)) + str(crop())
    summary = str(crop(labels=table("t.csv", "scan,label", "a,1", "b,0")))
    assert "2 scans lost the patient" in summary and "1 scan lost the split" in summary
    assert "lost the label" not in summary
