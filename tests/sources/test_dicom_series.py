"""Which files make a scan, where positions are missing or UIDs cannot be trusted."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from dicom_files import (
    CLEAN,
    ROOT_UID,
    assert_is_clean,
    geometry_flags,
    grey,
    hounsfield,
    save,
    series,
)
from helpers import assert_same, crop, cropped, only_failure, only_scan
from pydicom import uid
from source_trees import found

import ctprep
from ctprep.identity import patient_digest, uid_digest
from ctprep.sources.folder import Folder

OTHER = grey(hounsfield(1))
BLANK = dict.fromkeys(["SeriesInstanceUID", "StudyInstanceUID"], "")
NOBODY = {"PatientID": "Anonymous"}


def shifted(datasets, millimetres):
    for dataset in datasets:
        dataset.ImagePositionPatient[2] += millimetres
    return datasets


def with_new(datasets, *keywords):
    for dataset in datasets:
        dataset.update({keyword: uid.generate_uid() for keyword in keywords})
    return datasets


@pytest.mark.parametrize("order", ["Slice Location", "Instance Number"])
@pytest.mark.parametrize("lacking", [slice(None), slice(4, 5)])
def test_a_series_without_positions_is_ordered_by_what_it_has(order, lacking):
    datasets = series()
    for dataset in datasets:
        dataset.SliceLocation = 0
        if order == "Slice Location":
            dataset.SliceLocation = dataset.ImagePositionPatient[2]
            dataset.InstanceNumber = 20 - dataset.InstanceNumber
    for dataset in datasets[lacking]:
        del dataset.ImagePositionPatient
    save("data/scan", datasets[::-1])
    scan = only_scan()
    assert_same(scan, CLEAN)
    assert scan.geometry is None and order in scan.flags["no-geometry"]


def test_orientation_turns_a_series_without_positions_that_is_numbered_from_the_feet():
    save("data/scan", series(hounsfield()[::-1], ImagePositionPatient=None))
    assert_same(only_scan(orientation="SPL"), CLEAN)


def test_a_series_without_an_orientation():
    save("data/axial", series(ImageOrientationPatient=None))
    coronal = series(number=2, ImageOrientationPatient=None)
    for dataset in coronal:
        dataset.ImagePositionPatient = dataset.ImagePositionPatient[::-1]
    save("data/coronal", coronal)
    assert "not axial" in only_failure()
    (scan,) = ctprep.open()
    assert_same(scan, CLEAN)
    assert scan.geometry is None and "no-geometry" in scan.flags


@pytest.mark.parametrize("widths", [[3] * 5 + [3.2] * 5, [3] * 9 + [4], np.linspace(3, 4, 10)])
def test_a_spacing_that_changes_along_a_series_is_flagged(widths):
    datasets = series()
    for dataset, width in zip(datasets, widths, strict=True):
        dataset.PixelSpacing = [round(float(width), 2)] * 2
    save("data/scan", datasets)
    scan = only_scan()
    assert_same(scan, CLEAN)
    assert scan.geometry is None and "mixed-spacing" in scan.flags


def test_two_fields_of_view_over_the_same_stretch_stay_apart():
    zoomed = with_new(shifted(series(hounsfield(1), PixelSpacing=[2, 2]), 10), "SOPInstanceUID")
    save("data/scan", series() + zoomed)
    assert [scan.slices for scan in found().values()] == [10, 10]


@pytest.mark.parametrize("shift", [0, 4, 10, 500])
@pytest.mark.parametrize(
    ("tags", "new"),
    [
        (NOBODY, []),
        (NOBODY, ["SOPInstanceUID"]),
        (NOBODY | BLANK, []),
    ],
)
def test_volumes_with_reused_or_blank_uids_are_scans_of_different_people(tags, new, shift):
    save("data/a", with_new(series(**tags), *new))
    save("data/b", with_new(shifted(series(hounsfield(1), **tags), shift), *new))
    scans = found()
    assert {
        name: {s.folder.path for s in scan.reader.slices()} for name, scan in scans.items()
    } == {
        "a": {"a"},
        "b": {"b"},
    }
    first, second = (scan.series[:3] for scan in scans.values())
    assert not set(first) & set(second)
    shutil.move("data/a", "data/z")
    assert found()["z"].series[:3] == first


@pytest.mark.parametrize("patients", [("Anonymous",) * 2, ("P1", "P1"), ("P1", "P2")])
def test_the_best_series_is_not_chosen_among_volumes_that_only_share_uids(patients):
    for seed, patient in enumerate(patients):
        save(f"data/{seed}", series(hounsfield(seed), PatientID=patient))
    first, second = cropped(series="best")
    assert_is_clean(first)
    assert_same(second, OTHER)
    assert not set(found()["0"].series[:2]) & set(found()["1"].series[:2])


def test_two_passes_that_repeat_their_numbers_in_one_folder_keep_their_digests():
    save("data/scan", series(), "a{}.dcm")
    save("data/scan", with_new(series(hounsfield(1)), "SOPInstanceUID"), "b{}.dcm")
    assert [s.series.series for s in found().values()] == [uid_digest(f"{ROOT_UID}.1.1")] * 2


def test_a_slice_that_two_volumes_have_in_common_stays_in_both():
    other = hounsfield(1).copy()
    other[0] = hounsfield()[0]
    save("data/a", series())
    save("data/b", series(other))
    shutil.copytree("data/b", "data/b copy")
    assert {name: scan.slices for name, scan in found().items()} == {"a": 10, "b": 10}


def test_volumes_in_one_folder_are_told_apart_by_their_names_or_fail():
    first, second = series(**NOBODY), shifted(series(hounsfield(1), **NOBODY), 4)
    save("data/named", first, "a_{}.dcm")
    save("data/named", second, "b_{}.dcm")
    assert sorted({s.file.name[0] for s in scan.reader.slices()} for scan in found().values()) in (
        [{"a"}, {"b"}],
        [{"b"}, {"a"}],
    )
    save("mixed/all", first + second)
    assert "give each volume a folder of its own" in only_failure("mixed")


@pytest.mark.parametrize("new", [["SeriesInstanceUID"], ["SeriesInstanceUID", "StudyInstanceUID"]])
def test_new_uids_for_each_slice(new):
    save("data/scan", with_new(series(**NOBODY), *new))
    shutil.make_archive("data/again", "zip", "data/scan")
    assert_is_clean(only_scan())


def test_two_series_in_one_folder_with_a_new_study_for_each_slice():
    both = series(**NOBODY) + series(hounsfield(1), study=2, **NOBODY)
    save("data/scan", with_new(both, "StudyInstanceUID"))
    assert {scan.series.series: scan.slices for scan in found().values()} == {
        uid_digest(f"{ROOT_UID}.{study}.1"): 10 for study in (1, 2)
    }


def test_single_slices_of_different_people_are_not_joined():
    datasets = with_new(series(), "SeriesInstanceUID", "StudyInstanceUID")
    for number, dataset in enumerate(datasets[:3]):
        dataset.PatientID = f"P{number}"
    save("data/named", datasets[:3])
    save("data/nameless", [series(hounsfield(n), study=n, **NOBODY)[0] for n in range(3)])
    assert [scan.slices for scan in found().values()] == [1] * 6


def test_unrelated_slices_without_any_uid_are_not_joined():
    datasets = series(**NOBODY, **BLANK)[:4]
    for number, dataset in enumerate(datasets):
        dataset.ImagePositionPatient[0] += 7 * number
        save(f"data/{number}", [dataset])
    assert len({scan.series.patient for scan in found().values()}) == 4
    save("flat/all", datasets)
    assert "may be of different patients" in only_failure("flat")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("tags", [{}, BLANK, {"InstanceNumber": None}, {"SOPInstanceUID": "1.2"}])
def test_a_series_spread_over_any_folders_is_one_scan(tags, seed):
    names = ["p/a", "p/a/b", "p/test1", "p/covid/1", "q"]
    folders = np.random.default_rng(seed).choice(names, 10)
    for index, dataset in enumerate(series(**tags)):
        save(f"data/{folders[index]}", [dataset], f"{index}.dcm")
    (scan,) = found().values()
    assert [each.file.name for each in scan.reader.slices()] == [f"{i}.dcm" for i in range(10)]


def test_a_series_spread_over_two_classes_has_no_label_and_is_flagged():
    save("data/covid/a", series()[:5])
    save("data/non-covid/a", series()[5:])
    scan = only_scan()
    assert scan.label is None and geometry_flags(scan) == ["label-conflict"]
    save("nested/covid/non-covid/a", series())
    assert not geometry_flags(only_scan("nested", "nested.zarr"))


def test_copies_in_another_syntax_or_cut_short_leave_the_digests_alone():
    datasets = series()
    save("data/a", datasets)
    for dataset in datasets:
        dataset.compress(uid.RLELossless, generate_instance_uid=False)
    cut = save("data/b", datasets) / "3.dcm"
    cut.write_bytes(cut.read_bytes()[:-999])
    assert_is_clean(only_scan())
    assert found()["a"].series[:2] == (uid_digest(f"{ROOT_UID}.1.1"), uid_digest(f"{ROOT_UID}.1"))


def test_a_rerun_opens_no_file_to_compare_it(monkeypatch):
    save("data/a", series())
    save("data/b", series(hounsfield(1)))
    save("data/c", series(study=2))
    shutil.make_archive("data/c", "zip", "data/c")
    assert crop().cropped == 3
    monkeypatch.delattr(Folder, "open")
    summary = crop()
    assert (summary.unchanged, summary.failures) == (3, [])


@pytest.mark.parametrize(
    ("pages", "tags"),
    [
        (3, {"SeriesDescription": "Exam Summary"}),
        (
            3,
            {
                "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"],
                "SOPClassUID": uid.CTImageStorage,
            },
        ),
        (3, {"ImagePositionPatient": [0, 0, 0]}),
        (1, {}),
    ],
)
def test_screen_captures_are_skipped(pages, tags):
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage} | tags
    save("data/scan", series() + series(hounsfield(1)[:pages], number=501, **capture))
    (skipped,) = crop().skipped.values()
    assert skipped.count == pages and "screen captures" in skipped.reason
    assert_is_clean(only_scan())


def test_true_slices_saved_as_secondary_captures_are_read():
    save("data/scan", series(SOPClassUID=uid.SecondaryCaptureImageStorage))
    assert_is_clean(only_scan())


@pytest.mark.parametrize(
    ("name", "character_sets"),
    [
        ("Mü17", ["ISO_IR 100"]),
        ("Ж17", ["ISO_IR 144"]),
        ("山17", [["", "ISO 2022 IR 87"], "GB18030"]),
    ],
)
def test_a_patient_id_is_the_same_in_any_character_set(name, character_sets):
    spellings = [(each, name) for each in ["ISO_IR 192", *character_sets]]
    spellings += [("ISO_IR 192", unicodedata.normalize("NFD", name)), (None, name.encode())]
    for study, (character_set, text) in enumerate(spellings):
        tags = {"SpecificCharacterSet": character_set, "PatientID": text}
        save(f"data/{study}", series(hounsfield()[4:5], study=study, **tags))
    assert {scan.series.patient for scan in found().values()} == {
        patient_digest(name, "19570314", "")
    }
    Path("labels.csv").write_text(f"PatientID,label\n{name},1\n", encoding="utf-8-sig")
    assert {scan.label for scan in cropped(labels="labels.csv")} == {"positive"}


@pytest.mark.parametrize("position", [[0, 0, 0], [-170, -170, 40]])
def test_one_position_on_every_slice_does_not_make_them_repeats(position):
    datasets = series()
    for number, dataset in enumerate(datasets):
        if any(position):
            dataset.SliceLocation = dataset.ImagePositionPatient[2]
        dataset.ImagePositionPatient, dataset.InstanceNumber = position, number + 1
    save("data", datasets)
    scan = only_scan()
    assert_same(scan, grey(hounsfield()))
    assert "no-geometry" in scan.flags and scan.geometry is None
