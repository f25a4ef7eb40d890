import os

import pytest
from dicom_files import ROOT_UID, hounsfield, save, series
from helpers import all_text, crop, run, table

import ctprep
from ctprep.errors import CtprepError

HEADER = "seriesuid,coordX,coordY,coordZ,diameter_mm,reader_name,kind"
FIRST, SECOND = f"{ROOT_UID}.1.1", f"{ROOT_UID}.2.1"


def stored(*names):
    return [[tuple(p[name] for name in names) for p in scan.points] for scan in ctprep.open()]


@pytest.fixture(autouse=True)
def _one_scan(_in_a_folder_of_its_own):
    save("data/a", series())


@pytest.mark.parametrize("anonymous", [False, True])
def test_points_stay_with_their_scans_until_they_are_cleared(anonymous):
    rows = [f"{FIRST},1,2,-60,4.5,Ann Roe,solid", f"{SECOND},7,8,-90,6,Bob Roe,"]
    rows += [f"{FIRST},3,4,-80,,Ann Roe,solid"] * 2
    summary = crop(points=table("t.csv", HEADER, *rows), anonymous_ids=anonymous)
    assert "3 of the 4 points in t.csv match a scan" in str(summary)
    assert "could identify people: reader_name." in str(summary)
    os.remove("t.csv"), os.rename("data/a", "data/a2")
    save("data/b", series(hounsfield(1), study=2))
    save("data/c", series(hounsfield(2), study=3))
    assert not crop().failures
    assert stored("x", "y", "z", "diameter_mm", "kind") == [
        [(1, 2, -60, "4.5", "solid"), *[(3, 4, -80, "", "solid")] * 2],
        [(7, 8, -90, "6", "")],
        [],
    ]
    assert not any(scan.columns for scan in ctprep.open())
    assert not any(text in all_text("data.zarr") for text in (b"Roe", ROOT_UID.encode()))
    run("crop", "--points", "none", "-j1")
    assert stored() == [[], [], []]


def test_decimal_commas_and_stated_columns():
    rows = ["Which;id;X;Y;Z;mm;mrn", "a;1;1,5;\N{MINUS SIGN}2,5;-6e1;4,25;77", "a;2;0;0;-70;3;77"]
    crop(points=table("t.csv", *rows), key="which", keep_column="mrn")
    assert stored("x", "y", "z", "mm", "mrn") == [
        [(1.5, -2.5, -60, "4.25", "77"), (0, 0, -70, "3", "77")]
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        *(
            (["scan,x,y,z", "a,1,2,3", f"other,1,{cell},3"], "t.csv, row 3: its y is")
            for cell in ("", "nan", "inf", "2 mm", "1_0", '"1,000.5"')
        ),
        (["scan,x,y", "a,1,2"], "needs the columns coordX"),
        (["scan,x,y,z", "b,1,2,3"], "no scan of t.csv matches"),
        (["which,x,y,z", "a,1,2,3"], "pass --key which"),
    ],
)
def test_a_wrong_table_is_refused(rows, message):
    with pytest.raises(CtprepError, match=message):
        crop(points=table("t.csv", *rows))


def test_a_patients_points_fail_where_there_are_two_studies():
    save("data/b", series(hounsfield(1), study=2))
    failures = crop(points=table("t.csv", "PatientID,x,y,z", "H4471902,1,2,-60")).failures
    assert ["several studies: a, b" in failure.cause for failure in failures] == [True, True]


def test_points_outside_the_crop_are_flagged():
    inside, in_air, beyond = "a,-20,0,-100", "a,-168,-148,-100", "a,0,0,900"
    crop(points=table("t.csv", "scan,x,y,z", inside))
    assert "point-cut" not in ctprep.open()[0].flags
    crop(points=table("t.csv", "scan,x,y,z", inside, in_air, beyond))
    detail = "the crop leaves out 2 of its 3 points, with 1 outside the whole scan"
    assert detail in run("check", status=1).stdout
