"""--layout and --single-images."""

import shlex
import shutil
from pathlib import Path

import pytest
from dicom_files import nifti, save, series
from helpers import assert_same, crop, cropped, only_scan, run, write_stack
from source_trees import discover, fields, stacks, touch

from ctprep import CtprepError


def suggested(text):
    """As a shell would read it."""
    return shlex.split(text.rpartition("--layout ")[2])[0].removesuffix(".")


@pytest.mark.parametrize("zipped", ["", "data", "data/Training", "data/Training/COVID2"])
def test_fields_of_every_format_zipped_or_not(zipped):
    stacks("Training/COVID2/Leeds_a")
    save("data/Training/COVID2/York_b", series())
    nifti().to_filename("data/Training/COVID2/Bath_c.nii.gz")
    if zipped:
        shutil.make_archive(zipped, "zip", zipped)
        shutil.rmtree(zipped)
    source = "data.zip" if zipped == "data" else "data"
    found = fields(source, layout="{split}/{Label}/{center}_{scan}")
    assert sorted(found.values(), key=str) == [
        {"label": "positive", "split": "train", "centre": centre}
        for centre in ("Bath", "Leeds", "York")
    ]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("{split}/{label}/{patient}/{scan}", {"split": "val", "label": "CP", "patient": "p7"}),
        ("./*\\{Grade}/*/{scan}/", {"Grade": "CP"}),
        ("valid/{label}", {"split": "val", "label": "CP"}),
        ("*/*/p{patient}/p{patient}_{scan}/{slice}.png", {"patient": "7"}),
        ("{split}/*/*/{scan}/*", {"split": "val"}),
        ("{slice}.png", {"split": "val"}),
        ("", {"split": "val"}),
    ],
)
def test_layouts_of_one_tree_keep_its_id(layout, expected):
    stacks("valid/CP/p7/p7_a")
    (plain,), (stated,) = discover().scans, discover(layout=layout).scans
    assert (stated.path, stated.fingerprint) == (plain.path, plain.fingerprint)
    assert fields(layout=layout) == {"valid/CP/p7/p7_a": expected}


def test_file_names_sort_pictures_into_scans(volume):
    write_stack("data/images", volume, "NCP_5_1100_{}.png")
    write_stack("data/images", volume[:7], "non_covid_9_210_{:04}.png")
    layout = "{label}_{patient}_{scan}_{slice}.png"
    assert fields(layout=layout) == {
        "images/NCP_5_1100": {"label": "NCP", "patient": "5"},
        "images/non_covid_9_210": {"label": "negative", "patient": "9"},
    }
    Path("table.csv").write_text("scan,split\n1100,train\nnon_covid_9_210,val\n")
    first, second = cropped(layout=layout, labels="table.csv")
    assert (first.split, second.split) == ("train", "val")
    assert_same(first, volume)
    assert_same(second, volume[:7])


def test_the_slice_field_gives_the_order(volume):
    write_stack("data/scan", volume, lambda i: f"{100 - i}_z{i}.png")
    assert_same(only_scan(), volume[::-1])
    assert_same(only_scan(layout="{scan}/*_{slice}.png"), volume)


def test_fields_in_the_names_of_dicom_files():
    for number, path in enumerate(sorted(save("data/a", series()).iterdir())):
        path.rename(f"data/a/mild_{number}.dcm")
    assert fields(layout="{label}_{slice}.dcm") == {"a": {"label": "mild"}}


def test_a_volume_may_lie_in_its_scans_folder():
    touch("sick/a/notes.txt")
    nifti().to_filename("data/sick/a/ct.nii")
    assert fields(layout="{label}/{scan}") == {"sick/a/ct.nii": {"label": "sick"}}
    nifti().to_filename("data/sick/a/another.nii")
    with pytest.raises(CtprepError, match="fits no scan"):
        discover(layout="{label}/{scan}")


def test_files_that_do_not_fit_are_counted(volume):
    for folder in ("train/covid/a", "test/b"):
        write_stack(f"data/{folder}", volume[:4])
    nifti().to_filename("data/c.nii")
    summary = crop(layout="{split}/{label}/{scan}")
    assert summary.cropped == 1
    assert summary.skipped["files that do not fit --layout"].count == 5


@pytest.mark.parametrize(
    ("layout", "fault"),
    [
        ("{label}/{scan}", "fits no scan"),
        ("{split}/{label}/{scan}/{slice}.jpg", "fits no scan"),
        ("{split/{label}", "brace"),
        ("train/covid", "no field"),
        ("/", "no field"),
        ("{}/{label}", "plain word"),
        ("{split}{label}/{scan}", "nothing between"),
        ("{slice}/{scan}", "file's"),
    ],
)
def test_a_useless_layout_is_refused_with_one_that_works(layout, fault):
    stacks("train/covid/a", "val/non-covid/b")
    message = run("crop", "--layout", layout, status=2).stderr
    assert fault in message and "train/covid/a/0.png" in message
    assert suggested(message) == "{split}/{label}/{scan}"
    assert not Path("data.zarr").exists()


@pytest.mark.parametrize(
    ("starts", "end"),
    [
        (["NCP_5_1100_", "NCP_6_1102_", "Normal_9_210_"], ".png"),
        (["NCP_96_1328_", "volume-covid19-A-0698_ct-", "LIDC-IDRI-0273-1.3.6.14-"], ".png"),
        (["P1_slice", "P2_slice"], ".jpg"),
        (["smith (", "o'neil ("], ").png"),
        (["img-7-", "img-8-"], "_it's.png"),
    ],
)
@pytest.mark.parametrize("counts_on", [False, True])
def test_several_patients_in_a_folder_fail_with_a_layout_that_works(starts, end, counts_on):
    lengths = [12, 3, 4][: len(starts)]
    for place, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        touch(*(f"images/{start}{20 * place * counts_on + i}{end}" for i in range(length)))
    (mixed,) = discover().scans
    found = discover(layout=suggested(mixed.problem))
    assert sorted(scan.slices for scan in found.scans) == sorted(lengths)
    assert not found.skipped and not any(scan.problem for scan in found.scans)


@pytest.mark.parametrize(
    "paths",
    [
        "x/2020.01.24.919183-p27-132.png x/2020.02.10.20021584-p6-52%0.png x/kjr-21-e24-p1-3.png",
        "x/a-p3-89%0.png x/a-p3-89%1.png x/b-p27-132.png x/b-p27-133.png x/kjr-p1-3.png",
        "x/patient_1.png x/patient_2.png x/patient_3.png",
        "x/smith.png x/li.png x/garcia.png",
        "x/12_40.png x/340_7.png x/871_93.png",
        "CT_COVID/1.png CT_COVID/2.png",
        "covid/1.png covid/2.png Normal/1.png Normal/2.png",
    ],
)
def test_unrelated_pictures_fail_naming_single_images(paths):
    touch(*paths.split())
    problems = [scan.problem for scan in discover().scans]
    assert problems and all("--single-images" in p and "--layout" not in p for p in problems)
    single = discover(single_images=True).scans
    assert {(scan.id, scan.problem) for scan in single} == {(p, None) for p in paths.split()}


def test_single_images_take_label_and_split_from_folders(volume):
    write_stack("data/train/CT_COVID", volume[4:6], "test {}.png")
    write_stack("data/val/CT_NonCOVID", volume[6:7], "covid.png")
    store = cropped(single_images=True)
    assert [(scan.id, scan.label, scan.split) for scan in store] == [
        ("train/CT_COVID/test 0.png", "positive", "train"),
        ("train/CT_COVID/test 1.png", "positive", "train"),
        ("val/CT_NonCOVID/covid.png", "negative", "val"),
    ]
    assert_same(store["train/CT_COVID/test 1.png"], volume[5:6])


@pytest.mark.parametrize("single_images", [True, False])
def test_single_pictures_with_a_layout(single_images):
    touch("sick/p1_a.png", "sick/p1_b.png")
    found = fields(layout="{label}/{patient}_{scan}.png", single_images=single_images)
    assert found == {f"sick/p1_{end}.png": {"label": "sick", "patient": "p1"} for end in "ab"}


def test_a_layout_for_loose_pictures_never_makes_their_class_a_scan(volume):
    for name in ("covid", "non-covid"):
        write_stack(f"data/{name}", volume[5:8])
    with pytest.raises(CtprepError, match=r"--single-images --layout '\{label\}/\{scan\}'"):
        crop(layout="{label}/{scan}")
    store = cropped(layout="{label}/{scan}.png")
    assert ["few-slices" in scan.flags for scan in store] == [False] * 6


@pytest.mark.parametrize(
    "name", [lambda i: f"case_{i}.png", lambda i: f"1.3.{3020 + 7 * i}.{7919 * i % 1000}.png"]
)
def test_a_layout_can_state_that_a_doubted_folder_is_one_scan(volume, name):
    write_stack("data/covid/a", volume, name)
    assert "--single-images" in crop().failures[0].cause
    scan = only_scan(layout="{slice}")
    assert scan.label == "positive"
    assert_same(scan, volume)


def test_no_layout_makes_one_scan_of_pictures_with_one_number():
    touch(*(f"a/{start}_{number}.png" for start in ("ct", "mask") for number in range(3)))
    assert "the same number" in discover(layout="{slice}").scans[0].problem


def test_the_named_layout_keeps_a_class_that_starts_the_file_names():
    touch(*(f"x/{start}_{n}.png" for start in ("covid_1", "non-covid_1") for n in range(3)))
    found = fields(layout=suggested(discover().scans[0].problem))
    assert found == {"x/covid_1": {"label": "positive"}, "x/non-covid_1": {"label": "negative"}}
