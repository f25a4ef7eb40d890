"""The parent's memory and the time a file, from 100,000 DICOM files to a million."""

import io
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np

from benchmarks.inputs import LIDC, identify, kept, label, read_patient
from benchmarks.rounds import STORED, Plan, Row, folders, measure, options, spread
from benchmarks.timing import CTPREP, print_header, print_row

SLICES, SIDE = 200, 16  # a file then fits in one block of the disk
SERIAL = "9" * 9  # in the templates, it stands for the number of the series
UID = f"1.2.826.0.1.3680043.8.498.40382716495018273645.{SERIAL}"


def templates(source: Path) -> list[bytes]:
    """The files of one series: a real header, and a real scan's pixels thinned out."""
    series = sorted(read_patient(source)[0], key=lambda image: image.ImagePositionPatient[2])
    pixels, image = np.stack([each.pixel_array for each in series]), series[0]
    step = min(pixels.shape[1:]) // SIDE
    image.Rows = image.Columns = SIDE
    image.PixelSpacing = [f"{mm * step:.4f}" for mm in image.PixelSpacing]
    files = []
    for z in range(SLICES):
        identify(image, f"P{SERIAL}", f"{UID}.1", f"{UID}.2", f"{UID}.3", f"{UID}.4.{z}")
        image.InstanceNumber, image.SliceLocation = z + 1, -1.5 * z
        image.ImagePositionPatient = [*image.ImagePositionPatient[:2], -1.5 * z]
        thinned = pixels[-1 - z * len(pixels) // SLICES, ::step, ::step]
        image.PixelData = thinned[:SIDE, :SIDE].tobytes()
        image.save_as(file := io.BytesIO())
        files.append(file.getvalue())
    return files


def write_files(source: Path, count: int, is_flat: bool, folder: Path) -> None:
    """Each series is another patient's."""
    files = templates(source)
    for number in range(count // SLICES):
        serial = str(10 ** (len(SERIAL) - 1) + number)
        if not is_flat:
            (folder / serial / "series").mkdir(parents=True)
        start = f"{folder}/{serial}-" if is_flat else f"{folder}/{serial}/series/"
        for z, data in enumerate(files):
            with open(f"{start}{z}.dcm", "wb", buffering=0) as file:
                file.write(data.replace(SERIAL.encode(), serial.encode()))


@click.command()
@click.option("--files", "counts", multiple=True, default=[100_000, 1_000_000])
@click.option("--series", type=Path, default=LIDC, help="A zip or folder, for the template.")
@click.option("--flat", is_flag=True, help="All files lie in one folder.")
@click.option("--dask", is_flag=True, help="The two workers are Dask's.")
@options(rounds=1)
def main(
    counts: tuple[int, ...], series: Path, flat: bool, dask: bool, work: Path | None, **plan: Any
) -> None:
    with folders(work) as (work, scratch):
        rows, out = {}, scratch / "out"
        for count in sorted(counts):
            name = f"{label([series])}-{count}" + "-flat" * flat
            source = kept(work / name, partial(write_files, series, count, flat))
            crop = [*CTPREP, "crop", source, "--store", out, "--k", 1, "--size", SIDE, "--jobs", 2]
            row = partial(Row, crop, writes=(STORED, count // SLICES), cores=2, is_on_dask=dask)
            rows[f"crop {count}"] = row()
            rows[f"rerun {count}"] = row(against=f"crop {count}", is_rerun=True)
        timings = measure(rows, out, Plan(**plan))

    print_header("run, files", "s", "ms a file", "growth", "parent's MB", "growth", "a worker's")
    smallest: dict[str, tuple[float, float]] = {}
    for name, own in timings.items():
        kind, count = name.split()
        seconds, parent, worker = map(median, zip(*own, strict=True))
        first_rate, first_mb = smallest.setdefault(kind, (seconds / int(count), parent))
        print_row(
            name,
            f"{seconds:.1f}",
            spread([1000 * each.seconds / int(count) for each in own], 4),
            f"{seconds / int(count) / first_rate - 1:+.0%}",
            f"{parent:.0f}",
            f"{parent - first_mb:+.0f}",
            f"{worker:.0f}" if worker else "",
        )


if __name__ == "__main__":
    main()
