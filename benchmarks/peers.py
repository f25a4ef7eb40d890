"""What `crop` is compared with. Usage: python -m benchmarks.peers TOOL SOURCE OUT

`decode` only reads and decodes. `monai` and `torchio` load each scan, crop it to the foreground,
keep the middle half, resize it to 384 × 384 and save it as uint8.
"""

import sys
from pathlib import Path

import numpy as np

SIZE = 384
GREY_THRESHOLD, HU_THRESHOLD = 100, -562


def jpegs(scan: Path) -> list[str]:
    return [str(path) for path in sorted(scan.glob("*.jpg"), key=lambda path: int(path.stem))]


def decode(scans: list[Path], out: Path) -> None:
    import simplejpeg

    for scan in scans:
        for path in jpegs(scan):
            with open(path, "rb") as file:
                simplejpeg.decode_jpeg(file.read(), "GRAY")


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


if __name__ == "__main__":
    tool, source, out = sys.argv[1:]
    Path(out).mkdir()
    {"decode": decode, "monai": monai, "torchio": torchio}[tool](
        sorted(Path(source).iterdir()), Path(out)
    )
