"""Stores and runs that earlier releases wrote, from phantoms. Never regenerate the fixtures."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import crop, run, write_stack

import ctprep
from train.evaluate import evaluate
from train.predict import predict
from train.runs.checkpoints import checkpoint_path, load_checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(FIXTURES.glob("format-*")), ids=lambda p: p.name)
def expected(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text("utf-8"))


@pytest.mark.parametrize("with_index", [True, False])
def test_the_store_opens_whole(expected, with_index):
    if not with_index:
        shutil.rmtree("data.zarr/index")
    store = ctprep.open()
    assert [scan.id for scan in store] == list(expected) and len(store.retired) == 1
    for scan in store:
        found = [scan.label, list(scan.window), zlib.crc32(scan.read()), scan.areas.tolist()]
        assert found == [expected[scan.id][key] for key in ("label", "window", "pixels", "areas")]
    assert store["test/dicom"].geometry.spacing == (20, 3, 3.5)
    assert "South" in run("stats", "--by", "centre").stdout
    run("verify")
    run("report")


def test_the_store_takes_more_scans(expected, volume):
    write_stack("more/new", volume)
    assert crop("more", k=1).cropped == 1 and len(ctprep.open()) == len(expected) + 1
    run("verify")


def test_the_run_predicts_as_it_did(expected):
    found = {row["scan"]: row["probability"] for row in predict("run", store="data.zarr").rows}
    assert found == pytest.approx(
        {i: scan["probability"] for i, scan in expected.items()}, abs=1e-5
    )
    assert evaluate("run", split="val")["chose_checkpoint"]
    assert load_checkpoint(checkpoint_path(Path("run"), "last")).optimizer


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("volumes-of-format-*")), ids=lambda p: p.name
)
def test_an_anonymous_store_of_true_volumes_opens_whole(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    expected = json.loads(Path("expected.json").read_text("utf-8"))
    store = ctprep.open()
    assert [scan.id for scan in store] == list(expected) and store.anonymous
    for scan in store:
        own = expected[scan.id]
        found = [
            scan.label,
            scan.patient,
            zlib.crc32(scan.read()),
            zlib.crc32(scan.read_mask("lesion")),
        ]
        assert found == [own[key] for key in ("label", "patient", "pixels", "mask")]
        np.testing.assert_allclose(scan.affine, own["affine"])
        assert scan.points == [pytest.approx(point) for point in own["points"]]
    run("verify")
    run("export", "--out", "files")
    run("restore", "files/masks/lesion", "--out", "restored")
    assert len([*Path("restored").glob("*.nii.gz")]) == len(expected)
