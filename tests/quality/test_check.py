import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import crop, cropped, read_csv, run, write_stack
from people import stack

import ctprep
from ctprep.phantom import Phantom, write_dataset
from ctprep.quality.findings import advice_for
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
        "mirrored": volume[:, :, ::-1],
        "upside-down": volume[::-1, ::-1],
        "on-its-side": np.rot90(volume, 1, (1, 2))[::2],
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


def test_many_findings_of_one_kind_are_one_line():
    for number in range(7):
        write_stack(f"data/{number}", patient(number, 24, 96)[10:13])
    crop(k=1)
    assert run("check", status=1).stdout.splitlines()[1:] == [
        "  0, 1, 2, 3 and 3 more: it has only 3 slices",
        "",
        "7 findings in 7 scans.",
    ]
    write_stack("data/7", patient(7, 24, 96)[10:14])
    crop(k=1)
    assert run("check", status=1).stdout.splitlines()[1:3] == [
        "  0: it has only 3 slices (and 7 more; --format json lists them all)",
        "",
    ]
    assert len(json.loads(run("check", "--format", "json", status=1).stdout)) == 8


@pytest.mark.parametrize("spatial", [True, False])
def test_no_advice_to_pass_an_option_that_was_passed(spatial):
    write_stack("data/scan", ctprep.crop_volume(patient(3), method="lungs", size=128).pixels)
    store = cropped(spatial=spatial)
    (finding,) = (f for f in ctprep.check(store) if f.kind == "pre-cropped")
    assert ("--no-spatial" in finding.advice) == spatial
    assert "--method lungs" in advice_for(store)["box-cuts-lung"]
    by_lungs = cropped(store="lungs.zarr", method="lungs")
    assert "--method lungs" not in advice_for(by_lungs)["box-cuts-lung"]


def test_a_set_of_single_slices_lacks_none():
    for number in range(3):
        write_stack(f"data/{number}", patient(number, 1, 128))
    assert ctprep.check(cropped(k=1)) == []
    assert crop("data/0", "single.zarr", single_images=True, k=1).flagged == 0


@pytest.fixture
def leaky():
    folders = [f"{split}/{label}" for split in ("train", "val") for label in ("covid", "non-covid")]
    for seed, folder in enumerate(folders * 2):
        write_stack(f"data/{folder}/{'ab'[seed // 4]}", patient(seed, 12, 128), "{}.bmp")
    write_stack("data/train/covid/leaked", patient(2, 12, 128)[::-1], "{}.jpg")
    write_stack("data/train/non-covid/disputed", patient(0, 12, 128), "{}.jpg")
    write_stack("data/train/covid/belly", patient(20, 120, 128)[-12:], "{}.bmp")
    write_stack("data/train/covid/coronal", patient(3).transpose(1, 0, 2)[::12], "{}.bmp")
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
    trained = {scan.id.removeprefix("train/") for scan in split.folds[0].train}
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


def test_an_id_with_a_space_at_an_end_survives_the_tables_that_ctprep_writes():
    for name in (" a", "a", "a\u200b "):
        stack(f"data /{name}", 1)
    run("manifest", "data ", "--out", "m.csv")
    assert len(cropped("m.csv")) == 3
    run("check", "--write-exclude", "x.csv", status=1)
    assert len(cropped("m.csv", exclude="x.csv")) == 1


def test_of_two_copies_the_one_with_a_mask_is_kept():
    stack("data/a", 1), stack("data/b", 1), write_stack("masks/b", np.ones((3, 32, 32), np.uint8))
    crop(masks="masks")
    run("check", "--write-exclude", "x.csv", status=1)
    assert [row["scan"] for row in read_csv("x.csv")] == ["a"]
