"""Label tables, exclusion lists, manifests and anonymous ids."""

import csv
import json
import re
from pathlib import Path

import openpyxl
import pytest
from dicom_files import ROOT_UID, hounsfield, nifti, save, series
from helpers import contents, crop, cropped, read_csv, run, write_stack

import ctprep
from ctprep import CtprepError

CLEAN = (
    "scan,label,split,patient,centre,Age\nx/007,covid,train,P1,Köln,61\nx/Müller,0,val,P2,Oslo,\n"
)
EXPECTED = {
    "x/007": ("positive", "train", "P1", "Köln", "61"),
    "x/7": (None, None, "x/7", None, None),
    "x/Müller": ("negative", "val", "P2", "Oslo", None),
}
EXAMPLES = Path(__file__).parents[2] / "manifests"


@pytest.fixture
def scans(volume):
    for name in EXPECTED:
        write_stack(f"data/{name}", volume[4:6])


def labelled(text, encoding="utf-8", **options):
    Path("labels.csv").write_bytes(text.encode(encoding))
    return cropped(labels="labels.csv", **options)


def described(store):
    return {
        s.id: (s.label, s.split, s.patient, s.columns.get("centre"), s.columns.get("Age"))
        for s in store
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "cp1252"),
        (
            "Scans\nName,Smith\nExported 2026-01-05, ward 3\n\n"
            + CLEAN.replace("\n", "\n,,,,,\n\n"),
            "utf-8",
        ),
        (
            CLEAN.replace(",", " , ").replace("covid", "COVID-19").replace("val", "Validation"),
            "utf-8",
        ),
        (
            CLEAN.replace("scan,label", "CT_Scan_Name,CLASS").replace("centre", "data_center"),
            "utf-8",
        ),
        (
            CLEAN.replace("covid", "\uff43\uff4f\uff56\uff49\uff44").replace(",0,", ",\uff10,"),
            "utf-8",
        ),
        (CLEAN.replace("x/", "C:\\Users\\me\\data\\X\\"), "utf-8"),
        (CLEAN.replace("x/", "").replace("ü", "u\u0308"), "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(scans, text, encoding):
    assert described(labelled(text, encoding)) == EXPECTED


def test_a_workbook_reads_as_it_is_shown(scans):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (
        ["Cohort A"],
        [],
        CLEAN.splitlines()[0].split(","),
        [7, True, "train", "P1", "Köln", 61.0],
        ["Müller", 0, "val", "P2", "Oslo"],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save("labels.xlsx")
    assert described(cropped(labels="labels.xlsx")) == EXPECTED


def test_new_labels_crop_nothing_and_survive_a_plain_rerun(scans):
    crop()
    shards = {path: path.stat().st_mtime_ns for path in Path("data.zarr").rglob("c.0.0.0")}
    labelled(CLEAN.replace("covid", "no"))
    labelled(CLEAN)
    assert crop().relabelled == 0
    Path("data.zarr/index/zarr.json").unlink()
    assert described(ctprep.open()) == EXPECTED
    assert shards == {path: path.stat().st_mtime_ns for path in shards}
    assert [scan.label for scan in labelled("scan,label\n")] == [None] * 3


def test_stats_groups_by_any_column(scans):
    labelled(CLEAN.replace("Oslo", "=1+<script>"))
    rows = json.loads(run("stats", "--by", "Center", "--format", "json").stdout)
    assert [(r["group"], r["scans"]) for r in rows] == [
        ("=1+<script>", 1),
        ("Köln", 1),
        ("(none)", 1),
        ("All", 3),
    ]
    assert "\n'=1+" in run("stats", "--by", "centre", "--format", "csv").stdout
    assert "61" in run("stats", "--by", "age").stdout
    assert (
        "it has label, split, patient, Age, centre" in run("stats", "--by", "sex", status=2).stderr
    )


def test_numbers_beyond_0_and_1_stay_numbers(scans):
    assert [scan.label for scan in labelled("id,label\n007,0\n7,1\nMüller,2.0\n")] == [
        "0",
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scan,centre\nct_scan_0,a", "row 2: its scan matches several scans"),
        (
            "scan,label\n\ntrain/covid/ct_scan_0,0",
            "row 3 gives train/covid/ct_scan_0 the label 'negative'",
        ),
        ("scan,split\ntrain/covid/ct_scan_0,test", "its folder says 'train'"),
        ("scan,patient\ntrain/covid/ct_scan_0,1\ntrain/covid/ct_scan_0,2", "row 2 gives it '1'"),
        ("scan,label\nabsent,1", "no scan of labels.csv matches"),
        ("a,b\n1,2", "needs a header row"),
        ("", "needs a header row"),
        ("scan,label,Label\n", "2 columns called 'label'"),
        ("scan,centre\ntrain,Oslo, Norway", "row 2 has more cells"),
        ('scan,centre\ntrain,"Oslo\nval,Bergen\n', "never closed"),
        ("\0\1\2\3\0\0\0", "neither text nor xlsx"),
    ],
)
def test_an_unclear_table_is_refused_and_changes_nothing(dataset, text, message):
    crop()
    before = contents("data.zarr")
    with pytest.raises(CtprepError, match=message):
        labelled(text)
    assert contents("data.zarr") == before


def test_a_row_that_matches_no_scan_is_named(scans):
    Path("labels.csv").write_text("scan,label\n007,1\n07,0\n")
    assert "labels.csv, row 3 ('07') matches no scan" in str(crop(labels="labels.csv"))


def test_the_challenges_own_tables(dataset):
    store = labelled("ct_scan_name,data_centre\nct_scan_0,2\n", source="data/val/covid")
    assert [scan.columns for scan in store] == [{"centre": "2"}]
    (scan,) = labelled("Name;Category\nct_scan_0;3\n", source="data/val/covid")
    assert (scan.label, scan.columns) == ("positive", {"Category": "3"})
    store = labelled("scan,split,label,centre\nct_scan_0,val,0,A\n", store="all.zarr")
    assert [scan.id for scan in store if scan.columns] == ["val/non-covid/ct_scan_0"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PatientID,label\nH1,1", "abc"),
        ("Name,Subject ID,label\nJane Roe,h1,1", "abc"),
        (f"StudyInstanceUID,label\n{ROOT_UID}.1,1", "ab"),
        (f"Subject ID,Series UID,label\nH1,{ROOT_UID}.1.2,1", "b"),
        ("scan,label\nvolume,1", "e"),
    ],
)
def test_tables_keyed_as_archives_key_them(text, expected):
    for name, patient, study, number in [
        ("a", "H1", 1, 1),
        ("b", "H1", 1, 2),
        ("c", "H1", 2, 1),
        ("d", "H2", 3, 1),
    ]:
        save(f"data/{name}", series(hounsfield()[:1], number, study, PatientID=patient))
    Path("data/e").mkdir()
    nifti().to_filename("data/e/volume.nii.gz")
    store = labelled(text)
    assert "".join(scan.id[0] for scan in store if scan.label) == expected
    assert store["a"].patient == store["c"].patient != store["d"].patient
    assert not any(b"Roe" in data or b'"H1"' in data for data in contents("data.zarr").values())


def test_exclusions_stand_until_a_new_list_is_given(dataset):
    Path("data/broken.zip").write_text("no zip")
    crop()
    Path("exclude.csv").write_text(
        "scan,reason\ntrain/covid/ct_scan_0,motion\nbroken.zip,damaged\n"
    )
    for options in ({"exclude": "exclude.csv"}, {}):
        store = cropped(**options)
        assert [scan.entry.retired for scan in store.retired.values()] == ["excluded: motion"]
        assert len(store) == 3
    assert crop(store="new.zarr", exclude="exclude.csv").cropped == 3
    Path("exclude.csv").write_text("scan,reason\n")
    assert crop(exclude="exclude.csv").cropped == 0 and len(ctprep.open()) == 4


def test_a_manifest_can_be_edited_and_cropped(dataset, volume, monkeypatch):
    save("data/=dicom", series())
    with monkeypatch.context() as patch:
        patch.setattr("ctprep.volume.SliceVolume.__init__", None)  # no pixel is decoded
        run("manifest", "--out", "manifest.csv")
    rows = read_csv("manifest.csv")
    shown = ["scan", "slices", "kernel", "thickness", "image_type", "body_part"]
    assert [rows[0][name] for name in shown] == [
        "'=dicom",
        "10",
        "B40f",
        "5.0",
        "ORIGINAL\\PRIMARY\\AXIAL",
        "CHEST",
    ]
    assert "exists" in run("manifest", "--out", "manifest.csv", status=2).stderr
    patient = cropped()["=dicom"].patient

    rows[0]["label"], rows[1]["label"], rows[2]["split"] = "covid", "non-covid", ""
    with open("manifest.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows[:3])
    assert crop("manifest.csv").cropped == 0
    store = ctprep.open()
    assert [(s.label, s.split) for s in store] == [
        ("positive", None),
        ("negative", "train"),
        ("negative", None),
    ]
    assert store["=dicom"].patient == patient and store["=dicom"].columns["kernel"] == "B40f"


def test_a_label_table_is_not_taken_for_a_manifest(scans):
    Path("labels.csv").write_text(CLEAN)
    assert "--labels" in run("crop", "labels.csv", status=2).stderr


def test_the_example_files_work_on_the_demo():
    run("demo", "--scans", 8, "--slices", 2, "--size", 64, "--jobs", 1)
    summary = crop(labels=EXAMPLES / "labels.csv", exclude=EXAMPLES / "exclude.csv")
    assert summary.cropped == 7 and not any("matches no" in note for note in summary.notes)
    Path("manifests").mkdir()
    Path("manifests/manifest.csv").write_bytes((EXAMPLES / "manifest.csv").read_bytes())
    assert len(cropped("manifests/manifest.csv", "listed.zarr")) == 2


def test_anonymous_ids_keep_every_path_out_of_the_store(volume):
    write_stack("Roe data/covid/Roe Jane", volume, "Roe{}.png")
    Path("Roe data/covid/Roe Jane/Roe3.png").write_bytes(b"")
    save("Roe data/Roe John", series(), "Roe{}.dcm")
    Path("labels.csv").write_text("scan,patient\nRoe Jane,Mrs Roe\n")
    options = {"source": "Roe data", "anonymous_ids": True, "skip_bad_slices": True}
    store = cropped(labels="labels.csv", **options)
    assert [(scan.id, scan.label) for scan in store] == [
        ("scan-000001", "positive"),
        ("scan-000002", None),
    ]
    assert [row["original"] for row in read_csv("data.ids.csv")] == ["covid/Roe Jane", "Roe John"]

    write_stack("Roe data/A Roe", volume)
    Path("exclude.csv").write_text("scan\nscan-000002\n")
    assert crop(exclude="exclude.csv", **options).cropped == 1
    assert [scan.id for scan in ctprep.open()] == ["scan-000001", "scan-000003"]
    for name, data in contents("data.zarr").items():
        assert "roe" not in name and (not name.endswith(".json") or b"Roe" not in data)
    assert [scan.id for scan in cropped("Roe data")] == ["scan-000001", "scan-000003"]
    Path("data.ids.csv").unlink()
    with pytest.raises(CtprepError, match="--id-map"):
        crop(**options)


def save_patient(folder, number, **tags):
    """One slice of its own, under the PatientID H1, H2 and so on."""
    datasets = series(
        hounsfield(number)[4:5], **{"study": number, "PatientID": f"H{number}"} | tags
    )
    save(folder, datasets, f"{datasets[0].SOPInstanceUID}-{{}}.dcm")


def test_labels_follow_their_series_when_others_join_the_folder():
    for number in (1, 2):
        save_patient("data/flat", number)
    before = {scan.patient: scan.label for scan in labelled("PatientID,label\nH1,1\nH2,0")}
    for number in range(3, 9):
        save_patient("data/flat", number)
    assert {scan.patient: scan.label for scan in cropped() if scan.label} == before


def test_a_split_and_an_exclusion_outlast_a_change_of_id():
    save_patient("data/a", 1)
    save_patient("data/b", 2)
    Path("exclude.csv").write_text("scan\nb")
    labelled("scan,split\na,test", exclude="exclude.csv")
    for folder, number in (("data/a", 1), ("data/b", 2)):
        save(folder, series(hounsfield()[:1], 2, number, PatientID=f"H{number}"))
    for _ in range(2):
        assert {scan.id: scan.split for scan in cropped()} == {"a#1": "test", "a#2": "test"}
    Path("exclude.csv").write_text("scan\n")
    crop(exclude="exclude.csv")
    assert len(cropped()) == 4


def test_a_patient_that_the_table_names_only_once_is_still_one_patient():
    save_patient("data/a", 1)
    save_patient("data/b", 2, PatientID="H1")
    store = labelled("scan,patient,split\na,P,train\nb,,val")
    assert [f.scans for f in ctprep.check(store) if f.kind == "split-leak"] == [["a", "b"]]


@pytest.mark.parametrize("column", ["patient", "MRN", "Patient Number"])
def test_hospital_numbers_group_scans_and_are_not_stored(column, volume):
    save_patient("data/a", 1)
    for name in "bc":
        write_stack(f"data/{name}", volume[4:5])
    other = "P" if column == "patient" else "H2"
    store = labelled(f"scan,{column},Pat Name\na,H1,Roe\nb,{other},Roe\nc,{other},Roe")
    assert store["a"].patient != store["b"].patient == store["c"].patient
    assert not re.search(b'"(H1|H2|Roe)"', b"".join(contents("data.zarr").values()))


def test_a_row_number_is_not_taken_for_a_scan():
    save_patient("data/1", 1)
    save_patient("data/2", 2)
    with pytest.raises(CtprepError, match="its ID means 1, and its PatientID means 2"):
        labelled("ID,PatientID,label\n1,H2,1\n2,H1,0")


def test_a_path_in_another_split_matches_nothing(dataset):
    with pytest.raises(CtprepError, match="no scan of"):
        labelled("scan,centre\ntrain/covid/ct_scan_0,A", source="data/val")
    assert labelled("scan,centre\nval/covid/ct_scan_0,A", source="data/val")[
        "covid/ct_scan_0"
    ].columns


def test_a_blank_birth_date_is_the_same_patient_and_another_date_is_not():
    save_patient("data/a", 1)
    save_patient("data/b", 2, PatientID="H1", PatientBirthDate="")
    assert [scan.label for scan in labelled("PatientID,label\nH1,1")] == ["positive"] * 2
    save_patient("data/c", 3, PatientID="H1", PatientBirthDate="20010101")
    with pytest.raises(CtprepError, match="matches several"):
        labelled("PatientID,label\nH1,1")
