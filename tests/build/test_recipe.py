"""What a store remembers from one run to the next."""

import gzip
import json
import os
import re
import shutil
import stat
from dataclasses import fields
from pathlib import Path

import pytest
from helpers import all_text, contents, crop, cropped, read_csv, run, table, write_stack
from people import dicom, field, groups, pixels, stack

import ctprep
from ctprep import CtprepError
from ctprep.metadata import kept_rows
from ctprep.store.records import Details, Entry


@pytest.fixture
def labelled():
    """a is tested, b is excluded, and c trains."""
    for person, name in enumerate("abc"):
        stack(f"data/covid/{name}", person)
    labels = table(
        "l.csv", "scan,split,patient", "a,test,P1", "b,train,P2", "c,train,P3", "d,test,P1"
    )
    crop(labels=labels, exclude=table("x.csv", "scan,reason", "b,motion", "covid/bad,metal"))
    for name in ("l.csv", "x.csv"):
        Path(name).rename(f"old-{name}")


def same_times(folder):
    for path in Path(folder).rglob("*"):
        os.utime(path, ns=(10**18, 10**18))


@pytest.mark.parametrize("place", ["data", "other"])
def test_another_dataset_with_the_same_ids_is_refused(labelled, place):
    before = contents("data.zarr")
    shutil.rmtree("data")
    for person, name in enumerate("abc", 10):
        stack(f"{place}/covid/{name}", person)
    with pytest.raises(CtprepError, match=r"another disk|names a scan in"):
        crop(place)
    assert contents("data.zarr") == before
    crop(place, overwrite=True)
    assert field("split")["covid/a"] is None and ctprep.open()["covid/a"].patient == "covid/a"


def test_equal_names_sizes_and_times_on_another_disk_prove_nothing():
    for disk, person in (("first", 1), ("second", 2)):
        write_stack(f"{disk}/a", pixels(person), "{}.bmp")
        same_times(disk)
    crop("first")
    shutil.rmtree("first")
    with pytest.raises(CtprepError, match="names a scan in"):
        crop("second")


@pytest.mark.parametrize("write", [stack, lambda folder, n: dicom(folder, n, f"H{n}")])
def test_another_patient_at_the_same_path_inherits_nothing(write):
    write("data/a", 1), write("data/b", 2)
    labels = table("l.csv", "scan,label,split", "a,1,test", "b,0,train")
    crop(labels=labels)
    write("data/a", 3)
    assert "1 scan replaced by other scans" in str(crop())
    assert field("label") == {"a": None, "b": "negative"}
    crop(labels=labels)
    assert field("label")["a"] == "positive"


def test_a_scan_that_is_saved_again_or_completed_keeps_its_rows(labelled):
    write_stack("data/covid/a", [*pixels(0), pixels(9)[0]], "{}.png", compress_level=1)
    stack("data/covid/b", 1)
    assert crop().cropped == 1
    assert field("split") == {"covid/a": "test", "covid/c": "train"}


def test_a_source_that_was_copied_is_recognised(labelled):
    shutil.copytree("data", "copy", copy_function=shutil.copyfile)
    shutil.rmtree("data")
    stack("copy/covid/d", 3)
    crop("copy")
    assert field("split") == {"covid/a": "test", "covid/c": "train", "covid/d": "test"}


def test_overwrite_redoes_pixels_and_keeps_the_recipe(labelled):
    stack("more/e", 5)
    crop("more")
    summary = crop(k=2, overwrite=True)
    assert summary.cropped == 2 and field("split") == {"covid/a": "test", "covid/c": "train"}
    assert f"{Path('more').resolve()} have left the store" in str(summary)
    assert "k is 2, not 5" in str(summary) and ctprep.open().excluded == {"covid/b": "motion"}


def test_overwrite_reads_the_headers_again():
    dicom("data/a", 1, "H1"), dicom("data/b", 2, "H2")
    same_times("data")
    crop(labels=table("l.csv", "PatientID,label", "H1,1", "H2,0"))
    before = field("patient")
    for old, new in ("ax", "ba", "xb"):
        Path("data", old).rename(f"data/{new}")
    crop(overwrite=True)
    assert field("patient") == {"a": before["b"], "b": before["a"]}
    assert field("label") == {"a": "negative", "b": "positive"}


@pytest.mark.parametrize("anonymous", [False, True])
def test_a_scan_that_arrives_later_gets_its_row_and_its_folders_exclusion(labelled, anonymous):
    crop(anonymous_ids=anonymous, overwrite=anonymous)
    stack("data/covid/d", 3), stack("data/covid/bad/e", 4), stack("data/non-covid/a", 5)
    assert crop().excluded == {"covid/b": "motion", "covid/bad/e": "metal"}
    assert list(field("split").values()) == ["test", "train", "test", None]
    assert len(groups()) == 1


def test_a_table_too_large_to_keep_must_be_given_again_for_new_scans(monkeypatch):
    monkeypatch.setattr(kept_rows, "MOST_WAITING_PATIENTS", 1)
    dicom("data/a", 1, "H1")
    labels = table("l.csv", "PatientID,split", "H1,train", "H2,test", "H3,test")
    crop(labels=labels)
    assert crop().unchanged == 1
    dicom("data/b", 2, "H2")
    with pytest.raises(CtprepError, match="Pass --labels again"):
        crop()
    assert cropped(labels=labels)["b"].split == "test"


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("copy", [False, True])
def test_a_scan_moved_to_the_other_class_keeps_its_rows(labelled, again, copy):
    crop(exclude=table("none.csv", "scan"))
    tables = {
        "labels": table("l.csv", "scan,split,patient", "covid/a,test,P1", "covid/c,train,P3"),
        "exclude": table("x.csv", "scan", "covid/b"),
    }
    crop(**tables)
    for name in "ab":
        old, new = f"data/covid/{name}", f"data/non-covid/{name}2"
        shutil.copytree(old, new, copy_function=shutil.copyfile if copy else shutil.copy2)
        shutil.rmtree(old)
    assert "covid/a to non-covid/a2" in str(crop(**tables if again else {}))
    scan = ctprep.open()["non-covid/a2"]
    assert (scan.label, scan.split, scan.patient) == ("negative", "test", "P1")
    assert list(ctprep.open().excluded) == ["non-covid/b2"] and len(ctprep.open()) == 2


def test_a_move_against_a_rows_label_is_refused():
    stack("data/covid/a", 1), stack("data/non-covid/b", 2)
    crop(labels=table("l.csv", "scan,label", "a,1"))
    Path("data/covid/a").rename("data/non-covid/a")
    with pytest.raises(CtprepError, match="row 2 gives non-covid/a the label 'positive'"):
        crop()


def test_a_table_outlasts_a_rerun_of_its_manifest():
    stack("data/a", 1), stack("data/b", 2), stack("data/c", 3)
    run("manifest", "--out", "m.csv")
    table("m.csv", *Path("m.csv").read_text("utf-8").splitlines()[:3])
    crop("m.csv", labels=table("l.csv", "scan,label,split,patient", "a,1,test,P1"))
    for source in ("m.csv", None):
        first, _ = cropped(source)
        assert (first.label, first.split, first.patient) == ("positive", "test", "P1")
    assert len(cropped("data")) == 3


def test_a_manifest_remembers_how_its_scans_were_read():
    for person, name in enumerate(["x_1", "x_2"]):
        write_stack("data", pixels(person)[:, ::-1], name + "_{}.png")
    run("manifest", "--out", "m.csv", "--layout", "{scan}_{slice}.png", "--orientation", "IAL")
    store = cropped("m.csv", spatial=False, alpha=1)
    assert [(scan.read() == pixels(n)).all() for n, scan in enumerate(store)] == [True, True]
    assert crop("m.csv", spatial=False, alpha=1).cropped == 0


@pytest.mark.parametrize("together", [True, False])
def test_three_numbered_classes_stay_three_over_two_sources(together):
    rows = ["a,0", "b,1", "c,2", "d,0", "e,1"]
    for person, name in enumerate("abcde"):
        stack(f"{'jan' if name in 'de' else 'feb'}/{name}", person)
    for source, own in (("jan", rows[3:]), ("feb", rows[:3])):
        crop(source, labels=table("l.csv", "scan,label", *(rows if together else own)))
    assert "".join(field("label").values()) == "01201"


def test_tables_belong_to_the_sources_that_they_came_with():
    stack("jan/a", 1), stack("feb/b", 2)
    crop("jan", labels=table("l.csv", "scan,label", "a,1"))
    crop("feb", labels=table("l.csv", "scan,label", "a,0", "b,0"))
    assert field("label") == {"a": "positive", "b": "negative"}


def test_with_no_source_a_stores_own_are_read_with_its_own_parameters(dataset):
    stack("mine/a", 1), stack("mine/b", 2)
    crop("mine", "mine.zarr", method="lungs")
    run("crop", "--store", "mine.zarr", "--exclude", table("x.csv", "scan", "b"))
    assert list(field("label", "mine.zarr")) == ["a"]
    Path("mine").rename("unplugged")
    assert "does not exist" in run("crop", "--store", "mine.zarr", status=2).stderr


def test_a_project_folder_can_be_moved(labelled, tmp_path, monkeypatch):
    Path("moved").mkdir()
    for name in ("data", "data.zarr"):
        Path(name).rename(f"moved/{name}")
    monkeypatch.chdir(tmp_path / "moved")
    assert ctprep.crop(jobs=1).unchanged == 2 and field("split")["covid/a"] == "test"


def test_an_exclusion_list_that_matches_nothing_is_refused(labelled):
    with pytest.raises(CtprepError, match=r"no scan of x\.csv matches"):
        crop(exclude=table("x.csv", "scan", "absent"))
    assert list(ctprep.open().excluded) == ["covid/b"]


def test_a_second_exclusion_list_names_the_scans_that_return(labelled):
    summary = crop(exclude=table("x.csv", "scan", "c"))
    assert "1 scan no longer excluded, as a new list replaces the old: covid/b." in str(summary)


def test_an_empty_mount_point_is_refused(labelled):
    stack("more/e", 5)
    shutil.rmtree("data/covid")
    for sources in ("data", ["data", "more"]):
        with pytest.raises(CtprepError, match="Is its disk mounted"):
            crop(sources)
    assert len(ctprep.open()) == 2


def test_the_method_lungs_has_one_default_alpha(volume):
    write_stack("data/a", volume)
    assert cropped(method="lungs").params == ctprep.Params(method="lungs", size=32, alpha=1)


def test_the_store_records_what_failed_and_why(labelled):
    (stack("data/covid/e", 5) / "1.png").write_bytes(b"")
    crop()
    assert "e/1.png is empty" in ctprep.open().failed["covid/e"]
    stack("data/covid/e", 5)
    assert cropped().failed == {}


@pytest.mark.parametrize("name", ["zarr.json", "recipe/zarr.json", "index/zarr.json"])
def test_an_emptied_document_is_rebuilt(labelled, name):
    before = contents("data.zarr")
    Path("data.zarr", name).write_bytes(b"")
    assert field("split") == {"covid/a": "test", "covid/c": "train"}
    assert ctprep.crop(jobs=1).cropped == 0 and contents("data.zarr") == before


def test_a_lost_recipe_is_rebuilt_from_the_scans(labelled):
    Path("data.zarr/recipe/recipe.json.gz").write_bytes(b"")
    assert "recipe.json.gz" in run("verify", status=1).stdout
    assert "recipe was lost" in str(crop())
    assert field("split")["covid/a"] == "test"


def test_the_root_the_recipe_and_the_id_map_are_synced(monkeypatch):
    stack("data/a", 1)
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino))
    crop(anonymous_ids=True)
    for name in ("data.ids.csv", "data.zarr/zarr.json", "data.zarr/recipe/recipe.json.gz"):
        assert os.stat(name).st_ino in synced


def test_the_summary_ends_with_splits_and_labels(labelled):
    stack("data/e", 5)
    *_, dropped, _, title, header, _, train, test, none = str(crop()).splitlines()
    share = sum(
        1 - scan.kept_areas.sum() / scan.areas.sum() for scan in ctprep.open() if scan.areas.any()
    )
    assert dropped.startswith(f"The slice step dropped {share / 3:.0%} of the lung area")
    assert title == "data.zarr holds 3 scans:"
    assert [" ".join(line.split()) for line in (header, train, test, none)] == [
        "split positive (no label)",
        "train 1 0",
        "test 1 0",
        "(no split) 0 1",
    ]


def test_an_anonymous_store_and_its_report_hold_no_name():
    stack("Roe data/covid/Roe Jane", 1), stack("Roe data/Roe John/visit", 2)
    (stack("Roe data/covid/Roe Jim", 3) / "1.png").rename("Roe data/covid/Roe Jim/Roe1.png")
    rows = ["Roe Jane,Mrs Roe,/Roe/x/y,Roe Jane", "Roe Later,Mr Roe,/Roe/x/y,x"]
    labels = table("Roe.csv", "scan,patient,origin,copy", *rows)
    crop("Roe data", labels=labels, exclude=table("Roe x.csv", "scan", "Roe Later", "visit"))
    crop("Roe data", anonymous_ids=True, overwrite=True, exclude=table("Roe x.csv", "scan"))
    run("report")
    assert not re.search(rb"(?i)roe[ .]|/roe/x| roe", all_text("data.zarr", "report"))
    assert list(ctprep.open().failed.values()) == ["the id map gives the cause"]
    assert "Roe1.png" in "".join(row["failure"] for row in read_csv("data.ids.csv"))
    assert stat.S_IMODE(os.stat("data.ids.csv").st_mode) == 0o600
    assert ctprep.crop(jobs=1).unchanged == 2


def test_an_id_map_knows_its_store():
    stack("first/a", 1), stack("second/b", 2)
    crop("first", "a.zarr", id_map="ids.csv")
    before = Path("ids.csv").read_bytes()
    with pytest.raises(CtprepError, match="id map of another store"):
        crop("second", "b.zarr", id_map="ids.csv")
    crop("second", "b.zarr", id_map="other.csv")
    with pytest.raises(CtprepError, match="id map of another store"):
        crop("second", "b.zarr", id_map="ids.csv")
    assert Path("ids.csv").read_bytes() == before
    Path("a.zarr").rename("moved.zarr")
    assert crop("first", "moved.zarr", id_map="ids.csv").unchanged == 1


def test_a_change_to_what_is_stored_needs_a_new_format(labelled):
    """When this fails, raise FORMAT, add a migration, and keep a fixture of the old format."""
    recipe = json.loads(gzip.decompress(Path("data.zarr/recipe/recipe.json.gz").read_bytes()))
    rows = {kind: (key, value) for kind, key, value in recipe["rows"]}
    whole, source, scan, kept = (rows[kind][1] for kind in ("recipe", "source", "scan", "table"))
    parts = [whole, source, source["reading"], source["columns"], scan, kept]
    sizes = [*map(len, parts), len(scan["marks"]), *map(len, rows["waiting"])]
    assert (recipe["format"], sizes) == (2, [4, 6, 5, 4, 9, 7, 4, 7, 3])
    assert (len(fields(Entry)), len(fields(Details))) == (31, 15)
