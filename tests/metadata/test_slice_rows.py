"""Tables whose rows name the slice files of image stacks."""

import pytest
from helpers import crop, cropped, table, write_stack

from ctprep import CtprepError


@pytest.fixture(autouse=True)
def two_stacks(volume):
    write_stack("data/a", volume[:2])
    write_stack("data/b", volume[2:5])


def test_a_slices_path_names_its_scan():
    rows = ["a/0.png,1", "a/1.png,1", "C:\\data\\b\\0.PNG,0", "c/2.png,1"]
    summary = crop(labels=table("t.csv", "file,label", *rows))
    assert [scan.label for scan in cropped()] == ["positive", "negative"]
    assert any("'c/2.png') matches no scan" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("option", "rows", "message"),
    [
        ("labels", ["0.png,1"], "matches several scans"),
        ("labels", ["a/0.png,1", "a/1.png,0"], "pass --single-images"),
        ("exclude", ["a/0.png,1"], "leaves out whole scans"),
    ],
)
def test_rows_that_cannot_mean_one_whole_scan_are_refused(option, rows, message):
    with pytest.raises(CtprepError, match=message):
        crop(**{option: table("t.csv", "file,label", *rows)})


def test_the_summary_counts_the_reasons_for_exclusion():
    rows = ["a,duplicate with b", "b,duplicate with a"]
    summary = crop(exclude=table("t.csv", "scan,reason", *rows))
    assert "2 scans excluded (duplicate: 2): a, b." in str(summary)
