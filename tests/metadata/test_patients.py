"""One patient is one patient, in every run and store."""

import shutil

import pytest
from helpers import all_text, crop, cropped, table
from hypothesis import given, strategies as st
from people import dicom, field, groups, stack

import ctprep
from ctprep.identity import Marks, id_keys, normalised, same_scan


@pytest.mark.parametrize(("column", "anonymous"), [("MRN", False), ("patient", True)])
def test_a_tables_patient_is_the_same_in_every_run_and_store(column, anonymous):
    stack("jan/a", 1), stack("jan/b", 2), stack("feb/c", 3)
    labels = table(
        "l.csv", f"scan,{column},split", "a,K7001,train", "b,K7002,train", "c,k7001,test"
    )
    crop("jan", labels=labels, anonymous_ids=anonymous)
    store = cropped("feb", labels=labels)
    first, second, third = store
    assert first.patient == third.patient != second.patient
    assert [f.scans for f in ctprep.check(store) if f.kind == "split-leak"] == [
        [first.id, third.id]
    ]
    (elsewhere,) = cropped("feb", "other.zarr", labels=labels, anonymous_ids=anonymous)
    assert elsewhere.patient == first.patient
    assert b"K700" not in all_text("data.zarr").upper()


@pytest.mark.parametrize("order", [["jan feb"], ["jan", "feb"], ["feb", "jan"]])
def test_a_blank_birth_date_joins_the_same_id(order):
    dicom("jan/a", 1, "H1"), dicom("jan/b", 2, "H2"), dicom("feb/c", 3, "H1", PatientBirthDate="")
    for sources in order:
        crop(sources.split())
    assert groups() == [["a", "c"]]
    alone = cropped("jan", "alone.zarr")
    assert field("patient")["a"] == alone["a"].patient
    assert id_keys(["H2"])["H2"].encode() not in all_text("data.zarr")
    shutil.rmtree("jan")
    crop("feb")
    assert groups() == [["a", "c"]]


def test_a_patient_known_by_id_alone_is_joined_after_their_source_has_gone():
    stack("jan/a", 1), dicom("jan/b", 2, "H2", PatientBirthDate="")
    crop("jan", labels=table("l.csv", "scan,MRN", "a,H1"))
    shutil.rmtree("jan")
    dicom("feb/c", 3, "H1"), dicom("feb/d", 4, "H2"), dicom("feb/e", 5, "H3")
    crop("feb")
    assert groups() == [["a", "c"], ["b", "d"]]


def test_two_birth_dates_are_two_people_unless_a_table_says_otherwise():
    dicom("jan/a", 1, "H1"), dicom("feb/b", 2, "H1", PatientBirthDate="19800101")
    crop(["jan", "feb"])
    assert groups() == []
    for source in ("jan", "feb"):
        crop(source, labels=table("l.csv", "scan,MRN", "a,H1", "b,H1"))
    assert groups() == [["a", "b"]]


@pytest.mark.parametrize("order", [["jan feb"], ["jan", "feb"]])
def test_spellings_of_a_headers_id_are_one_patient(order):
    dicom("jan/a", 1, "P17"), dicom("feb/b", 2, "p17"), dicom("feb/c", 3, "P18")
    for sources in order:
        crop(sources.split())
    assert groups() == [["a", "b"]]


def test_no_digest_of_the_id_alone_stays_beside_a_birth_date():
    dicom("data/a", 1, "H1")
    crop(labels=table("l.csv", "PatientID,label,split", "H1,1,train", "H2,0,test"))
    dicom("data/b", 2, "H2"), dicom("data/c", 3, "H1"), dicom("data/d", 4, "H3")
    crop()
    assert field("split") == {"a": "train", "b": "test", "c": "train", "d": None}
    assert not any(key.encode() in all_text("data.zarr") for key in id_keys(["H1", "H2"]).values())
    dicom("data/e", 5, "H2", PatientBirthDate="")
    crop()
    assert field("split")["e"] == "test" and groups() == [["a", "c"], ["b", "e"]]


@pytest.mark.parametrize("column", ["patient", "MRN"])
def test_spellings_of_one_patient_or_centre_are_the_same(column):
    names = ["P17", "p17", "18", "18.0", "019", "19", "18.5"]
    for person in range(7):
        stack(f"data/s{person}", person)
    rows = (f"s{n},{name},{['Leeds', 'leeds'][n % 2]}" for n, name in enumerate(names))
    crop(labels=table("l.csv", f"scan,{column},centre", *rows))
    assert groups() == [["s0", "s1"], ["s2", "s3"], ["s4", "s5"]]
    assert len(set(field("patient").values())) == 4 and set(field("centre").values()) == {"Leeds"}


@pytest.mark.parametrize("column", ["Patient MRN", "Pt ID", "pid", "participant_id", "NHS No"])
def test_columns_that_name_the_patient(column):
    stack("data/a", 1), stack("data/b", 2), stack("data/c", 3)
    crop(labels=table("l.csv", f"scan,{column}", "a,4471902", "b,4471902", "c,4471903"))
    assert groups() == [["a", "b"]] and b"447190" not in all_text("data.zarr")


def test_any_column_can_be_stated_to_name_the_patient():
    stack("data/a", 1), stack("data/b", 2), stack("data/c", 3)
    crop(labels=table("l.csv", "scan,Proband", "a,1", "b,1", "c,2"), patient_column="proband")
    assert groups() == [["a", "b"]]


def test_a_study_stays_out_when_its_best_series_is_excluded():
    (
        dicom("data/p/sharp", 1, "H1", 1, 1),
        dicom("data/p/soft", 2, "H1", 2, 1),
        dicom("data/q", 3, "H2"),
    )
    assert [scan.id for scan in cropped(series="best")] == ["p/sharp", "q"]
    summary = crop(exclude=table("x.csv", "scan", "p/sharp"))
    assert "1 scan left out, as the best series of their study is excluded: p/soft" in str(summary)
    dicom("data/p/a-new-kernel", 4, "H1", 3, 1)
    assert [scan.id for scan in cropped()] == ["q"]


@given(st.integers(0, 10**12), st.integers(0, 3), st.sampled_from(["", ".0", ".00"]))
def test_a_number_is_one_patient_however_it_is_padded(number, zeros, end):
    assert normalised(f" {'0' * zeros}{number}{end}") == str(number)


@pytest.mark.parametrize(
    ("found", "same_pixels", "expected"),
    [
        (Marks("f", 3, "s", "patient-1"), None, True),
        (Marks("g", 4, "s", "patient-1"), None, True),
        (Marks("g", 3, "t", "patient-1"), None, None),
        (Marks("g", 3, "t", "patient-1"), False, False),
        (Marks("f", 3, "t", "patient-2"), True, False),
        (Marks("g", 3), None, None),
        (Marks("g", 3), True, True),
    ],
)
def test_the_rule_for_the_same_scan(found, same_pixels, expected):
    assert same_scan(Marks("f", 3, "s", "patient-1"), found, same_pixels) is expected


@pytest.mark.parametrize("name", ["9434765919", "Jane Roe"])
def test_a_column_called_patient_is_judged_by_its_values(name):
    stack("data/a", 1), stack("data/b", 2)
    crop(labels=table("l.csv", "scan,patient", f"a,{name}", f"b,{name}"))
    assert groups() == [["a", "b"]]
    assert name.upper().encode() not in all_text("data.zarr").upper()
