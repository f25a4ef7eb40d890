"""`ctprep crop` on DICOM, NIfTI, MetaImage and NRRD, against MONAI and TorchIO, on one core."""

import io
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import click
import imagecodecs
import pydicom
import SimpleITK
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1, generate_uid

from benchmarks.timing import CTPREP, SHARED, print_header, print_row, timed

# The suffix of each kind of volume file, and whether it is compressed.
VOLUMES = {
    "nii-gz": (".nii.gz", True),
    "mha-zlib": (".mha", True),
    "nrrd-gzip": (".nrrd", True),
    "nii": (".nii", False),
    "mha": (".mha", False),
    "nrrd": (".nrrd", False),
}
WITH_PEERS = ("uncompressed", "jpeg-lossless", "nii-gz")


def read_series(archive: Path) -> list[pydicom.Dataset]:
    with zipfile.ZipFile(archive) as files:
        names = [name for name in files.namelist() if name.endswith(".dcm")]
        return [pydicom.dcmread(io.BytesIO(files.read(name))) for name in names]


def compress(dataset: pydicom.Dataset) -> None:
    stream = imagecodecs.jpeg8_encode(
        dataset.pixel_array.view("u2"), lossless=True, predictor=1, bitspersample=16
    )
    dataset.PixelData = encapsulate([stream])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = JPEGLosslessSV1


def write_dicom(folder: Path, datasets: list[pydicom.Dataset], copies: int) -> None:
    """Each copy is another patient's, so that each costs a slow digest."""
    for copy in range(copies):
        (folder / str(copy)).mkdir(parents=True)
        series, study = generate_uid(), generate_uid()
        for number, dataset in enumerate(datasets):
            dataset.SeriesInstanceUID, dataset.StudyInstanceUID = series, study
            dataset.PatientID = f"P{copy}"
            dataset.save_as(folder / str(copy) / f"{number}.dcm")


def write_volumes(folder: Path, series: Path, copies: int) -> None:
    """`folder` is named after one of VOLUMES."""
    folder.mkdir()
    suffix, is_compressed = VOLUMES[folder.name]
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(series))
    first = folder / f"0{suffix}"
    SimpleITK.WriteImage(SimpleITK.ReadImage(names, SimpleITK.sitkInt16), first, is_compressed, 6)
    for copy in range(1, copies):
        shutil.copy(first, folder / f"{copy}{suffix}")


@click.command()
@click.option(
    "--series", type=Path, default=SHARED / "dicom/lidc-0001.zip", help="A zipped series."
)
@click.option("--slices", default=3000, help="It is repeated up to this many slices.")
@click.option("--peers/--no-peers", default=True)
def main(series: Path, slices: int, peers: bool) -> None:
    datasets = read_series(series)
    copies = -(-slices // len(datasets))
    total = copies * len(datasets)
    with tempfile.TemporaryDirectory() as scratch:
        sources = {
            name: Path(scratch, name) for name in ("uncompressed", "jpeg-lossless", *VOLUMES)
        }
        write_dicom(sources["uncompressed"], datasets, copies)
        for name in VOLUMES:
            write_volumes(sources[name], sources["uncompressed"] / "0", copies)
        for dataset in datasets:
            compress(dataset)
        write_dicom(sources["jpeg-lossless"], datasets, copies)

        out = Path(scratch, "out")
        print_header(f"{total:,} slices", "ms a slice", "peak MB", "rerun", "MONAI", "TorchIO")
        for name, source in sources.items():
            first, again = (timed(*CTPREP, "crop", source, "--store", out, cores=1) for _ in "12")
            ratios = []
            for tool in ("monai", "torchio") if peers and name in WITH_PEERS else ():
                shutil.rmtree(out)
                peer = timed(sys.executable, "-m", "benchmarks.peers", tool, source, out, cores=1)
                ratios.append(f"{peer.seconds / first.seconds:.1f}×")
            shutil.rmtree(out)
            rate, rerun = 1000 * first.seconds / total, again.seconds / first.seconds
            print_row(name, f"{rate:.2f}", f"{first.parent_mb:.0f}", f"{rerun:.0%}", *ratios)


if __name__ == "__main__":
    main()
