"""DICOM as scanners, archives and hospitals hand it out."""

import copy
import gzip
import itertools
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from dicom_files import (
    CLEAN,
    COLUMN_MM,
    GAP_MM,
    IDENTITY,
    ORIGIN,
    ROOT_UID,
    ROW_MM,
    assert_is_clean,
    enhanced,
    geometry_flags,
    grey,
    hounsfield,
    save,
    series,
    set_pixels,
)
from helpers import (
    assert_matches_reference,
    assert_same,
    contents,
    crop,
    cropped,
    only_failure,
    only_scan,
    run,
    write_stack,
)
from pydicom import uid
from pydicom.fileset import FileSet

import ctprep
from ctprep.sources.folder import Folder


def test_order_comes_from_the_positions():
    datasets = series()
    order = np.random.default_rng(0).permutation(10)
    for dataset, number in zip(datasets, order[::-1], strict=True):
        dataset.InstanceNumber = int(number)
    save("data/scan", [datasets[i] for i in order])
    scan = only_scan()
    assert_is_clean(scan)
    assert scan.files == [f"scan/{i}.dcm" for i in np.argsort(order)] and not geometry_flags(scan)


@pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=3)))
def test_any_turn_gives_the_same_and_maps_back_to_the_patient(flips):
    datasets = series()
    for dataset in datasets:
        values, corner = dataset.pixel_array, np.array(dataset.ImagePositionPatient)
        steps = [np.array([0, ROW_MM, 0]), np.array([COLUMN_MM, 0, 0])]
        for axis in np.flatnonzero(flips[:2]):
            corner = corner + (values.shape[axis] - 1) * steps[axis]
            values, steps[axis] = np.flip(values, axis), -steps[axis]
        if flips[2]:
            values, steps = values.T, steps[::-1]
        set_pixels(dataset, values)
        dataset.ImagePositionPatient = corner.tolist()
        dataset.ImageOrientationPatient = np.sign([*steps[1], *steps[0]]).tolist()
        dataset.PixelSpacing = np.abs(steps).max(axis=1).tolist()
    save("data/scan", datasets)
    scan = only_scan()
    assert_is_clean(scan)
    assert scan.geometry.down.tolist() == [0, ROW_MM, 0]


def test_a_stored_pixel_maps_back_to_where_it_was_in_the_patient():
    hu = np.minimum(hounsfield(), -100)
    hu[4, 39:42, 59:62] = 1000
    save("data/scan", series(hu))
    scan = only_scan(size=384, k=1)
    index = 4 - scan.window[0]
    rows, columns = np.nonzero(scan.read([index])[0] > 240)
    expected = ORIGIN + np.array([60 * COLUMN_MM, 40 * ROW_MM, -4 * GAP_MM])
    np.testing.assert_allclose(
        scan.to_patient(index, rows, columns).mean(axis=0), expected, atol=0.5
    )


@pytest.mark.parametrize("implicit", [True, False])
def test_files_with_no_suffix_and_no_preamble(implicit):
    Path("data/scan").mkdir(parents=True)
    for index, dataset in enumerate(series()):
        del dataset.file_meta
        pydicom.dcmwrite(f"data/scan/IM{index}", dataset, implicit_vr=implicit, little_endian=True)
    assert_is_clean(only_scan())


def test_what_lies_beside_a_series_is_skipped(volume):
    datasets = series()
    scout, odd = (
        series(hounsfield()[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        series(hounsfield()[:1, :50]),
    )
    others = [
        *series(number=2, Modality="MR", SOPClassUID=uid.MRImageStorage),
        *series(number=3, Modality="PT", SOPClassUID=uid.PositronEmissionTomographyImageStorage),
        *series(hounsfield()[:1], 4, Modality="RTSTRUCT", SOPClassUID=uid.RTStructureSetStorage),
        *series(hounsfield()[:1], 5, SOPClassUID=uid.SecondaryCaptureImageStorage),
    ]
    del others[-1].ImagePositionPatient
    folder = save("data/scan", [*datasets, *scout, *odd, *others], "I{}")
    FileSet().write("data")
    (folder / "069.xml").write_text("<a/>")
    (folder / "LICENSE").write_text("text")
    write_stack(folder, volume)
    assert {reason: files.count for reason, files in crop().skipped.items()} == {
        "other files": 2,
        "DICOM files that are not CT images": 22,
        "RTSTRUCT and SEG files, which give masks with --roi NAME": 1,
        "localizers and odd-sized images": 2,
        "pictures that are not part of a stack": 12,
    }
    assert_is_clean(only_scan())


def rescaled(dataset, hu, index):
    dataset.RescaleSlope, dataset.RescaleIntercept = 0.5 if index % 2 else 1, -3000 - index
    set_pixels(dataset, ((hu - dataset.RescaleIntercept) / dataset.RescaleSlope).astype(np.uint16))


def twelve_bits(dataset, hu, index):
    dataset.BitsStored, dataset.HighBit, dataset.RescaleIntercept = 12, 11, 0
    set_pixels(dataset, hu & 0x0FFF | 0x1000 * (index % 3))


def padded(value, dtype):
    def change(dataset, hu, index):
        dataset.RescaleIntercept = -2000
        set_pixels(dataset, np.where(hu == -2000, value, hu.astype(int) + 2000).astype(dtype))
        dataset.add_new("PixelPaddingValue", "US", value % 65536)

    return change


def inverted(dataset, hu, index):
    dataset.PhotometricInterpretation = "MONOCHROME1"


def exposure(dataset, hu, index):
    dataset.XRayTubeCurrent, dataset.AcquisitionNumber = 100 + index, index // 3


@pytest.mark.parametrize(
    "change",
    [
        rescaled,
        twelve_bits,
        padded(-3024, "i2"),
        padded(-2000, "u2"),
        padded(4000, "i2"),
        inverted,
        exposure,
    ],
)
def test_any_encoding_gives_the_same_hu(change):
    datasets = series()
    for index, dataset in enumerate(datasets):
        change(dataset, hounsfield()[index], index)
    save("data/scan", datasets)
    assert_is_clean(only_scan())


@pytest.mark.parametrize("compress", [False, True])
def test_enhanced_multi_frame(compress):
    datasets = series()
    for index, dataset in enumerate(datasets):
        rescaled(dataset, hounsfield()[index], index)
    whole = enhanced(datasets[::-1])
    if compress:
        whole.compress(uid.RLELossless)
    save("data/scan", [whole])
    assert_is_clean(only_scan(jobs=2))


def test_series_are_found_wherever_their_files_lie():
    first, second = series(), series(hounsfield(1), number=7)
    save("data/patient/a", first[:4] + second[5:])
    save("data/patient/b", first[4:] + second[:5])
    store = cropped()
    assert [scan.id for scan in store] == ["patient#1", "patient#7"]
    assert_is_clean(store["patient#1"])
    assert_same(store["patient#7"], grey(hounsfield(1)))
    assert len({scan.patient for scan in store}) == 1


def test_copies_of_slices_are_dropped():
    datasets = series()
    again = copy.deepcopy(datasets[3])
    again.SOPInstanceUID = uid.generate_uid()
    save("data/scan", [*datasets, datasets[5], again])
    save("data/backup", datasets[:2])
    shutil.make_archive("data/all", "zip", "data/scan")
    assert crop().skipped["copies of DICOM slices"].count == 15
    scan = only_scan()
    assert_is_clean(scan)
    assert scan.id == "scan" and "repeated-slices" in scan.flags


def test_a_series_filed_under_two_splits_stays_visible():
    save("data/train/a", series())
    save("data/val/a", series())
    assert [scan.split for scan in cropped()] == ["train", "val"]


@pytest.mark.parametrize(
    ("tag", "shift"),
    [
        ("AcquisitionNumber", 0),
        ("AcquisitionNumber", 7),
        ("TemporalPositionIdentifier", 0),
        (None, 0),
    ],
)
def test_two_phases_under_one_uid_are_split(tag, shift):
    second = series(hounsfield(1), **({tag: 2} if tag else {}))
    for dataset in second:
        dataset.SOPInstanceUID += "0.1"
        dataset.InstanceNumber += 10
        dataset.ImagePositionPatient[2] += shift
    save("data/scan", second + series(**({tag: 1} if tag else {})))
    store = cropped()
    assert_is_clean(store["scan#1.1"])
    assert_same(store["scan#1.2"], grey(hounsfield(1)))


def test_acquisitions_that_alternate_within_one_pass_stay_together():
    datasets = series()
    for index, dataset in enumerate(datasets):
        dataset.AcquisitionNumber = index % 2
    save("data/scan", datasets)
    assert_is_clean(only_scan())


@pytest.mark.parametrize("name", ["IM{}", "{}00A", "IM{}.img", "{}.dicom"])
def test_a_slice_of_zeros_without_the_usual_suffix_fails_its_scan(name):
    (save("data/scan", series(), name) / name.format(9)).write_bytes(bytes(9000))
    assert f"{name.format(9)} is empty or is not DICOM" in only_failure()


def test_a_missing_slice_and_tilt_are_flagged_and_jitter_is_not():
    save("data/gap", [dataset for i, dataset in enumerate(series(number=1)) if i != 4])
    save("data/tilt", series(number=2, ImageOrientationPatient=[1, 0, 0, 0, 0.96593, -0.25882]))
    jittered = series(number=3)
    for index, dataset in enumerate(jittered):
        dataset.ImagePositionPatient = [-170 + 0.01 * (index % 2), -150, round(-0.625 * index, 1)]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, round(1e-5 * index, 6)]
    save("data/jitter", jittered)
    store = cropped()
    assert {scan.id: geometry_flags(scan) for scan in store} == {
        "gap": ["missing-slices"],
        "jitter": [],
        "tilt": ["tilt"],
    }
    assert store["gap"].geometry.spacing[0] == GAP_MM
    assert store["jitter"].geometry.spacing[0] == pytest.approx(0.625, abs=0.005)


@pytest.mark.parametrize("orientation", [[1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]])
def test_a_coronal_or_sagittal_series_is_never_stored(orientation):
    save("data/scan", series(ImageOrientationPatient=orientation))
    assert "not axial" in only_failure()
    assert len(ctprep.open()) == 0


@pytest.mark.parametrize("length", [0, 140, 500, -100])
def test_a_file_cut_short_fails_its_scan(length):
    path = save("data/scan", series()) / "4.dcm"
    path.write_bytes(path.read_bytes()[:length])
    cause = only_failure()
    assert "scan/4.dcm" in cause and "--skip-bad-slices" in cause
    scan = only_scan(skip_bad_slices=True)
    assert_same(scan, np.delete(CLEAN, 4, axis=0))
    assert len(scan.geometry.positions) == 9 and len(scan.skipped) == 1


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"ImagePositionPatient": None, "InstanceNumber": None}, "where its slices lie"),
        ({"Rows": 60_000, "Columns": 60_000}, "past the limit"),
    ],
)
def test_headers_that_cannot_be_used_fail(tags, message):
    datasets = series()
    for dataset in datasets:
        dataset.update(tags)
    save("data/scan", datasets)
    assert message in only_failure()


def test_another_window_changes_the_pixels_alone(volume):
    save("data/scan", series())
    write_stack("data/pictures", volume)
    message = run("crop", "--hu-window", -1000, 0, "--size", 96, "--alpha", 1, status=1).stderr
    assert "pictures/0.png is an 8-bit image" in message
    scan, standard = ctprep.open()["scan"], ctprep.crop_volume(CLEAN)
    assert (scan.boxes.tolist(), scan.areas.tolist()) == (
        standard.boxes.tolist(),
        standard.areas.tolist(),
    )
    whole = only_scan("data/scan", "whole.zarr", hu_window=(-1000, 0), spatial=False)
    expected = ctprep.crop_volume(grey(hounsfield(), -1000, 0), size=32, alpha=1, spatial=False)
    np.testing.assert_array_equal(whole.read(), expected.pixels[slice(*standard.window)])


def test_no_identifier_leaves_the_headers():
    save("data/a", series())
    save("data/b", series(number=2, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]))
    Path("labels.csv").write_text("scan,PatientID,Patient Name,label\na,H4471902,Roe^Jane,1\n")
    outputs = [
        run("crop", "--labels", "labels.csv", status=1),
        run("manifest", status=1),
        run("stats", "--by", "patient"),
        run("report"),
    ]
    text = "".join(result.output for result in outputs).encode()
    for name, data in (contents("data.zarr") | contents("report")).items():
        text += gzip.decompress(data) if name.endswith(".gz") else data
    for secret in (*IDENTITY.values(), "ACC90210", ROOT_UID):
        assert secret.encode() not in text


def test_patients_are_told_apart_by_id_and_birth_date_or_by_study():
    people = [{}, {}, {"PatientBirthDate": "19990101"}]
    people += [{"PatientID": placeholder} for placeholder in ("", "Anonymous", "0") for _ in "12"]
    for study, tags in enumerate(people):
        save(f"data/{study}", series(hounsfield()[:1], study=study, **tags))
    patients = [scan.patient for scan in cropped()]
    assert patients[0] == patients[1] and len(set(patients)) == 8


def test_a_rerun_parses_no_header_again(monkeypatch):
    save("data/a", series())
    Path("data/a/LICENSE").write_text("text")
    Path("labels.csv").write_text("PatientID,label\nH4471902,1\n")
    crop(labels="labels.csv")
    parsed, read = [], Folder.read_start
    monkeypatch.setattr(Folder, "read_start", lambda *args: parsed.append(args) or read(*args))
    assert crop().unchanged == 1 and parsed == []
    assert ctprep.open()["a"].label == "positive"
    save("data/b", series(hounsfield()[:2], number=2))
    assert crop().cropped == 1 and len(parsed) == 3  # one is for the patient's id


def test_headers_parsed_by_workers_give_the_same_store():
    for number in range(41):
        save(f"data/{number}", series(hounsfield()[:, :8, :8], number=number))
    crop(jobs=2)
    crop(store="serial.zarr")
    assert contents("data.zarr") == contents("serial.zarr")


def test_the_best_series_of_each_study():
    def thin(number, slices=19, **tags):
        datasets = series(hounsfield(0, slices), number=number, **tags)
        for index, dataset in enumerate(datasets):
            dataset.ImagePositionPatient[2] = -10 * index
        return datasets

    save(
        "data/one",
        series(number=1)
        + thin(5)
        + thin(6)
        + thin(2, slices=8)
        + thin(3, BodyPartExamined="HEAD")
        + thin(4, ImageType=["DERIVED", "SECONDARY"])
        + series(number=9, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
    )
    save("data/two", series(study=2))
    assert crop().cropped == 7
    summary = crop(series="best")
    assert [scan.id for scan in ctprep.open()] == ["one#5", "two"] and not summary.failures
    assert summary.passed_over == {f"one#{n}": "one#5" for n in (1, 2, 3, 4, 6, 9)}
    assert "Passed over: one#9, for one#5" in str(summary)
    assert len(cropped()) == 2 and crop(series="all").unchanged == 7


def test_real_series_equal_the_reference(shared):
    store = cropped([shared / "dicom/lidc-0001.zip", shared / "dicom/petct-a0002-two-series.zip"])
    assert len(store) == 3
    for scan in store:
        kernel = Path(scan.files[0]).name.split("_")[0]
        name = "lidc-0001" if scan.id == "lidc-0001" else f"petct-a0002-{kernel}"
        assert_matches_reference(scan, f"dicom/{name}")
        assert not geometry_flags(scan)


def slice_of(path):
    return only_scan(path, f"{path.name}.zarr", size=512, spatial=False).read()[0].astype(int)


def test_every_transfer_syntax(shared):
    paths = sorted((shared / "dicom/transfer-syntaxes").glob("CTImage*"))
    plain = pydicom.dcmread(next(path for path in paths if "LittleEndianExplicit" in path.name))
    expected = grey(plain.pixel_array + float(plain.RescaleIntercept))
    assert len(paths) == 15
    for path in paths:
        lossy = path.stem.endswith((".50", ".51", ".53", ".55", ".81", ".91"))
        assert np.abs(slice_of(path) - expected).mean() <= (8 if lossy else 0), path.name


def test_real_oddities(shared):
    folder = shared / "dicom/single-files"
    np.testing.assert_array_equal(
        slice_of(folder / "693_J2KR.dcm"), slice_of(folder / "693_UNCR.dcm")
    )
    for path in [
        folder / "J2K_pixelrep_mismatch.dcm",
        folder / "explicit_VR-UN.dcm",
        *(shared / "dicom").glob("*/CT?_J2KR"),
    ]:
        dataset = pydicom.dcmread(path)
        expected = grey(dataset.pixel_array + float(dataset.RescaleIntercept))
        np.testing.assert_array_equal(
            slice_of(path), expected[:: int(np.sign(dataset.ImageOrientationPatient[4]))]
        )
    assert "not in HU" in run("crop", folder / "eCT_Supplemental.dcm", status=2).stderr
