"""Labels and splits from the words of folders, and the advice where there are none."""

import shlex

import pytest
from dicom_files import nifti, save, series
from helpers import crop, write_stack
from source_trees import advice, fields, stacks, touch

POS, NEG = "positive", "negative"


def found(field, folders, **options):
    stacks(*(f"{folder}/scan" for folder in folders))
    by_id = fields(**options)
    return {folder: by_id[f"{folder}/scan"].get(field) for folder in folders}


@pytest.mark.parametrize(
    "labels",
    [
        {"covid1": POS, "covid2": POS, "non-covid1": NEG, "Validation/val/covid": POS},
        {"covid1": POS},
        {"CT_NonCOVID": NEG},
        {"CT_COVID": POS, "CT_NonCOVID": NEG},
        {"COVID-19 Cases": POS, "Normal Cases": "normal cases", "Cap Cases": "cap cases"},
        {"covid1": POS, "normal1": "normal", "normal2": "normal", "Sarcoid": "sarcoid"},
        {"covid_wuhan": POS, "non_covid_tehran": NEG},
        {"train_covid": POS, "Normal": "normal"},
        {"COVID+": POS, "COVID-": NEG, "COVID (-) cases": NEG, "COVID?": "covid?"},
        {"PCR_positive": POS, "PCR_negative": NEG},
        {"covid": POS, "post-covid": "post-covid", "Negative_Margin": "negative_margin"},
        {"covid": POS, "CT-2": "ct-2", "train_val": None, "unknown": None},
        # A dataset's own folder
        {"COVID-19-CT-Seg": None},
        {"COVID-CT": None, "LIDC": None},
        {"COVID-19-20": None},
        {"SARS-CoV-2 covid dataset/a": None, "SARS-CoV-2 covid dataset/b": None},
        {"covid/train/covid": POS, "covid/train/non-covid": NEG, "covid/test": None},
        {"covid/covid": POS, "covid/normal": "normal"},
        {"covid/non-covid1": NEG},
        {"non-covid/normal": NEG, "non-covid/pneumonia": NEG},
        # Negated, contradicted, or about something else
        dict.fromkeys(["pre_covid", "postcovid", "covid_vs_normal", "covid_and_noncovid"]),
        dict.fromkeys(["Negative_Margin", "HER2_positive", "not negative", "covid_no", "COVIDx"]),
        dict.fromkeys(["covid_0", "covid_1"]),
        # Patients
        dict.fromkeys(["covid_001/study", "covid_002/study", "patient_003/study"]),
        dict.fromkeys(f"covid_{number}" for number in range(1, 20)),
        {"covid_1": POS, "patient_2": None},
        {"non-covid/covid_1": NEG},
    ],
    ids=lambda labels: next(iter(labels)),
)
def test_labels(labels):
    assert found("label", labels) == labels


@pytest.mark.parametrize(
    "splits",
    [
        {"train_cov19d": "train", "validation_cov19d": "val", "test_cov19d/detection": "test"},
        {"train1": "train", "ICASSP_test_set": "test", "testdata": "test", "TrainImages": "train"},
        dict.fromkeys(["train_val", "trainval", "pre-training", "not_test", "test-retest"]),
        dict.fromkeys(["latest", "valve", "contest", "strain"]),
        {"imagesTr": "train", "imagesVa": "val", "imagesTs": "test", "images": None},
        {"train/test_12": "train", "valid/valid_1/valid_1_a": "val"},
        {"test/train_cov19d": "train", "test/validation_cov19d": "val"},
        {"my_test/train": "train", "my_test/val": "val", "my_test/more": None},
        {"train1/covid": "train", "External/covid": "external", "covid1/covid1": None},
    ],
    ids=lambda splits: next(iter(splits)),
)
def test_splits(splits):
    assert found("split", splits) == splits


def test_a_scans_own_name_says_nothing():
    stacks("test_12", "covid_3", "train1", "non-covid_7")
    assert list(fields().values()) == [{}] * 4


def test_a_source_counts_beside_another_of_its_kind():
    stacks("train_cov19d/covid1/a", "train_cov19d/non-covid1/a", "validation_cov19d/b")
    stacks("my_test/c", "test_12", "train_3")
    assert fields("data/train_cov19d/covid1") == {"a": {"label": POS, "split": "train"}}
    assert fields("data/my_test") == {"c": {}}
    assert fields("data/test_12") == {"test_12": {}}


def test_no_folders_own_name_reaches_an_anonymous_store():
    labels = {"covid": POS, "Smith John": None, "normal_smith": None, "Pneumonia": "pneumonia"}
    assert found("label", labels, anonymous=True) == labels
    splits = {"train/covid": "train", "St Mary/covid": "held-out"}
    assert found("split", splits, anonymous=True) == splits


@pytest.mark.parametrize("folders", ["train/covid/a train/Smith/b", "train/covid/a Smith/covid/b"])
def test_an_anonymous_store_says_how_to_keep_a_folders_name(folders):
    stacks(*folders.split())
    assert advice() == ""
    assert suggested(advice(anonymous=True)) == "{split}/{label}/{scan}"
    assert "Smith" not in advice(anonymous=True)


def suggested(text):
    return shlex.split(text.partition("--layout ")[2].rstrip("."))[0].rstrip(",")


@pytest.mark.parametrize(
    ("folders", "layout"),
    [
        ("studies/CT-0/study_1 studies/CT-1/study_2 studies/CT-4/study_3", "*/{label}/{scan}"),
        ("CP/0/3131 CP/1/3143 NCP/328/1805 Normal/7/211", "{label}/{patient}/{scan}"),
        ("train/sick/a train/well/b val/sick/c", "{split}/{label}/{scan}"),
        ("learn/covid/a exam/covid/b exam/non-covid/c", "{split}/{label}/{scan}"),
        ("site_a/0/a site_a/1/b site_b/0/c", "{centre}/{label}/{scan}"),
    ],
)
def test_the_advised_layout_gives_what_was_missing(folders, layout):
    stacks(*folders.split())
    assert suggested(advice()) == layout
    stated = fields(layout=layout)
    assert len(stated) == len(folders.split()) and all("label" in f for f in stated.values())
    assert advice(layout=layout) == ""


def test_the_advice_for_ct_rate_finds_its_patients():
    for path in ("train/train_1/train_1_a", "train/train_1/train_1_b", "valid/valid_2/valid_2_a"):
        touch(f"{path}/notes.txt")
        nifti().to_filename(f"data/{path}/{path.rpartition('/')[2]}_1.nii.gz")
    assert "[train, valid] / [train_1, valid_2] /" in advice()
    assert suggested(advice()) == "{split}/{patient}/*/{scan}"


@pytest.mark.parametrize(
    "folders",
    [
        "a b c",
        "all/a all/b",
        "covid/a non-covid/b",
        "train/covid/a train/non-covid/b test/x/c test/y/d",
        "covid/a unlabelled/b",
        "COVID19-1/NCP/328/a CP-1/CP/0/b CP-2/CP/1/c",
        "covid1/a non-covid1/b Validation/val/covid/c",
    ],
)
def test_no_advice_where_there_is_nothing_to_say(folders):
    stacks(*folders.split())
    assert advice() == ""


def test_dicom_patients_are_not_offered_as_labels():
    for number in (1, 2):
        save(f"data/LIDC/LIDC-000{number}/study/series", series())
    assert advice() == ""


def test_a_layout_that_hides_a_split_is_pointed_out():
    stacks("train/a/s", "val/a/s")
    assert "val/a/s" in advice(layout="*/{label}/{scan}")
    assert "--layout" not in advice(layout="*/{label}/{scan}")


def test_scans_that_may_be_of_one_patient_are_pointed_out(volume):
    for folder in ("covid/patient1/SR_2", "covid/patient1/SR_3", "normal/patient2/SR_2"):
        write_stack(f"data/{folder}", volume[:1])
    (note,) = crop().notes
    assert note.startswith("2 scans share a folder")
    assert suggested(note) == "{label}/{patient}/{scan}"
    assert crop(layout=suggested(note)).notes == []


def test_advice_warns_of_a_split_that_would_never_train():
    stacks("Leeds/covid/a", "York/covid/b", "York/non-covid/c")
    assert "write {centre} in place of {split}" in advice()
