"""True volumes against the default crop on the same DICOM, on one core, with peak memory."""

import shutil
import tempfile
from pathlib import Path

import click
import SimpleITK

from benchmarks.formats import read_series, write_dicom
from benchmarks.timing import CTPREP, SHARED, Timing, print_header, print_row, timed

MILLIMETRE = ["--hu", "--spacing", 1]


def write_masks(folder: Path, series: Path, copies: int) -> None:
    """All that is darker than −500 HU in the middle of each slice: a large and ragged mask."""
    folder.mkdir()
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(series))
    image = SimpleITK.ReadImage(names)
    mask = SimpleITK.GetArrayFromImage(image < -500)
    edge = mask.shape[1] // 5
    mask[:, :edge] = mask[:, -edge:] = mask[..., : edge // 2] = mask[..., -edge // 2 :] = 0
    written = SimpleITK.GetImageFromArray(mask)
    written.CopyInformation(image)
    SimpleITK.WriteImage(written, folder / "0.nii.gz")
    for copy in range(1, copies):
        shutil.copy(folder / "0.nii.gz", folder / f"{copy}.nii.gz")


@click.command()
@click.option(
    "--series", type=Path, default=SHARED / "dicom/lidc-0001.zip", help="A zipped series."
)
@click.option("--slices", default=3000, help="It is repeated up to this many slices.")
@click.option("--repeats", default=3, help="The best counts.")
def main(series: Path, slices: int, repeats: int) -> None:
    datasets = read_series(series)
    copies = -(-slices // len(datasets))
    total = copies * len(datasets)
    with tempfile.TemporaryDirectory() as scratch:
        source, masks, out = (Path(scratch, name) for name in ("source", "masks", "out"))
        write_dicom(source, datasets, copies)
        write_masks(masks, source / "0", copies)
        runs = {
            "the default crop": [],
            "--hu": ["--hu"],
            "--hu --spacing 1": MILLIMETRE,
            "the same, with one mask": [*MILLIMETRE, "--masks", masks],
        }
        best: dict[str, Timing] = {}
        sizes = {}
        for name in [*runs] * repeats:  # in turns, so that a busy moment hurts all alike
            shutil.rmtree(out, ignore_errors=True)
            timing = timed(*CTPREP, "crop", source, "--store", out, *runs[name], cores=1)
            best[name] = min(timing, best.get(name, timing))
            sizes[name] = sum(path.stat().st_size for path in out.rglob("*")) / copies / 1e6

    print_header(f"{total:,} slices", "ms a slice", "against the default", "peak MB", "MB a scan")
    for name, (seconds, peak, _) in best.items():
        ratio = seconds / best["the default crop"].seconds
        print_row(
            name,
            f"{1000 * seconds / total:.2f}",
            f"{ratio:.2f}",
            f"{peak:.0f}",
            f"{sizes[name]:.1f}",
        )


if __name__ == "__main__":
    main()
