import shutil
import zipfile
from itertools import permutations
from pathlib import Path

import dicom_files
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from exports import CLEAN, block, body, export, restore, rows, save_nifti, scans_with, voxels, whole
from helpers import cropped, write_stack
from scipy.spatial.transform import Rotation

import ctprep


def only(folder):
    (path,) = (path for path in Path(folder).iterdir() if path.name[0] != ".")
    return path


def assert_same_image(found, expected):
    np.testing.assert_array_equal(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(expected))
    for part in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(found, part)(), getattr(expected, part)(), atol=1e-4)


@pytest.mark.parametrize("seed", range(9))
def test_pixels_masks_affine_export_and_restore_agree(seed):
    """Any order and direction of the axes, a slight turn, any spacing, and three file formats."""
    rng = np.random.default_rng(seed)
    hu = dicom_files.hounsfield().clip(-1024)
    mask = np.zeros(hu.shape, np.uint8)
    mask[4:6, 40:52, 25:37] = rng.integers(1, 4, (2, 3, 3)).repeat(4, 1).repeat(4, 2)
    axes, flips = list(permutations(range(3)))[seed % 6], np.flatnonzero(rng.integers(2, size=3))
    steps = (
        CLEAN[:3, :3] / np.linalg.norm(CLEAN[:3, :3], axis=0) * rng.uniform([15, 3, 3], [25, 4, 4])
    )
    steps[:, flips] *= -1
    steps = (Rotation.from_rotvec(rng.uniform(-0.1, 0.1, 3)).as_matrix() @ steps)[:, axes[::-1]]
    suffix, origin = (".nii", ".mha", ".nrrd")[seed // 3], rng.uniform(-200, 200, 3)
    sources = {}
    for folder, array in (("data", hu), ("m", mask)):
        image = sources[folder] = sitk.GetImageFromArray(np.flip(array, flips).transpose(axes))
        image.SetSpacing(np.linalg.norm(steps, axis=0))
        image.SetDirection((steps / np.linalg.norm(steps, axis=0)).ravel())
        image.SetOrigin(origin)
        Path(folder).mkdir()
        sitk.WriteImage(image, f"{folder}/a{suffix}")
    spacing = tuple(rng.uniform([5, 1.2, 1.2], [7, 1.4, 1.4])) if rng.integers(2) else "native"
    (scan,) = cropped(size=None, hu=True, spacing=spacing, masks="m")
    shutil.rmtree("data")
    export()

    image = sitk.ReadImage(only("out/images"))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), scan.read())
    corner = image.TransformIndexToPhysicalPoint((7, 5, 3))
    np.testing.assert_allclose(corner, (scan.affine @ [3, 5, 7, 1])[:3], atol=1e-3)
    header = nibabel.load(only("out/images")).header
    np.testing.assert_allclose(header.get_qform(), header.get_sform(), atol=1e-2)
    expected = sitk.GetArrayFromImage(
        sitk.Resample(sources["data"], image, defaultPixelValue=-1024)
    )
    assert np.mean(abs(expected - scan.read()) <= 2) > 0.99
    restore("out/masks/m")
    assert_same_image(sitk.ReadImage(only("back")), sources["m"])


@pytest.mark.parametrize(
    "cosines", [(1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0), (0, 1, 0, 1, 0, 0), (0, -1, 0, 1, 0, 0)]
)
def test_dicom_comes_back_as_simpleitk_reads_it(cosines):
    slices = dicom_files.series(
        dicom_files.hounsfield().clip(-1024), ImageOrientationPatient=[*cosines]
    )
    dicom_files.save("data", slices)
    whole()
    export("--format", "npy")
    restore("out/images")
    series = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("data"))
    assert_same_image(sitk.ReadImage(only("back")), series)


@pytest.mark.parametrize("fault", ["missing", "unreadable", "irregular", "tilted"])
def test_awkward_series(fault):
    hu = dicom_files.hounsfield().clip(-1024)
    slices, expected = dicom_files.series(hu), hu.copy()
    if fault == "missing":
        del slices[3]
        expected[3] = 0
    elif fault == "unreadable":
        slices[0].PixelData, expected[0] = b"00", 0
    elif fault == "irregular":
        slices[3].ImagePositionPatient[2] += 6
    for index, each in enumerate(slices):
        each.ImagePositionPatient[1] += 3 * index * (fault == "tilted")
    dicom_files.save("data", slices)
    whole(skip_bad_slices=True)
    export("--format", "npy")
    output = restore("out/images")
    assert {"irregular": "uneven gaps", "tilted": "sheared"}.get(fault, "filled with 0") in output
    read = np.load if fault == "irregular" else voxels
    np.testing.assert_array_equal(read(only("back")), expected[::-1])
    if fault != "irregular":
        head = nibabel.load(only("back")).affine @ [0, 0, 9, 1]
        np.testing.assert_allclose(head[:3] * [-1, -1, 1], dicom_files.ORIGIN, atol=1e-3)


@pytest.mark.parametrize("code", ["IPL", "SLA", "ASR", "RIP"])
def test_pictures_come_back_as_their_files_hold_them(code):
    stack = np.random.default_rng(0).integers(1, 255, (12, 12, 12), np.uint8)
    write_stack("data/a", stack)
    Path("data/a/2.png").write_bytes(Path("data/a/2.png").read_bytes()[:60])
    stack[2] = 0
    (scan,) = cropped(orientation=code, skip_bad_slices=True, spatial=False, alpha=1, size=48)
    Path("p").mkdir()
    # Scaled up by the nearest pixel, so that the way back is exact.
    axes = [code.translate(str.maketrans("SAR", "IPL")).index(letter) for letter in "IPL"]
    flips = [axis for axis, letter in enumerate(code) if letter in "SAR"]
    standard = np.flip(np.delete(stack, 2, 0), flips).transpose(axes)
    near = [((np.arange(48) + 0.5) * length / 48).astype(int) for length in standard.shape[1:]]
    np.save(f"p/{Path(scan.path).name}.npy", standard[:, near[0]][:, :, near[1]])
    restore("p")
    np.testing.assert_array_equal(np.load(only("back")), stack)


def test_pictures_of_several_sizes_come_back_one_by_one():
    images = [np.random.default_rng(0).integers(1, 255, (n, 16), np.uint8) for n in (16, 8, 4)]
    write_stack("data/a", images)
    cropped(orientation="SLA", spatial=False, alpha=1, size=16)
    export("--format", "npy")
    restore("out/images")
    restored = [np.load(path) for path in sorted(only("back").iterdir())]
    assert [each.shape for each in restored] == [each.shape for each in images]
    np.testing.assert_array_equal(restored[0], images[0])


def test_a_file_without_directions_gets_its_own_header_back():
    array = body(0).transpose(1, 0, 2)[::-1]
    Path("data").mkdir()
    nibabel.save(nibabel.Nifti1Image(array.T, np.eye(4)), "data/a.nii")
    cropped(orientation="AIL", hu=True, spatial=False, alpha=1, size=80)
    export()
    restore("out/images")
    assert voxels(only("back")).shape == array.shape
    assert (nibabel.load(only("back")).affine == np.eye(4)).all()
    assert (
        np.corrcoef(voxels(only("back"))[3:-3, :, 3:-3].ravel(), array[3:-3, :, 3:-3].ravel())[0, 1]
        > 0.5
    )


def test_predictions_are_placed_by_their_headers_or_refused():
    scans_with({"a": {"m": block()}})
    export("--format", "nnunet")
    name = rows()["a"]["name"]
    Path("p", name).mkdir(parents=True)
    turned = nibabel.load(only("out/labelsTr")).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nibabel.save(nibabel.Nifti1Image(turned.get_fdata(), turned.affine), f"p/{name}/turned.nii")
    save_nifti(f"p/{name}_moved.nii.gz", block(), CLEAN + np.eye(4, k=3))
    save_nifti(f"p/{name}_small.nii.gz", block()[1:])
    np.save(f"p/{name}_transposed.npy", block().T)
    Path(f"p/{name}_cut.nii.gz").write_bytes(only("out/imagesTr").read_bytes()[:-60])
    for other in ("stranger.nii.gz", f"{name}.npz", "dataset.json"):
        Path("p", other).touch()
    summary = ctprep.export.restore("data.zarr", "p", "back", jobs=1)
    causes = {path.removeprefix(name).split(".")[0]: cause for path, cause in summary.failures}
    words = {"_moved": "voxels away", "_small": "size", "_transposed": "shape", "_cut": "cut short"}
    words["stranger"] = "matches no scan"
    assert causes.keys() == words.keys() and all(words[key] in causes[key] for key in words)
    assert ".npz" in summary.notes[0] and "dataset.json" not in str(summary)
    restored = voxels(only(only("back")))
    assert restored.dtype == np.uint8 and (restored == block()).all()


def test_probabilities_are_blended_and_nothing_is_overwritten():
    (scan,) = scans_with({"a": {}}, spacing=(4, 2, 3))
    ramp = np.broadcast_to(scan.to_source(0, 0, np.arange(scan.shape[2]))[:, 2] / 16, scan.shape)
    export()
    name = rows()["a"]["name"]
    save_nifti(f"p/{name}.nii.gz", np.stack([ramp, 1 - ramp]), scan.affine)
    restore("p")
    expected = np.arange(1, 15) / 16
    np.testing.assert_allclose(
        voxels(only("back"))[:, 2, 5, 1:15], [expected, 1 - expected], atol=0.01
    )
    assert "1 needed no change" in restore("p")
    only("back").write_bytes(b"edited")
    assert "--overwrite" in restore("p", status=2)
    assert "predictions themselves" in restore("p", "--overwrite", out="p", status=2)
    assert f"such as {name}.nii.gz" in restore("data", status=2)


@pytest.mark.parametrize("kind", ["nifti", "dicom"])
def test_the_real_tumour_comes_back_exactly(shared, kind):
    zipfile.ZipFile(shared / "annotated" / "ibsi.zip").extractall()
    mask = sitk.ReadImage("ibsi/nifti/mask/mask.nii.gz")
    assert sitk.GetArrayFromImage(mask).sum() == 125_256
    source, options = {
        "nifti": ("ibsi/nifti/image", {"masks": "GTV-1=ibsi/nifti/mask/mask.nii.gz"}),
        "dicom": ("ibsi/dicom", {"roi": "GTV-1"}),
    }[kind]
    cropped(source, size=None, hu=True, **options)
    export("--format", "nnunet")
    restore("out/labelsTr")
    assert_same_image(sitk.ReadImage(only("back")), mask)
