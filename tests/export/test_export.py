import os
import shutil
from itertools import count
from pathlib import Path

import dicom_files
import nibabel
import numpy as np
import pytest
from exports import SHAPE, block, body, export, rows, save_nifti, scans_with, visible, voxels, whole
from helpers import cropped, read_csv, table, write_stack
from PIL import Image

import ctprep
from ctprep.export import folder, survey

FIXTURES = Path(__file__).parents[1] / "fixtures"


def pictures(path):
    return np.stack([Image.open(each) for each in sorted(Path(path).iterdir())])


@pytest.mark.parametrize(
    ("format", "read"), [("nifti", voxels), ("npy", np.load), ("png", pictures)]
)
def test_each_format_holds_the_voxels_and_masks(format, read, monkeypatch):
    monkeypatch.setattr(survey, "BLOCK_VOXELS", 4 * SHAPE[1] * SHAPE[2])
    wide = block().astype(np.uint16) * 300
    store = scans_with({"a": {"tumour": block(), "parts": wide}, "b": {}})
    export("--format", format)
    a, b = rows().values()
    offset = 1024 if format == "png" else 0
    np.testing.assert_array_equal(read(f"out/{a['file']}"), body(0) + offset)
    np.testing.assert_array_equal(read(f"out/{a['mask:tumour']}"), block())
    np.testing.assert_array_equal(read(f"out/{a['mask:parts']}"), wide)
    assert (b["mask:tumour"], b["spacing_z"], b["spacing_x"]) == ("", "4", "1.5")

    export("--format", format, "--hu-window", "lung", "--mask", "tumour")
    np.testing.assert_array_equal(read(f"out/{a['file']}"), store[0].read(hu_window="lung"))
    assert os.listdir("out/masks") == ["tumour"]


def test_the_table_keeps_text_as_text_and_names_are_safe():
    table(
        "l.csv", "scan,label,split,patient,file", "CON,=1+1,val,p1,x", "a b,no,,p1,y", "a-b,no,,,x"
    )
    scans_with({"CON": {}, "a b": {}, "a-b": {}}, labels="l.csv", key="scan", keep_column="file")
    export()
    first = rows()["CON"]
    assert [first[name] for name in ("label", "split", "column:file")] == ["'=1+1", "val", "x"]
    assert (
        first["patient_group"] == rows()["a b"]["patient_group"] != rows()["a-b"]["patient_group"]
    )
    names = {row["file"] for row in rows().values()}
    assert len(names) == 3 and names == visible("out").keys() - {"scans.csv"}
    assert all(name == name.lower() and " " not in name for name in names)


def test_points_are_listed_with_their_indices():
    table("p.csv", "scan,coordX,coordY,coordZ,diameter", "a,-4,-10,22,7.5")
    scans_with({"a": {}}, points="p.csv")
    export("--format", "npy")
    (point,) = read_csv("out/points.csv")
    assert [float(point[name]) for name in ("index", "row", "column", "diameter")] == [2, 5, 4, 7.5]
    assert point["file"] == rows()["a"]["file"]


def test_a_second_run_follows_the_store():
    scans_with({"a": {"m": block()}, "b": {"m": block()}, "c": {"m": block()}})
    export()
    Path("out/images/mine.txt").write_text("mine")
    os.remove("data/c.nii")
    os.remove("m/c.nii")
    store = scans_with({"b": {"m": block(2)}})
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)  # with new times
    summary = ctprep.export.export(store, "copy", jobs=1)
    assert (summary.written, summary.unchanged, summary.removed) == (["b.nii"], ["a.nii"], 2)
    export(out="fresh")
    assert visible("copy") == visible("fresh") | {"images/mine.txt": b"mine"}


def test_a_run_stopped_at_any_rename_goes_on(monkeypatch):
    store = scans_with({"a": {"m": block()}, "b": {}})
    export(out="fresh")
    real = os.replace
    for moment in count():
        steps = count()

        def replace(*paths, steps=steps, moment=moment):
            if next(steps) >= moment:
                raise KeyboardInterrupt
            real(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace)
            try:
                ctprep.export.export(store, f"out{moment}", jobs=1)
                break
            except KeyboardInterrupt:
                pass
        assert visible(f"out{moment}").items() <= visible("fresh").items()
        summary = ctprep.export.export(store, f"out{moment}", jobs=1)
        assert visible(f"out{moment}") == visible("fresh")
    assert summary.unchanged == ["a.nii", "b.nii"]


def test_nothing_else_is_replaced_unasked():
    scans_with({"a": {}})
    os.mkdir("out")
    table("out/scans.csv", "mine")
    assert "scans.csv" in export(status=2)
    assert visible("out") == {"scans.csv": b"mine\n"}
    export("--overwrite")
    image = Path("out", rows()["a"]["file"])
    before = visible("out")
    assert "in the format nifti" in export("--format", "npy", status=2)
    save_nifti("other/z.nii", body(5))
    whole("other", "other.zarr")
    assert "other scans" in export("--store", "other.zarr", status=2)
    assert visible("out") == before
    image.write_bytes(before[rows()["a"]["file"]][::-1])
    assert image.name in export(status=2)
    export("--overwrite")
    assert visible("out") == before


def test_a_damaged_scan_fails_alone():
    store = scans_with({"a": {}, "b": {}})
    Path(store[0].path, "0", "c.0.0.0").write_bytes(b"")
    assert "scan a.nii is damaged" in export(status=1)
    assert list(rows()) == ["b"] and len(visible("out")) == 2


@pytest.mark.parametrize("fault", ["own box", "tilted", "uneven"])
def test_no_wrong_affine_is_written(fault):
    slices = dicom_files.series()
    for index, each in enumerate(slices):
        each.ImagePositionPatient[1] += 3 * index * (fault == "tilted")
    dicom_files.save("data", slices[:4] + slices[4 + (fault == "uneven") :])
    cropped(spatial=fault == "own box", alpha=1)
    message = export(status=2)
    assert fault in message and "--spacing 1" in message
    export("--format", "npy")
    whole(store="mended.zarr", spacing=8)
    export("--store", "mended.zarr", out="mended")


def test_pictures_get_directions_and_a_warning(volume):
    write_stack("data/a", volume)
    cropped()
    assert "no position or voxel size" in export()
    image = nibabel.load("out/" + rows()["a"]["file"])
    assert nibabel.aff2axcodes(image.affine) == ("L", "P", "I")
    assert image.header.get_xyzt_units()[0] == "unknown"
    assert "8-bit" in export("--hu-window", "lung", status=2)


def test_a_store_of_format_1_on_two_cores(monkeypatch):
    monkeypatch.setattr(folder, "SLICES_WORTH_WORKERS", 0)
    store = ctprep.open(FIXTURES / "format-1" / "data.zarr")
    assert ctprep.export.export(store, "out", format="npy", jobs=2).failures == []
    for scan in store:
        np.testing.assert_array_equal(np.load("out/" + rows()[scan.id]["file"]), scan.read())
    summary = ctprep.export.restore(store, "out/images", "back", jobs=2)
    assert len(summary.written) == len(store) and "earlier release" in summary.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mask", "tumor"], "choose from tumour"),
        (["--missing-as-empty"], "only to --format nnunet"),
        (["--out", "data.zarr/x"], "in a store"),
        (["--out", "data/a.nii"], "is a file"),
    ],
)
def test_wrong_options(options, message):
    scans_with({"a": {"tumour": block()}})
    assert message in export(*options, status=2)
