"""Every command and public call: on real scans beside its floor, at three sizes, on odd shapes."""

import shutil
import sys
from pathlib import Path
from typing import Any

import click
import simplejpeg

from benchmarks.inputs import LIDC, Dicom
from benchmarks.rounds import Plan, folders, options
from benchmarks.store_jobs import time_jobs
from benchmarks.timing import CTPREP, FLOOR, Timing, print_header, print_row, timed
from ctprep.phantom import Phantom

PARTS = ("jobs", "sizes", "shapes")

# Short and small, so that the cost of a scan is not hidden by that of its pixels.
SHORT = ("--slices", 4, "--size", 128)
CROP = ("--k", 1, "--size", 64)
TINY = (
    "--backbone",
    "test_resnet",
    "--weights",
    "none",
    "--size",
    32,
    "--slices",
    1,
    "--epochs",
    1,
)

READ_ALL = "for scan in ctprep.open(store): scan.read(ctprep.sampling.kds(scan.kept_areas, 2, 0))"
FIRST_STEP = """
import os, train, train.engine.step
train.engine.step.Step.__call__ = lambda *args: os._exit(0)
train.fit("e2d", store, store + ".start", backbone="test_resnet", weights="none", size=32)
"""
IN_MEMORY = """
scans = ctprep.RawScans(source, ctprep.Params(alpha=1), jobs=1)
for scan in scans: pass
"""


def python(code: str, **paths: Path) -> list[object]:
    names = "".join(f"{name} = {str(path)!r}\n" for name, path in paths.items())
    return [sys.executable, "-c", f"import ctprep\n{names}{code}"]


def commands(folder: Path, scans: int, run: Path) -> dict[str, list[object]]:
    source, store = folder / "data", folder / "data.zarr"
    at = ("--store", store)

    def train(name: str, *arguments: object) -> list[object]:
        return [sys.executable, "-m", f"train.{name}", *arguments]

    timings = {
        "demo": [*CTPREP, "demo", source, "--scans", scans, *SHORT],
        "manifest": [*CTPREP, "manifest", source],
        "crop": [*CTPREP, "crop", source, *at, *CROP],
        "crop again": [*CTPREP, "crop", source, *at, *CROP],
        "stats": [*CTPREP, "stats", *at],
        "verify": [*CTPREP, "verify", *at],
        "check": [*CTPREP, "check", *at],
        "report": [*CTPREP, "report", *at, "--out", folder / "report"],
        "export": [*CTPREP, "export", *at, "--out", folder / "export"],
        "restore": [
            *CTPREP,
            "restore",
            folder / "export/images",
            *at,
            "--out",
            folder / "restored",
        ],
        "ctprep.open": python("ctprep.open(store)", store=store),
        "sample and read all": python(READ_ALL, store=store),
        "ctprep.RawScans": python(IN_MEMORY, source=source),
        "train.predict": train("predict", run, *at, "--out", folder / "predictions"),
        "train.explain": train(
            "explain", run, *at, "--scan", "train/covid/ct_scan_0", "--out", folder
        ),
    }
    if scans > 1:
        timings["trainer's start"] = python(FIRST_STEP, store=store)
        timings["train.e2d, an epoch"] = train(
            "e2d", *at, *TINY, "--batch", 128, "--out", folder / "run"
        )
        timings["train.evaluate"] = train(
            "evaluate", folder / "run", *at, "--split", "val", "--out", folder / "scores"
        )
    return timings


def time_sizes(scratch: Path, sizes: list[int]) -> None:
    seed = scratch / "seed"
    timed(*CTPREP, "demo", seed / "data", "--scans", 16, "--seed", 1, *SHORT)
    timed(*CTPREP, "crop", seed / "data", "--store", seed / "store", *CROP)
    timed(
        sys.executable, "-m", "train.e2d", "--store", seed / "store", "--out", seed / "run", *TINY
    )
    results: dict[str, dict[int, Timing]] = {}
    for scans in sizes:
        for name, command in commands(scratch / str(scans), scans, seed / "run").items():
            results.setdefault(name, {})[scans] = timed(
                *command, ok=(0, 1) if name == "check" else (0,)
            )
        shutil.rmtree(scratch / str(scans))

    small, large = sizes[-2:]
    print_header("seconds (peak MB)", *(f"{scans:,}" for scans in sizes), "time a scan, last step")
    for name, timings in results.items():
        cells = {n: f"{t.seconds:.2f} ({max(t[1:]):.0f})" for n, t in timings.items()}
        growth = (timings[large].seconds / large) / (timings[small].seconds / small)
        print_row(name, *(cells.get(scans, "") for scans in sizes), f"{growth:.2f}×")


def time_shapes(scratch: Path) -> None:
    print_header("one core", "crop, s", "× decoding", "peak MB", "allowed MB", "two cores' gain")
    for scans, slices, size in ((1, 300, 512), (1, 1600, 512), (4, 300, 1024)):
        source, out = scratch / f"{slices}-{size}", scratch / "out"
        phantom = Phantom(0, positive=True, slices=min(slices, 100), size=size)
        files = [simplejpeg.encode_jpeg(s[..., None], 95, "GRAY", "Gray") for s in phantom.volume()]
        for scan in range(scans):
            (source / str(scan)).mkdir(parents=True)
            for index in range(slices):
                (source / str(scan) / f"{index}.jpg").write_bytes(
                    files[index * len(files) // slices]
                )
        timings = []
        crop = [*CTPREP, "crop", source, "--store", out]
        for command, cores in (
            ([*FLOOR, "jpeg", source, scans * slices], 1),
            (crop, 1),
            (crop, 2),
        ):
            timings.append(timed(*command, cores=cores))
            shutil.rmtree(out, ignore_errors=True)
        floor, one, two = timings
        print_row(
            f"{scans:,} × {slices:,} slices of {size} px",
            f"{one.seconds:.2f}",
            f"{one.seconds / floor.seconds:.1f}",
            f"{max(*one[1:], *two[1:]):.0f}",
            f"{200 + 1.5 * slices * size**2 / 2**20:.0f}",
            f"{one.seconds / two.seconds:.1f}×",
        )


@click.command()
@click.option(
    "--part",
    "parts",
    type=click.Choice(PARTS),
    multiple=True,
    default=PARTS,
    help="--only, --skip, --rounds and --cpu apply to `jobs`.",
)
@click.option("--scans", "sizes", multiple=True, default=[1, 2000, 20_000], help="Two or more.")
@click.option("--series", type=Path, multiple=True, help="For `jobs`: a patient's zip or folder.")
@click.option("--slices", default=1000, help="The series are repeated up to this many slices.")
@options()
def main(
    parts: tuple[str, ...],
    sizes: tuple[int, ...],
    series: tuple[Path, ...],
    slices: int,
    work: Path | None,
    **plan: Any,
) -> None:
    with folders(work) as (work, scratch):
        if "jobs" in parts:
            time_jobs(Dicom.repeated(work, series or [LIDC], slices), scratch, Plan(**plan))
        if "sizes" in parts:
            time_sizes(scratch, sorted(sizes))
        if "shapes" in parts:
            time_shapes(scratch)


if __name__ == "__main__":
    main()
