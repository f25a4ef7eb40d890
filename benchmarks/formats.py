"""`ctprep crop` on compressed DICOM and on volume files against only decoding, on one core."""

from pathlib import Path
from typing import Any

import click

from benchmarks.inputs import LIDC, Dicom
from benchmarks.rounds import STORED, Plan, Row, compare, folders, options
from benchmarks.timing import CTPREP, FLOOR, PEER

WITH_PEERS = ("jpeg-lossless", "nii.gz")


def rows(dicom: Dicom, out: Path) -> dict[str, Row]:
    sources = {  # the files, and their floor
        "jpeg-lossless": (dicom.jpeg_lossless(), "jpeg_lossless"),
        "nii.gz": (dicom.volumes(".nii.gz", is_compressed=True), "compressed"),
        "mha-zlib": (dicom.volumes(".mha", is_compressed=True), "compressed"),
        "nrrd-gzip": (dicom.volumes(".nrrd", is_compressed=True), "compressed"),
        "plain-nii": (dicom.volumes(".nii", is_compressed=False), "plain"),
        "plain-mha": (dicom.volumes(".mha", is_compressed=False), "plain"),
        "plain-nrrd": (dicom.volumes(".nrrd", is_compressed=False), "plain"),
    }
    found, scans = {}, len(dicom.series)
    for name, (source, floor) in sources.items():
        files = sum(path.is_file() for path in source.rglob("*"))
        crop, stored = [*CTPREP, "crop", source, "--store", out], (STORED, scans)
        found[f"{name}, decoding"] = Row([*FLOOR, floor, source, files])
        found[name] = Row(crop, f"{name}, decoding", stored)
        found[f"{name}, rerun"] = Row(crop, name, stored, is_rerun=True)
        for peer in ("MONAI", "TorchIO") if name in WITH_PEERS else ():
            command = [*PEER, peer.lower(), source, out]
            found[f"{name}, {peer}"] = Row(command, name, ("*.npy", scans), is_slow=True)
    return found


@click.command()
@click.option("--series", type=Path, multiple=True, help="A zip or folder of one patient's own.")
@click.option("--slices", default=3000, help="The series are repeated up to this many slices.")
@options()
def main(series: tuple[Path, ...], slices: int, work: Path | None, **plan: Any) -> None:
    with folders(work) as (work, scratch):
        dicom, out = Dicom.repeated(work, series or [LIDC], slices), scratch / "out"
        compare(f"{len(dicom.series)} scans", dicom.slices, rows(dicom, out), out, Plan(**plan))


if __name__ == "__main__":
    main()
