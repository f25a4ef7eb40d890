import os
import shutil
import struct
import zlib
from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pytest
from dicom_files import CLEAN, hounsfield, nifti, save, series
from helpers import all_text, crop, run, table, write_stack
from PIL import Image
from PIL.PngImagePlugin import putchunk

import ctprep
from ctprep.build.inputs import find_inputs
from ctprep.errors import CtprepError, ScanError
from ctprep.geometry import Geometry
from ctprep.masks.blocks import gather
from ctprep.masks.listing import MaskFile
from ctprep.masks.pairing import pair_by_name
from ctprep.masks.placing import place
from ctprep.metadata.options import InputOptions
from ctprep.params import STANDARD_WINDOW
from ctprep.sources.scan import SourceScan
from ctprep.sources.stated_orientation import oriented
from ctprep.support.workers import Workers

LABELS = np.zeros(CLEAN.shape, np.uint8)
LABELS[2:5, 30:50, 20:35], LABELS[4:7, 45:52, 50:70] = 1, 7


def write(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def bare(values):
    return nibabel.Nifti1Image(values.T, np.eye(4))


def whole(mask, shape):
    values = np.zeros(shape, mask.block.dtype)
    values[tuple(map(slice, mask.corner, np.add(mask.corner, mask.block.shape)))] = mask.block
    return values


def placed(source="data", masks="masks", **options):
    """The only mask of the only scan, on all its slices."""
    found = find_inputs(source, InputOptions.of(masks=masks, **options), Workers(1))
    (scan,) = found.scans
    reading, (mask,) = found.read_options[scan.id], found.annotations[scan.id].masks
    volume = oriented(scan.reader.open(STANDARD_WINDOW, reading), reading.orientation)
    return whole(mask.read(volume), (len(volume.files), *volume.shape))


def stored():
    """The highest label of each mask of each scan."""
    return {s.id: {name: s.read_mask(name).max() for name in s.masks} for s in ctprep.open()}


def add_scan(name, seed=0):
    write(f"data/{name}.nii", nifti(hounsfield(seed)))


@pytest.mark.parametrize("seed", range(40))
def test_each_voxel_takes_the_nearest_label(seed):
    """Masks that are turned, cut out, shifted, finer or oblique, on even and uneven slices."""
    rng = np.random.default_rng(seed)
    depths = np.arange(12) if seed % 4 else np.delete(np.arange(13), 5)
    shear = 0.3 * (seed % 5 == 0)
    geometry = Geometry(
        depths[:, None] * [0, shear, -2.5] + 40.0, np.array([0, 0.8, 0]), np.array([0.7, 0, 0])
    )
    steps = np.array([[0, 0, -2.5], geometry.down, geometry.right]).T
    steps = steps[:, rng.permutation(3)] * rng.choice([-1, 1], 3)
    if seed % 2:
        steps = steps * rng.uniform(0.6, 1.5, 3) + rng.normal(0, 0.05, (3, 3)) * (seed % 3 == 0)
    labels = np.pad(rng.integers(0, 3, (5, 6, 7)) * 300, ((1, 2), (0, 1), (2, 0)))
    centre = geometry.positions[0] + [0, 0, -2.5 * rng.integers(2, 9)] + [7, 6.4, 0]
    affine = np.column_stack([steps, centre - steps @ [3, 3, 5]])

    mask = place(gather(labels), affine, geometry, (16, 14))

    index, row, column = np.indices((12, 16, 14))
    points = geometry.positions[index] + row[..., None] * geometry.down
    points += column[..., None] * geometry.right
    nearest = np.floor((points - affine[:, 3]) @ np.linalg.inv(steps).T + 0.5001).astype(int)
    nearest = (nearest + 1).clip(0, np.add(labels.shape, 1))
    expected = np.pad(labels, 1)[tuple(np.moveaxis(nearest, -1, 0))]
    np.testing.assert_array_equal(whole(mask, expected.shape), expected)
    if not seed % 2 and seed % 4 and not shear:
        assert mask.outside == pytest.approx(1 - np.count_nonzero(expected) / (labels > 0).sum())


@pytest.mark.parametrize("spacing", [1, 0.5])
def test_the_share_beyond_the_scan_is_given(spacing):
    geometry = Geometry(np.arange(8)[:, None] * [0, 0, -1.0], np.eye(3)[1], np.eye(3)[0])
    affine = np.array([[0, 0, 1, 2], [0, 1, 0, 2], [spacing, 0, 0, -3 + (spacing - 1) / 2]])
    block = gather(np.ones((int(5 / spacing), 3, 3), np.uint8))
    assert place(block, affine, geometry, (8, 8)).outside == pytest.approx(0.2)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_nifti_mask_in_any_axis_order_lies_on_its_dicom_scan(order):
    save("data/a", series())
    turn = np.column_stack([order, [-1, 1, -1 if order[0] else 1]])
    write("masks/a_mask.nii.gz", nifti(LABELS).slicer[10:80, 20:, 1:].as_reoriented(turn))
    np.testing.assert_array_equal(placed(), LABELS)


@pytest.mark.parametrize("suffix", ["mha", "mhd", "nrrd", "nhdr"])
def test_other_formats_in_a_zip(suffix):
    sitk = pytest.importorskip("SimpleITK")
    add_scan("a")
    image = sitk.ReadImage(write("m.nii", nifti(LABELS.astype(np.int32) * 10_000)))
    os.makedirs("masks/any")
    sitk.WriteImage(image, f"masks/any/a-label.{suffix}", True)
    shutil.make_archive("masks", "zip", "masks")
    np.testing.assert_array_equal(placed(masks="masks.zip"), LABELS.astype(np.int32) * 10_000)


def test_whole_floats_and_rescaled_values_are_labels():
    add_scan("a")
    image = nifti(LABELS.astype(np.float32))
    for kind in (np.float32, np.int16):
        image.set_data_dtype(kind)
        write("masks/a.nii", image)
        np.testing.assert_array_equal(placed(), LABELS.astype(np.uint8), strict=True)


def elsewhere(values):
    image = nifti(values)
    return nibabel.Nifti1Image(values.T, image.affine + np.outer([0, 0, 400, 0], [0, 0, 0, 1]))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (lambda: nifti(LABELS / np.float32(10)), "probability map"),
        (lambda: nifti(np.where(LABELS, np.nan, 0)), "whole numbers"),
        (lambda: nifti(np.stack([LABELS, LABELS])), "2 channels"),
        (lambda: nifti(), "Is it a scan"),
        (lambda: elsewhere(LABELS), "40. mm apart"),
        (lambda: elsewhere(LABELS * 0), "does not lie on this scan"),
        (lambda: bare(LABELS[1:]), "its size is 88 × 96 × 9"),
    ],
)
def test_a_wrong_mask_is_refused(image, message):
    add_scan("a")
    write("masks/a.nii", image())
    with pytest.raises(ScanError, match=f"masks/a.nii: .*{message}"):
        placed()


def test_a_mask_with_no_geometry_follows_its_scans_file():
    write("data/a.nii", nifti().as_reoriented([[1, -1], [0, 1], [2, -1]]))
    write("masks/a.nii", bare(nifti(LABELS).as_reoriented([[1, -1], [0, 1], [2, -1]]).dataobj.T))
    np.testing.assert_array_equal(placed(), LABELS)
    write("data/a.nii", bare(hounsfield().transpose(1, 2, 0)[::-1]))
    write("masks/a.nii", bare(LABELS.transpose(1, 2, 0)[::-1]))
    np.testing.assert_array_equal(placed(orientation="ALI"), LABELS)


@pytest.mark.parametrize("case", ["dicom", "pictures", "volume"])
def test_files_of_another_kind_need_a_stated_orientation(case):
    if case == "dicom":
        save("data/a", series()), write("masks/a.nii", bare(LABELS[::-1]))
    elif case == "pictures":
        write_stack("data/a", CLEAN[::-1]), write("masks/a.nii", nifti(LABELS))
    else:
        add_scan("a"), write_stack("masks/a", LABELS[::-1])
    with pytest.raises(ScanError, match="pass --orientation"):
        placed()
    np.testing.assert_array_equal(placed(orientation="SPL"), LABELS)


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


@pytest.mark.parametrize(
    ("values", "picture"),
    [
        (LABELS, with_palette),
        (LABELS.clip(0, 1), lambda values: Image.fromarray(values > 0)),
        (LABELS.clip(0, 1) * 255, Image.fromarray),
        (LABELS.astype(np.uint16) * 1000, Image.fromarray),
        (LABELS, lambda values: Image.fromarray(values).convert("RGBA")),
    ],
)
def test_pictures_keep_their_values(values, picture):
    write_stack("data/a", CLEAN[::-1, ::-1])
    os.makedirs("data/drawn/a")
    for index, plane in enumerate(values[::-1, ::-1].copy()):
        picture(plane).save(f"data/drawn/a/mask_{index}.png")
    np.testing.assert_array_equal(placed(masks="data/drawn", orientation="SAL"), values)


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        (LABELS, "{}.jpg", "lossy"),
        (np.stack([LABELS, LABELS * 0, LABELS], -1), "{}.png", "in colour"),
        (LABELS[1:], "{}.png", "9 pictures"),
        (LABELS, lambda index: f"{index + (index > 4)}.png", "skip different numbers"),
        (LABELS[:, 1:], "{}.png", "its size is"),
    ],
)
def test_wrong_pictures_are_refused(values, name, message):
    write_stack("data/a", CLEAN), write_stack("masks/a", values, name)
    with pytest.raises(ScanError, match=message):
        placed()


def test_four_bit_grey_values_are_not_spread():
    write_stack("data/a", CLEAN), os.makedirs("masks/a")
    for index, plane in enumerate(LABELS):
        rows = np.pad(plane[:, ::2] * 16 + plane[:, 1::2], ((0, 0), (1, 0)))
        with open(f"masks/a/{index}.png", "wb") as file:
            file.write(b"\x89PNG\r\n\x1a\n")
            putchunk(file, b"IHDR", struct.pack(">IIB4x", *plane.shape[::-1], 4))
            putchunk(file, b"IDAT", zlib.compress(rows.tobytes()))
            putchunk(file, b"IEND")
    np.testing.assert_array_equal(placed(), LABELS)


def test_pictures_follow_the_files_of_a_dicom_scan():
    prone = series(hounsfield()[:, ::-1, ::-1], ImageOrientationPatient=[-1, 0, 0, 0, -1, 0])
    drawn = LABELS[:, ::-1, ::-1]
    save("data/a", prone[::-1]), write_stack("masks/a", drawn[::-1], "liver_{}.png")
    np.testing.assert_array_equal(placed(), LABELS)
    order = np.random.default_rng(0).permutation(10)
    save("data/a", [prone[index] for index in order])
    with pytest.raises(ScanError, match="would be a guess"):
        placed()
    write_stack("named/a", drawn[order], "{}_mask.png")
    np.testing.assert_array_equal(placed(masks="named"), LABELS)


UID = "1.3.6.1.4.1.14519.5.2.1.6279.6001.10"


@pytest.mark.parametrize(
    ("pairs", "spare"),
    [
        ({"a.nii.gz": "a_mask.nii.gz", "a_2.mha": "A-2-label.nrrd", "b": "seg_b.nii"}, ["c.nii"]),
        ({"imagesTr/lung_001_0000.nii": "labelsTr/lung_001.nii", "imagesTs/lung_001.nii": ""}, []),
        ({"case_0000_0000.nii": "case_0000.nii", "case_0001_0000.nii": "case_0001.nii"}, []),
        ({"CT-1/study_0255.nii": "study_0255_mask.nii", "CT-0/study_0025.nii": ""}, []),
        ({f"subset0/{UID}{n}.mhd": f"seg-lungs-LUNA16/{UID}{n}.mhd" for n in (1, 2)}, []),
        ({f"coronacases_org_00{n}.nii": f"Lung_Mask/coronacases_00{n}.nii" for n in (1, 2)}, []),
        ({"volume-1.nii": "segmentation-1.nii", "volume-10.nii": "segmentation-10.nii"}, []),
        ({"ct-64.nrrd": "ct-64_lungs.nrrd", "ct-65.nrrd": ""}, []),
        ({"train/1": "train/1", "val/1": "val/1", "test/2": ""}, ["train/2"]),
        ({"1": "1_mask", "01": "01_mask"}, []),
        ({"p1/study/series": "p1.nii", "p2/ct.nii": "p2/tumour.nii"}, []),
        ({"p1/baseline.nii": "", "p2/baseline.nii": "p2/baseline.nii"}, ["p1/later.nii"]),
        ({"p#2": "p_2.nii", "p#3": ""}, []),
        ({"liver_1.nii": "", "liver_2.nii": ""}, ["lung_1.nii", "lung_2.nii"]),
        ({"1/ct.nii": "1/mask_2.nii", "2/ct.nii": "", "3/ct.nii": "3/Segmentation.nrrd"}, []),
        ({"1.nii": "1/lesion_2.nii", "2.nii": "", "3.nii": "3/lesion_1.nii"}, ["4/lesion_2.nii"]),
        ({"1.nii": "data/1.nii", "2.nii": ""}, ["other_site/1.nii", "other_site/2.nii"]),
        ({"1.nii": "set1/1.nii", "2.nii": "set2/2.nii"}, []),
    ],
)
def test_files_are_paired_by_name(pairs, spare):
    scans = [SourceScan(i, "/x/data", i.partition("#")[0], "", 1, "", None) for i in pairs]
    paths = [*filter(None, pairs.values()), *spare]
    files = [MaskFile(path, f"/x/masks/{path}", None, "") for path in paths]
    found = pair_by_name("/x/masks", files, scans, pairs.keys())
    assert {i: [file.path for file in own] for i, own in found.items()} == {
        scan_id: [path] for scan_id, path in pairs.items() if path
    }


def test_the_summary_names_what_is_ambiguous_or_unpaired():
    for seed, name in enumerate(["a", "b", "c", "x/d", "y/d"]):
        add_scan(name, seed)
    for name in ("a_mask", "b_mask", "b_seg", "d_mask", "e_mask"):
        write(f"data/{name}.nii", nifti(LABELS))
    text = run("crop", "data", "--masks", "lung=data", "-j1", "--size", 32, status=1).output
    assert "b.nii: several masks in" in text and "d_mask.nii fits several scans" in text
    assert "1 scan with no mask 'lung': c.nii" in text and "with no scan: e_mask.nii" in text
    assert "Skipped" not in text
    assert stored() == {"a.nii": {"lung": 7}, "c.nii": {}}


def test_masks_in_one_patients_folder_are_all_that_patients():
    add_scan("1"), add_scan("2", 1)
    write("masks/1/lesion_1.nii", nifti(LABELS)), write("masks/1/lesion_2.nii", nifti(LABELS))
    (failure,) = crop(masks="masks").failures
    assert failure.scan == "1.nii" and "several masks" in failure.cause
    assert stored() == {"2.nii": {}}


def test_segments_that_are_numbered_otherwise_fail_their_scan():
    sitk = pytest.importorskip("SimpleITK")
    os.mkdir("masks")
    drawn = {"a": ["lung", "tumour"], "b": ["Tumour", "lung"], "c": ["lung", "tumour"]}
    for seed, (name, segments) in enumerate(drawn.items()):
        add_scan(name, seed)
        image = sitk.ReadImage(write("m.nii", nifti(LABELS.clip(0, 2))))
        for number, segment in enumerate(segments):
            image.SetMetaData(f"Segment{number}_Name", segment)
            image.SetMetaData(f"Segment{number}_LabelValue", str(number + 1))
        sitk.WriteImage(image, f"masks/{name}.seg.nrrd", True)
    (failure,) = crop(masks="masks").failures
    assert (
        failure.scan == "b.nii" and "'lung' the value 2, but other masks give it 1" in failure.cause
    )
    assert stored() == {"a.nii": {"masks": 2}, "c.nii": {"masks": 2}}


def test_a_bare_array_from_simpleitk_follows_its_scans_file():
    sitk = pytest.importorskip("SimpleITK")
    add_scan("a"), os.mkdir("masks")
    sitk.WriteImage(sitk.GetImageFromArray(LABELS), "masks/a.nii.gz")
    np.testing.assert_array_equal(placed(), LABELS)


def test_a_single_file_goes_with_a_single_scan():
    add_scan("case_1")
    write("masks/case_2.nii", nifti(LABELS))
    np.testing.assert_array_equal(placed(masks="masks/case_2.nii"), LABELS)
    with pytest.raises(CtprepError, match="is named after a scan"):
        placed()


@pytest.mark.parametrize("anonymous", [False, True])
def test_the_recipe_keeps_masks_until_they_are_cleared(anonymous):
    add_scan("Roe1")
    write("Roe masks/Roe1.nii", nifti(LABELS)), write("Roe masks/Roe2.nii", nifti(LABELS * 2))
    crop(masks={"lung": "Roe masks", "all": Path("Roe masks")}, anonymous_ids=anonymous)
    assert ctprep.crop(jobs=1).unchanged == 1
    add_scan("Roe2", 1), write("Roe masks/Roe1.nii", nifti(LABELS * 3))
    assert crop().cropped == 2
    assert list(stored().values()) == [{"lung": 21, "all": 21}, {"lung": 14, "all": 14}]
    assert (b"Roe" in all_text("data.zarr")) != anonymous
    shutil.rmtree("Roe masks")
    with pytest.raises(CtprepError, match=r"Roe masks have gone.*--masks none"):
        crop()
    crop(masks="none")
    assert list(stored().values()) == [{}, {}]
    assert ctprep.crop(jobs=1).unchanged == 2


def test_masks_follow_their_scans_into_a_wider_source_and_leave_with_a_note():
    write_stack("data/scans/a", CLEAN), write_stack("data/drawn/a", LABELS)
    crop("data/scans", masks="data/drawn")
    os.rename("data/scans", "data/all")
    crop("data")
    assert stored() == {"all/a": {"drawn": 7}}
    assert "The mask 'drawn' has left the store" in str(crop(masks="lung=data/drawn"))


@pytest.mark.parametrize("anonymous", [False, True])
def test_a_table_names_masks(anonymous):
    write_stack("data/a", CLEAN), add_scan("b", 1)
    write_stack("data/Roe", LABELS), write("lists/Roe.nii", nifti(LABELS * 2))
    rows = ["scan,label,mask", "a,1,../data/Roe", "b,0,Roe.nii", "c,0,Roe.nii"]
    crop(labels=table("lists/t.csv", *rows), anonymous_ids=anonymous)
    assert list(stored().values()) == [{"mask": 7}, {"mask": 14}]
    assert [list(scan.columns) for scan in ctprep.open()] == [["label"], ["label"]]
    add_scan("c", 2)
    summary = crop()
    assert (summary.unchanged, summary.cropped) == (2, not anonymous)
    assert ("pass the table" in str(summary)) == anonymous
    assert (b"Roe" in all_text("data.zarr")) != anonymous


def test_a_manifests_cell_may_be_relative_to_the_masks_and_wins_over_names():
    add_scan("a"), add_scan("b", 1), add_scan("c", 2)
    write("masks/a.nii", nifti(LABELS)), write("masks/b.nii", nifti(LABELS * 2))
    rows = ["a.nii,data,b.nii", "b.nii,data,", "c.nii,data,lost.nii"]
    (failure,) = crop(table("m.csv", "scan,source,mask", *rows), masks="masks").failures
    assert failure.cause.startswith("m.csv, row 4 names the mask")
    assert stored() == {"a.nii": {"masks": 14}, "b.nii": {}}


def test_a_manifest_carries_a_tables_masks():
    add_scan("a"), add_scan("b", 1), add_scan("c", 2)
    write("lists/x.nii", nifti(LABELS)), write("masks/y.nii", nifti(LABELS * 2))
    labels = table("lists/t.csv", "scan,mask", "a,x.nii", "b,y.nii")
    run("manifest", "--labels", labels, "--out", "elsewhere/m.csv")
    crop("elsewhere/m.csv", masks="masks")
    assert stored() == {"a.nii": {"mask": 7}, "b.nii": {"masks": 14}, "c.nii": {}}


def test_a_mask_column_without_paths_is_a_column():
    add_scan("a")
    crop(labels=table("t.csv", "scan,mask", "a,N95"))
    assert ctprep.open()[0].columns == {"mask": "N95"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masks": "lung=lost"}, "'lost' does not exist"),
        ({"masks": "data"}, "found no masks"),
        ({"masks": ["m=a_mask.nii", "M=a_mask.nii"]}, "2 masks are called"),
        ({"masks": "..=a_mask.nii"}, "cannot name a mask"),
        ({"masks": "a_mask.nii", "anonymous_ids": True}, "may not take a mask's name"),
        ({"roi": "GTV"}, "holds no RTSTRUCT"),
    ],
)
def test_a_wrong_call_makes_no_store(options, message):
    add_scan("a"), write("a_mask.nii", nifti(LABELS))
    with pytest.raises(CtprepError, match=message):
        crop(**options)
    assert not os.path.exists("data.zarr/zarr.json")


def test_the_ibsi_mask_equals_its_rtstruct(shared):
    archive = shared / "annotated" / "ibsi.zip"
    masks = f"{archive}/ibsi/nifti/mask/mask.nii.gz"
    table("m.csv", "scan,source", f"ibsi/dicom/image,{archive}")
    crop("m.csv", masks=masks, roi="GTV-1", hu=True, size=None, spatial=False)
    assert ctprep.crop(jobs=1).unchanged == 1
    (scan,) = ctprep.open()
    assert scan.read_mask("mask").sum() == 125_256
    np.testing.assert_array_equal(scan.read_mask("mask"), scan.read_mask("GTV-1"))
