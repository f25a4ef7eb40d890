from pathlib import Path

import numpy as np
from helpers import contents, cropped, run

import ctprep
from ctprep.phantom import Phantom

SMALL = ("--scans", 8, "--slices", 4, "--size", 64, "--jobs", 1)


def test_the_demo_is_seeded_and_laid_out_like_cov19_ct_db():
    run("demo", *SMALL)
    run("demo", "again", *SMALL)
    run("demo", "other", "--seed", 1, *SMALL)
    assert contents("data") == contents("again") != contents("other")
    store = cropped()
    assert len(store) == 8 and "train/non-covid/ct_scan_1" in store
    assert {(scan.split, scan.label) for scan in store} == {
        *((split, label) for split in ("train", "val") for label in ("positive", "negative")),
        ("test", None),
    }


def test_the_demo_refuses_a_folder_that_is_not_empty():
    Path("data").mkdir()
    Path("data/mine.txt").write_text("x")
    assert "not an empty folder" in run("demo", status=2).stderr
    assert contents("data") == {"mine.txt": b"x"}


def test_lungs_grow_and_shrink_and_only_positives_have_lesions():
    sick, well = (Phantom(5, positive=p, slices=20, size=256) for p in (True, False))
    areas = ctprep.crop_volume(well.volume()).areas
    assert areas[8] > 5 * max(areas[0], areas[-1])
    with_lesions, without = sick.draw(8), well.draw(8)
    assert not without.lesions.any()
    assert np.mean((with_lesions.hu - without.hu)[with_lesions.lesions]) > 200
