"""`ctprep crop` on uncompressed DICOM against other programs: whole processes, on one core."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import dcm2niix

from benchmarks.inputs import LIDC, SCANNERS, Dicom
from benchmarks.rounds import STORED, Plan, Row, compare, folders, options
from benchmarks.timing import CTPREP, PEER

INPUTS = {"scanners": SCANNERS, "lidc": (LIDC,)}


def rows(source: Dicom, out: Path) -> dict[str, Row]:
    scans, at_1_mm = len(source.series), ("--hu", "--spacing", 1)

    def crop(against: str | None, *more: object, writes: str = STORED) -> Row:
        command = [*CTPREP, "crop", source.folder, "--store", out, *more]
        return Row(command, against, (writes, scans))

    def peer(name: str, against: str, writes: str, is_slow: bool = True) -> Row:
        return Row([*PEER, name, source.folder, out], against, (writes, scans), is_slow=is_slow)

    # The package's own command would start Python first. %j names a file by its series.
    convert = [dcm2niix.bin, "-z", "n", "-f", "%j", "-o", out, source.folder]
    found = {
        "dcm2niix": Row(convert, writes=("*.nii", scans)),
        "crop": crop("dcm2niix"),
        "MONAI": peer("monai", "crop", "*.npy"),
        "TorchIO": peer("torchio", "crop", "*.npy"),
        "crop, HU": crop("crop", "--hu"),
        "crop, 1 mm": crop("crop", *at_1_mm),
        "crop, 1 mm and a mask": crop(
            "crop, 1 mm", *at_1_mm, "--masks", source.masks(), writes="scans/*/labels/*/0/c.*"
        ),
        "SimpleITK, 1 mm": peer("simpleitk_1mm", "crop, 1 mm", "*.nii", is_slow=False),
        "MONAI, 1 mm": peer("monai_1mm", "crop, 1 mm", "*.nii"),
        "TorchIO, 1 mm": peer("torchio_1mm", "crop, 1 mm", "*.nii"),
    }
    if find_spec("nnunetv2"):
        found["nnU-Net, 1 mm"] = peer("nnunet_1mm", "crop, 1 mm", "*.npy")
    return found


@click.command()
@click.option(
    "--input",
    "name",
    type=click.Choice([*INPUTS]),
    default="scanners",
    help="Short series from three scanners, or one scan of the usual length.",
)
@click.option("--series", type=Path, multiple=True, help="A zip or folder of one patient's own.")
@click.option("--slices", default=3000, help="The series are repeated up to this many slices.")
@click.option("--length", default=0, help="Stretch every series to this many slices.")
@options()
def main(
    name: str, series: tuple[Path, ...], slices: int, length: int, work: Path | None, **plan: Any
) -> None:
    with folders(work) as (work, scratch):
        source, out = Dicom.repeated(work, series or INPUTS[name], slices, length), scratch / "out"
        title = f"{len(source.series)} series of {len([*source.folder.iterdir()])} patients"
        compare(title, source.slices, rows(source, out), out, Plan(**plan))


if __name__ == "__main__":
    main()
