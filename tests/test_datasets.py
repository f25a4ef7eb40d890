"""The commands of docs/datasets.md, as printed there, on stand-ins with each dataset's layout."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import ROOT_UID, hounsfield, nifti, save, series
from helpers import run, table, write_stack
from people import field, groups, pixels, stack

import ctprep

PAGE = (Path(__file__).parents[1] / "docs" / "datasets.md").read_text(encoding="utf-8")


def follow(title):
    """Run the section's `ctprep crop` and `ctprep stats` commands."""
    section = PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0].replace("\\\n", "")
    commands = re.findall(r"(?m)^ctprep ((?:crop|stats) ?.*)$", section)
    assert commands
    for command in commands:
        run(*shlex.split(command, comments=True), *["--jobs", 1] * command.startswith("crop"))


def write_nifti(path, seed, offset=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nifti(hounsfield(seed).clip(-1024) + offset).to_filename(path)


def write_metaimage(path, values, compress=False):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(values[::-1])
    image.SetSpacing((3.5, 3, 20))
    sitk.WriteImage(image, path, compress)


def test_cov19_ct_db():
    folders = [
        "train_cov19d/covid1",
        "train_cov19d/non-covid2",
        "Validation/val/covid",
        "test_cov19d",
    ]
    for person, folder in enumerate(folders):
        stack(f"data/{folder}/ct_scan_0", person)
    for centre, name in enumerate(["train_covid", "train_non_covid", "validation_covid"]):
        table(f"{name}.csv", "ct_scan_name,data_centre", f"ct_scan_0,{centre}")
    table("validation_non_covid.csv", "ct_scan_name,data_centre")
    follow("COV19-CT-DB")
    assert [(scan.split, scan.label, scan.value("centre")) for scan in ctprep.open()] == [
        ("test", None, None),
        ("train", "positive", "0"),
        ("train", "negative", "1"),
        ("val", "positive", "2"),
    ]


def test_ct_rate():
    names = ["train_1_a_1", "train_1_b_1", "train_2_a_1", "valid_1_a_1"]
    for seed, name in enumerate(names):
        folders = "/".join(name.rsplit("_", cut)[0] for cut in (3, 2, 1))
        write_nifti(f"dataset/{folders}/{name}.nii.gz", seed, [0, 1024, 8192, 0][seed])
    rows = [f"{name}.nii.gz,0,{seed % 2},1" for seed, name in enumerate(names)]
    header = "VolumeName,Medical material,Emphysema,Lung nodule"
    table("train_predicted_labels.csv", header, *rows[:3])
    table("valid_predicted_labels.csv", header, *rows[3:])
    with pytest.raises(AssertionError, match="pass --hu-offset 8192"):
        follow("CT-RATE")  # its first command leaves the scans of the other offset
    run(*shlex.split(re.search(r"ctprep (crop --hu-offset.*)", PAGE)[1], comments=True))
    assert list(field("label").values()) == ["negative", "positive"] * 2
    assert list(field("split").values()) == ["train"] * 3 + ["val"]
    assert [len(group) for group in groups()] == [2] and set(field("Lung nodule").values()) == {"1"}


def test_mosmed():
    for seed in range(3):
        write_nifti(f"COVID19_1110/studies/CT-{seed}/study_000{seed}.nii.gz", seed)
    follow("MosMed")
    assert list(field("label").values()) == ["ct-0", "ct-1", "ct-2"]


def test_luna16():
    for seed in range(3):
        write_metaimage(f"luna16/subset{seed}/{ROOT_UID}.{seed}.mhd", hounsfield(seed))
    mask = (hounsfield() < -500).astype(np.uint8) * 3
    write_metaimage(f"luna16/seg-lungs-LUNA16/{ROOT_UID}.0.mhd", mask, compress=True)
    follow("LUNA16")
    assert list(field("fold").values()) == ["subset0", "subset1", "subset2"]
    assert all(scan.geometry.spacing == (20, 3, 3.5) for scan in ctprep.open())


def test_stoic():
    for seed, name in enumerate([6, 17, 170]):
        write_metaimage(f"stoic/data/mha/{name}.mha", hounsfield(seed), compress=True)
    Path("stoic/metadata").mkdir()
    rows = ["6,1,1", "17,0,0", "170,1,0", "2001,0,0"]
    table("stoic/metadata/reference.csv", "PatientID,probCOVID,probSevere", *rows)
    follow("STOIC")
    assert list(field("label").values()) == ["positive", "negative", "positive"]
    assert list(field("probSevere").values()) == ["1", "0", "0"]


def test_a_tcia_download():
    header = (
        "Series UID,Collection,Subject ID,Study UID,Study Date,Manufacturer,Modality,File Location"
    )
    rows = []
    for patient, number in ((1, 1), (1, 2), (2, 1)):
        name = f"Lung_Dx-A000{patient}"
        place = f"Lung-PET-CT-Dx/{name}/04-04-2007-NA-Chest-07990/{number}.000000-5mm-41315"
        save(f"download/{place}", series(hounsfield(patient), number, patient, PatientID=name))
        uid = f"{ROOT_UID}.{patient}"
        rows.append(f"{uid}.{number},Lung-PET-CT-Dx,{name},{uid},04-04-2007,GE,CT,./{place}")
    rows.append(rows[0].replace(".1.1,", ".1.9,").replace(",CT,", ",RTSTRUCT,"))
    table("download/metadata.csv", header, *rows)
    table(
        "clinical.csv", "Subject ID,Smoker,Histology", "Lung_Dx-A0001,yes,A", "Lung_Dx-A0002,no,G"
    )
    follow("A TCIA download")
    assert list(field("label").values()) == ["a", "g"]
    assert all(scan.value("Manufacturer") == "GE" for scan in ctprep.open())
    assert not any(
        scan.value("Study Date") or scan.value("File Location") for scan in ctprep.open()
    )


def test_single_slices():
    for person, folder in enumerate(["CT_COVID", "CT_NonCOVID"]):
        write_stack(f"slices/{folder}", pixels(person), f"paper{person}-p3-{{}}.png")
    rows = (f"paper0-p3-{n}.png,Patient {n // 2}" for n in range(3))
    table("patients.csv", "File name,Patient ID", *rows)
    follow("A set of single slices")
    assert list(field("label").values()) == ["positive"] * 3 + ["negative"] * 3
    assert groups() == [["CT_COVID/paper0-p3-0.png", "CT_COVID/paper0-p3-1.png"]]


def test_covidx_ct():
    scans = {"train": "NCP_96_1328_", "val": "HUST-Patient1-", "test": "137covid_patient9_SR_2_IM"}
    for person, (split, start) in enumerate(scans.items()):
        write_stack("3A_images", pixels(person), f"{start}{{:04}}.png")
        rows = (f"{start}{n:04}.png {person} {n} 0 512 512" for n in range(3))
        table(f"{split}_COVIDx_CT-3A.txt", *rows)
    section = PAGE.partition("\n## COVIDx CT\n")[2]
    subprocess.run(section.partition("```sh")[2].partition("ctprep")[0], shell=True, check=True)
    follow("COVIDx CT")
    assert [(scan.split, scan.label, len(scan.areas)) for scan in ctprep.open()] == [
        ("test", "2", 3),
        ("val", "1", 3),
        ("train", "0", 3),
    ]
