"""Which scans a row means, and which of its cells are kept."""

import pytest
from dicom_files import ROOT_UID
from helpers import all_text, crop, cropped, run, table
from people import dicom, field, groups, stack

from ctprep import CtprepError
from ctprep.metadata.privacy import identifies


def labels_from(*rows, **options):
    crop(labels=table("l.csv", *rows), **options)
    return list(field("label").values())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["COVID (+)", "COVID (-)", "COVID−"], ["positive", "negative", "negative"]),
        (["COVID", "COVID?", "non-covid"], ["positive", "covid?", "negative"]),
        (["+", "-", "−"], ["positive", "negative", "negative"]),
        (["1", "0", "-"], ["positive", "negative", None]),
        (["1", "-1", "0"], ["1", "-1", "0"]),
    ],
)
def test_a_sign_is_never_dropped(cells, expected):
    for person in range(3):
        stack(f"data/s{person}", person)
    assert labels_from("scan,label", *(f"s{n},{c}" for n, c in enumerate(cells))) == expected


@pytest.mark.parametrize("last", ["Total,7", ",(0 or 1)"])
def test_a_row_of_totals_or_units_is_no_third_class(last):
    stack("data/a", 1), stack("data/b", 2)
    assert labels_from("scan,label", "a,1", "b,0", last) == ["positive", "negative"]


def test_messages_name_the_key_and_the_label_column_that_work():
    stack("data/a", 1), stack("data/b", 2)
    labels = table("l.csv", "Row,Folder/ID,Age,Has PE", "1,a,61,yes", "2,b,47,no")
    assert "pass --key Folder/ID" in run("crop", "--labels", labels, status=2).stderr
    assert "--label-column 'Has PE'" in str(crop(labels=labels, key="Folder/ID"))
    run("crop", "--size", 32, "--labels", labels, "--label-column", "has pe")
    assert field("label") == {"a": "positive", "b": "negative"}
    assert [scan.entry.label_column for scan in cropped()] == ["haspe"] * 2
    assert (
        "The columns are Row, Folder/ID"
        in run("manifest", "--labels", labels, "--key", "x", status=2).stderr
    )
    assert "--labels too" in run("crop", "--key", "x", status=2).stderr


def test_a_stated_label_column_comes_before_one_called_label():
    stack("data/a", 1), stack("data/b", 2)
    assert labels_from("scan,label,died", "a,1,0", "b,0,", label_column="died") == [
        "negative",
        None,
    ]
    assert field("label (table)") == {"a": "1", "b": "0"}


def test_several_tables_are_joined():
    dicom("data/a", 1, "H1"), stack("data/b", 2)
    tables = [
        table("one.csv", "PatientID,label", "H1,1"),
        table("two.csv", "scan,label", "b,0"),
        table("three.csv", "Folder/ID,Age", "a,61", "b,47"),
    ]
    store = cropped(labels=tables, key="Folder/ID")
    assert [(scan.label, scan.value("age")) for scan in store] == [
        ("positive", "61"),
        ("negative", "47"),
    ]
    with pytest.raises(CtprepError, match=r"four\.csv, row 2 gives a the label .*one\.csv, row 2"):
        crop(labels=[*tables, table("four.csv", "scan,label", "a,0")])


def test_a_row_for_each_slice_keeps_what_a_scans_rows_agree_on():
    stack("data/a", 1)
    labels = table("l.csv", "scan,on_slice,side,label", "a,0,left,1", "a,1,left,1")
    assert "disagree on them: on_slice" in str(crop(labels=labels))
    assert cropped()["a"].columns == {"side": "left", "label": "positive"}
    with pytest.raises(CtprepError, match="row 3 gives a the label"):
        labels_from("scan,label", "a,1", "a,0")


def test_rows_of_other_modalities_do_not_change_the_key():
    dicom("data/a", 1, "H1", 1, 1), dicom("data/b", 2, "H1", 2, 1)
    rows = [
        f"{ROOT_UID}.1.{n},H1,{kind},{n % 2}" for n, kind in enumerate(["CT", "CT", "RTSTRUCT"], 1)
    ]
    assert labels_from("Series UID,Subject ID,Modality,label", *rows) == ["positive", "negative"]


def test_a_scans_own_name_comes_before_another_scans_folder():
    stack("data/x/1805/3567", 1), stack("data/y/328/1805", 2), stack("data/y/77/78", 3)
    assert labels_from("scan_id,label", "3567,1", "1805,0", "77,1") == [
        "positive",
        None,
        "negative",
    ]


@pytest.mark.parametrize("has_headers", [True, False])
def test_a_patients_number_is_not_taken_for_a_series_folder(has_headers):
    for person, folder in enumerate(["0002/3", "0003/2", "0004/5"], 1):
        dicom(f"data/{folder}", person, folder[:4]) if has_headers else stack(
            f"data/{folder}", person
        )
    assert labels_from("PatientID,label", "2,1", "3,0", "5,1") == ["positive", "negative", None]
    dicom("data/0005/2", 5, "0005") if has_headers else stack("data/0005/2", 5)
    crop()
    assert field("label")["0005/2"] == "positive"


def test_a_folder_named_after_another_patient_does_not_take_their_row():
    dicom("data/H1", 1, "H2"), dicom("data/H3", 2, "H4")
    assert labels_from("PatientID,label", "H1,1", "H2,0", "H3,1") == ["negative", None]


def test_a_table_can_name_the_patients_of_a_layout():
    stack("data/P1_a", 1), stack("data/P1_b", 2), stack("data/P2_a", 3)
    options = {"layout": "{patient}_{scan}", "anonymous_ids": True}
    for _ in range(2):
        assert labels_from("patient,label", "p1,1", "P2,0", **options) == ["positive"] * 2 + [
            "negative"
        ]
        assert groups() == [["scan-000001", "scan-000002"]]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Patient DOB", ["x"]),
        ("Patient Surname", ["Roe"]),
        ("Pt Name", ["Roe"]),
        ("Acc #", ["17"]),
        ("Geburtstag", ["14.03.1957"]),
        ("Visit", ["2021-03-04", "2021-03-04"]),
        ("Seen", ["4 Mar 2021"]),
        ("StudyDate", ["20210304"]),
        ("Nummer", ["943 476 5919"]),
        ("Ref", ["A0012345"]),
        ("Contact", ["roe@example.org"]),
        ("Who", ["Jane Roe", "Doe, John"]),
        ("Nachname", [f"Ro{letter}" for letter in "abcdefghijklm"]),
        ("Report", ["Known to the clinic since her husband died", "Clear"]),
        ("Account", ["12345678"]),
        ("Encounter", ["12345678"]),
        ("Scan date", ["43951"]),
        ("Name of patient", ["Roe"]),
        ("Nom", ["ROE^JANE"]),
        ("Radiologist", ["Dr Ann Lee"] * 4),
        ("Notes", ["call Jane Roe", "", ""]),
        ("Nachname", ["Roe", "Doe", "Poe", "Lee", "Kim", "Ito"]),
        ("Who", [f"A{a} B{b}" for a in "abcdef" for b in "abcdef"] * 3),
    ],
)
def test_columns_that_identify(header, cells):
    assert identifies(header, cells)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Pleural fluid", ["yes", "no"]),
        ("Age", [str(age) for age in range(20, 90)]),
        ("Score", ["0.123456789", "1e-05", "-12.25", "3,5"]),
        ("Lung volume", ["4512345", "3900112"]),
        ("Smoker", ["Never smoker", "Current smoker"]),
        ("Scanner name", ["Siemens Somatom Force"] * 3 + ["Philips Brilliance"] * 3),
        ("Spacing", ["[0.68359375, 0.68359375]"]),
        ("Accuracy", ["0.5"]),
        ("Year", ["2020", "2021"]),
        ("Stage", ["T1a", "T2b", "IIIA"]),
        ("kVp", ["120.000000"]),
        ("Viral load", ["4512345"]),
        *(
            ("Reading", [spelling.format(n) for n in range(20, 40)])
            for spelling in ("0{}Y", "1{}/80", "{}%", "<{}", "1.{} mm", "J{}.9", "T1N0M{}")
        ),
    ],
)
def test_columns_that_do_not(header, cells):
    assert not identifies(header, cells)


def test_a_withheld_column_is_named_and_can_be_kept():
    stack("data/a", 1)
    labels = table(
        "l.csv",
        "scan,Pt Name,Scanned on,Pleural fluid",
        "a,Roe,2021-03-04,yes",
        "b,Doe,2021-03-05,no",
    )
    assert "could identify people: Pt Name, Scanned on" in str(crop(labels=labels))
    assert b"2021-03" not in all_text("data.zarr") and b'"Doe"' not in all_text("data.zarr")
    (scan,) = cropped(labels=labels, keep_column="scanned on")
    assert scan.columns == {"Scanned on": "2021-03-04", "Pleural fluid": "yes"}


def test_stats_tell_like_columns_apart():
    stack("data/a", 1), stack("data/b", 2)
    rows = ["a,Leeds,apex,1,0", "b,York,,0,0"]
    crop(labels=table("l.csv", "scan,centre,site,Nodule >3mm,Nodule <3mm", *rows))
    assert field("site") == {"a": "apex", "b": None}
    assert field("nodule >3MM") == {"a": "1", "b": "0"}
    assert "York" not in run("stats", "--by", "site").stdout
