import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from dicom_files import grey
from helpers import crop, cropped, only_scan, read_csv, run, write_stack

import ctprep
from ctprep.phantom import Phantom, write_dataset
from train.data.split import make_split
from train.models.settings import recipe


def patient(seed, slices=24, size=256):
    return Phantom(seed, positive=False, slices=slices, size=size).volume()


def found(kind, store="data.zarr"):
    return [finding.scans for finding in ctprep.check(ctprep.open(store)) if finding.kind == kind]


def each(function, volume):
    return np.stack([function(image) for image in volume])


def write_copies(volume):
    """The ways in which one acquisition comes again."""
    noise = np.random.default_rng(0).normal(0, 12, volume.shape[1:])
    copies = {
        "smooth": each(lambda image: cv2.GaussianBlur(image, (0, 0), len(image) / 400), volume),
        "sharp": each(lambda image: (image + noise).clip(0, 255).astype(np.uint8), volume),
        "smaller": each(lambda image: cv2.resize(image, None, fx=0.75, fy=0.75), volume),
        "reversed": volume[::-1],
        "thinned": volume[1::3],
        "trimmed": volume[len(volume) // 4 : -len(volume) // 6],
    }
    for name, copy in copies.items():
        write_stack(f"data/copy-{name}", copy, "{}.bmp")
    write_stack("data/copy-jpeg", volume, "{}.jpg", quality=40)
    return sorted(f"copy-{name}" for name in [*copies, "jpeg"])


def test_the_demo_is_clean():
    write_dataset(scans=6, slices=20, jobs=1)
    assert crop().flagged == 0
    assert json.loads(run("check", "--format", "json").stdout) == []


def test_copies_are_found_among_many_distinct_phantoms_without_the_sources():
    write_dataset(scans=150, slices=8, size=96, jobs=1)
    copies = write_copies(patient(1))
    crop()
    shutil.rmtree("data")
    assert found("duplicate") == [copies]


def test_real_scans_hold_exactly_the_two_pairs(shared):
    crop(shared / "jpeg-scans")
    findings = json.loads(run("check", "--format", "json", status=1).stdout)
    assert [(finding["kind"], finding["scans"]) for finding in findings] == [
        ("duplicate", [f"petct-{name}-sharp", f"petct-{name}-smooth"])
        for name in ("a0001", "a0002")
    ]
    assert "Keep one" in findings[0]["detail"]


def test_copies_of_a_real_scan_are_found(real):
    copies = write_copies(real("petct-a0001-smooth")[::2])
    write_stack("data/other", real("petct-a0002-smooth"), "{}.bmp")
    crop()
    assert found("duplicate") == [copies]


def test_reformats_of_real_scans_are_not_axial(shared, real):
    for name in (path.name for path in (shared / "jpeg-scans").iterdir()):
        for plane, axes in {"coronal": (1, 0, 2), "sagittal": (2, 0, 1)}.items():
            reformat = real(name).transpose(axes)
            write_stack(f"data/{name}-{plane}", reformat[::16], "{}.bmp")
            square = each(lambda image: cv2.resize(image, (256, 256)), reformat[200:360:12])
            write_stack(f"data/{name}-{plane}-middle", square, "{}.bmp")
    assert [scan.id for scan in cropped() if "non-axial" not in scan.flags] == []


def test_real_slices_cut_to_the_lungs_are_fit_to_train_on(shared):
    store = cropped(shared / "labelled-stacks", spatial=False, alpha=1)
    assert all("pre-cropped" in scan.flags for scan in store)
    assert make_split(store, recipe("e2d")).notes == []


PHANTOM = Phantom(3, positive=False, slices=24, size=384)
DRAWN = [PHANTOM.draw(index) for index in range(24)]
HU, CLEAN = np.stack([each.hu for each in DRAWN]), np.stack([each.grey for each in DRAWN])
LUNGS = np.stack([each.lungs for each in DRAWN])


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("non-axial", lambda: CLEAN.transpose(1, 0, 2)[::8]),
        ("no-lung", lambda: patient(0, slices=120)[-12:]),
        ("pre-cropped", lambda: ctprep.crop_volume(CLEAN, method="lungs").pixels),
        ("masked", lambda: CLEAN * LUNGS),
        ("masked", lambda: CLEAN * ((HU > -300) | LUNGS)),
        ("other-window", lambda: grey(HU, -1500, 100)),
        ("other-window", lambda: grey(HU, -1024, 3071)),
        ("out-of-order", lambda: np.random.default_rng(0).permutation(patient(0, 40, 384))),
        ("few-slices", lambda: CLEAN[8:12]),
        ("mixed-sizes", lambda: [*CLEAN[:-1], CLEAN[-1, :300]]),
        ("repeated-slices", lambda: CLEAN[[*range(12), *range(11, 24)]]),
    ],
)
def test_odd_scans_are_flagged_for_what_they_are(kind, make):
    write_stack("data/scan", make(), "{}.bmp")
    assert "1 scan flagged" in str(crop())
    assert list(ctprep.open()["scan"].flags) == [kind]
    assert kind in run("check", status=1).stdout


def test_a_gap_in_the_numbering_is_flagged():
    (write_stack("data/scan", CLEAN, "{}.bmp") / "7.bmp").unlink()
    assert only_scan().flags == {
        "missing-slices": "the numbering has 1 gaps, the first after slice 6"
    }


def test_a_box_that_cuts_lung_is_flagged():
    write_stack("data/scan", CLEAN, "{}.bmp")
    assert list(only_scan(k=16).flags) == ["box-cuts-lung"]


@pytest.fixture
def leaky():
    folders = [f"{split}/{label}" for split in ("train", "val") for label in ("covid", "non-covid")]
    for seed, folder in enumerate(folders * 2):
        write_stack(f"data/{folder}/{'ab'[seed // 4]}", patient(seed, 12, 128), "{}.bmp")
    write_stack("data/train/covid/leaked", patient(2, 12, 128)[::-1], "{}.jpg")
    write_stack("data/train/non-covid/disputed", patient(0, 12, 128), "{}.jpg")
    write_stack("data/train/covid/belly", patient(20, 120, 128)[-12:], "{}.bmp")
    write_stack("data/train/covid/coronal", CLEAN.transpose(1, 0, 2)[::16], "{}.bmp")
    Path("labels.csv").write_text("scan,patient\ntrain/non-covid/b,P\nval/non-covid/b,P\n")
    return cropped(labels="labels.csv", k=1)


def test_leaks_and_conflicts_are_found_and_an_exclusion_list_ends_them(leaky):
    assert found("split-leak") == [
        ["train/covid/leaked", "val/covid/a"],
        ["train/non-covid/b", "val/non-covid/b"],
    ]
    assert found("label-conflict") == [["train/covid/a", "train/non-covid/disputed"]]
    run("check", "--write-exclude", "exclude.csv", status=1)
    assert {row["scan"].removeprefix("train/") for row in read_csv("exclude.csv")} == {
        *(
            "covid/leaked",
            "non-covid/b",
            "covid/a",
            "non-covid/disputed",
            "covid/belly",
            "covid/coronal",
        )
    }
    assert "exists" in run("check", "--write-exclude", "exclude.csv", status=2).stderr
    crop(exclude="exclude.csv", k=1)
    run("check", "--write-exclude", "again.csv")
    assert sorted(map(str, read_csv("again.csv"))) == sorted(map(str, read_csv("exclude.csv")))


def test_the_trainer_leaves_out_leaks_and_unfit_scans_and_says_so(leaky):
    split = make_split(leaky, recipe("e2d"))
    trained = {scan.id.removeprefix("train/") for scan in split.parts[0].train}
    assert trained == {"covid/a", "covid/b", "non-covid/a", "non-covid/disputed"}
    assert all(
        name in " ".join(split.notes) for name in ("leaked", "non-covid/b", "belly", "coronal")
    )
    assert split.patients["train/covid/a"] == split.patients["train/non-covid/disputed"]


@pytest.mark.parametrize("feature", ["slice count", "image size", "centre", None])
def test_shortcuts(feature):
    rng, rows = np.random.default_rng(0), ["scan,label,centre"]
    for number in range(40):
        label = number % 2
        pick = {
            name: label if name == feature else rng.integers(2)
            for name in ("slice count", "image size", "centre")
        }
        shape = (rng.integers(1, 4) + 3 * pick["slice count"], 40 + 8 * pick["image size"], 40)
        write_stack(f"data/{number}", rng.integers(256, size=shape, dtype=np.uint8), "{}.bmp")
        rows.append(f"{number},{label},{'AB'[pick['centre']]}")
    Path("labels.csv").write_text("\n".join(rows))
    details = [f.detail for f in ctprep.check(cropped(labels="labels.csv")) if f.kind == "shortcut"]
    assert [detail.partition(" alone")[0] for detail in details] == [feature] * bool(feature)
