"""Rows and exclusions stay with their own scans while a user rearranges the sources."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import all_text, crop, read_csv, run, table, write_stack
from people import field, pixels, stack

import ctprep
from ctprep import CtprepError


def test_equal_names_sizes_and_times_in_another_folder_are_no_move():
    def write(name, person):
        for path in write_stack(f"data/{name}", pixels(person), "{}.bmp").iterdir():
            os.utime(path, ns=(10**18, 10**18))

    write("a", 0), write("b", 1)
    crop(labels=table("l.csv", "scan,label", "a,1", "b,0"))
    shutil.rmtree("data/a")
    write("c", 2)
    crop()
    assert field("label") == {"b": "negative", "c": None}


def test_a_scan_that_is_turned_and_saved_again_keeps_its_rows():
    stack("data/a", 0), stack("data/b", 1)
    crop(labels=table("l.csv", "scan,split", "a,test", "b,test"))
    write_stack("data/a", pixels(0)[::-1, ::-1].copy())
    stack("data/b", 2)
    assert "pass --labels and --exclude again" in str(crop())
    assert field("split") == {"a": "test", "b": None}


def test_an_exclusion_follows_a_copy_of_a_scan_that_was_never_stored():
    stack("data/one/s1", 0), stack("data/two/s1", 1)
    shutil.make_archive("scans/all", "zip", "data")
    crop("scans", exclude=table("x.csv", "scan", "two/s1"))
    os.remove("scans/all.zip")
    stack("scans/all/one/s1", 0), stack("scans/all/two/s1", 1), stack("scans/all/new/s1", 2)
    assert list(crop("scans").excluded) == ["all/two/s1"]
    assert list(field("id")) == ["all/new/s1", "all/one/s1"]


def test_the_folder_above_a_source_takes_over_its_rows_with_overwrite():
    stack("data/one/a", 0), stack("data/one/b", 1), stack("data/two/a", 2)
    labels = table("l.csv", "scan,split", "a,test", "c,test")
    crop("data/one", labels=labels, exclude=table("x.csv", "scan", "b"))
    with pytest.raises(CtprepError, match="add --overwrite"):
        crop("data")
    assert "Pass --labels again for any other scans" in str(crop("data", overwrite=True))
    assert field("split") == {"one/a": "test", "two/a": None}


def test_a_stated_label_column_lapses_when_the_new_table_lacks_it():
    stack("data/a", 0)
    crop(labels=table("l.csv", "scan,died,label", "a,1,0"), label_column="died")
    crop(labels="l.csv")
    assert field("label") == {"a": "positive"}
    crop(labels=table("m.csv", "scan,label", "a,0"))
    assert field("label") == {"a": "negative"}


@pytest.mark.parametrize("anonymous", [False, True])
def test_sources_of_one_run_share_one_copy_of_a_table(anonymous):
    sources = [stack(f"data/s{person}", person) for person in range(3)]
    labels = table("l.csv", "scan,centre", "s0,Leeds", "later,Oslo")
    crop(sources, labels=labels, anonymous_ids=anonymous)
    stack("data/s1", 1)
    crop(None)
    assert all_text("data.zarr").count(b"Oslo") == 1


@pytest.mark.parametrize("at_once", [True, False])
def test_a_manifest_brings_no_folders_name_into_an_anonymous_store(at_once):
    stack("data/covid/a", 0), stack("data/non-covid/b", 1), stack("data/Brown/visit", 2)
    run("manifest", "data", "--out", "m.csv")
    assert read_csv("m.csv")[0]["label"] == "brown"
    crop("m.csv", anonymous_ids=at_once)
    crop(None, anonymous_ids=True, overwrite=not at_once)
    assert list(field("label").values()) == [None, "positive", "negative"]
    assert b"brown" not in all_text("data.zarr").lower()
    crop(None, layout="{label}/{scan}")
    assert field("label")["scan-000001"] == "brown"


def test_a_folder_that_has_gone_leaves_no_name_in_a_store_made_anonymous():
    stack("data/covid/a", 0), stack("data/Brown/visit", 1)
    crop(labels=table("l.csv", "scan,split", "visit,test"))
    shutil.rmtree("data/Brown")
    crop(anonymous_ids=True, overwrite=True)
    assert b"brown" not in all_text("data.zarr").lower()


def test_an_anonymous_store_names_the_columns_that_it_leaves_out():
    stack("data/Roe", 0)
    labels = table("l.csv", "scan,volume,report,who", "Roe,4.5,m/Roe.nii,roe")
    assert "identify people: report, who." in str(crop(labels=labels, anonymous_ids=True))
    assert ctprep.open()["scan-000001"].columns == {"volume": "4.5"}


def test_a_store_without_a_recipe_keeps_to_its_manifest():
    stack("data/covid/a", 0), stack("data/covid/b", 1)
    crop(table("m.csv", "scan,source,label,split", "covid/a,data,positive,"))
    Path("data.zarr/recipe/recipe.json.gz").unlink()
    crop(None)
    assert list(field("id")) == ["covid/a"]


def test_a_store_without_a_recipe_asks_for_its_tables_when_a_scan_arrives():
    stack("data/a", 0)
    crop(labels=table("l.csv", "scan,split", "a,test", "b,test"))
    Path("data.zarr/recipe/recipe.json.gz").unlink()
    assert "give no row" not in str(crop())
    stack("data/b", 1)
    assert "give no row to 1 new scan: b." in str(crop())


def test_rows_follow_many_copies_of_one_length_under_new_names():
    for person in range(12):
        stack(f"data/s{person}", person)
    crop(labels=table("l.csv", "scan,label", *(f"s{n},c{n}" for n in range(12))))
    shutil.rmtree("data")
    for person in range(12):
        stack(f"data/t{person}", person)
    crop()
    assert field("label") == {f"t{n}": f"c{n}" for n in range(12)}


def test_a_move_to_the_other_class_counts_over_what_a_manifest_copied():
    stack("data/covid/a", 0), stack("data/non-covid/b", 1)
    run("manifest", "data", "--out", "m.csv")
    crop("m.csv")
    Path("data/covid/a").rename("data/non-covid/a")
    with pytest.raises(CtprepError, match="there is no scan 'covid/a'"):
        crop("m.csv")
    assert f"the store's own were read: {Path('data').resolve()}." in str(crop(None))
    assert field("label") == {"non-covid/a": "negative", "non-covid/b": "negative"}


def test_a_row_for_a_source_that_was_not_named_is_explained():
    stack("jan/a", 0), stack("feb/b", 1)
    crop(["jan", "feb"])
    with pytest.raises(CtprepError, match="only to the SOURCEs named"):
        crop("feb", exclude=table("x.csv", "scan", "a"))
    assert "only to the SOURCEs named" in str(crop("feb", exclude=table("x.csv", "scan", "a", "b")))


def test_a_table_of_slice_files_is_asked_for_again_when_a_scan_arrives():
    write_stack("data/one", pixels(0), "a_{}.png")
    crop(labels=table("l.csv", "file,split", "a_0.png,train", "b_0.png,test"))
    write_stack("data/two", pixels(1), "b_{}.png")
    with pytest.raises(CtprepError, match="Pass --labels again"):
        crop()
    crop(labels="l.csv")
    assert field("split") == {"one": "train", "two": "test"}
