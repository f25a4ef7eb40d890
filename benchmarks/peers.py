"""What `crop` is compared with. Usage: python -m benchmarks.peers TOOL SOURCE OUT

`monai` and `torchio` load each scan, crop it to the foreground, keep the middle half, resize it to
384 × 384 and save it as uint8. Those that end in `_1mm` read each DICOM series, resample it
linearly to 1 mm, and save it uncompressed as int16. nnU-Net resamples and normalises as it likes.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

SIZE = 384
GREY_THRESHOLD, HU_THRESHOLD = 100, -562


def jpegs(scan: Path) -> list[str]:
    return [str(path) for path in sorted(scan.glob("*.jpg"), key=lambda path: int(path.stem))]


def save(path: Path, values: np.ndarray, is_grey: bool) -> None:
    grey = values if is_grey else np.clip((values + 1150) * (255 / 1500), 0, 255)
    np.save(path, grey.astype(np.uint8))


def middle_half(length: int) -> slice:
    return slice(length // 4, length // 4 + (length + 1) // 2)


def monai(scans: list[Path], out: Path) -> None:
    from monai import transforms

    load = transforms.LoadImage(image_only=True)
    for number, scan in enumerate(scans):
        files = jpegs(scan)
        volume = load(files).permute(1, 2, 0) if files else load(scan)
        threshold = GREY_THRESHOLD if files else HU_THRESHOLD
        volume = transforms.CropForeground(lambda x, t=threshold: x >= t)(volume[None])
        volume = volume[..., middle_half(volume.shape[-1])]
        volume = transforms.Resize((SIZE, SIZE, -1), mode="trilinear")(volume)
        save(out / str(number), volume.numpy(), bool(files))


def torchio(scans: list[Path], out: Path) -> None:
    import SimpleITK
    import torchio as tio

    for number, scan in enumerate(scans):
        files = jpegs(scan)
        image = (
            tio.ScalarImage.from_sitk(SimpleITK.ReadImage(files))
            if files
            else tio.ScalarImage(scan)
        )
        mask = image.data >= (GREY_THRESHOLD if files else HU_THRESHOLD)
        subject = tio.Subject(ct=image, body=tio.LabelMap(tensor=mask, affine=image.affine))
        image = tio.CropOrPad(mask_name="body")(subject).ct
        length = image.shape[-1]
        kept = middle_half(length)
        image = tio.Crop((0, 0, 0, 0, kept.start, length - kept.stop))(image)
        image = tio.Resize((SIZE, SIZE, -1))(image)
        save(out / str(number), image.numpy(), bool(files))


def read_series(folder: Path) -> Any:
    import SimpleITK

    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    return SimpleITK.ReadImage(names, SimpleITK.sitkInt16)


def simpleitk_1mm(scans: list[Path], out: Path) -> None:
    import SimpleITK

    for number, scan in enumerate(scans):
        image = read_series(scan)
        size = [round(n * mm) for n, mm in zip(image.GetSize(), image.GetSpacing(), strict=True)]
        grid = image.GetOrigin(), (1, 1, 1), image.GetDirection()
        image = SimpleITK.Resample(image, size, SimpleITK.Transform(), SimpleITK.sitkLinear, *grid)
        SimpleITK.WriteImage(image, out / f"{number}.nii")


def monai_1mm(scans: list[Path], out: Path) -> None:
    from monai import transforms

    load = transforms.LoadImage(image_only=True, ensure_channel_first=True)
    resample = transforms.Spacing(1.0, mode="bilinear", dtype=np.float32)  # float64 is slower
    write = transforms.SaveImage(output_ext=".nii", output_dtype=np.int16, print_log=False)
    for number, scan in enumerate(scans):
        write(resample(load(scan)), filename=out / str(number))


def torchio_1mm(scans: list[Path], out: Path) -> None:
    import torchio as tio

    resample = tio.Resample(1, image_interpolation="linear")
    for number, scan in enumerate(scans):
        image = resample(tio.ScalarImage(scan))
        image.set_data(image.data.short())
        image.save(out / f"{number}.nii")


def nnunet_1mm(scans: list[Path], out: Path) -> None:
    """With the settings that its planner gives to CT. It reads no DICOM, so SimpleITK does."""
    import SimpleITK
    from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    settings = {
        "spacing": [1.0, 1.0, 1.0],
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
        "architecture": {},
    }
    for kind, order in (("data", 3), ("seg", 1)):
        how = {"is_seg": kind == "seg", "order": order, "order_z": 0, "force_separate_z": None}
        settings[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        settings[f"resampling_fn_{kind}_kwargs"] = how
    hu = {"mean": -500, "std": 400, "percentile_00_5": -1024, "percentile_99_5": 400}
    plans = PlansManager(
        {
            "transpose_forward": [0, 1, 2],
            "foreground_intensity_properties_per_channel": {"0": hu},
            "configurations": {"3d_fullres": settings},
        }
    )
    configuration, preprocessor = plans.get_configuration("3d_fullres"), DefaultPreprocessor(False)
    for number, scan in enumerate(scans):
        image = read_series(scan)
        data, facts = (
            SimpleITK.GetArrayFromImage(image)[None],
            {"spacing": image.GetSpacing()[::-1]},
        )
        done = preprocessor.run_case_npy(data, None, facts, plans, configuration, {})
        np.save(out / str(number), done[0])


def scans_in(source: Path) -> list[Path]:
    """The DICOM series in patients' folders, or else all that lies directly in `source`."""
    return sorted(source.glob("*/series-*")) or sorted(source.iterdir())


if __name__ == "__main__":
    tool, source, out = sys.argv[1:]
    # More threads than cores would slow them down.
    threads = str(len(os.sched_getaffinity(0)))
    os.environ.update(OMP_NUM_THREADS=threads, ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS=threads)
    globals()[tool](scans_in(Path(source)), Path(out))
