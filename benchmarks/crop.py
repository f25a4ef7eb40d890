"""`ctprep crop` on real JPEG scans: against decoding alone, MONAI and TorchIO, and on Dask."""

import shutil
import sys
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click

from benchmarks.inputs import kept, label
from benchmarks.rounds import STORED, Plan, Row, compare, folders, options
from benchmarks.timing import CTPREP, FLOOR, PEER, SHARED

LUNGS = ("--method", "lungs")


def link_stacks(scans: Path, slices: int, folder: Path) -> None:
    total = 0
    while total < slices:
        for scan in sorted(scans.resolve().iterdir()):
            (folder / f"{scan.name}-{total}").symlink_to(scan)
            total += len([*scan.glob("*.jpg")])


def copy_images(scans: Path, count: int, folder: Path) -> None:
    for number, path in enumerate(islice(cycle(sorted(scans.glob("*/*.jpg"))), count)):
        shutil.copyfile(path, folder / f"{number}.jpg")


def rows(stacks: Path, slices: int, out: Path) -> dict[str, Row]:
    scans = len([*stacks.iterdir()])
    crop, stored = [*CTPREP, "crop", stacks, "--store", out], (STORED, scans)
    peer = partial(Row, against="crop", writes=("*.npy", scans), is_slow=True)
    return {
        "decoding": Row([*FLOOR, "jpeg", stacks, slices]),
        "crop": Row(crop, "decoding", stored),
        "two cores": Row(crop, "crop", stored, cores=2),
        "rerun": Row(crop, "two cores", stored, cores=2, is_rerun=True),
        "Dask": Row(crop, "two cores", stored, cores=2, is_slow=True, is_on_dask=True),
        "lungs, alpha 0.5": Row([*crop, *LUNGS, "--alpha", 0.5], "crop", stored, is_slow=True),
        "ssfl, alpha 1": Row([*crop, "--alpha", 1], "crop", stored, is_slow=True),
        "lungs, alpha 1": Row([*crop, *LUNGS], "ssfl, alpha 1", stored, is_slow=True),
        "MONAI": peer([*PEER, "monai", stacks, out]),
        "TorchIO": peer([*PEER, "torchio", stacks, out]),
        "import click": Row([sys.executable, "-c", "import click"]),
        "help": Row([*CTPREP, "--help"], "import click"),
    }


@click.command()
@click.option("--scans", type=Path, default=SHARED / "jpeg-scans", help="Folders of 0.jpg, 1.jpg…")
@click.option("--slices", default=10_000, help="The scans are repeated up to this many slices.")
@click.option("--single-images", "singles", type=int, help="Instead, this many lone pictures.")
@options()
def main(scans: Path, slices: int, singles: int | None, work: Path | None, **plan: Any) -> None:
    with folders(work) as (work, scratch):
        out, name = scratch / "out", label([scans])
        if singles:
            source = kept(work / f"{name}-{singles}-single", partial(copy_images, scans, singles))
            crop = [*CTPREP, "crop", source, "--store", out, "--single-images"]
            found = {
                "decoding": Row([*FLOOR, "jpeg", source, singles]),
                "decoding and storing": Row(
                    [*FLOOR, "jpeg_stored", source, singles, out], "decoding"
                ),
                "crop": Row(crop, "decoding", (STORED, singles)),
            }
            compare("single images", singles, found, out, Plan(**plan))
        else:
            source = kept(work / f"{name}-{slices}", partial(link_stacks, scans, slices))
            total = len([*source.glob("*/*.jpg")])
            compare("JPEG stacks", total, rows(source, total, out), out, Plan(**plan))


if __name__ == "__main__":
    main()
